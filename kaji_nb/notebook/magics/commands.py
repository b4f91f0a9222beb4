"""`%%kaji` and its commands. Each only parses its line, and hands over to the `Notebook`."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand

from kaji_nb.notebook.magics.options import MODEL, SESSION, TURN, Option, describe, parse, usage
from kaji_nb.notebook.magics.settings import Settings

if TYPE_CHECKING:
    from kaji_nb.notebook.notebook import Notebook


@magics_class
class Kaji(Magics, Settings):
    """The settings of %%kaji. Each also has a variable: KAJI_MODEL, KAJI_ALLOW and so on."""

    @cached_property
    def notebook(self) -> Notebook:
        from kaji_nb.notebook.notebook import Notebook

        return Notebook(self.shell, self)

    @no_var_expand
    @line_cell_magic
    def kaji(self, line: str, cell: str | None = None) -> None:
        options, start = parse(line, TURN)
        self.notebook.ask(f"{start}\n{cell or ''}".strip("\n").rstrip(), **options)

    kaji.__doc__ = f"""Ask the agent. It sees your variables, and asks before it runs anything.

%%kaji [options]
Which region's revenue fell most in `sales`? Plot it.

%kaji [options] a prompt on one line

The prompt is literal: nothing in it is interpolated.

{describe(TURN)}

See also %kaji_status, %kaji_history, %kaji_tools, %kaji_reset and %config Kaji.
"""

    @no_var_expand
    @line_magic
    def kaji_status(self, line: str) -> None:
        """Show the model, what the session has cost, and what runs unasked. Options: -s NAME, -m SPEC."""
        from kaji_nb.notebook.reports import show_status

        show_status(self.notebook, **_only(line, [SESSION, MODEL]))

    @no_var_expand
    @line_magic
    def kaji_history(self, line: str) -> None:
        """Show the session's turns. Option: -s NAME."""
        from kaji_nb.notebook.reports import show_history

        show_history(self.notebook, **_only(line, [SESSION]))

    @no_var_expand
    @line_magic
    def kaji_tools(self, line: str) -> None:
        """List the model's tools, with their risks. Options: -s NAME, -m SPEC."""
        from kaji_nb.notebook.reports import show_tools

        show_tools(self.notebook, **_only(line, [SESSION, MODEL]))

    @no_var_expand
    @line_magic
    def kaji_reset(self, line: str) -> None:
        """Forget the conversation and what was always allowed. Variables stay. Option: -s NAME."""
        name = self.notebook.reset(**_only(line, [SESSION]))
        print(f"Session {name!r} starts afresh. Your variables are unchanged.")


def _only(line: str, options: Collection[Option]) -> dict[str, Any]:
    given, rest = parse(line, options)
    if rest:
        takes = " and ".join(f"{option.flags[0]} {option.value}".strip() for option in options)
        raise usage(f"This command does not understand {rest!r}", f"It takes {takes}.")
    return given
