"""`read_result`: an old result or picture again, for which the model has only a stub."""

from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, ToolTraits, tool


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    # A replay keeps the recorded result, since the stubs of another run may have other numbers.
    @ToolTraits(thread="loop", replay="answer", undo="complete").declare
    @tool(risk="read")
    async def read_result(number: int, context: ToolContext) -> Verbatim:
        """Get an earlier result or picture again. Old ones give way to stubs that name this call.

        Args:
            number: The number in the stub.
        """
        # The history holds only what the model may see: nothing withheld, undone or kept on this machine.
        message = toolbox.history(context.session_id).stubbed().get(number)
        if message is None:
            return Verbatim(f"No stub in this conversation has the number {number}.", is_error=True)
        for image in message.images:
            context.display({image.media_type: image.data})
        return Verbatim(message.content if message.role == "tool" else "The pictures of that prompt.")

    return [read_result]
