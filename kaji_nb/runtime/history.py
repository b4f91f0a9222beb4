"""The log folded into what the model sees."""

import math
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field, replace

from kaji_nb.core.errors import KajiError, explain
from kaji_nb.core.text import clip, counted, cut_middle
from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.events.canonical import canonical, exact_json
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.provider import Message, ToolCall

IMAGES_PER_RESULT = 8
IMAGE_SIZE = 4_000
"""What a picture counts for, in characters."""
NEARLY_FULL = 0.85
RESULTS_SHARE = 0.7
"""Of the free room, what cut results take. The rest is for later steps, so that cuts are rare."""
SHORTEST_RESULT = 150
TRIM_CHARACTERS, TRIM_TURNS = 50_000, 3
"""A trim costs the prompt cache all that follows it, so it waits until it frees this much, of so many."""
SHORTEST_STUBBED = 500
EDITED = "The user edited this call before approving it. Its arguments became: "
WITHHELD = "The user has seen this call's result, and has not released it to you."


@dataclass
class HistoryTurn:
    """A user message and all that follows it."""

    turn_id: str | None
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    holds_results: bool = False
    sees_plots: bool = True
    """A small model is sent none, so they must not take its room."""
    is_refused: bool = False
    """Its latest response was a refusal."""
    is_trimmed: bool = False
    stubbed: dict[int, Message] = field(default_factory=dict)
    """What its stubs stand for, by their numbers."""


@dataclass(frozen=True)
class _Summary:
    text: str
    end: int
    """It stands for the turns before this position."""


@dataclass
class _OpenCall:
    awaits_approval: bool = False
    edit: str = ""
    images: dict[object, ext.Image] = field(default_factory=dict)


