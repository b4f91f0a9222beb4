"""The turn loop: ask the model, run the calls that it makes, and ask again."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field

import anyio

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.canonical import well_formed
from kaji_nb.events.errors import KajiError
from kaji_nb.events.secrets import protect_environment, redact
from kaji_nb.events.turn import Turn
from kaji_nb.runtime.approval import Approver
from kaji_nb.runtime.budget import Budget
from kaji_nb.runtime.cancellation import Cancellation, supervised
from kaji_nb.runtime.limits import Limits, shortest
from kaji_nb.runtime.pipeline import Pipeline
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import Finish, Message, Provider, Request, ToolCall
from kaji_nb.runtime.response import Response
from kaji_nb.runtime.scope import TurnScope
from kaji_nb.runtime.sessions import Conversation, Sessions
from kaji_nb.runtime.slots import Slots
from kaji_nb.runtime.tools import Tool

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
    extensions: bool = True
    """Off, the log holds only what the kaji contract defines."""

    def __post_init__(self) -> None:
        self.pool = Slots(self.limits.parallel_tools)

    async def turn(
        self,
        prompt: str,
        *,
        session: str,
        principal: str,
        preamble: Sequence[models.Event] = (),
        cancellation: Cancellation | None = None,
        timeout: float | None = None,
    ) -> Turn:
        """Run one turn. `preamble` is logged behind the prompt. A failure is logged, then raised."""
        if self.tools and not principal.strip():
            raise KajiError("MISSING_TOOL_IDENTITY", "Tools need a principal", hint="Say whom they act for.")
        protect_environment()
        conversation, ids = self.sessions.open(session, self.limits), self.sessions.ids
        timeout = shortest(self.limits.turn_timeout, timeout)
        scope = TurnScope(
            session=conversation.session,
            turn_id=ids("turn"),
            principal=principal,
            request_id=ids("request"),
            trace_id=ids("trace"),
            limits=self.limits,
            cancellation=cancellation or Cancellation(),
            deadline=math.inf if timeout is None else anyio.current_time() + timeout,
            extensions=self.extensions,
        )
        # The lease outlasts the `try`, so that a turn's last events come before the next turn's first.
        async with AsyncExitStack() as lease:
            status: ext.Status = "cancelled"
            try:
                with scope.cancellation.scope(), anyio.CancelScope(deadline=scope.deadline) as timer:
                    await lease.enter_async_context(conversation.lease)
                    self._begin(scope, prompt, preamble)
                    status = await self._converse(scope, conversation)
                if timer.cancelled_caught and not scope.cancellation.requested:
                    raise _timeout(scope)
            except Exception as error:
                status = "failed"
                raise _logged(scope, error) from error.__cause__ if isinstance(error, KajiError) else error
            finally:
                if status == "cancelled":
                    scope.emit(models.CancellationCompleted())
                scope.emit(ext.TurnEnded(status=status))
        return scope.session.turn(scope.turn_id)

    def _begin(self, scope: TurnScope, prompt: str, preamble: Sequence[models.Event]) -> None:
        if not scope.session.last_sequence:
            scope.emit(models.SessionCreated())
        info = self.provider.info
        scope.emit(
            models.UserMessage(content=well_formed(prompt), metadata={"model": info.spec, "host": info.host})
        )
        for event in preamble:
            scope.emit(event)

    async def _converse(self, scope: TurnScope, conversation: Conversation) -> ext.Status:
        pipeline = Pipeline(scope, self.tools, self.policy, self.approver, self.pool)
        calls: list[ToolCall] = []
        for _ in range(self.limits.max_steps):
            await scope.checkpoint()
            self.budget.check(scope)
            calls, finish = await self._ask(scope, conversation)
            self.budget.warn_if_unpriced(scope, self.provider.info.spec)
            if cut_off := _CUT_OFF.get(finish.reason):
                scope.emit(ext.Notice(text=cut_off))
            if not calls:
                return "completed"
            await pipeline.run(calls, refused=_cut_off(finish) if cut_off else None)
        await scope.checkpoint()
        pending = [asdict(call) for call in calls]
        scope.emit(
            models.TurnExhausted(
                max_iterations=self.limits.max_steps, pending_tool_calls=pending, reason="max_iterations"
            )
        )
        return "exhausted"

    async def _ask(self, scope: TurnScope, conversation: Conversation) -> tuple[list[ToolCall], Finish]:
        scope.emit(models.ReasoningStarted())
        history = conversation.history()
        messages = history.window(self.limits.history_turns, self.limits.history_characters)
        request = Request(redact(self.system), [*self.examples, *messages], list(self.tools.values()))
        response = Response(scope)
        try:
            work = self.provider.respond(request, response)
            finish = await supervised(work, self.limits.cancellation_grace, _provider_ignored_cancellation)
        except BaseException:
            response.break_off()
            raise
        return response.finish(finish, history.call_ids, lambda: self.sessions.ids("tool_call")), finish


def _logged(scope: TurnScope, cause: Exception) -> KajiError:
    error = (
        cause
        if isinstance(cause, KajiError)
        else KajiError("INTERNAL_ERROR", f"{type(cause).__name__}: {cause}")
    )
    scope.emit(
        models.TurnFailed(
            error=models.brief(well_formed(error.message)),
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
