"""One turn's events, folded into blocks. Live turns and stored ones take this same road."""

import json
from collections.abc import Iterable
from typing import TypeVar

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.errors import explain
from kaji_nb.transcript.blocks import (
    Aside,
    Block,
    Call,
    CallState,
    Context,
    Display,
    Note,
    Prose,
    Raw,
    Retry,
    Stream,
    Thinking,
)
from kaji_nb.transcript.outputs import bundle_text
from kaji_nb.transcript.plain import as_printed

B = TypeVar("B", bound=Block)
S = TypeVar("S", bound=Stream)

_FAILURES: dict[str | None, CallState] = {
    "APPROVAL_REJECTED": "refused",
    "APPROVAL_TIMEOUT": "refused",
    "APPROVAL_UNAVAILABLE": "refused",
    "TOOL_NOT_ALLOWED": "refused",
    "TOOL_CANCELLED": "stopped",
}


class Transcript:
    def __init__(self, events: Iterable[models.Event] = ()) -> None:
        self.blocks: list[Block] = []
        self.changed: set[Block] = set()
        """Blocks that a live view has yet to draw. The view empties it."""
        self.prompt = self.model = self.host = ""
        self.replayed = self._holds_results = False
        self.status: ext.Status = "waiting"
        self.responses: list[ext.ResponseEnded] = []
        self.started = self.ended = 0.0
        self._count = 0
        self._step: dict[object, Block] = {}
        self._drafts: list[Call] = []
        self._calls: dict[str, Call] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: models.Event) -> None:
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
                self.prompt = event.content
                self.model, self.host = event.metadata.get("model", ""), event.metadata.get("host", "")
                self.replayed = "replayed" in event.metadata
                self._holds_results = "holds_results" in event.metadata
            case ext.ContextAttached():
                self._attach(event)
            case ext.Compacted():
                self._add(Aside("Earlier turns were summarised for the model", event.summary))
            case ext.AnswerRefused():
                self._add(Note(event.feedback, "warning"))
            case models.ReasoningStarted():
                self._step, self._drafts = {}, []
            case models.MessageCompleted():
                self._settle(Prose, event.content)
            case ext.ResponseEnded():
                self.responses.append(event)
                self._settle(Thinking, event.thinking)
                self._settle(Prose, event.partial)
            case ext.RequestRetrying():
                self._drop(*self._step)
                self._drafts = []
                self._step[Retry] = self._add(Retry(event.reason, event.timestamp + event.delay))
            case models.ToolEvent():
                self._apply_to_call(event)
            case ext.Notice():
                self._add(Note(event.text, "warning" if event.warning else "info"))
            case models.TurnExhausted():
                text = f"Stopped at the limit of {event.max_iterations} steps."
                self._add(Note(f"{text} Ask it to go on, or raise --max-steps.", "warning"))
            case models.TurnFailed():
                self._add(Note(event.metadata.get("detail") or event.error, "error"))
            case ext.TurnEnded():
                self.status = event.status
                for call in self._drafts:
                    call.state, call.problem = "stopped", "It did not run."
                    self.changed.add(call)
            case models.SessionCreated() | models.CancellationCompleted() | ext.TurnsWithdrawn():
                pass
            case _:
                self._add(Raw(event.type, event.to_json()))

    def _apply_to_call(self, event: models.ToolEvent) -> None:
        call = self._calls.get(event.tool_call_id) or self._open(event)
        self.changed.add(call)
        match event:
            case models.CallRequested():
                call.state, call.final_arguments = "queued", event.tool_args
            case models.ApprovalRequested():
                call.state = "asking"
            case models.ApprovalApproved():
                edit = event.metadata.get("arguments")
                call.state = "queued"
                call.approval = "approved" if event.metadata.get("by") in (None, "user") else "allowed"
                if edit is not None:
                    call.proposed, call.final_arguments = call.final_arguments, edit
                    call.approval = "edited and approved"
            case models.ApprovalRejected():
                call.state = _FAILURES.get(event.error_code, "refused")
            case models.CallStarted():
                call.state, call.withheld = "running", self._holds_results
                # A replayed card shows no times, so that it is the same on every run.
                call.started = None if self.replayed else event.timestamp
            case ext.OutputDelta():
                if not call.outputs or not isinstance(call.outputs[-1], Stream):
                    call.outputs.append(Stream())
                call.outputs[-1].pieces.append(event.delta)  # type: ignore[union-attr]
            case ext.OutputDisplayed():
                place = (
                    f"{list(self._calls).index(call.id)}.{sum(isinstance(o, Display) for o in call.outputs)}"
                )
                _display(call, Display(event.data, event.display_id, place))
            case ext.EffectsObserved():
                call.changes += event.changes
            case ext.ResultReleased():
                call.withheld = not event.released
            case ext.CallReplayed():
                call.skipped, call.recorded = event.skipped, event.recorded
            case ext.CallFinished():
                call.ended = event.timestamp
                if call.state not in ("refused", "stopped"):
                    call.state = "done" if event.ok else "failed"
            case models.CallCompleted():
                _complete(call, event)
            case models.CallFailed():
                call.state, call.ended = (
                    _FAILURES.get(event.error_code, "failed"),
                    call.ended or event.timestamp,
                )
                call.problem = event.metadata.get("detail") or _problem(event)

    def _attach(self, event: ext.ContextAttached) -> None:
        block = self._step.get(Context)
        if not isinstance(block, Context):
            block = self._step[Context] = self._add(Context())
        block.summaries += filter(None, [event.summary])
        block.texts += filter(None, [event.text])
        self.changed.add(block)

    def _open(self, event: models.ToolEvent) -> Call:
        """Calls are requested in the order in which their arguments began to stream."""
        call = self._drafts.pop(0) if self._drafts else self._add(Call(event.tool_name))
        call.name, call.id = event.tool_name, event.tool_call_id
        self._calls[call.id] = call
        return call

    def _draft(self, event: ext.ArgumentsDelta) -> Call:
        self._end_thinking()
        while len(self._drafts) <= event.index:  # A call without arguments streams nothing.
            self._drafts.append(self._add(Call("")))
            self._step[len(self._drafts)] = self._drafts[-1]
        call = self._drafts[event.index]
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
        self.blocks.insert(self.blocks.index(before) if before else len(self.blocks), block)
        self.changed.add(block)
        return block

    def _drop(self, *keys: object) -> None:
        for key in keys:
            if block := self._step.pop(key, None):
                self.blocks.remove(block)


def _display(call: Call, display: Display) -> None:
    same = [output for output in call.outputs if isinstance(output, Display) and output.id == display.id]
    if display.id and same:
        same[0].bundle = display.bundle
    else:
        call.outputs.append(display)


def _complete(call: Call, event: models.CallCompleted) -> None:
    call.state = "failed" if event.metadata.get("is_error") else "done"
    call.ended = call.ended or event.timestamp
    call.result = event.result if isinstance(event.result, str) else pretty(event.result)
    if event.metadata.get("verbatim"):  # It repeats the outputs, though a record has none that streamed.
        for output in call.outputs:
            shown = as_printed(bundle_text(output.bundle)) if isinstance(output, Display) else call.result
            call.result = call.result.replace(shown, "", 1)


def _problem(event: models.CallFailed) -> str:
    feedback = event.metadata.get("feedback", "")
    if feedback and event.error_code == "APPROVAL_REJECTED":
        return f"Rejected: {feedback}"
    return explain(event.error, feedback)


def pretty(value: object) -> str:
    """JSON on one line if it fits."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 88 else json.dumps(value, ensure_ascii=False, indent=2)
