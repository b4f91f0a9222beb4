"""Which tools a turn gets, and how they reach the main thread."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from kaji_nb.notebook.config.prompts import SMALL, Profile
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.tools.awaiting import Awaiter
from kaji_nb.notebook.tools.capture import Capture
from kaji_nb.notebook.tools.inspect import inspect_tool
from kaji_nb.notebook.tools.masking import masked, masking
from kaji_nb.notebook.tools.python import run_code
from kaji_nb.notebook.tools.reading import list_files, read_file
from kaji_nb.notebook.tools.shell import shell as shell_tool
from kaji_nb.notebook.tools.writing import Writer
from kaji_nb.notebook.undo.history import UndoHistory
from kaji_nb.notebook.undo.names import named_in_code, named_in_function, variables
from kaji_nb.notebook.values.namespace import find_secrets
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, tool


class Toolbox:
    def __init__(self, shell: Any, undo_history: UndoHistory) -> None:
        self.shell = shell
        self.undo_history = undo_history
        self.awaiter = Awaiter()
        self.capture: Capture
        """That of the call that is running."""
        self._writer = Writer(undo_history)
        self._run_python: dict[Profile, Tool] = {}
        self._ranks = WeakKeyDictionary[Tool, int]()
        self._rank = count()

    def tools(self, profile: Profile) -> dict[str, Tool]:
        """A user's tool counts while a variable holds it. Of two with one name, the later one wins."""
        if profile not in self._run_python:
            self._run_python[profile] = tool(risk="write", description=profile.run_python)(self.run_python)
        others = () if profile is SMALL else (*self._readers, *self._writers, shell_tool)
        return {tool.name: tool for tool in (self._run_python[profile], *others, *self._users())}

    def in_kernel(self, tool: Tool, main: MainThread, output_limit: int) -> Tool:
        """`tool` for one turn, run on the main thread with its output captured and its effects observed.

        An async one stays on the private loop.
        """
        if tool is shell_tool:
            return _Rerouted(tool, partial(self._in_terminal, main))
        if inspect.iscoroutinefunction(tool.function):
            return tool
        if tool in self._writers:  # An interrupt must not come between a write and its record.
            self._writer.start_turn()
            return _Rerouted(tool, lambda function, context: main.run(function))

        def captured(function: partial[Any], context: ToolContext) -> Any:
            self.capture = Capture(self.shell, main, context, output_limit)
            # A small model would answer a warning, and not the question.
            quiet = self.capture.warnings_unread() if tool is self._run_python.get(SMALL) else nullcontext()
            secrets = find_secrets(self.shell)
            with (
                masking(context, secrets),
                self._watching(tool, function, context),
                quiet,
                self.capture.active(),
            ):
                result = function()
            return masked(result, find_secrets(self.shell, secrets))  # The code may have loaded more.

        return _Rerouted(tool, lambda function, context: main.run(partial(captured, function, context)))

    def run_python(self, code: str) -> Verbatim:
        return run_code(self.shell, code, self.capture, self.awaiter)

    async def _in_terminal(self, main: MainThread, command: partial[Any], context: ToolContext) -> Any:
        secrets = await main.run(partial(find_secrets, self.shell))
        with masking(context, secrets):
            return masked(await command(), secrets)

    @cached_property
    def _readers(self) -> list[Tool]:
        return [inspect_tool(self.shell), read_file, list_files]

    @cached_property
    def _writers(self) -> list[Tool]:
        return self._writer.tools()

    def _users(self) -> list[Tool]:
        """In the order in which they came: a tool that was imported just now may have been made long ago."""
        held = {value for value in variables(self.shell).values() if type(value) is Tool}
        for each in sorted(held, key=lambda each: each._serial):
            self._ranks.setdefault(each, next(self._rank))
        return sorted(held, key=self._ranks.__getitem__)

    def _watching(self, tool: Tool, call: partial[Any], context: ToolContext) -> AbstractContextManager[None]:
        if tool in self._readers:
            return nullcontext()
        if tool in self._run_python.values():
            return self.undo_history.watching(context, named_in_code(self.shell, call.keywords["code"]))
        return self.undo_history.watching(context, named_in_function(self.shell, tool.function))


class _Rerouted(Tool):
    _start: Callable[..., Any]

    def __init__(self, tool: Tool, start: Callable[..., Any]) -> None:
        vars(self).update(vars(tool), _start=start)

    def bind(self, keywords: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        return partial(self._run, super().bind(keywords, context), context)

    async def _run(self, function: Callable[[], Any], context: ToolContext) -> Any:
        value = await self._start(function, context)
        return await value if inspect.isawaitable(value) else value