class History:
    """Feed it each event once, in order. Earlier messages seldom change, so that prompts can be cached."""

    def __init__(self, events: Iterable[models.Event] = (), left_out: Set[str] = frozenset()) -> None:
        self.left_out = left_out
        """Turns that this model must not see."""
        self.session_id: str | None = None
        self.sequence = 0
        self.call_ids: set[str] = set()
        self._executions: set[str | None] = set()
        self.held: dict[str, tuple[Message, Message]] = {}
        """By call id: what the model gets in place of a result, and the result."""
        self._turns: list[HistoryTurn] = []
        self._summaries: list[_Summary] = []
        self._assistant: Message | None = None
        self._provider_data: dict[str, object] | None = None
        self._open: dict[str, _OpenCall] = {}
        self._stray: list[str] = []
        self._edits: dict[str, str] = {}
        """By call id, how a result begins if the user edited its call. A stub keeps that."""
        self._stubs = 0
        for event in events:
            self.apply(event)

    @property
    def messages(self) -> list[Message]:
        return [message for turn in self._turns for message in turn.messages]

    @property
    def turn_ids(self) -> list[str]:
        return [turn.turn_id for turn in self._turns if turn.turn_id]

    @property
    def summary(self) -> str:
        return self._summaries[-1].text if self._summaries else ""

    @property
    def recent(self) -> list[HistoryTurn]:
        """The turns that no summary stands for."""
        return self._turns[self._summaries[-1].end if self._summaries else 0 :]

    @property
    def size(self) -> int:
        return len(self.summary) + sum(turn.size for turn in self.recent)

    def is_nearly_full(self, limits: Limits) -> bool:
        """Whether a turn is about to leave the window."""
        turns, room = limits.history_turns or math.inf, limits.history_characters or math.inf
        return len(self.recent) > turns or self.size > NEARLY_FULL * room

    def trim_needed(self, limits: Limits) -> ext.HistoryTrimmed | None:
        """For the start of a turn. The one before it stays whole, since the prompt may be about that."""
        freed = [sum(map(_bulk, turn.messages)) for turn in self.recent[:-2] if not turn.is_trimmed]
        is_worth_it = sum(freed) > min(TRIM_CHARACTERS, (limits.history_characters or math.inf) / 4)
        is_due = is_worth_it and (len(freed) >= TRIM_TURNS or self.is_nearly_full(limits))
        return ext.HistoryTrimmed(kept=1) if is_due else None

    def stubbed(self) -> dict[int, Message]:
        """What the model once had and has a stub for, by the stub's number."""
        return {number: message for turn in self._turns for number, message in turn.stubbed.items()}

    def dropped(self, limits: Limits) -> int:
        """How many turns `window` leaves out that no summary stands for."""
        return len(self.recent) - len(self._fitting(limits.history_turns, limits.history_characters))

    def cut_needed(self, room: int | None) -> int | None:
        """The length to which the latest turn's results must be cut for it to fit, if any."""
        if room is None or (turn := self._turns[-1]).size <= room:
            return None
        lengths = sorted(len(message.content) for message in turn.messages if message.role == "tool")
        left = RESULTS_SHARE * (room - turn.size + sum(lengths))
        for position, length in enumerate(lengths):  # Short results stay whole, and the long share the rest.
            if length > (share := int(left / (len(lengths) - position))):
                if share >= SHORTEST_RESULT:
                    return share
                break
            left -= length
        raise KajiError(
            "CONTEXT_WINDOW_OVERFLOW",
            f"This turn holds {turn.size:,} characters, and at most {room:,} can be sent",
            hint="Ask in smaller parts, or raise the limit `history_characters`.",
        )

    def window(self, max_turns: int | None, max_characters: int | None) -> list[Message]:
        """The latest turn, and as many whole ones before it as fit."""
        if unmatched := [*self._open, *self._stray]:
            raise KajiError("CONTEXT_INTEGRITY", f"Calls and results do not pair up: {', '.join(unmatched)}")
        messages = [message for turn in self._fitting(max_turns, max_characters) for message in turn.messages]
        if self.summary and messages:
            earlier = f"<earlier_turns>\n{self.summary}\n</earlier_turns>"
            messages[0] = replace(messages[0], content=with_context(messages[0].content, earlier))
        return messages

    def _fitting(self, max_turns: int | None, max_characters: int | None) -> list[HistoryTurn]:
        kept: list[HistoryTurn] = []
        size = 0
        for turn in reversed(self.recent):
            size += turn.size
            if kept and max_characters is not None and size > max_characters:
                break
            kept.append(turn)
            if len(kept) == max_turns:
                break
        return kept[::-1]

    def apply(self, event: models.Event) -> None:
        self._follow(event)
        if event.fragment or event.parent:  # What a nested call or agent did is its own.
            return
        match event:
            case _ if event.turn_id in self.left_out:
                if isinstance(event, models.CallRequested):
                    self.call_ids.add(event.tool_call_id)
            case models.UserMessage(content=text) | models.TranscriptFinal(text=text):
                self._turns.append(turn := HistoryTurn(event.turn_id))
                if isinstance(event, models.UserMessage):
                    turn.holds_results, turn.sees_plots = event.notes.holds_results, not event.notes.small
                self._assistant = None
                self._add(Message("user", text))
            case ext.ContextAttached() if self._turns:
                self._attach(event)
            case ext.AnswerRefused():
                schema = event.notes.schema
                reminder = f"<answer_schema>{schema}</answer_schema>\n" if schema else ""
                self._add(Message("user", reminder + event.feedback))
            case ext.HistoryTrimmed():
                self.trim(event.kept)
            case ext.Compacted() if event.turn_ids:
                self._summarise(event.summary, set(event.turn_ids))
            case ext.Compacted():
                self._summaries.append(_Summary(event.summary, max(len(self._turns) - 1 - event.kept, 0)))
            case remote.TaskUpdated() if self._turns:  # On the prompt, as a turn may end with no message.
                task = event.model_dump(include={"agent", "task_id", "context_id", "state"})
                self._turns[-1].messages[0].provider_data = {"a2a": task}
            case ext.ResultsCut() if self._turns:
                self._cut_results(event.characters)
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
                if self._turns:
                    self._turns[-1].is_refused = event.stop_reason == "refusal"
                if self._assistant:
                    self._assistant.provider_data = event.provider_data
            case ext.TurnEnded() if event.turn_id and self._turns and self._turns[-1].is_refused:
                self._withdraw([event.turn_id])  # While it is in the history, each later turn is refused too.
            case ext.TurnEnded(status="failed"):
                self._drop_if_unanswered(event.turn_id)
            case models.CallRequested() if event.notes.idempotency_key:
                self._executions.add(event.turn_id)  # No model made this call, so none is shown it.
            case models.ToolEvent() if event.turn_id not in self._executions:
                self._apply_to_call(event)

    def _follow(self, event: models.Event) -> None:
        if self.session_id not in (None, event.session_id):
            raise KajiError("CONTEXT_INTEGRITY", "The log mixes events of several sessions")
        if (event.sequence or 0) <= self.sequence:
            message = f"The log's sequence does not increase after {self.sequence}"
            raise KajiError("CONTEXT_INTEGRITY", message)
        self.session_id, self.sequence = event.session_id, event.sequence or 0

    def _apply_to_call(self, event: models.ToolEvent) -> None:
        call = self._open.get(event.tool_call_id, _OpenCall())
        match event:
            case models.CallRequested():
                self._request(ToolCall(event.tool_call_id, event.tool_name, event.arguments))
            case models.ApprovalRequested() | models.ApprovalRejected():
                call.awaits_approval = isinstance(event, models.ApprovalRequested)
            case models.ApprovalApproved() if call.awaits_approval:
                call.awaits_approval = False
                if (edited := event.notes.arguments) is not None:
                    call.edit = self._edits[event.tool_call_id] = f"{EDITED}{exact_json(edited)}\n\n"
            case ext.OutputDisplayed() if not self._turns or self._turns[-1].sees_plots:
                if kinds := [kind for kind in ext.IMAGE_TYPES if isinstance(event.data.get(kind), str)]:
                    image = ext.Image(media_type=kinds[0], data="".join(event.data[kinds[0]].split()))
                    call.images[event.display_id or event.sequence] = image
            case ext.OutputCleared():
                call.images.clear()
            case models.CallCompleted() | models.CallFailed():
                self._answer(event)
            case ext.ResultReleased(released=True) if event.tool_call_id in self.held:
                stand_in, result = self.held.pop(event.tool_call_id)
                self._turns[-1].size += _size(result) - _size(stand_in)
                stand_in.content, stand_in.images = result.content, result.images
                stand_in.is_error = result.is_error

    def _request(self, call: ToolCall) -> None:
        if self._assistant is None:
            self._assistant = self._add(Message("assistant", provider_data=self._provider_data))
        self._assistant.tool_calls.append(call)
        self._turns[-1].size += len(call.id) + len(call.name) + len(exact_json(call.arguments))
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
        if ran and self._turns and self._turns[-1].holds_results:
            stand_in = replace(message, content=call.edit + WITHHELD, images=(), is_error=False)
            self.held[event.tool_call_id], message = (stand_in, message), stand_in
        self._add(message)

    def _attach(self, context: ext.ContextAttached) -> None:
        turn = self._turns[-1]
        prompt = turn.messages[0]
        if context.text and context.trailing:
            prompt.content += f"\n\n{context.text}"
        else:
            prompt.content = with_context(prompt.content, context.text)
        prompt.images += context.images
        turn.size += len(context.text) + IMAGE_SIZE * len(context.images)

    def _cut_results(self, characters: int) -> None:
        turn = self._turns[-1]
        for position, message in enumerate(turn.messages):
            if message.role == "tool" and len(message.content) > characters:
                turn.messages[position] = cut = replace(
                    message, content=cut_middle(message.content, characters)
                )
                turn.size += _size(cut) - _size(message)

    def trim(self, kept: int) -> None:
        for turn in self._turns[: -1 - max(kept, 0)]:
            for position, message in enumerate(() if turn.is_trimmed else turn.messages):
                if _bulk(message):
                    self._stubs += 1
                    turn.stubbed[self._stubs] = message
                    stub = _stub(message, self._stubs, self._edits.get(message.tool_call_id, ""))
                    turn.messages[position] = stub
                    turn.size += _size(stub) - _size(message)
            turn.is_trimmed = True

    def _summarise(self, text: str, turn_ids: Set[str]) -> None:
        """They go first, as the summary does. If one must not be seen, neither must the summary."""
        covered = [turn for turn in self._turns if turn.turn_id in turn_ids]
        if covered and turn_ids.isdisjoint(self.left_out):
            self._turns = covered + [turn for turn in self._turns if turn.turn_id not in turn_ids]
            self._summaries = [_Summary(text, len(covered))]

    def _withdraw(self, turn_ids: Collection[str]) -> None:
        """A summary that tells of a withdrawn turn goes with it."""
        positions = [n for n, turn in enumerate(self._turns) if turn.turn_id in turn_ids]
        for position in reversed(positions):
            self._summaries = [summary for summary in self._summaries if summary.end <= position]
            for message in self._turns.pop(position).messages:
                for call in message.tool_calls:
                    self._open.pop(call.id, None)
                    self.held.pop(call.id, None)

    def _drop_if_unanswered(self, turn_id: str | None) -> None:
        """Else a prompt that the server refused would be sent, and refused, with every later one."""
        if self._turns and (last := self._turns[-1]).turn_id == turn_id:
            prompt, *answers = last.messages
            if not (answers or prompt.provider_data):
                self._turns.pop()

    def _add(self, message: Message) -> Message:
        if not self._turns:
            self._turns.append(HistoryTurn(None))
        self._turns[-1].messages.append(message)
        self._turns[-1].size += _size(message)
        return message


