"""The log folded into what the model sees."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from kaji_nb.core.errors import KajiError, explain
from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.events.canonical import canonical
from kaji_nb.runtime.provider import Message, ToolCall

IMAGES_PER_RESULT = 8
IMAGE_SIZE = 4_000
"""What a picture counts for, in characters."""
WITHHELD = "The user has seen this call's result, and has not released it to you."

CallKey = tuple[str, str, str]
"""Turn, call id and tool name."""


@dataclass
class Exchange:
    """A user message and all that follows it."""

    turn_id: str | None
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    holds_results: bool = False


@dataclass(frozen=True)
class _Summary:
    text: str
    end: int
    """It stands for the exchanges before this position."""


@dataclass
class _OpenCall:
    edit: str = ""
    images: dict[object, ext.Image] = field(default_factory=dict)


class History:
    """Feed it each event once, in order. Earlier messages never change, so that prompts can be cached."""

    def __init__(self, events: Iterable[models.Event] = ()) -> None:
        self.session_id: str | None = None
        self.sequence = 0
        self.is_active = False
        self.call_ids: set[str] = set()
        self.approvals: dict[CallKey, Literal["pending", "approved", "rejected"]] = {}
        self.rejection_codes: dict[CallKey, str] = {}
        self._executions: set[str | None] = set()
        self.held: dict[str, tuple[Message, Message]] = {}
        """By call id: what the model gets in place of a result, and the result."""
        self._exchanges: list[Exchange] = []
        self._summaries: list[_Summary] = []
        self._assistant: Message | None = None
        self._provider_data: dict[str, object] | None = None
        self._open: dict[str, _OpenCall] = {}
        self._stray: list[str] = []
        for event in events:
            self.apply(event)

    @property
    def messages(self) -> list[Message]:
        return [message for exchange in self._exchanges for message in exchange.messages]

    @property
    def summary(self) -> str:
        return self._summaries[-1].text if self._summaries else ""

    @property
    def recent(self) -> list[Exchange]:
        """The exchanges that no summary stands for."""
        return self._exchanges[self._summaries[-1].end if self._summaries else 0 :]

    def window(self, max_turns: int | None, max_characters: int | None) -> list[Message]:
        """The newest whole turns that fit."""
        if unmatched := [*self._open, *self._stray]:
            raise KajiError("CONTEXT_INTEGRITY", f"Calls and results do not pair up: {', '.join(unmatched)}")
        kept: list[Exchange] = []
        size = 0
        for exchange in reversed(self.recent):
            size += exchange.size
            if max_characters is not None and size > max_characters:
                if kept:
                    break
                raise KajiError(
                    "CONTEXT_WINDOW_OVERFLOW",
                    f"This turn holds {size:,} characters, and at most {max_characters:,} can be sent",
                    hint="Ask in smaller parts, or raise the limit `history_characters`.",
                )
            kept.append(exchange)
            if len(kept) == max_turns:
                break
        messages = [message for exchange in reversed(kept) for message in exchange.messages]
        if self.summary and messages:
            earlier = f"<earlier_turns>\n{self.summary}\n</earlier_turns>"
            messages[0] = replace(messages[0], content=with_context(messages[0].content, earlier))
        return messages

    def apply(self, event: models.Event) -> None:
        self._follow(event)
        if event.fragment or "parent" in event.metadata:  # What a nested call or agent did is its own.
            return
        match event:
            case models.SessionCreated() | models.SessionClosed():
                self.is_active = isinstance(event, models.SessionCreated)
            case models.UserMessage(content=text) | models.TranscriptFinal(text=text):
                self._exchanges.append(
                    Exchange(event.turn_id, holds_results="holds_results" in event.metadata)
                )
                self._assistant = None
                self._add(Message("user", text))
            case ext.ContextAttached() if self._exchanges:
                self._attach(event)
            case ext.AnswerRefused():
                schema = event.metadata.get("schema")
                reminder = f"<answer_schema>{schema}</answer_schema>\n" if schema else ""
                self._add(Message("user", reminder + event.feedback))
            case ext.Compacted():
                self._summaries.append(_Summary(event.summary, max(len(self._exchanges) - 1 - event.kept, 0)))
            case remote.TaskUpdated() if self._exchanges:  # On the prompt, as a turn may end with no message.
                task = event.model_dump(include={"agent", "task_id", "context_id", "state"})
                self._exchanges[-1].messages[0].provider_data = {"a2a": task}
            case ext.TurnsWithdrawn():
                self._withdraw(event.turn_ids)
            case ext.ResponseEnded(stop_reason="summary"):
                pass
            case models.ReasoningStarted():
                self._assistant = self._provider_data = None
            case models.MessageCompleted():
                self._assistant = self._add(Message("assistant", event.content))
            case ext.ResponseEnded(partial=str(text)):
                self._add(Message("assistant", text))
            case ext.ResponseEnded():
                self._provider_data = event.provider_data
                if self._assistant:
                    self._assistant.provider_data = event.provider_data
            case ext.TurnEnded(status="failed"):
                self._drop_if_unanswered(event.turn_id)
            case models.CallRequested(metadata={"idempotency_key": _}):
                self._executions.add(event.turn_id)  # No model made this call, so none is shown it.
            case models.ToolEvent() if event.turn_id not in self._executions:
                self._apply_to_call(event)

    def _follow(self, event: models.Event) -> None:
        if self.session_id not in (None, event.session_id):
            raise KajiError("CONTEXT_INTEGRITY", "The log mixes events of several sessions")
        if (event.sequence or 0) <= self.sequence:
            raise KajiError(
                "CONTEXT_INTEGRITY", f"The log's sequence does not increase after {self.sequence}"
            )
        self.session_id, self.sequence = event.session_id, event.sequence or 0

    def _apply_to_call(self, event: models.ToolEvent) -> None:
        key = (event.turn_id or "", event.tool_call_id, event.tool_name)
        call = self._open.get(event.tool_call_id, _OpenCall())
        match event:
            case models.CallRequested():
                self._request(ToolCall(event.tool_call_id, event.tool_name, event.tool_args))
            case models.ApprovalRequested():
                self.approvals.setdefault(key, "pending")
            case models.ApprovalRejected() if self.approvals.get(key) == "pending":
                self.approvals[key] = "rejected"
                self.rejection_codes[key] = event.error_code
            case models.ApprovalApproved() if self.approvals.get(key) == "pending":
                self.approvals[key] = "approved"
                if "arguments" in event.metadata:
                    edited = canonical(event.metadata["arguments"])
                    call.edit = (
                        f"The user edited this call before approving it. Its arguments became: {edited}\n\n"
                    )
            case ext.OutputDisplayed():
                if kind := next(
                    (kind for kind in ext.IMAGE_TYPES if isinstance(event.data.get(kind), str)), None
                ):
                    image = ext.Image(media_type=kind, data="".join(event.data[kind].split()))
                    call.images[event.display_id or event.sequence] = image
            case models.CallCompleted() | models.CallFailed():
                self._answer(event)
            case ext.ResultReleased(released=True) if event.tool_call_id in self.held:
                stand_in, result = self.held.pop(event.tool_call_id)
                self._exchanges[-1].size += _size(result) - _size(stand_in)
                stand_in.content, stand_in.images = result.content, result.images
                stand_in.is_error = result.is_error

    def _request(self, call: ToolCall) -> None:
        if self._assistant is None:
            self._assistant = self._add(Message("assistant", provider_data=self._provider_data))
        self._assistant.tool_calls.append(call)
        self._exchanges[-1].size += len(call.id) + len(call.name) + len(canonical(call.arguments))
        self._open[call.id] = _OpenCall()
        self.call_ids.add(call.id)

    def _answer(self, event: models.CallCompleted | models.CallFailed) -> None:
        if event.tool_call_id not in self._open:
            self._stray.append(event.tool_call_id)
        call = self._open.pop(event.tool_call_id, _OpenCall())
        message = Message(
            "tool",
            call.edit + result_text(event),
            tuple(call.images.values())[-IMAGES_PER_RESULT:],
            tool_call_id=event.tool_call_id,
            name=event.tool_name,
            is_error=is_error(event),
        )
        ran = not (isinstance(event, models.CallFailed) and event.outcome == "not_started")
        if ran and self._exchanges and self._exchanges[-1].holds_results:
            stand_in = replace(message, content=call.edit + WITHHELD, images=(), is_error=False)
            self.held[event.tool_call_id], message = (stand_in, message), stand_in
        self._add(message)

    def _attach(self, context: ext.ContextAttached) -> None:
        exchange = self._exchanges[-1]
        prompt = exchange.messages[0]
        if context.text and context.trailing:
            prompt.content += f"\n\n{context.text}"
        else:
            prompt.content = with_context(prompt.content, context.text)
        prompt.images += context.images
        exchange.size += len(context.text) + IMAGE_SIZE * len(context.images)

    def _withdraw(self, turn_ids: Collection[str]) -> None:
        """A summary that tells of a withdrawn turn goes with it."""
        positions = [n for n, exchange in enumerate(self._exchanges) if exchange.turn_id in turn_ids]
        for position in reversed(positions):
            self._summaries = [summary for summary in self._summaries if summary.end <= position]
            for message in self._exchanges.pop(position).messages:
                for call in message.tool_calls:
                    self._open.pop(call.id, None)
                    self.held.pop(call.id, None)

    def _drop_if_unanswered(self, turn_id: str | None) -> None:
        """Else a prompt that the server refused would be sent, and refused, with every later one."""
        if self._exchanges and (last := self._exchanges[-1]).turn_id == turn_id:
            prompt, *answers = last.messages
            if not (answers or prompt.provider_data):
                self._exchanges.pop()

    def _add(self, message: Message) -> Message:
        if not self._exchanges:
            self._exchanges.append(Exchange(None))
        self._exchanges[-1].messages.append(message)
        self._exchanges[-1].size += _size(message)
        return message


def replay(events: Iterable[models.Event]) -> History:
    """The state that one session's whole log leads to."""
    history = History(events)
    if history.session_id is None:
        raise KajiError("CONTEXT_INTEGRITY", "The log is empty")
    return history


def with_context(prompt: str, context: str) -> str:
    return f"{context}\n\n{prompt}" if context else prompt


def _size(message: Message) -> int:
    return len(message.content + message.tool_call_id + message.name) + IMAGE_SIZE * len(message.images)


def is_error(event: models.CallCompleted | models.CallFailed) -> bool:
    return isinstance(event, models.CallFailed) or bool(event.metadata.get("is_error"))


def result_text(event: models.CallCompleted | models.CallFailed) -> str:
    """How a call ended, as the model reads it."""
    if isinstance(event, models.CallFailed):
        return "Error: " + explain(event.error, event.metadata.get("feedback", ""))
    if event.metadata.get("verbatim") and isinstance(event.result, str):
        return event.result
    try:
        return canonical(event.result)
    except KajiError as error:
        raise KajiError("EVENT_SCHEMA_INCOMPATIBLE", error.message, path="/result") from error
