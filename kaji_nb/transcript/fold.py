"""One turn's events, folded into blocks. Live turns and stored ones take this same road."""

from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

from kaji_nb.core.text import counted
from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.transcript import blocks
from kaji_nb.transcript.artifacts import RemoteBlocks
from kaji_nb.transcript.blocks import Block, Call, Context, Note, Prose, Retry, Stream, Thinking, pretty
from kaji_nb.transcript.fold_call import update_call

B = TypeVar("B", bound=Block)
S = TypeVar("S", bound=Stream)

MAX_DEPTH = 16
"""What is nested deeper is shown at this level."""
MAX_SKIPPED_CALLS = 16


class Transcript:
    """The blocks of one turn, and the facts of its footer."""

    def __init__(self, events: Iterable[models.Event] = ()) -> None:
        self.blocks: list[Block] = []
        self.changed: set[Block] = set()
        """Blocks that a live view has yet to draw. The view empties it."""
        self.prompt = self.model = self.host = ""
        self.id = ""
        """That of the turn, or of the one that it replays."""
        self.unchecked: list[str] = []
        self.context_tokens: int | None = None
        self.replayed = self.is_typed = self._holds_results = False
        self.is_execution = False
        """One call that no model made."""
        self.status: ext.Status = "waiting"
        self.responses: list[ext.ResponseEnded] = []
        self.maps: list[ext.MapEnded] = []
        self.started = self.ended = 0.0
        self._count = 0
        self._step: dict[object, Block] = {}
        self._drafts: deque[Call] = deque()
        self._calls: dict[str, Call] = {}
        self._latest: dict[str, blocks.Collapsed] = {}
        self._is_asked = False
        self._dropped: Note | None = None
        self._parent, self._depth = "", 0
        self._numbers: dict[str, int] = {}
        self._nests: dict[str, tuple[Transcript, Block]] = {}
        """By the id of a call that holds others or lies within one: the nest, and the block that shows it."""
        for event in events:
            self.apply(event)

    @property
    def calls(self) -> list[Call]:
        """Without nested ones."""
        return [block for block in self.blocks if isinstance(block, Call)]

    @cached_property
    def _remote(self) -> RemoteBlocks:
        return RemoteBlocks(self._add)

    def apply(self, event: models.Event) -> None:
        if event.parent != self._parent and self._depth < MAX_DEPTH:
            return self._hand_down(event, event.parent)
        self.started, self.ended = self.started or event.timestamp, event.timestamp
        if not isinstance(event, ext.Notice):
            self._drop(Retry)
        match event:
            case models.MessageDelta():
                self._stream(Prose).pieces.append(event.delta)
            case ext.ThinkingDelta():
                self._stream(Thinking).pieces.append(event.delta)
            case ext.ArgumentsDelta():
                self._draft(event).draft.pieces.append(event.delta)
            case models.UserMessage():
                self._ask(event)
            case ext.ContextAttached():
                self._attach(event)
            case ext.Compacted():
                count = event.metadata.get("tokens")
                size = f"{count:,} tokens" if isinstance(count, int) else ""
                self._add(
                    blocks.Compaction("Earlier turns were summarised for the model", event.summary, size)
                )
            case ext.HistoryTrimmed():
                self._add(
                    Note("Older results are now stubs for the model, which can read them again.", "info")
                )
            case ext.TurnsDropped():
                if self._dropped:
                    del self.blocks[self._position(self._dropped)]
                text = f"The model was not sent the oldest {counted(event.turns, 'turn')}, for lack of room."
                self._dropped = self._add(Note(text, "info"))
            case ext.ResultsCut():
                self._add(Note("The model got the long results cut short, so that this turn fits.", "info"))
            case ext.Annotated():
                self._annotate(event)
            case ext.AnswerRefused():
                self._add(Note(event.feedback, "warning"))
            case models.ReasoningStarted():
                self._abandon_drafts()
                self._step = {}
            case remote.RemoteEvent():
                self.changed.update(self._remote.apply(event))
            case models.MessageCompleted() if event.notes.interim:
                pass  # The task's status shows it.
            case models.MessageCompleted():
                self._settle(Prose, event.content)
            case ext.ResponseEnded():
                self._end_response(event)
            case ext.MapEnded():
                self.maps += [event] if event.asked else []
            case ext.RequestRetrying():
                self._drop(*reversed(self._step))
                self._drafts.clear()
                self._step[Retry] = self._add(Retry(event.reason, event.timestamp + event.delay))
            case models.ToolEvent():
                self.is_execution |= not self.prompt and bool(event.notes.idempotency_key)
                self._apply_to_call(event)
            case ext.Notice():
                self._add(Note(event.text, "warning" if event.warning else "info"))
            case models.TurnExhausted():
                text = f"Stopped at the limit of {event.max_iterations} steps."
                self._add(Note(f"{text} Ask it to go on, or raise --max-steps.", "warning"))
            case models.TurnFailed():
                self._add(Note(event.notes.detail or event.error, "error"))
            case ext.TurnEnded():
                self.status, self.unchecked = event.status, event.unchecked
                self._abandon_drafts()
                is_blank = all(isinstance(block, Context | Thinking | Note) for block in self.blocks)
                if is_blank and self.responses and self.status == "completed":
                    self._add(Note("The model's answer was empty.", "warning"))
            case models.SessionCreated() | models.CancellationCompleted():
                pass
            case ext.TurnsWithdrawn() | ext.SessionTitled():
                pass
            case _:
                self._add(blocks.Raw(event.type, pretty(_payload(event))))
        return None

    def _ask(self, event: models.UserMessage) -> None:
        if self._is_asked or self._parent:
            self._add(blocks.Prompt(event.content))
        if not self._is_asked:
            self._is_asked, self.prompt = True, event.content
            notes = event.notes
            self.model, self.host, self.is_typed = notes.model, notes.host, bool(notes.type)
            self.id = notes.replayed or event.turn_id or ""
            self.replayed |= bool(notes.replayed)
            self._holds_results, self.context_tokens = notes.holds_results, notes.context_tokens

    def _end_response(self, event: ext.ResponseEnded) -> None:
        self.responses.append(event)
        self._settle(Thinking, event.thinking)
        self._settle(Prose, event.partial)
        self._end_thinking()
        if event.thinking and isinstance(prose := self._step.get(Prose), Prose) and not prose.done:
            self._drop(Prose)  # It streamed as text, and turned out to be thinking.

    def _hand_down(self, event: models.Event, parent: str) -> None:
        if parent not in self._nests:
            nest = blocks.NestedBlock(inner := Transcript())
            inner._parent, inner._depth, inner._numbers = parent, self._depth + 1, self._numbers
            inner.replayed = self.replayed
            if call := self._calls.get(parent):
                call.nest = nest
            else:
                self._add(nest).label = parent
            self._nests[parent] = inner, call or nest
        inner, block = self._nests[parent]
        if isinstance(event, models.ToolEvent) and event.tool_call_id not in self._calls:
            self._nests.setdefault(event.tool_call_id, (inner, block))
        if isinstance(event, ext.ResponseEnded):
            self.responses.append(event)
        inner.apply(event)
        self.changed.add(block)

    def _apply_to_call(self, event: models.ToolEvent) -> None:
        call = self._calls.get(event.tool_call_id) or self._open(event)
        self.changed.add(call)
        update_call(call, event)
        if isinstance(event, models.CallStarted):
            call.withheld = self._holds_results
            if self.replayed or self.is_execution:  # With no times, the card is the same on every run.
                call.started = None

    def _annotate(self, event: ext.Annotated) -> None:
        aside = self._add(blocks.Collapsed(event.label, event.text, event.detail))
        if event.replaces:
            if earlier := self._latest.get(event.label):
                del self.blocks[self._position(earlier)]
            self._latest[event.label] = aside

    def _abandon_drafts(self) -> None:
        for call in self._drafts:
            call.state, call.problem = "stopped", "It did not run."
            self.changed.add(call)
        self._drafts.clear()

    def _attach(self, event: ext.ContextAttached) -> None:
        block = self._step.get(Context)
        if not isinstance(block, Context):
            block = Context(label="Context, when recorded") if self.replayed else Context()
            self._step[Context] = self._add(block)
        block.summaries += filter(None, [event.summary])
        block.texts += filter(None, [event.text])
        self.changed.add(block)

    def _open(self, event: models.ToolEvent) -> Call:
        """Calls are requested in the order in which their arguments began to stream."""
        call = self._drafts.popleft() if self._drafts else self._add(Call(event.tool_name))
        call.name, call.id = event.tool_name, event.tool_call_id
        call.number = self._numbers.setdefault(call.id, len(self._numbers))
        self._calls[call.id] = call
        return call

    def _draft(self, event: ext.ArgumentsDelta) -> Call:
        self._end_thinking()
        index = min(max(event.index, 0), len(self._drafts) + MAX_SKIPPED_CALLS)
        while len(self._drafts) <= index:  # A call without arguments streams nothing.
            self._drafts.append(self._add(Call("")))
            self._step[len(self._drafts)] = self._drafts[-1]
        call = self._drafts[index]
        call.name = event.name
        self.changed.add(call)
        return call

    def _stream(self, kind: type[S]) -> S:
        if kind is Prose:
            self._end_thinking()
        block = self._step.get(kind)
        if not isinstance(block, kind):
            # A log without deltas has the thinking last, though it came first.
            before = self._step.get(Prose) if kind is Thinking else None
            block = self._step[kind] = self._add(kind(), before)
            if isinstance(block, Prose):
                block.is_typed = self.is_typed
        self.changed.add(block)
        return block

    def _settle(self, kind: type[Stream], text: str | None) -> None:
        if text:
            block = self._stream(kind)
            block.pieces, block.done = [text], True

    def _end_thinking(self) -> None:
        if isinstance(thinking := self._step.get(Thinking), Thinking) and not thinking.done:
            thinking.done = True
            self.changed.add(thinking)

    def _add(self, block: B, before: Block | None = None) -> B:
        self._count += 1
        block.key = f"b{self._count}"
        self.blocks.insert(self._position(before) if before else len(self.blocks), block)
        self.changed.add(block)
        return block

    def _drop(self, *keys: object) -> None:
        for key in keys:
            if block := self._step.pop(key, None):
                del self.blocks[self._position(block)]

    def _position(self, block: Block) -> int:
        """From the end, near which it is."""
        return next(n for n in reversed(range(len(self.blocks))) if self.blocks[n] is block)


def _payload(event: models.Event) -> dict[str, Any]:
    """Without the fields that every event has."""
    data = event.to_json()
    envelope = set(models.Event.model_fields) - ({"metadata"} if event.metadata else set())
    return {name: value for name, value in data.items() if name not in envelope}
