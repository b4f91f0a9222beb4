"""Addresses, and the one maker of HTTP clients, so that every connection follows the same rules."""

import ipaddress
import logging
import os
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import httpx2

MAX_MESSAGE_BYTES = 32 * 2**20
"""Of one reply, event or line from any server, over any transport. Each reader stops once it is passed."""
TOO_LARGE = f"a message is over the limit of {MAX_MESSAGE_BYTES >> 20} MB"
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
NETWORK_VARIABLES = (
    *(*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES)),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", *_BUNDLE_VARIABLES),
)

Origin = tuple[str, str, int]

_is_ours: ContextVar[bool] = ContextVar("is_ours", default=False)


class UnusableProxy(OSError):
    """Its text names the variable and the cure."""


def origin(url: str) -> Origin | None:
    """None for all but an http or https URL."""
    with suppress(ValueError, KeyError):
        parts = urlsplit(url)
        default = {"http": 80, "https": 443}[parts.scheme]
        if parts.hostname and parts.port != 0 and url.isprintable() and not re.search(r"[\\ ]", parts.netloc):
            return parts.scheme, parts.hostname, parts.port or default
    return None


def host_of(url: str) -> str:
    """With its port, and without any credentials."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_loopback(url: str) -> bool:
    name = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return address.is_loopback or address.is_unspecified


def is_direct(url: str) -> bool:
    """Plain HTTP to this machine must bypass a company's proxy, and has no certificates to load."""
    return url.startswith("http:") and is_loopback(url)


def proxy_variable(url: str) -> str:
    """The variable that sends requests for this address through a proxy, if any does."""
    from urllib.request import proxy_bypass

    names = (f"{urlsplit(url).scheme}_proxy", "all_proxy")
    name = next((n for lower in names for n in (lower, lower.upper()) if os.getenv(n, "").strip()), "")
    return name if name and not (is_direct(url) or proxy_bypass(host_of(url))) else ""


def new_client(url: str, **options: Any) -> "httpx2.AsyncClient":
    """For requests to the origin of `url`. Unless `options` say otherwise, it follows no redirect."""
    import httpx2

    if is_direct(url) and not options.get("follow_redirects"):
        return _client_type()(**{"trust_env": False, "verify": False, **options})
    certificates = httpx2.create_ssl_context()
    for bundle in filter(None, map(os.getenv, _BUNDLE_VARIABLES)):
        with suppress(OSError):  # It is meant for other programs, and may be stale.
            certificates.load_verify_locations(bundle)
    options = {"verify": certificates, **options}
    with suppress(ImportError, ValueError):  # httpx2 sets up each proxy that is named, needed or not.
        return _client_type()(**options)
    variable = proxy_variable(url)
    proxy = re.sub("^socks://", "socks5://", os.getenv(variable, "").strip())
    options |= {"trust_env": False, "proxy": proxy or None}
    try:
        return _client_type()(**options)
    except ImportError:
        raise UnusableProxy(f"{variable} names a SOCKS proxy. To use it, run %pip install socksio") from None
    except ValueError:
        raise UnusableProxy(f"{variable} must begin with http://, https:// or socks5://") from None


@contextmanager
def unlogged(*loggers: str) -> Iterator[None]:
    """Keep what these libraries log on our behalf out of the user's cells, unless they are debugging."""
    for name in loggers:
        logging.getLogger(name).addFilter(_is_wanted)
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def _is_wanted(record: logging.LogRecord) -> bool:
    return not _is_ours.get() or logging.getLogger(record.name).isEnabledFor(logging.DEBUG)


@cache
def _client_type() -> "type[httpx2.AsyncClient]":
    import httpx2

    async def read_within_cap(response: Any) -> bytes:
        async def counted() -> AsyncIterator[bytes]:
            size = 0
            async with aclosing(httpx2.Response.aiter_bytes(response)) as chunks:
                async for chunk in chunks:
                    if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                        raise httpx2.StreamError(TOO_LARGE)
                    yield chunk

        response.aiter_bytes = counted
        try:
            return await httpx2.Response.aread(response)
        finally:
            del response.aiter_bytes

    class Client(httpx2.AsyncClient):
        async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> Any:
            with unlogged("httpx2"):
                response: Any = await super().send(request, stream=True, **options)
            # The SDKs read errors and plain JSON whole, and have no limit of their own.
            response.aread = partial(read_within_cap, weakref.proxy(response))
            if not stream:
                async with aclosing(response):
                    await response.aread()
            return response

    return Client
