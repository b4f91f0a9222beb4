"""Which tools a turn gets, and how they run in the kernel."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from kaji_nb.events.turn import Turn
from kaji_nb.notebook.config.prompts import FULL, SMALL, Profile
from kaji_nb.notebook.document.base import Document
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.tools.awaiting import OTHER_LOOP, Awaiter, is_other_loop
from kaji_nb.notebook.tools.capture import Capture
from kaji_nb.notebook.undo.history import UndoHistory
from kaji_nb.notebook.undo.mentions import Mentions, named_in_code, named_in_function
from kaji_nb.notebook.values.kinds import kind_of
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.runtime.history import History
from kaji_nb.runtime.tools import Preview, Tool, ToolContext, ToolError

BUILT_IN = (
    "python",
    "inspect",
    "sql",
    "reading",
    "writing",
    "shell",
    "ask",
    "results",
    "cells",
)
"""Modules of this package, each with `tools(toolbox, profile)`. A small model gets only the first."""


class CellsBeingWritten(Protocol):
    """What other tools need of a turn that writes cells."""

    document: Document
    seen: dict[str, str]
    seen_in_part: set[str]
    scratch: Callable[[], AbstractContextManager[None]]


class Toolbox:
    """The built-in tools and the user's, and the parts of the kernel that a built-in one may use."""

    def __init__(self, shell: Any, undo_history: UndoHistory) -> None:
        self.shell = shell
        self.undo_history = undo_history
        self.awaiter = Awaiter()
        self.capture: Capture
        """That of the call that is running."""
        self.main: MainThread
        self.history: Callable[[str], History]
        """What the model sees of the session with this name."""
        self.writer: CellsBeingWritten | None = None
        """That of the running turn, if it has `--write`."""
        self.ran_cells: dict[str, str] = {}
        """By a cell's id, the source with which it last ran."""
        self.withheld_cells: Callable[[], set[str]] = set
        self.has_named: Callable[[str], bool] = lambda file: False
        """Whether a cell of the user's has named this file, and worked."""
        self.stays_here: Callable[[Turn], bool] = lambda turn: False
        """Whether a turn with a model on this machine is kept from the running one."""
        self.previewed: dict[Path, dict[tuple[str, ...], str | None]] = {}
        """For each file, its digest when a call of this turn was previewed, by the call's texts."""
        self._built_in: dict[Profile, list[Tool]] = {}
        self._ranks = WeakKeyDictionary[Tool, int]()
        self._rank = count()

    def tools(self, profile: Profile) -> dict[str, Tool]:
        """A user's tool counts while a variable holds it. Of two with one name, the later one wins."""
        if profile not in self._built_in:
            names = BUILT_IN[:1] if profile is SMALL else BUILT_IN
            modules = (import_module(f"{__package__}.{name}") for name in names)
            self._built_in[profile] = [tool for module in modules for tool in module.tools(self, profile)]
        return {tool.name: tool for tool in (*self._built_in[profile], *self._users())}

    def offered(self, profile: Profile) -> dict[str, Tool]:
        """Without those that need a kind of value which no variable holds."""
        kinds = {"", *map(kind_of, all_variables(self.shell).values())}
        return {name: tool for name, tool in self.tools(profile).items() if tool._traits.needs in kinds}

    def undo_is_complete(self, tool_name: str) -> bool:
        """Whether undo knows all that a call of this tool changes."""
        tool = self.tools(FULL).get(tool_name)
        return tool is not None and tool._traits.undo == "complete"

    def in_kernel(self, tool: Tool, main: MainThread, output_limit: int, observed: int = 2) -> Tool:
        """`tool` for one turn, run where its traits say. A user's async one stays on the private loop."""
        self.main = main
        if tool._traits.preview:
            self.previewed.clear()

        def like_a_cell(call: partial[Any], context: ToolContext) -> Any:
            self.capture = Capture(self.shell, main, context, output_limit, observed)
            with self._watching(tool, call, context), self.capture.active():
                return call()

        if tool._traits.thread == "loop":
            return tool
        if inspect.iscoroutinefunction(tool.function):
            return _Rerouted(tool, _on_private_loop)
        run = like_a_cell if tool._traits.thread == "cell" else lambda call, context: call()
        rerouted = _Rerouted(tool, lambda call, context: main.run(partial(run, call, context)))
        previewing = replace(tool._traits, preview=lambda args: main.run(partial(self._preview, tool, args)))
        return previewing.declare(rerouted)

    def _users(self) -> list[Tool]:
        """In the order in which they came: a tool that was imported just now may have been made long ago."""
        held = {value for value in all_variables(self.shell).values() if type(value) is Tool}
        for each in sorted(held, key=lambda each: each._serial):
            self._ranks.setdefault(each, next(self._rank))
        return sorted(held, key=self._ranks.__getitem__)

    def _named(self, tool: Tool, arguments: dict[str, Any]) -> Mentions | None:
        """What undo watches. None, if it need not or cannot."""
        match tool._traits.undo:
            case "code":
                return named_in_code(self.shell, arguments["code"])
            case "function":
                return named_in_function(self.shell, tool.function)
        return None

    def _preview(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        if own := tool._traits.preview:
            return own(arguments)
        named = self._named(tool, arguments)
        return Preview(warning=self.undo_history.warning(named) if named else "")

    @contextmanager
    def _watching(self, tool: Tool, call: partial[Any], context: ToolContext) -> Iterator[None]:
        named = self._named(tool, call.keywords)
        scratch = self.writer.scratch() if self.writer and named else nullcontext()
        replays = tool.risk in ("read", "write")
        with scratch, self.undo_history.watching(context, named, replays) if named else nullcontext():
            yield


class _Rerouted(Tool):
    """A tool whose calls go through `start`."""

    _start: Callable[..., Any]

    def __init__(self, tool: Tool, start: Callable[..., Any]) -> None:
        vars(self).update(vars(tool), _start=start)

    def bind(self, keywords: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        return partial(self._run, super().bind(keywords, context), context)

    async def _run(self, function: Callable[[], Any], context: ToolContext) -> Any:
        value = await self._start(function, context)
        return await value if inspect.isawaitable(value) else value


async def _on_private_loop(call: partial[Any], context: ToolContext) -> Any:
    try:
        return await call()
    except Exception as error:
        if not is_other_loop(error):
            raise
        raise ToolError(f"The tool failed. {OTHER_LOOP}", retryable=False, outcome="unknown") from error
