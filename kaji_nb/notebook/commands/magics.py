"""`%%kaji` and its commands. Each only parses its line, and hands over."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from textwrap import fill
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from traitlets import observe

from kaji_nb.core.collector import collector_paused
from kaji_nb.notebook.config.lines import parse_command, parse_turn
from kaji_nb.notebook.config.options import COMMANDS, TURN, describe
from kaji_nb.notebook.config.settings import Settings
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.kernel.cell_tracker import CellTracker

if TYPE_CHECKING:
    from kaji_nb.notebook.state.kernel_state import KernelState
    from kaji_nb.notebook.state.tapes import Tapes


@magics_class
class Kaji(Magics, Settings):
    """The settings of %%kaji. Each also has a variable: KAJI_MODEL, KAJI_ALLOW and so on."""

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.cells = CellTracker(shell)
        self.activity = Activity(shell, lambda: self.value("share"))
        self.magics["line"].update({name: self._command(name) for name in COMMANDS})

    @cached_property
    def tapes(self) -> Tapes:
        from kaji_nb.notebook.state.tapes import Tapes

        return Tapes(self.shell, self, self.cells)

    @cached_property
    def notebook(self) -> KernelState:
        from kaji_nb.notebook.state.kernel_state import KernelState

        return KernelState(self.shell, self, self.cells, self.activity, self.tapes)

    def after_cell(self, *_: object) -> None:
        if "notebook" in vars(self):
            self.notebook.after_cell()

    @observe("replay_cache")
    def _on_replay_cache(self, change: object) -> None:
        if "tapes" in vars(self):
            self.tapes.settle_cache()

    @no_var_expand
    @line_cell_magic
    def kaji(self, line: str, cell: str | None = None) -> Any:
        with collector_paused():
            from kaji_nb.notebook.turn.options import TurnOptions
            from kaji_nb.notebook.turn.run import run_turn

        options, prompt = parse_turn(line, cell)
        is_assigned = cell is None and re.search(rf"=\s*%kaji\s+{re.escape(line)}", self.cells.source)
        turn = run_turn(self.notebook, TurnOptions(prompt, **options, is_assigned=bool(is_assigned)))
        return turn.value if is_assigned else None  # A bare magic would show it below its card.

    kaji.__doc__ = f"""Ask the agent. It sees your variables, and asks before it runs anything.

%%kaji [options]
Which region's revenue fell most in `sales`? Plot it.

%kaji [options] a prompt on one line

The prompt is literal: nothing in it is interpolated. A variable in backticks is described to the model.
A turn is recorded in its output, and replays without a model. To ask again, run the cell twice in a row.

{describe(TURN)}

Options come before the prompt. To begin a prompt with a dash, put -- before it.

{fill(f"Commands: %{', %'.join(COMMANDS)}, %kaji_mcp. Each has its own help.", 100)}
Settings: %config Kaji
"""

    def _command(self, name: str) -> Callable[[str], None]:
        command = COMMANDS[name]

        def run(line: str) -> None:
            options, words = parse_command(name, line)
            module, function = command.function.split(".")
            with collector_paused():
                perform = getattr(import_module(f"{__package__}.{module}"), function)
            perform(self.notebook, *words, **options)

        words = "[a hint in your own words]" if command.takes_text else command.arguments
        run.__doc__ = f"{command.help}\n\n%{name} [options] {words}\n\n{describe(command.options)}"
        return no_var_expand(run)

    @no_var_expand
    @line_cell_magic
    def kaji_mcp(self, line: str, cell: str | None = None) -> None:
        """Give the model the tools of MCP servers. Their calls need approval.

        %kaji_mcp add NAME [--env NAME=VALUE] COMMAND [ARGUMENT...]
        %kaji_mcp add NAME URL [--header "Name: value"]
        %kaji_mcp add FILE [--only NAME]     or %%kaji_mcp with the mcpServers JSON below it
        %kaji_mcp list
        %kaji_mcp remove NAME

        Options of `add`, before any COMMAND:
          --trust-hints     run unasked the tools that the server calls read-only
          --tool PATTERN    take only the tools that match, such as 'get_*'; repeatable

        ${NAME} stands for a variable of the environment.
        """
        self.notebook.mcp.command(line, cell)
