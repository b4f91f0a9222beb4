"""What a turn may ask the user."""

import json
import os
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import MASK, redact
from kaji_nb.core.text import CUT
from kaji_nb.events.canonical import canonical
from kaji_nb.runtime.approval import Decision
from kaji_nb.runtime.provider import Message, ToolCall
from kaji_nb.runtime.tools import Tool
from kaji_nb.transcript.blocks import code_argument


@dataclass(eq=False)
class Question:
    id: str = field(default_factory=lambda: os.urandom(8).hex(), kw_only=True)
    decision: Future[Decision] = field(default_factory=Future, kw_only=True)


@dataclass(eq=False)
class Consent(Question):
    text: str


@dataclass(eq=False)
class Inquiry(Question):
    """A remote agent needs the user's own words."""

    text: str
    answer: str | None = None


@dataclass(eq=False)
class Release(Question):
    """May the model see this?"""

    message: Message

    @property
    def content(self) -> str:
        return redact(self.message.content)

    @property
    def text(self) -> str:
        what = "this result" if self.message.role == "tool" else "this"
        pictures = len(self.message.images)
        also = f", with {pictures} picture{'s' * (pictures > 1)}" if pictures else ""
        return f"Send {what} to the model{also}?"


@dataclass(eq=False)
class Approval(Question):
    call: ToolCall
    tool: Tool
    diff: str = ""
    caution: str = ""
    problem: str = ""
    """Why the last edit was not accepted."""

    @property
    def code_name(self) -> str | None:
        """The argument to edit as plain code, if that is all there is to the call."""
        code = code_argument(self.call.arguments)
        return code[0] if code and len(self.call.arguments) == 1 else None

    @property
    def diff_is_whole(self) -> bool:
        """Then it says all that the arguments do."""
        return self.diff.startswith("--- ") and not CUT.search(self.diff)

    @property
    def editable(self) -> str:
        arguments = redact(self.call.arguments)
        return (
            arguments[self.code_name]
            if self.code_name
            else json.dumps(arguments, ensure_ascii=False, indent=2)
        )

    @property
    def always_means(self) -> str:
        if code_argument(self.call.arguments):
            return (
                "Approval is consent, not a sandbox: Always allow lets any code run unasked in this session."
            )
        return (
            f"Always allow covers every {self.tool.name} call in this session. Its risk is {self.tool.risk}."
        )

    def edited(self, text: str) -> dict[str, Any] | None:
        try:
            if MASK in text and redact(self.call.arguments) != self.call.arguments:
                raise ValueError(f"{MASK} stands for a secret. Replace it, or approve the call as it is.")
            arguments: dict[str, Any] = {self.code_name: text} if self.code_name else json.loads(text)
            if not isinstance(arguments, dict):
                raise ValueError("the arguments must be one JSON object")
            canonical(arguments)
            self.tool.validate(arguments)
        except (ValueError, KajiError) as error:
            self.problem = f"That edit is not valid: {error}"
        except RecursionError:
            self.problem = "That edit is not valid: it is nested too deeply."
        else:
            return arguments
        return None
