"""`inspect_variable`: a closer look at a variable, which runs none of the model's code."""

from typing import Any

from kaji_nb.notebook.context.attachments import attach_variable
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, tool


def inspect_tool(shell: Any) -> Tool:
    @tool(risk="read")
    def inspect_variable(name: str) -> Verbatim:
        """Describe one of the user's variables."""
        return Verbatim(attach_variable(shell, name, limit=6000).text)

    return inspect_variable
