"""`inspect_variable`: a closer look at a variable, which runs none of the model's code."""

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.values.namespace import find_secrets, look_up
from kaji_nb.notebook.values.summaries import in_full
from kaji_nb.notebook.values.text import inert
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolTraits, tool

MAX_CHARACTERS = 6_000


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    @ToolTraits(undo="complete").declare
    @tool(risk="read")
    def inspect_variable(name: str) -> Verbatim:
        """Describe a variable: a frame's columns with their ranges, gaps and commonest values, and its first
        rows; a container's items; a function's source; an object's attributes. It needs no approval.

        Args:
            name: The variable's bare name, not an expression.
        """
        secrets, name = find_secrets(toolbox.shell), name.strip().strip("`")
        try:
            value = look_up(toolbox.shell, name, secrets)
        except KajiError as error:
            return Verbatim(str(error), is_error=True)
        return Verbatim(inert(f"{name}: {in_full(name, value, MAX_CHARACTERS, secrets, values=True)}"))

    return [inspect_variable]
