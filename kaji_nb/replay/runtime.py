"""A turn whose answers come from a record, and whose calls really run again."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.turn import Turn
from kaji_nb.replay.calls import RecordedCall, Skip, file_change, recorded_calls
from kaji_nb.replay.noise import has_new_warning
from kaji_nb.replay.pictures import pictures_differ
from kaji_nb.runtime.approval import Approver, Decision, Policy
from kaji_nb.runtime.history import is_error, result_text
from kaji_nb.runtime.ledger import CallLedger
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.pipeline import Pipeline
from kaji_nb.runtime.provider import Finish, ModelInfo, ProviderError, Reply, Request, Setup, ToolCall
from kaji_nb.runtime.sessions import Conversation, TurnScope
from kaji_nb.runtime.typed import AnswerType, accept

STALE = "so this answer may be stale. To ask again, run this cell once more right away, or add --live."
_ONLY_TRUE_THEN = (ext.EffectsObserved, ext.FileChanged, ext.ResultReleased, ext.CallReplayed)


@dataclass(frozen=True)
class RecordedModel:
    """The model that was recorded. It has a name, and is never asked."""

    info: ModelInfo

    async def prepare(self, setup: Setup) -> None:
        pass

    async def respond(self, request: Request, reply: Reply) -> Finish:
        raise ProviderError("config", "A replay asks no model")


@dataclass(kw_only=True)
class ReplayRuntime(Runtime):
    """`approver` is asked about every call of a record that is not trusted, and about no other."""

    recorded: Turn
    trusted: bool
    runs_nothing: bool = False
    """The turn wrote cells, and its work is in them."""
    strict: bool = False
    """Nothing more runs after the first difference."""
    holds_results: bool = False
    """Later turns are shown only the results that the user released when this one was recorded."""
    same_past: bool = True
    look_again: Callable[[], Awaitable[list[str]]]
    """Gives the differences that show only once the calls have run."""
    later_digests: Callable[[], set[tuple[str, str]]]
    found_written: Callable[[ext.FileChanged], None]
    """Hears of each write that is skipped because its file has it already."""
    differences: list[str] = field(default_factory=list)
    """Each makes the answer stale."""
    not_rerun: list[str] = field(default_factory=list)
    """What did not run again, so that nobody knows whether it would differ."""
    newly_failed: bool = False
    has_new_warning: bool = False
    was_refused: bool = False
    was_edited: bool = False
    vouched_for: bool = False
    """The user has approved every call that the record can run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._calls = recorded_calls(self.recorded)
        self._notes = models.PromptNotes.read(self.recorded.events[0].metadata)
        self._held_then = self._notes.holds_results
        self._approved = 0

    def opening(
        self,
        prompt: str,
        preamble: Sequence[models.Event],
        answer: AnswerType | None,
        notes: Mapping[str, Any] | None = None,
    ) -> list[models.Event]:
        """The model's context is rebuilt, while the card goes on saying what was sent at the time."""
        original = self._notes.replayed or self.recorded.id
        notes = {**(notes or {}), "replayed": original}
        notes |= {"holds_results": True} if self._held_then or self.holds_results else {}
        rebuilt = [
            event.model_copy(update={"summary": ""}) if isinstance(event, ext.ContextAttached) else event
            for event in super().opening(prompt, preamble, answer, notes)
        ]
        sent = (event for event in self.recorded.events if isinstance(event, ext.ContextAttached))
        return [*rebuilt, *(ext.ContextAttached(summary=event.summary) for event in sent if event.summary)]

    async def converse(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None
    ) -> ext.Status:
        begun = False
        for event in self.recorded.events:
            begun = begun or isinstance(event, models.ReasoningStarted)
            if isinstance(event, models.CallRequested):
                await scope.checkpoint()
                await self._repeat(scope, conversation, self._calls[event.tool_call_id])
            elif self._is_still_true(event, begun):
                scope.emit(_draft(event, **_unbilled(event)))
        self.vouched_for = 0 < self._approved == sum(call.ran for call in self._calls.values())
        self.differences += await self.look_again()
        if self.differences:
            scope.emit(remark(f"{self.differences[0]}, {STALE}", warning=True))
        elif self.not_rerun:
            scope.emit(remark(f"{self.not_rerun[0]}, so this turn was not checked."))
        elif self.has_new_warning:
            scope.emit(
                remark("The recorded code now gives a warning that it did not give then.", warning=True)
            )
        if answer and self.recorded.status == "completed":
            try:
                accept(scope, answer, may_repair=False)
            except KajiError as error:
                hint = "It is the recorded answer: ask again with --live."
                raise KajiError(error.code, error.message, hint=hint) from None
        return self.recorded.status

    def unchecked(self, conversation: Conversation) -> list[str]:
        return self.recorded.unchecked

    def _is_still_true(self, event: models.Event, begun: bool) -> bool:
        match event:
            case ext.Notice():  # Earlier ones introduce the model.
                return begun and not event.notes.replay
            case ext.TurnsDropped():
                return self.same_past
            case ext.Compacted():
                return self.same_past and (self._held_then or not self.holds_results)
            case models.ToolEvent() | models.UserMessage() | ext.ContextAttached() | ext.TurnEnded():
                return False
        return not isinstance(event, ext.TurnsWithdrawn | ext.MapEnded)

    async def _repeat(self, scope: TurnScope, conversation: Conversation, call: RecordedCall) -> None:
        name, id = call.request.tool_name, call.request.tool_call_id
        if id in conversation.history().call_ids:
            id = self.sessions.ids("tool_call")
        skip = call.skip(self.tools.get(name), self.later_digests)
        if self.newly_failed or (self.strict and self.differences):
            skip = Skip("something before it went differently", "unchecked")
        identical = True
        is_answer = self.runs_nothing or (name in self.tools and self.tools[name]._traits.replay == "answer")
        if call.ran and not (skip or is_answer):
            identical = await self._run(scope, call, id)
            held = conversation.history().held.get(id)
            identical = identical and not (held and held[1].images)
        else:
            for event in call.events:
                if not isinstance(event, _ONLY_TRUE_THEN):
                    scope.emit(_draft(event, tool_call_id=id))
            if call.ran and skip and not is_answer:
                if skip.verdict == "differs" or (skip.verdict == "missing" and self.strict):
                    self.differences.append(f"A recorded {name} call did not run, as {skip.reason}")
                elif skip.verdict != "checked":
                    self.not_rerun.append(f"A recorded {name} call did not run again")
                elif change := file_change(call.events):
                    self.found_written(change)
                skipped = f"Skipped, as {skip.reason}. This is the recorded result."
                scope.emit(ext.CallReplayed(tool_name=name, tool_call_id=id, skipped=skipped))
        # Only the user's own word, about this very result, lets it leave. No signature covers a picture.
        if call.released and ((identical and self.trusted) or not self.holds_results):
            scope.emit(ext.ResultReleased(tool_name=name, tool_call_id=id, released=True))

    async def _run(self, scope: TurnScope, call: RecordedCall, id: str) -> bool:
        """Whether the result's text is the recorded one, to the letter."""
        name = call.request.tool_name
        approver: Approver | None = self.approver
        # The user is shown the very arguments that will run, so an edit is applied before the question.
        policy, arguments = Policy(require_approval_for="read"), call.arguments
        if self.trusted:

            async def approver(_: ToolCall) -> Decision:
                return Decision.approve(call.arguments, by=call.approved_by)

            policy, arguments = Policy(), call.request.arguments
        pipeline = Pipeline(scope, self.tools, policy, approver, self.pool, CallLedger())
        [ending] = await pipeline.run([ToolCall(id, name, arguments)])
        assert isinstance(ending, models.CallCompleted | models.CallFailed)
        approval = ending.notes.approval or {}
        self._approved += not self.trusted and approval.get("by") == "user"
        self.was_edited |= not self.trusted and "arguments" in approval
        recorded, now = result_text(call.ending), result_text(ending)
        events = [e for e in scope.turn.events if isinstance(e, models.ToolEvent) and e.tool_call_id == id]
        ended_alike = is_error(ending) == is_error(call.ending)
        if ended_alike and call.came_out_alike(events, now, self.tools[name], self._notes.observed):
            self.has_new_warning |= has_new_warning(recorded, now)
            if pictures_differ(call.events, events):
                self.differences.append("A picture differs from the recorded one")
            return recorded == now
        scope.emit(ext.CallReplayed(tool_name=name, tool_call_id=id, recorded=recorded))
        if getattr(ending, "error_code", None) in ("APPROVAL_REJECTED", "APPROVAL_UNAVAILABLE"):
            self.was_refused = True
            self.differences.append(f"A recorded {name} call did not run")
        elif is_error(ending) and not is_error(call.ending):
            self.newly_failed = True
            self.differences.insert(0, f"A recorded {name} call now fails")
        else:
            self.differences.append(f"A {name} result differs from the recorded one")
        return False


def remark(text: str, warning: bool = False) -> ext.Notice:
    """A word about this replay, which the next one does not repeat."""
    return ext.Notice(text=text, warning=warning, metadata={"replay": True})


def _draft(event: models.Event, **changes: object) -> models.Event:
    event = event.model_copy(update=changes)
    metadata = {"recorded_at": event.timestamp, **event.metadata}
    return event.model_copy(update={"id": "", "timestamp": 0, "turn_id": None, "metadata": metadata})


def _unbilled(event: models.Event) -> dict[str, object]:
    """A replay is free. What a request first cost stays in its notes."""
    if isinstance(event, ext.ResponseEnded):
        first = {"recorded_usage": event.usage and event.usage.model_dump(), "recorded_cost": event.cost_usd}
        return {"usage": ext.Usage(input=0, output=0), "cost_usd": 0.0, "metadata": first | event.metadata}
    return {"tokens": None, "cost_usd": None} if isinstance(event, models.MessageCompleted) else {}
