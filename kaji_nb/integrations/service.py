"""How the built-in packs talk to a web service."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from kaji_nb.core.errors import Code
from kaji_nb.core.http import UnusableProxy, new_client
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.runtime.tools import ToolError, tool

T = TypeVar("T")

TIMEOUT = 10
MAX_REPLY_BYTES = 2**20
MAX_TEXT_BYTES = 48 * 1024
MAX_WAIT = 2
"""Seconds that a read waits out a rate limit, once."""

reads = tool(risk="read", parallel_safe=True, timeout=10)
mutates = tool(risk="external_effect", timeout=15)


class Refusal(ToolError):
    """The service answered, and said no."""

    def __init__(self, message: str, code: Code, reason: str) -> None:
        super().__init__(message, code=code, retryable=code == "INTEGRATION_RATE_LIMITED")
        self.reason = reason


@dataclass
class Service:
    """One fixed origin, no redirects, and bounded replies."""

    name: str
    origin: str
    sign_in: str
    """What to do about a 401."""

    async def read(self, path: str, shape: Callable[[Any], T], method: str = "GET", **request: Any) -> T:
        """`shape` picks from the reply. If it cannot, the reply is malformed."""
        reply = await self._send(method, path, request, is_mutation=False)
        if reply.is_rate_limit and (wait := reply.retry_after) is not None and wait <= MAX_WAIT:
            await anyio.sleep(wait)
            reply = await self._send(method, path, request, is_mutation=False)
        return self._result(reply, shape, is_mutation=False)

    async def mutate(self, path: str, shape: Callable[[Any], T], **request: Any) -> T:
        """It is sent once. Unless the service refuses it, any failure has an unknown outcome."""
        reply = await self._send("POST", path, request, is_mutation=True)
        return self._result(reply, shape, is_mutation=True)

    async def _send(self, method: str, path: str, request: dict[str, Any], is_mutation: bool) -> "_Reply":
        import httpx2

        params = {name: value for name, value in request.get("params", {}).items() if value is not None}
        request = {**request, "params": params}
        body = bytearray()
        try:
            with anyio.fail_after(TIMEOUT):
                async with (
                    new_client(self.origin, timeout=None) as client,
                    client.stream(method, self.origin + path, **request) as response,
                ):
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > MAX_REPLY_BYTES:
                            cause = "sent more than the limit of 1 MiB"
                            raise self._lost(cause, is_mutation, "INTEGRATION_RESPONSE_LIMIT")
        except (
            httpx2.ConnectError,
            httpx2.ProxyError,
            UnusableProxy,
            FileNotFoundError,
        ) as error:  # Nothing was sent.
            raise self._lost(f"cannot be reached: {error}", is_mutation=False) from None
        except (httpx2.RequestError, TimeoutError) as error:
            raise self._lost(f"gave no whole answer ({type(error).__name__})", is_mutation) from None
        return _Reply(response.status_code, response.headers, bytes(body))

    def _result(self, reply: "_Reply", shape: Callable[[Any], T], is_mutation: bool) -> T:
        if 300 <= reply.status < 400:
            cause = "answered with a redirect, which is not followed. The name may have changed"
            raise self._lost(cause, is_mutation, "INTEGRATION_REDIRECT_REJECTED")
        if reply.status >= 400:
            cause = f"answered {reply.status}: {reply.reason}".rstrip(":. ")
            raise self._lost(cause, is_mutation) if reply.status >= 500 else self._refusal(reply, cause)
        try:
            return shape(json.loads(reply.body or b"null"))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._lost("sent a malformed reply", is_mutation) from None

    def _refusal(self, reply: "_Reply", cause: str) -> Refusal:
        message = f"{self.name} {cause}."
        if reply.status == 401:
            return Refusal(f"{message} {self.sign_in}", "INTEGRATION_AUTH_REQUIRED", reply.reason)
        if reply.is_rate_limit:
            when = f"in {reply.retry_after} s" if reply.retry_after else "later"
            return Refusal(f"{message} Try again {when}.", "INTEGRATION_RATE_LIMITED", reply.reason)
        return Refusal(message, "INTEGRATION_API_ERROR", reply.reason)

    def _lost(self, cause: str, is_mutation: bool, code: Code = "INTEGRATION_API_ERROR") -> ToolError:
        if not is_mutation:
            return ToolError(f"{self.name} {cause}.", code=code, retryable=code == "INTEGRATION_API_ERROR")
        message = f"{self.name} {cause}. The change may have been made: check, and do not simply repeat it."
        return ToolError(message, code=code, retryable=False, outcome="unknown")


@dataclass
class _Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def retry_after(self) -> int | None:
        seconds = self.headers.get("retry-after", "")
        return int(seconds) if seconds.isdecimal() and len(seconds) < 10 else None

    @property
    def is_rate_limit(self) -> bool:
        if self.status != 403:
            return self.status == 429
        is_spent = self.headers.get("x-ratelimit-remaining") == "0"
        return is_spent or "retry-after" in self.headers or "rate limit" in self.reason.lower()

    @property
    def reason(self) -> str:
        """From GitHub's `message` and `errors`, Google's `error.message`, or OAuth's `error`."""
        with suppress(ValueError, AttributeError, RecursionError):
            error = (body := json.loads(self.body)).get("error", body)
            text = error if isinstance(error, str) else error.get("message", "")
            return clip_bytes(f"{text} {body.get('errors', '')}".strip(), 500)[0]
        return ""


def clip_bytes(text: str | None, limit: int = MAX_TEXT_BYTES) -> tuple[str, bool]:
    """At most `limit` bytes of UTF-8, and whether anything was cut."""
    protect_environment()
    data = redact(text or "").encode(errors="replace")  # Half a key cannot be recognised.
    return data[:limit].decode(errors="ignore"), len(data) > limit
