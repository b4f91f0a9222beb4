"""The turn loop: ask the model, run the calls that it makes, and ask again."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Any

import anyio

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.canonical import well_formed
from kaji_nb.events.errors import KajiError
from kaji_nb.events.secrets import protect_environment, redact
from kaji_nb.events.turn import Turn
from kaji_nb.runtime import compaction, telemetry
from kaji_nb.runtime.approval import Approver, check_approver
from kaji_nb.runtime.budget import Budget
from kaji_nb.runtime.cancellation import Cancellation, supervised
from kaji_nb.runtime.history import History
from kaji_nb.runtime.limits import Limits, check_positive
from kaji_nb.runtime.pipeline import Pipeline
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import Finish, Message, Provider, ProviderError, Request, ToolCall
from kaji_nb.runtime.response import Response
from kaji_nb.runtime.scope import TurnScope, deadline_after
from kaji_nb.runtime.sessions import Conversation, Sessions
from kaji_nb.runtime.slots import Slots
from kaji_nb.runtime.tools import Tool
from kaji_nb.runtime.typed import REPAIRS, AnswerType, accept

DEFAULT_SYSTEM = "You are a helpful assistant."

_CUT_OFF = {
    "length": "The answer was cut off at the model's output cap. Raise `max_tokens`, or ask it to go on.",
    "refusal": "The model, or its vendor's content filter, declined to answer in full.",
}


@dataclass(kw_only=True)
class Runtime:
    provider: Provider
    tools: Mapping[str, Tool] = field(default_factory=dict)
    system: str = DEFAULT_SYSTEM
    examples: Sequence[Message] = ()
    """Shown to the model ahead of the history."""
    policy: Policy = field(default_factory=Policy)
    approver: Approver | None = None
    limits: Limits = field(default_factory=Limits)
    budget: Budget = field(default_factory=Budget)
    sessions: Sessions = field(default_factory=Sessions)
    release: Callable[[Message], Awaitable[bool]] | None = None
    """If given, the model sees only the results for which it says yes."""
    summarises: bool = False
    """Old turns are summarised, where otherwise they would only leave the history window."""
    extensions: bool = True
    """Off, the log holds only what the kaji contract defines."""

    def __post_init__(self) -> None:
        check_approver(self.approver)
        self.pool = Slots(self.limits.parallel_tools)

    async def turn(
        self,
        prompt: str,
        *,
        session: str,
        principal: str,
        preamble: Sequence[models.Event] = (),
        answer: AnswerType | None = None,
        notes: Mapping[str, Any] | None = None,
        cancellation: Cancellation | None = None,
        timeout: float | None = None,
        request_id: str | None = None,
        trace_id: str | None = None,
    ) -> Turn:
        """Run one turn. A failure is logged, then raised.

        `notes` go into the prompt's metadata, and `preamble` is logged behind it.
        """
        if not isinstance(prompt, str):
            message = f"A prompt cannot be a {type(prompt).__name__}"
            raise KajiError("INVALID_USAGE", message, hint="Give a string.")
        if self.tools and not (isinstance(principal, str) and principal.strip()):
            raise KajiError("MISSING_TOOL_IDENTITY", "Tools need a principal", hint="Say whom they act for.")
        check_positive("timeout", timeout)
        protect_environment()
        conversation, ids = self.sessions.open(session, self.limits), self.sessions.ids
        scope = TurnScope(
            session=conversation.session,
            turn_id=ids("turn"),
            principal=principal,
            request_id=request_id or ids("request"),
            trace_id=trace_id or ids("trace"),
            limits=self.limits,
            cancellation=cancellation or Cancellation(),
            deadline=deadline_after(self.limits.turn_timeout, timeout),
            extensions=self.extensions,
        )
        # The lease outlasts the `try`, so that a turn's last events come before the next turn's first.
        async with AsyncExitStack() as held:
            measured = held.enter_context(telemetry.measure("turn", scope, {}))
            status: ext.Status = "cancelled"
            try:
                with scope.cancellation.scope(), anyio.CancelScope(deadline=scope.deadline) as timer:
                    await held.enter_async_context(conversation.lease)
                    measured.dequeued()
                    if not scope.session.last_sequence:
                        scope.emit(models.SessionCreated())
                    for event in self.opening(prompt, preamble, answer, notes):
                        scope.emit(event)
                    status = await self.converse(scope, conversation, answer)
                if timer.cancelled_caught and not scope.cancellation.requested:
                    raise _timeout(scope)
            except Exception as error:
                status = "failed"
                raise _logged(scope, error) from error.__cause__ if isinstance(error, KajiError) else error
            finally:
                if status == "cancelled":
                    scope.emit(models.CancellationCompleted())
                scope.emit(ext.TurnEnded(status=status))
            measured.ended(status)
        return scope.session.turn(scope.turn_id)

    def opening(
        self,
        prompt: str,
        preamble: Sequence[models.Event],
        answer: AnswerType | None,
        notes: Mapping[str, Any] | None = None,
    ) -> list[models.Event]:
        info = self.provider.info
        metadata = {"model": info.spec, "host": info.host, **(notes or {})}
        if self.release:
            metadata["holds_results"] = True
        asked = models.UserMessage(content=well_formed(prompt), metadata=metadata)
        return [asked, *preamble, *([answer.instruction] if answer else [])]

    def request(self, history: History, answer: AnswerType | None, answer_now: bool = False) -> Request:
        messages = history.window(self.limits.history_turns, self.limits.history_characters)
        schema = redact(answer.schema) if answer else None
        tools = list(self.tools.values())
        return Request(redact(self.system), [*self.examples, *messages], tools, schema, answer_now)

    async def converse(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None
    ) -> ext.Status:
        pipeline = Pipeline(scope, self.tools, self.policy, self.approver, self.pool, self.sessions.ledger)
        calls: list[ToolCall] = []
        repairs = 0
        for step in count():
            await scope.checkpoint()
            if step >= self.limits.max_steps + repairs:
                break
            self.budget.check(scope)
            calls, finish = await self._ask_within_room(scope, conversation, answer, repairs > 0)
            self.budget.warn_if_unpriced(scope, self.provider.info.spec)
            if cut_off := _CUT_OFF.get(finish.reason):
                scope.emit(ext.Notice(text=cut_off))
            if calls:
                await pipeline.run(calls, refused=_cut_off(finish) if cut_off else None)
                await self._seek_release(scope, conversation, calls)
            elif finish.reason == "waiting":
                return "waiting"
            elif answer is None or accept(scope, answer, may_repair=repairs < REPAIRS):
                return "completed"
            else:
                repairs += 1
        pending = [asdict(call) for call in calls]
        scope.emit(
            models.TurnExhausted(
                max_iterations=self.limits.max_steps, pending_tool_calls=pending, reason="max_iterations"
            )
        )
        return "exhausted"

    async def _ask_within_room(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None, answer_now: bool
    ) -> tuple[list[ToolCall], Finish]:
        async def ask() -> tuple[list[ToolCall], Finish]:
            scope.phase = "provider_open"
            scope.emit(models.ReasoningStarted())
            history = conversation.history()
            return await self._ask(scope, history, self.request(history, answer, answer_now))

        room = self.limits.history_characters
        if not (self.summarises and room):
            return await ask()
        if compaction.size_of(conversation.history()) > compaction.NEARLY_FULL * room:
            await compaction.compact(scope, conversation.history(), self.provider, room)
        try:
            return await ask()
        except ProviderError as error:  # The model's limit may be unknown, or lower than was thought.
            history = conversation.history()
            room = min(room, compaction.size_of(history))
            if not (error.overflow and await compaction.compact(scope, history, self.provider, room)):
                raise
        return await ask()

    async def _ask(
        self, scope: TurnScope, history: History, request: Request
    ) -> tuple[list[ToolCall], Finish]:
        response = Response(scope)
        try:
            with telemetry.measure("provider", scope, {"provider.family": self.provider.info.family}):
                work, grace = self.provider.respond(request, response), self.limits.cancellation_grace
                finish = await supervised(work, grace, _provider_ignored_cancellation)
        except BaseException:
            response.break_off()
            raise
        return response.finish(finish, history.call_ids, lambda: self.sessions.ids("tool_call")), finish

    async def _seek_release(
        self, scope: TurnScope, conversation: Conversation, calls: list[ToolCall]
    ) -> None:
        for call in calls:
            if self.release and (held := conversation.history().held.get(call.id)):
                scope.phase = "approval"
                released = await self.release(held[1])
                scope.emit(ext.ResultReleased(tool_name=call.name, tool_call_id=call.id, released=released))


def _logged(scope: TurnScope, cause: Exception) -> KajiError:
    error = (
        cause
        if isinstance(cause, KajiError)
        else KajiError("INTERNAL_ERROR", f"{type(cause).__name__}: {cause}")
    )
    scope.emit(
        models.TurnFailed(
            error=models.brief(error.message or error.code),
            error_code=error.code,
            phase=error.phase or scope.phase,
            retryable=error.retryable,
            outcome=error.outcome,
            metadata={"detail": well_formed(str(error))[:10_000]},
        )
    )
    error.turn = scope.session.turn(scope.turn_id)
    return error


def _timeout(scope: TurnScope) -> KajiError:
    return KajiError(
        "TURN_TIMEOUT",
        "Agent turn timed out",
        hint="Raise the limit `turn_timeout` to give it longer.",
        phase=scope.phase,
        retryable=scope.phase != "tool",
        outcome="not_started" if scope.phase in ("queue", "approval") else "unknown",
    )


def _cut_off(finish: Finish) -> KajiError:
    cause = "at the output cap (max_tokens)" if finish.reason == "length" else "by a refusal"
    hint = "Nothing ran. Make the call again, shorter if need be."
    return KajiError(
        "INVALID_TOOL_ARGUMENTS", f"The response was cut off {cause}", hint=hint, outcome="not_started"
    )


def _provider_ignored_cancellation() -> None:
    message = "The provider went on after it was cancelled, and was left behind"
    raise KajiError("PROVIDER_CANCELLATION_CONTRACT_VIOLATION", message, outcome="unknown")
