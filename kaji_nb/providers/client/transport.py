"""The vendors' SDKs, used only to sign and send: their stream parsers are slow and brittle."""

import asyncio
import inspect
import os
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import anyio
from pydantic_core import to_json

from kaji_nb.core.errors import KajiError
from kaji_nb.core.http import is_direct, new_client
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.settings import protect_client, protect_headers
from kaji_nb.providers.wire.base import Model
from kaji_nb.providers.wire.reading import Json

CONNECT_TIMEOUT = 4
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_NETWORK_VARIABLES = (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), "SSL_CERT_FILE")

Consumer = Callable[[bytes], None]

_modules: dict[str, ModuleType] = {}
_pools: dict[tuple[asyncio.AbstractEventLoop, object], tuple[Any, AsyncGenerator[None, None]]] = {}


async def load(name: str) -> ModuleType:
    """An import can take seconds, and Stop has to work meanwhile."""
    if name not in _modules:
        _modules[name] = await anyio.to_thread.run_sync(import_module, name, abandon_on_cancel=True)
    return _modules[name]


class Transport:
    """Sends one model's requests, through our client or the user's."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._own: tuple[Any, Any, Json] = (None, None, {})
        """A pool, the client over it, and that client's headers. A client is slow to make."""

    async def post(self, path: str, body: Json, consume: Consumer) -> None:
        """Pass the reply's bytes to `consume`, on this loop. What goes wrong on the way is a `Failure`."""
        sdk, http = await load(self._model.vendor.sdk), await load("httpx2")
        try:
            await self._post(sdk, http, path, body, consume)
        except sdk.APIStatusError as error:
            # A token that the client fetched is first seen here. Each SDK keeps it in one of these places.
            protect_headers(error.request.headers)
            protect_client(self._model.settings.client)
            raise Failure.from_body(_whole_body(error), error.status_code, error.response.headers) from None
        except (sdk.APIConnectionError, http.RequestError, OSError) as error:
            raise network_failure(error) from None
        except (Failure, KajiError):
            raise
        except Exception as error:  # Such as a token that cannot be had, or a proxy that cannot be used.
            raise Failure(f"{type(error).__name__}: {error}", problem="unsent") from None

    async def _post(
        self, sdk: ModuleType, http: ModuleType, path: str, body: Json, consume: Consumer
    ) -> None:
        client = self._model.settings.client
        is_async = client is None or inspect.iscoroutinefunction(client.post)
        # A connection kept open would tie the user's client to this loop.
        headers: Json = {"Connection": "close"} if is_async else {}
        payload: Json = {"body": body}
        if client is None:
            client, headers = await self._own_client(sdk, http)
            path += self._model.endpoint.query
            if self._model.vendor.sdk == "openai":  # Other clients read the body, to route or to trace it.
                # The SDK is slow to join addresses, and to write JSON.
                path, payload = self._model.endpoint.url + path, {"content": to_json(body)}
        headers = headers | {name: value.strip() for name, value in self._model.settings.headers.items()}
        # A redirect would carry the conversation, and any key in a custom header, to a host nobody named.
        options = {"headers": headers, "max_retries": 0, "follow_redirects": False}
        send = partial(client.post, path, **payload, cast_to=http.Response, options=options, stream=True)
        await (_stream if is_async else _stream_from_thread)(send, consume)

    async def _own_client(self, sdk: ModuleType, http: ModuleType) -> tuple[Any, Json]:
        pool = await _pool(http, self._model.endpoint.url)
        if (own := self._own)[0] is not pool:
            own = self._own = (pool, *_sdk_client(self._model, sdk, http, pool))
        return own[1:]


async def _stream(send: Callable[[], Any], consume: Consumer) -> None:
    response = await send()
    try:
        async for chunk in response.aiter_bytes():
            consume(chunk)
    finally:
        with anyio.CancelScope(shield=True):
            await response.aclose()


async def _stream_from_thread(send: Callable[[], Any], consume: Consumer) -> None:
    response: Any = None
    is_wanted = True

    def deliver(chunk: bytes) -> None:
        if is_wanted:
            consume(chunk)

    def pump() -> None:
        nonlocal response
        with closing(send()) as response:
            chunks = response.iter_bytes()
            while is_wanted and (chunk := next(chunks, None)) is not None:
                anyio.from_thread.run_sync(deliver, chunk)

    try:
        await anyio.to_thread.run_sync(pump, abandon_on_cancel=True)
    finally:
        is_wanted = False
        if response is not None and not response.is_closed and response.http_version == "HTTP/1.1":
            with suppress(KeyError, AttributeError, OSError):  # Only this wakes a thread that waits to read.
                response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)


def _sdk_client(model: Model, sdk: ModuleType, http: ModuleType, pool: Any) -> tuple[Any, Json]:
    endpoint = model.endpoint
    headers: Json = {}
    if model.vendor.service != model.vendor.sdk:  # The SDK adds these from variables meant for OpenAI.
        custom = [
            line.partition(":")[0].strip() for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        headers = dict.fromkeys(filter(None, ["OpenAI-Organization", "OpenAI-Project", *custom]), sdk.omit)
    if headers or not endpoint.key:
        headers["Authorization"] = f"Bearer {endpoint.key}" if endpoint.key else sdk.omit
    client = (sdk.AsyncAnthropic if model.vendor.sdk == "anthropic" else sdk.AsyncOpenAI)(
        api_key=endpoint.key or "none",  # Given none, an SDK would look for a key of its own.
        base_url=endpoint.url,
        timeout=http.Timeout(model.settings.read_timeout, connect=CONNECT_TIMEOUT),
        http_client=pool,
    )
    protect_headers(client._custom_headers)
    return client, headers


async def _pool(http: ModuleType, url: str) -> Any:
    """Connections belong to an event loop, so each loop has its own, shared by all providers."""
    key = (asyncio.get_running_loop(), is_direct(url) or tuple(map(os.getenv, _NETWORK_VARIABLES)))
    if key not in _pools:
        for stale in [other for other in list(_pools) if other[0].is_closed()]:
            _pools.pop(stale, None)
        pool = new_client(url, limits=http.Limits(max_connections=None, max_keepalive_connections=100))

        async def lifetime() -> AsyncGenerator[None, None]:
            """A loop closes its unfinished generators as it shuts down, and offers no other such hook."""
            try:
                yield
            finally:
                if _pools.pop(key, None):
                    await pool.aclose()

        _pools[key] = pool, lifetime()
        await anext(_pools[key][1])
    return _pools[key][0]


def _whole_body(error: Any) -> Any:
    """OpenAI's SDK keeps only the field `error`, which may be a mere "Bad Request"."""
    try:
        return error.response.json()
    except (ValueError, RuntimeError):  # It is no JSON, or could not be read.
        return error.body


def network_failure(error: BaseException) -> Failure:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and len(causes) < 10:
        causes.append(cause)
    kinds = {type(cause).__name__ for cause in causes}
    text = next((str(c) for c in reversed(causes) if isinstance(c, OSError) and str(c)), str(error))
    if "FileNotFoundError" in kinds:
        return Failure("the file of certificates was not found", problem="unsent")
    if "ProxyError" in kinds:  # Its text is the proxy's own answer, such as 407.
        text = next(str(cause) for cause in causes if type(cause).__name__ == "ProxyError")
    if kinds & {"ConnectError", "ConnectTimeout", "ProxyError", "InvalidURL"}:
        return Failure(text, problem="unreachable")
    return Failure("", problem="silent") if "ReadTimeout" in kinds else Failure(text, problem="dropped")
