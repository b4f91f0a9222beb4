"""`inspect_variable`: a closer look at a variable, which runs none of the model's code."""

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import ResultWorded
from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.values.kinds import adapter_of, kind_of
from kaji_nb.notebook.values.namespace import find_secrets, look_up
from kaji_nb.notebook.values.summaries import in_full
from kaji_nb.notebook.values.text import inert
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, ToolTraits, tool

MAX_CHARACTERS = 6_000


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    @ToolTraits(undo="complete").declare
    @tool(risk="read")
    def inspect_variable(context: ToolContext, name: str) -> Verbatim:
        """Describe a variable: a frame's columns with their ranges, gaps and commonest values, and its first
        rows; a container's items; a function's source; an object's attributes. It needs no approval.

        Args:
            name: The variable's bare name, not an expression. For a table of a database, `con.table`.
        """
        secrets, name, part = find_secrets(toolbox.shell), name.strip().strip("`"), ""
        if kind_of(toolbox.shell.user_ns.get(name.partition(".")[0])) == "database":
            name, _, part = name.partition(".")
        try:
            value = look_up(toolbox.shell, name, secrets)
        except KajiError as error:
            return Verbatim(str(error), is_error=True)
        if (adapter := adapter_of(value)) and adapter.edition > 1:
            context._output.log(ResultWorded, edition=adapter.edition)
        summary = in_full(name, value, MAX_CHARACTERS, secrets, values=True, part=part)
        return Verbatim(inert(f"{name}: {summary}"))

    return [inspect_variable]
