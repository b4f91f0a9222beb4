"""A connection to one server. It lives on one event loop, and is opened again after the server dies."""

import asyncio
import json
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import IO, Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from kaji_nb.core.errors import KajiError
from kaji_nb.core.http import unlogged
from kaji_nb.core.keys import redact
from kaji_nb.core.text import clip, cut_middle
from kaji_nb.integrations.mcp.server import Server
from kaji_nb.integrations.mcp.transports import over_http, over_stdio
from kaji_nb.runtime.tools import ToolError

START_TIMEOUT = 120
"""Seconds. A first `npx` or `uvx` downloads the server."""
PROBE_TIMEOUT = 2
"""Seconds in which a server must answer, after a call to it was stopped."""
MAX_TOOLS = MAX_PAGES = 2_000
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_LOGGERS = ("client", "mcp.client.stdio", "mcp.client.sse", "mcp.client.streamable_http")

# Else each stray line that a server prints becomes a traceback under some cell.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._opened: _Opened | None = None
        self._opening = anyio.Lock()

    @property
    def is_open(self) -> bool:
        return self._opened is not None and not self._opened.ended.is_set()

    @property
    def instructions(self) -> str:
        return (self._opened and self._opened.client.instructions) or ""

    async def close_if_mute(self, say: Callable[[str], None]) -> None:
        """A server that serves one request at a time may still hang in a call that was stopped."""
        if not (self.is_open and (opened := self._opened) and opened.may_hang):
            return
        with anyio.move_on_after(PROBE_TIMEOUT) as timer, suppress(Exception):  # A refusal is an answer too.
            await opened.client.list_tools()  # The protocol has dropped its ping.
        opened.may_hang = False
        if timer.cancelled_caught:
            say(f"{self.server.name} has not answered since a call was stopped, so it was ended.\n")
            await self.close()

    async def list_tools(self) -> list[types.Tool]:
        """Opens the connection, unless it is open and answers."""
        if self.is_open:
            with suppress(KajiError):
                return await self._list_tools()
        return await self._list_tools()

    async def call(
        self, name: str, arguments: dict[str, Any], say: Callable[[str], None]
    ) -> types.CallToolResult:
        """A call that the server may have received is never sent again."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            say(f"{count} {message or ''}".rstrip() + "\n")

        await self.close_if_mute(say)
        for is_last in (False, True):
            if not self.is_open:
                say(f"Connecting to {self.server.name} again. What it held in memory may be gone.\n")
            try:
                opened = await self._open()
            except KajiError as error:
                raise ToolError(str(error), code=error.code) from None
            opened.listeners.append(say)
            try:
                with unlogged(*_LOGGERS):
                    return await opened.client.call_tool(name, arguments, progress_callback=report)
            except asyncio.CancelledError:
                opened.may_hang = True
                raise
            except Exception as error:
                if isinstance(error, SessionNotFoundError):  # It was restarted, and has run nothing.
                    opened.ended.set()
                    if not is_last:
                        continue
                raise self._failed_call(opened, error) from None
            finally:
                opened.listeners.remove(say)
        raise AssertionError

    async def close(self) -> None:
        if opened := self._opened:
            self._opened = None
            await opened.close()

    async def _open(self) -> "_Opened":
        async with self._opening:
            if self._opened and self.is_open:
                return self._opened
            await self.close()
            opened = _Opened(self.server)
            try:
                with anyio.fail_after(START_TIMEOUT):
                    await opened.open()
            except BaseException as error:
                await opened.close()
                if isinstance(error, Exception):
                    raise self._unusable(opened, opened.error or error) from None
                raise
            self._opened = opened
            return opened

    async def _list_tools(self) -> list[types.Tool]:
        opened = await self._open()
        try:
            with anyio.fail_after(START_TIMEOUT):
                return await _all_pages(opened.client)
        except Exception as error:
            await self.close()
            raise self._unusable(opened, error) from None

    def _unusable(self, opened: "_Opened", error: BaseException) -> KajiError:
        message = (
            f"The MCP server {self.server.name!r} ({self.server}) cannot be used: {opened.explain(error)}"
        )
        if opened.status in (401, 403):
            hint = 'Give it a valid token: --header "Authorization: Bearer ${NAME}".'
            return KajiError("INTEGRATION_AUTH_REQUIRED", message, hint=hint)
        hint = "Check the URL, and that it is up." if self.server.url else "Try the command in a terminal."
        return KajiError("INTEGRATION_API_ERROR", message, hint=hint + opened.last_words())

    def _failed_call(self, opened: "_Opened", error: Exception) -> ToolError:
        message = (
            f"The call to the MCP server {self.server.name!r} failed: {opened.explain(error).rstrip('.')}."
        )
        is_unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        is_refused = type(error) is MCPError and (error.code in _REFUSALS or opened.status in (401, 403, 429))
        if is_unsent or is_refused:
            return ToolError(message, code="INTEGRATION_API_ERROR")
        message += " It may have taken effect, so check before you repeat it."
        if isinstance(error, ConnectionClosedError):
            message += opened.last_words()
        return ToolError(message, code="INTEGRATION_API_ERROR", retryable=False, outcome="unknown")


class _Opened:
    """One life of a connection. The SDK must be entered and left by one task, so it has its own."""

    def __init__(self, server: Server) -> None:
        self.client: Client
        self.ended = asyncio.Event()
        self.error: Exception | None = None
        self.status = 0
        """Of the last HTTP reply."""
        self.may_hang = False
        self.listeners: list[Callable[[str], None]] = []
        """The cards of the calls that are under way."""
        self._server = server
        self._ready = asyncio.Event()
        self._starting = anyio.CancelScope()
        self._stderr: IO[bytes] | None = None
        self._last_words = ""

    async def open(self) -> None:
        self._task = asyncio.ensure_future(self._live())
        await self._ready.wait()
        if self.ended.is_set():
            raise ConnectionError("it stopped")

    async def close(self) -> None:
        self.ended.set()
        if not self._ready.is_set():
            self._starting.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {START_TIMEOUT} s"
        if isinstance(error, ConnectionClosedError):
            if not error.__cause__:
                return "the connection closed" if self._server.url else "it stopped"
            return str(error.__cause__) or "the connection closed"
        if isinstance(error, httpx2.HTTPStatusError):  # Its text has the whole URL.
            return f"HTTP {self.status}"
        text = cut_middle(str(error) or type(error).__name__, 2_000)
        return f"{text} (HTTP {self.status})" if self.status >= 400 else text

    def last_words(self) -> str:
        if self._stderr and not self._stderr.closed:
            self._stderr.seek(max(0, os.fstat(self._stderr.fileno()).st_size - 65_536))
            text = redact(self._stderr.read().decode(errors="replace"))
            self._last_words = "\n".join(text.strip().splitlines()[-10:])[-2_000:]
        return f" Its last output:\n{self._last_words}" if self._last_words else ""

    def _unreadable(self, error: ValidationError) -> SessionMessage | Exception:
        """The SDK skips such a line. If it held a call's answer, that call would wait for ever."""
        given = min(error.errors(), key=lambda fault: len(fault["loc"]) - (fault["type"] == "missing"))[
            "input"
        ]
        line = given if isinstance(given, str) else json.dumps(given)
        shown = clip(redact(line).strip(), 300)
        for say in self.listeners if shown else ():
            say(f"{self._server.name} sent a line that is no MCP message: {shown}\n")
        if (id := _answered_id(line)) is None:
            return error
        failure = types.ErrorData(code=types.PARSE_ERROR, message=f"its answer cannot be read: {shown}")
        return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=id, error=failure))

    async def _live(self) -> None:
        me = types.Implementation(name="kaji-nb", version=version("kaji-nb"))
        try:
            with self._starting, unlogged(*_LOGGERS):
                # A result that breaks its own schema is still the result of a call that ran.
                client = Client(self._transport(), client_info=me, cache=None, validate_tool_results=False)
                async with client as self.client:
                    self._ready.set()
                    await self.ended.wait()
        except Exception as error:
            self.error = error
        finally:
            self.ended.set()
            self._ready.set()
            if self._stderr:
                self.last_words()
                self._stderr.close()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """Relays what the server sends, since the SDK tells nobody when that ends."""
        if self._server.url:
            transport = over_http(self._server, lambda status: setattr(self, "status", status))
        else:
            self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
            transport = over_stdio(self._server, self._stderr)
        sink, relayed = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in source:
                    await sink.send(
                        self._unreadable(message) if isinstance(message, ValidationError) else message
                    )
            self.ended.set()

        async with transport as (read, write), anyio.create_task_group() as group:
            group.start_soon(relay, read)
            yield relayed, write
            group.cancel_scope.cancel()


def _answered_id(line: str) -> int | None:
    """The SDK numbers its requests. Servers write the id at the start of an answer, or at its very end."""
    if not re.search(r'"(result|error)"\s*:', line):
        return None
    head = re.split(r'"(?:result|error)"\s*:', line, maxsplit=1)[0]
    ids = re.findall(r'"id"\s*:\s*(\d{1,15})', head) or re.findall(r'"id"\s*:\s*(\d{1,15})', line[-200:])
    return int(ids[-1]) if ids else None


async def _all_pages(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > MAX_TOOLS or len(cursors) > MAX_PAGES:
            raise ValueError(f"its list of tools has more than {MAX_TOOLS:,} entries or pages")
        if not page.next_cursor:
            break
        if page.next_cursor in cursors:
            raise ValueError("its list of tools goes round in a circle")
        cursors.append(page.next_cursor)
    return list(tools.values())
