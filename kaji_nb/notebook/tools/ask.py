"""`ask_user`: one question from the model to the user, in the middle of a turn."""

from typing import Annotated

from pydantic import Field

from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.kernel.question_queue import current_questions
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolTraits, tool

Choice = Annotated[str, Field(min_length=1, max_length=200)]

_GO_ON = "Go on with the most likely reading, and say what you assumed."


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    return [ask_user]


@ToolTraits(thread="loop", replay="answer", undo="complete").declare
@tool(risk="read")
async def ask_user(
    question: Annotated[str, Field(min_length=1, max_length=4_000)],
    choices: Annotated[list[Choice], Field(max_length=12)] | None = None,
) -> Verbatim:
    """Ask the user one short question, when the task can be read in ways that give different results and the
    data cannot tell you which is meant. Never ask for a password or a key: the answer is saved.

    Args:
        question: The question.
        choices: A few likely answers, shown as buttons. The user can also type another.
    """
    inquiry = await current_questions.get().ask_user(question, choices or ())
    if inquiry is None:
        return Verbatim(f"Nobody can answer here. {_GO_ON}")
    return Verbatim(inquiry.answer or f"The user skipped the question. {_GO_ON}")
