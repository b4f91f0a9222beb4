"""`%%kaji` and its commands. Each only parses its line, and hands over."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from textwrap import dedent, fill
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand
from traitlets import observe

from kaji_nb.notebook.config.lines import parse, parse_command, parse_turn
from kaji_nb.notebook.config.options import COMMANDS, TURN, describe
from kaji_nb.notebook.config.settings import Settings
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.kernel.cell_tracker import CellTracker

if TYPE_CHECKING:
    from kaji_nb.notebook.state.kernel_state import KernelState
    from kaji_nb.notebook.state.tapes import Tapes

F = TypeVar("F", bound=Callable[..., None])


def _command(method: F) -> F:
    """A line magic that takes its line literally, with its options in its help."""
    summary, _, rest = (method.__doc__ or "").partition("\n")
    method.__doc__ = f"{summary}\n{dedent(rest)}\n{describe(COMMANDS[method.__name__])}"
    no_var_expand(line_magic(method))
    return method


@magics_class
class Kaji(Magics, Settings):
    """The settings of %%kaji. Each also has a variable: KAJI_MODEL, KAJI_ALLOW and so on."""

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.cells = CellTracker(shell)
        self.activity = Activity(shell)

    @cached_property
    def tapes(self) -> Tapes:
        from kaji_nb.notebook.state.tapes import Tapes

        return Tapes(self.shell, self, self.cells)

    @cached_property
    def notebook(self) -> KernelState:
        from kaji_nb.notebook.state.kernel_state import KernelState

        return KernelState(self.shell, self, self.cells, self.activity, self.tapes)

    @observe("replay_cache")
    def _on_replay_cache(self, change: object) -> None:
        if "tapes" in vars(self):
            self.tapes.settle_cache()

    @no_var_expand
    @line_cell_magic
    def kaji(self, line: str, cell: str | None = None) -> None:
        from kaji_nb.notebook.turn.run import run_turn
        from kaji_nb.notebook.turn.setup import TurnOptions

        options, prompt = parse_turn(line, cell)
        run_turn(self.notebook, TurnOptions(prompt, **options))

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

    @_command
    def kaji_status(self, line: str) -> None:
        """Show the model, what the session has cost, what runs unasked, and the tape."""
        from kaji_nb.notebook.commands.reports import show_status

        show_status(self.notebook, **parse_command("kaji_status", line)[0])

    @_command
    def kaji_history(self, line: str) -> None:
        """Show the session's turns."""
        from kaji_nb.notebook.commands.reports import show_history

        show_history(self.notebook, **parse_command("kaji_history", line)[0])

    @_command
    def kaji_tools(self, line: str) -> None:
        """List the model's tools, with their risks."""
        from kaji_nb.notebook.commands.reports import show_tools

        show_tools(self.notebook, **parse_command("kaji_tools", line)[0])

    @_command
    def kaji_reset(self, line: str) -> None:
        """Forget the conversation and what was always allowed. Variables stay."""
        session = self.notebook.session(parse_command("kaji_reset", line)[0].get("session"))
        print(f"Session {self.notebook.reset(session).log.id!r} starts afresh. Your variables are unchanged.")

    @_command
    def kaji_fix(self, line: str) -> None:
        """Send the last error with its cell, and put the corrected cell below. Nothing runs.

        %kaji_fix [options] [a hint in your own words]
        """
        from kaji_nb.notebook.turn.run import run_turn
        from kaji_nb.notebook.turn.setup import TurnOptions

        options, hint = parse(line, COMMANDS["kaji_fix"], "kaji_fix")
        prompt = f"Fix the cell that failed. {hint}".strip()
        run_turn(self.notebook, TurnOptions(prompt, cell=True, fix=True, **options))

    @_command
    def kaji_undo(self, line: str) -> None:
        """Take back the last turn: its variables, its file edits and its place in the conversation."""
        from kaji_nb.notebook.commands.undo import undo

        undo(self.notebook, **parse_command("kaji_undo", line)[0])

    @_command
    def kaji_replay(self, line: str) -> None:
        """Play the session, one of its turns, or a log file, with a timeline. Nothing runs.

        %kaji_replay [TURN | FILE]
        """
        from kaji_nb.notebook.commands.replay import play

        options, words = parse_command("kaji_replay", line, 2)
        play(self.notebook, *words, **options)

    @_command
    def kaji_fork(self, line: str) -> None:
        """Start a new session with the conversation up to a turn, by default the last.

        %kaji_fork [TURN] [NEW_NAME]
        """
        from kaji_nb.notebook.commands.transfers import fork

        options, words = parse_command("kaji_fork", line, 2)
        fork(self.notebook, *words, **options)

    @_command
    def kaji_save(self, line: str) -> None:
        """Write the session to a file: .jsonl to load again, or .html, .md, .py, .json or .txt.

        %kaji_save FILE
        """
        from kaji_nb.notebook.commands.transfers import save

        options, words = parse_command("kaji_save", line, 1)
        save(self.notebook, *words, **options)

    @_command
    def kaji_load(self, line: str) -> None:
        """Add the turns of a saved session, a notebook or another agent's log to the session. Nothing runs.

        %kaji_load FILE
        """
        from kaji_nb.notebook.commands.transfers import resume

        options, words = parse_command("kaji_load", line, 1)
        resume(self.notebook, *words, **options)

    @_command
    def kaji_tape(self, line: str) -> None:
        """Say where records come from. An .ipynb is only read; a .jsonl is also appended to.

        %kaji_tape [FILE] [--trust]

        Without FILE, it is this notebook. Give --trust only once you have read the recorded code.
        """
        options, words = parse_command("kaji_tape", line, 1)
        self.tapes.use(words[0] if words else None, options.get("trust", False))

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