def with_context(prompt: str, context: str) -> str:
    return f"{context}\n\n{prompt}" if context else prompt


def _size(message: Message) -> int:
    return len(message.content + message.tool_call_id + message.name) + IMAGE_SIZE * len(message.images)


def _bulk(message: Message) -> int:
    """What a stub would stand for."""
    is_long = message.role == "tool" and len(message.content) >= SHORTEST_STUBBED
    return len(message.content) * is_long + IMAGE_SIZE * len(message.images)


def _stub(message: Message, number: int, edit: str) -> Message:
    parts = [counted(len(message.images), "picture")] if message.images else []
    kept = message.content
    if message.role == "tool" and len(result := kept.removeprefix(edit)) >= SHORTEST_STUBBED:
        parts.insert(0, f"{len(result):,} characters")
        kept = edit + clip(" ".join(result[:200].split()), 48)
    stub = f"[{', '.join(parts) or 'In full'}: read_result({number})]"
    return replace(message, content=f"{kept}\n{stub}", images=())


def is_error(event: models.CallCompleted | models.CallFailed) -> bool:
    return isinstance(event, models.CallFailed) or event.notes.is_error


def result_text(event: models.CallCompleted | models.CallFailed) -> str:
    """How a call ended, as the model reads it."""
    if isinstance(event, models.CallFailed):
        return "Error: " + explain(event.error, event.notes.feedback)
    if event.notes.verbatim and isinstance(event.result, str):
        return event.result
    return canonical(event.result)
