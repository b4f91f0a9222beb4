"""Addresses, and the one maker of HTTP clients, so that every connection follows the same rules."""

import ipaddress
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import httpx2

Origin = tuple[str, str, int]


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

    stays_here = is_direct(url) and not options.get("follow_redirects")
    return httpx2.AsyncClient(**{"trust_env": not stays_here, "verify": not stays_here, **options})
