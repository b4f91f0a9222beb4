"""What a turn may ask the user, and the queue in which it waits, one question at a time."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import MASK, redact
from kaji_nb.core.text import plain, well_formed
from kaji_nb.events.canonical import exact_json
from kaji_nb.runtime.approval import ApprovalContext, Decision
from kaji_nb.runtime.cancellation import invoke
from kaji_nb.runtime.provider import Message, ToolCall
from kaji_nb.runtime.tools import RISKS, Preview, Tool
from kaji_nb.transcript.blocks import code_argument, look_of

_UNANSWERED = Decision("unavailable", "Nobody is there to approve it")


@dataclass(eq=False)
class Question:
    id: str = field(default_factory=lambda: os.urandom(8).hex(), kw_only=True)
    decision: Future[Decision] = field(default_factory=Future, kw_only=True)


@dataclass(eq=False)
class Consent(Question):
    text: str
    unattended: bool = False
    """The answer where nobody can give one."""
    code: str = ""
    """What the user is to read first."""


@dataclass(eq=False)
class Inquiry(Question):
    """A model or a remote agent needs the user's own words."""

    text: str
    choices: Sequence[str] = ()
    can_wait: bool = True
    """Left unanswered, it can be answered in a later turn."""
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
    preview: Preview
    caution: str = ""
    problem: str = ""
    """Why the last edit was not accepted."""

    @property
    def code_name(self) -> str | None:
        """The argument to edit as plain code, if that is all there is to the call."""
        code = code_argument(self.call.arguments)
        if (look := look_of(self.call.name)).source in self.call.arguments:
            return look.source
        others = self.call.arguments.keys() - ({look.title} if look.cell else set())
        return code[0] if code and len(others) == 1 else None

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
        if code_argument(self.call.arguments) or look_of(self.call.name).source:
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
            if not text.strip():
                raise ValueError("nothing is left of it. To run nothing, go back and reject the call.")
            arguments: dict[str, Any] = {self.code_name: text} if self.code_name else json.loads(text)
            if self.code_name == look_of(self.call.name).source:
                arguments = self.call.arguments | arguments
            if not isinstance(arguments, dict):
                raise ValueError("the arguments must be one JSON object")
            if (code := code_argument(arguments)) and not arguments[code[0]].strip():
                raise ValueError(f"its {code[0]} is empty. To run nothing, go back and reject the call.")
            exact_json(arguments)
            self.tool.validate(arguments)
        except (ValueError, KajiError) as error:
            self.problem = f"That edit is not valid: {error}"
        except RecursionError:
            self.problem = "That edit is not valid: it is nested too deeply."
        else:
            return arguments
        return None


@dataclass
class Grants:
    """What runs without a question."""

    allow: list[str] = field(default_factory=list)
    """Tool names, and risks up to which every tool is approved."""
    always: set[str] = field(default_factory=set)
    """The session's own set, which Always allow adds to."""

    def source(self, tool: Tool) -> str | None:
        if tool.is_among(self.allow) or any(risk in self.allow for risk in RISKS[RISKS.index(tool.risk) :]):
            return "allow"
        return "always" if tool.name in self.always else None


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int

    def __str__(self) -> str:
        amount = f": {self.done / 1e6:,.0f} of {self.total / 1e6:,.0f} MB" if self.total else "…"
        return self.label + amount


class QuestionQueue:
    """An `ApprovalHandler` and a provider's `Setup`. A view shows `question` and calls `answer`."""

    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._asking = asyncio.Lock()
        self.question: Question | None = None
        self.underway: Progress | None = None
        self.caution = ""
        self.foresee: Callable[[ToolCall, Tool], Awaitable[str]] | None = None
        """Says what one call would cost."""
        """Shown with each approval."""
        self.unanswered: list[str] = []
        """Tools that were refused because nobody could be asked."""

    async def request(self, call: ToolCall, context: ApprovalContext) -> Decision:
        if source := self._grants.source(context.tool):
            return Decision.approve(by=source)
        preview = await _preview(call, context.tool)
        cost = plain(redact(await self.foresee(call, context.tool))) if self.foresee else ""
        caution = " ".join(filter(None, [self.caution, preview.warning, cost]))
        decision = await self._ask(Approval(call, context.tool, preview, caution))
        if decision is _UNANSWERED:
            self.unanswered.append(call.name)
        return decision

    async def permits(self, question: str, code: str = "") -> bool | None:
        """None if nobody can answer."""
        decision = await self._ask(Consent(redact(question), code=redact(code)))
        return None if decision is _UNANSWERED else decision.granted

    async def confirm(self, question: str, *, unattended: bool = False) -> bool:
        decision = await self._ask(Consent(redact(question), unattended))
        return decision.granted or (unattended and decision.code != "rejected")

    async def inquire(self, question: str) -> str | None:
        await self._ask(inquiry := Inquiry(redact(question)))
        return inquiry.answer

    async def ask_user(self, question: str, choices: Sequence[str]) -> Inquiry | None:
        """None if nobody is there."""
        inquiry = Inquiry(redact(question), [redact(choice) for choice in choices], can_wait=False)
        return None if await self._ask(inquiry) is _UNANSWERED else inquiry

    async def release(self, message: Message) -> bool:
        return (await self._ask(Release(message))).granted

    def progress(self, label: str, done: int, total: int) -> None:
        self.underway = Progress(label, done, total)

    def answer(self, question_id: str, action: str, text: str = "") -> None:
        """Any thread may call this. An answer counts once, and only for the question that it names."""
        question = self.question
        if question is None or question.id != question_id or question.decision.done():
            return
        if decision := self._decide(question, action, well_formed(text)):
            with suppress(InvalidStateError):  # The turn was stopped this very moment.
                question.decision.set_result(decision)

    def _decide(self, question: Question, action: str, text: str) -> Decision | None:
        match action, question:
            case "approve", _:
                return Decision.approve(by="user")
            case "reject", _:
                return Decision.reject(text, by="user")
            case "nobody", _:
                return _UNANSWERED
            case "answer", Inquiry() as inquiry if text.strip():
                inquiry.answer = text
                return Decision.approve(by="user")
            case "always", Approval(tool=tool):
                self._grants.always.add(tool.name)
                return Decision.approve(by="user")
            case "edit", Approval() as approval if (arguments := approval.edited(text)) is not None:
                return Decision.approve(arguments, by="user")
        return None

    async def _ask(self, question: Question) -> Decision:
        async with self._asking:  # Parallel calls share one user.
            self.question, self.underway = question, None
            try:
                return await asyncio.wrap_future(question.decision)
            finally:
                self.question = None


current_questions = ContextVar[QuestionQueue]("current_questions")
"""That of the running turn, for its tools."""


async def _preview(call: ToolCall, tool: Tool) -> Preview:
    try:
        preview = await invoke(partial(show, call.arguments)) if (show := tool._traits.preview) else Preview()
    except KajiError as error:
        return Preview(f"This call will fail: {error}")
    return Preview(redact(preview.diff), preview.is_whole, redact(preview.warning))
