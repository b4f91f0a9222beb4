"""The vendors' SDKs, used only to sign and send: their stream parsers are slow and brittle."""

import asyncio
import inspect
import os
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio
from pydantic_core import to_json

from kaji_nb.core.collector import collector_paused
from kaji_nb.core.errors import KajiError
from kaji_nb.core.http import NETWORK_VARIABLES, TOO_LARGE, is_direct, new_client, origin, unlogged
from kaji_nb.providers.client import credentials
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.settings import protect_client, protect_headers
from kaji_nb.providers.wire.base import Model
from kaji_nb.providers.wire.reading import Json
from kaji_nb.runtime.provider import ProviderError

CONNECT_TIMEOUT = 4

Consumer = Callable[[bytes], None]

_modules: dict[str, ModuleType] = {}
_pools: dict[tuple[asyncio.AbstractEventLoop, object], tuple[Any, AsyncGenerator[None, None]]] = {}


async def load(name: str) -> ModuleType:
    """An import can take seconds, and Stop has to work meanwhile."""
    if name not in _modules:
        _refuse_namesake(name)
        with collector_paused():
            _modules[name] = await anyio.to_thread.run_sync(import_module, name, abandon_on_cancel=True)
    return _modules[name]


def _refuse_namesake(name: str) -> None:
    """A kernel looks for modules in its working directory first. Each package that we load is typed."""
    spec = find_spec(name)
    file = Path(spec.origin) if spec and spec.origin else None
    if file and not (file.stem == "__init__" and file.with_name("py.typed").exists()):
        message = f"{file.parent if file.stem == '__init__' else file} hides the package {name}"
        raise ProviderError("config", message, hint="Rename it. If it was imported, restart the kernel too.")


class Transport:
    """Sends one model's requests, through our client or the user's."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.credentials = credentials.of_model(model)
        self._own: tuple[object, Any, Json] = (None, None, {})
        """What our client was made for, the client, and its headers. A client is slow to make."""

    async def send(self, path: str, body: Json | None, consume: Consumer) -> None:
        """POST `body`, or GET, and pass the reply's bytes to `consume`. What goes wrong is a `Failure`."""
        sdk, http = await load(self._model.vendor.sdk), await load("httpx2")
        with credentials.sending(self.credentials, self._model.endpoint.url) as held_back:
            try:
                await self._send(sdk, http, path, body, consume, held_back)
            except sdk.APIStatusError as error:
                # A token that the client fetched is first seen here, in one of these places.
                protect_headers(error.request.headers)
                protect_client(self._model.settings.client or self._own[1])
                raise Failure.from_body(
                    _whole_body(error), error.status_code, error.response.headers
                ) from None
            except (sdk.APIConnectionError, http.RequestError, http.StreamError, OSError) as error:
                raise network_failure(error) from None
            except (Failure, KajiError):
                raise
            except Exception as error:  # Such as a token that cannot be had.
                raise Failure(f"{type(error).__name__}: {error}", problem="unsent") from None

    async def _send(
        self,
        sdk: ModuleType,
        http: ModuleType,
        path: str,
        body: Json | None,
        consume: Consumer,
        held_back: frozenset[str],
    ) -> None:
        model, client = self._model, self._model.settings.client
        is_async = client is None or inspect.iscoroutinefunction(client.post)
        # A connection kept open would tie the user's client to this loop.
        headers: Json = {"Connection": "close"} if is_async else {}
        payload: Json = {"body": body}
        if client is None:
            pool = await _pool(http, model.endpoint.url)
            if (own := self._own)[0] != (pool, held_back):
                own = self._own = ((pool, held_back), *_sdk_client(model, sdk, http, pool, held_back))
            _, client, headers = own
            path += model.endpoint.query
            if model.vendor.sdk == "openai":  # Other clients read the body, to route or to trace it.
                # The SDK is slow to join addresses, and to write JSON.
                path = model.endpoint.url + path if path.startswith("/") else path
                payload = {} if body is None else {"content": to_json(body)}
        elif model.vendor.sdk == "anthropic" and isinstance(
            client, sdk.AnthropicBedrock | sdk.AsyncAnthropicBedrock
        ):
            # Only with a middleware does the SDK turn Amazon's binary stream into events.
            client = client.with_middleware(_pass_on_async if is_async else _pass_on)
        headers = headers | {
            name: value.strip()
            for name, value in model.settings.headers.items()
            if name.lower() not in held_back
        }
        # A redirect would carry the conversation, and any key in a custom header, to a host nobody named.
        options = {"headers": headers, "max_retries": 0, "follow_redirects": False}
        method = client.get if body is None else client.post
        send = partial(method, path, **payload, cast_to=http.Response, options=options, stream=True)
        with unlogged("httpx2"):
            await (_stream if is_async else _stream_from_thread)(send, consume)


def _pass_on(request: Any, call_next: Any) -> Any:
    return call_next(request)


async def _pass_on_async(request: Any, call_next: Any) -> Any:
    return await call_next(request)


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


def _sdk_client(
    model: Model, sdk: ModuleType, http: ModuleType, pool: Any, held_back: frozenset[str]
) -> tuple[Any, Json]:
    vendor, endpoint = model.vendor, model.endpoint
    key = "" if endpoint.key_source in held_back else endpoint.key
    timeout = http.Timeout(model.settings.read_timeout, connect=CONNECT_TIMEOUT)
    options = {"base_url": endpoint.url, "timeout": timeout, "http_client": pool}
    unwanted = [
        n for n in credentials.SDK_VARIABLES[vendor.sdk] if n in held_back or vendor.service != vendor.sdk
    ]
    headers: Json = {header: sdk.omit for variable in unwanted for header in _headers_from(variable)}
    if vendor.service == "vertex":
        client = sdk.AsyncAnthropicVertex(**options)
    elif vendor.service == "bedrock":
        has_own = "authorization" in map(str.lower, model.settings.headers)
        client = sdk.AsyncAnthropicBedrockMantle(
            api_key=key or None, skip_auth=has_own or key != endpoint.key, **options
        )
    else:
        make = sdk.AsyncAnthropic if vendor.sdk == "anthropic" else sdk.AsyncOpenAI
        client = make(api_key=key or "none", **options)  # Given none, an SDK would look for a key of its own.
        if headers or not key:
            headers["Authorization"] = f"Bearer {key}" if key else sdk.omit
    protect_client(client)
    return client, headers


def _headers_from(variable: str) -> list[str]:
    """The headers that an SDK makes of this variable."""
    if header := {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}.get(
        variable
    ):
        return [header]
    return [line.partition(":")[0].strip() for line in os.getenv(variable, "").split("\n") if ":" in line]


async def _pool(http: ModuleType, url: str) -> Any:
    """Connections belong to an event loop, so each loop has its own, shared by all providers."""
    key = (asyncio.get_running_loop(), is_direct(url) or (origin(url), *map(os.getenv, NETWORK_VARIABLES)))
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
    if "UnusableProxy" in kinds:
        return Failure(str(causes[0]), problem="unsent")
    if "StreamError" in kinds:
        return Failure(TOO_LARGE, problem="oversized")
    if "ProxyError" in kinds:  # Its text is the proxy's own answer, such as 407.
        text = next(str(cause) for cause in causes if type(cause).__name__ == "ProxyError")
    if kinds & {"ConnectError", "ConnectTimeout", "ProxyError", "InvalidURL"}:
        return Failure(text, problem="unreachable")
    return Failure("", problem="silent") if "ReadTimeout" in kinds else Failure(text, problem="dropped")
