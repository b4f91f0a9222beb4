"""Test your own agents with no model and nobody to ask."""

from typing import Any

from kaji_nb.providers.scripted import ScriptedProvider
from kaji_nb.runtime.approval import ApprovalContext, Decision
from kaji_nb.runtime.provider import ToolCall

__all__ = ["RecordingApprover", "ScriptedProvider", "call"]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A scripted call of the tool with this name. The runtime gives it an id."""
    return ToolCall("", tool, arguments)


class RecordingApprover:
    """Gives its answers in order, and keeps in `calls` what it was asked. The last answer repeats."""

    def __init__(self, answer: bool | Decision = True, /, *later: bool | Decision) -> None:
        self._answers = (answer, *later)
        self.calls: list[ToolCall] = []

    async def request(self, call: ToolCall, context: ApprovalContext) -> Decision:
        answer = self._answers[min(len(self.calls), len(self._answers) - 1)]
        self.calls.append(call)
        return Decision.approve() if answer is True else Decision.reject() if answer is False else answer
