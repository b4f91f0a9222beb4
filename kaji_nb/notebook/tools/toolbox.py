"""Which tools a turn gets, and how they reach the main thread."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from kaji_nb.notebook.main_thread import MainThread
from kaji_nb.notebook.prompts import Profile
from kaji_nb.notebook.tools.awaiting import Awaiter
from kaji_nb.notebook.tools.capture import Capture
from kaji_nb.notebook.tools.python import run_code
from kaji_nb.notebook.undo.trail import Trail
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, tool


class Toolbox:
    def __init__(self, shell: Any, trail: Trail) -> None:
        self.shell = shell
        self.trail = trail
        self.awaiter = Awaiter()
        self.capture: Capture
        """That of the call that is running."""
        self._built_in: dict[Profile, list[Tool]] = {}

    def tools(self, profile: Profile) -> dict[str, Tool]:
        """A user's tool counts while a variable holds it: redefining replaces it, and `del` takes it away."""
        if profile not in self._built_in:
            self._built_in[profile] = [tool(risk="write", description=profile.run_python)(self.run_python)]
        users = [value for value in list(self.shell.user_ns.values()) if type(value) is Tool]
        return {tool.name: tool for tool in (*self._built_in[profile], *users)}

    def in_kernel(self, tool: Tool, main: MainThread, output_limit: int) -> Tool:
        """`tool`, run on the main thread with its output captured. An async one stays on the private loop."""
        if inspect.iscoroutinefunction(tool.function):
            return tool

        async def run(function: Callable[[], Any], context: ToolContext) -> Any:
            def captured() -> Any:
                self.capture = Capture(self.shell, main, context, output_limit)
                with self.capture.active():
                    return function()

            value = await main.run(captured)
            return await value if inspect.isawaitable(value) else value

        return _Rerouted(tool, run)

    def run_python(self, code: str) -> Verbatim:
        return run_code(self.shell, code, self.capture, self.awaiter)


class _Rerouted(Tool):
    _run: Callable[..., Any]

    def __init__(self, tool: Tool, run: Callable[..., Any]) -> None:
        vars(self).update(vars(tool), _run=run)

    def bind(self, keywords: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        return partial(self._run, super().bind(keywords, context), context)
