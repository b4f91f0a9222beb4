"""`%kaji_mcp`: the MCP servers of a kernel."""

from __future__ import annotations

import atexit
import textwrap
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import redact
from kaji_nb.core.text import plain, suggest
from kaji_nb.integrations.mcp.arguments import USAGE, AddCommand
from kaji_nb.integrations.mcp.server import Server, from_entry, split
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.tools import RISKS, Tool

if TYPE_CHECKING:
    from kaji_nb.integrations.mcp.connection import Connection

MANY_TOOLS = 100
_WRAPPER = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


@dataclass
class _Added:
    connection: Connection
    tools: list[Tool]
    left_out: dict[str, str]


class McpServers:
    """The servers that the user added, with their connections and tools."""

    def __init__(self) -> None:
        self._added: dict[str, _Added] = {}

    def command(self, line: str, cell: str | None = None) -> None:
        cell = cell if cell and cell.strip() else None
        match split(line):
            case ["add", *words]:
                self._add(AddCommand(words, cell))
            case words if cell:
                self._add(AddCommand(words, cell))
            case [] | ["list"]:
                self._list()
            case ["remove", *names] if names:
                self._remove(names)
            case words:
                raise usage(f"%kaji_mcp does not understand this use of {words[0]!r}", USAGE)

    def tools(self) -> list[Tool]:
        """By server name, so that the model's prompt does not depend on which started first."""
        return [tool for name in sorted(self._added) for tool in self._added[name].tools]

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stop(list(self._added))

    def _add(self, request: AddCommand) -> None:
        """One server's failure does not keep the others out."""
        _require_sdk()
        from kaji_nb.integrations.mcp.tools import prefix

        atexit.unregister(self.close)
        atexit.register(self.close)
        servers, failures = list[Server](), list[KajiError]()
        for name, entry in _chosen(request.entries, request.only).items():
            try:
                for other in (*self._added, *(server.name for server in servers)):
                    if other != name and prefix(other) == prefix(name):
                        raise usage(f"The names {other!r} and {name!r} are too alike", "Rename one.")
                servers.append(from_entry(name, entry))
            except KajiError as error:
                failures.append(error)
        _together(partial(self._connect, server, request, failures) for server in servers)
        for server in servers:
            if server.name in self._added:
                self._show(server.name)
        if (count := len(self.tools())) > MANY_TOOLS:
            _say(
                f"{count} tools go with every request, and some vendors take 128 at most. Choose with --tool."
            )
        if failures:
            raise KajiError(failures[0].code, plain("\n".join(sorted(map(str, failures)))))

    async def _connect(self, server: Server, request: AddCommand, failures: list[KajiError]) -> None:
        from kaji_nb.integrations.mcp.connection import Connection
        from kaji_nb.integrations.mcp.tools import adopt

        if (old := self._added.get(server.name)) and old.connection.server != server:
            await self._added.pop(server.name).connection.close()
            old = None
        connection = old.connection if old else Connection(server)
        try:
            await connection.close_if_mute(_say)
            listed = await connection.list_tools()
            for pattern in request.tools:
                if not any(fnmatchcase(tool.name, pattern) for tool in listed):
                    _say(f"No tool of {server.name} matches {pattern}.")
            wanted = [t for t in listed if any(fnmatchcase(t.name, p) for p in request.tools or ["*"])]
            self._added[server.name] = _Added(connection, *adopt(connection, wanted, request.trust_hints))
        except KajiError as error:
            self._added.pop(server.name, None)
            failures.append(error)
        finally:
            if server.name not in self._added:
                await connection.close()

    def _list(self) -> None:
        if not self._added:
            _say(f"No MCP server is added. {USAGE}")
        _together(partial(added.connection.close_if_mute, _say) for added in self._added.values())
        for name in sorted(self._added):
            self._show(name)

    def _show(self, name: str) -> None:
        added = self._added[name]
        state = "" if added.connection.is_open else " (stopped: the next call starts it again)"
        _say(f"{name}: {added.connection.server}{state}")
        for risk in RISKS:
            if names := [tool.name for tool in added.tools if tool.risk == risk]:
                needs = "runs unasked" if risk == "read" else "needs approval"
                _say(_WRAPPER.fill(f"{risk} ({needs}): {', '.join(names)}"))
        if not added.tools:
            _say("  no tools")
        for tool, reason in added.left_out.items():
            _say(f"  left out: {tool}. {reason[:300]}")

    def _remove(self, names: list[str]) -> None:
        """A name that is not there is no error, so that the cell can run again."""
        known = [name for name in dict.fromkeys(names) if name in self._added]
        self._stop(known)
        for name in names:
            missing = f"No MCP server is named {name}. {suggest(name, self._added)}"
            _say(f"Removed {name}." if name in known else missing.strip())

    def _stop(self, names: list[str]) -> None:
        _together([self._added.pop(name).connection.close for name in names])


def _chosen(entries: dict[str, Any], only: list[str]) -> dict[str, Any]:
    for name in only:
        if name not in entries:
            raise usage(f"There is no server named {name}", suggest(name, entries))
    chosen = {name: entries[name] for name in only or entries}
    for name, entry in entries.items():
        if not only and isinstance(entry, dict) and _is_off(entry):
            _say(f"{name}: disabled, so it is not added")
            del chosen[name]
    return chosen


def _is_off(entry: dict[str, Any]) -> bool:
    return str(entry.get("disabled")).lower() in ("true", "1") or entry.get("enabled") is False


def _require_sdk() -> None:
    try:
        import_module("kaji_nb.integrations.mcp.connection")
    except ImportError as error:
        hint = 'Run %pip install "kaji-nb[mcp]".'
        raise usage(f"MCP needs version 2 of the package mcp: {error}", hint) from None


def _together(jobs: Iterable[Callable[[], Coroutine[Any, Any, None]]]) -> None:
    """On the loop of the turns. An interrupt stops them."""
    jobs, cancellation = list(jobs), Cancellation()

    async def work() -> None:
        with cancellation.scope():
            async with anyio.create_task_group() as group:
                for job in jobs:
                    group.start_soon(job)

    try:
        if jobs:
            portal.run(work, cancellation)
    except KeyboardInterrupt:
        raise KajiError(
            "TOOL_CANCELLED", "Interrupted", hint="%kaji_mcp lists the servers that run."
        ) from None


def _say(text: str) -> None:
    print(plain(redact(text)).rstrip("\n"))
