"""The turn loop: ask the model, run the calls that it makes, and ask again."""

import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain, count
from typing import Any

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.core.text import well_formed
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.numbers import unchecked_numbers
from kaji_nb.events.turn import Turn
from kaji_nb.runtime import endings
from kaji_nb.runtime.approval import Approver, Policy, check_approver
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.compaction import Compactor
from kaji_nb.runtime.history import History
from kaji_nb.runtime.ledger import CallLedger
from kaji_nb.runtime.limits import Budget, Limits, check_positive
from kaji_nb.runtime.pipeline import Pipeline
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import Finish, Message, Provider, ProviderError, Request, ToolCall
from kaji_nb.runtime.response import Response
from kaji_nb.runtime.sessions import Conversation, Sessions, TurnScope
from kaji_nb.runtime.tools import Tool
from kaji_nb.runtime.typed import REPAIRS, AnswerType, accept

CHECKED_MESSAGES = 200
"""So far back can a number find its source. A long session must not slow each turn."""
COMPUTE = "Nothing that ran shows the numbers of that answer. Compute them, and do not guess."
DEFAULT_SYSTEM = "You are a helpful assistant."


@dataclass(kw_only=True)
class Runtime:
    """A model, its tools and its bounds. `turn` runs one prompt to its end."""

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
    summarises: bool = True
    """Off, old turns only leave the history window, as the kaji contract has it."""
    trims: bool = False
    """Old results give way to stubs. The model then needs a tool that reads one again."""
    offers_denied_tools: bool = False
    """As the kaji contract does."""
    logs_crashes: bool = False
    """For where no card shows them."""

    def __post_init__(self) -> None:
        check_approver(self.approver)
        self.pool = SharedSemaphore(self.limits.parallel_tools_overall or sys.maxsize)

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
        deps: object = None,
        watch: Callable[[models.Event], None] | None = None,
    ) -> Turn:
        """Run one turn. A failure is logged, then raised.

        `notes` go into the prompt's metadata, and `preamble` is logged behind it. `watch` gets each event
        of the turn, on the thread that logs it.
        """
        if not isinstance(prompt, str):
            raise usage(f"A prompt cannot be a {type(prompt).__name__}", "Give a string.")
        if self.tools and not (isinstance(principal, str) and principal.strip()):
            raise KajiError("MISSING_TOOL_IDENTITY", "Tools need a principal", hint="Say whom they act for.")
        check_positive("timeout", timeout)
        protect_environment()
        scope = self.sessions.new_scope(
            session, principal, self.limits, cancellation or Cancellation(), timeout
        )
        scope.request_id, scope.trace_id = request_id or scope.request_id, trace_id or scope.trace_id
        scope.deps, scope.logs_crashes, conversation = deps, self.logs_crashes, scope.conversation
        # The lease outlasts the `try`, so that a turn's last events come before the next turn's first.
        async with AsyncExitStack() as held:
            measured = held.enter_context(scope.measure("turn", {}))
            if watch:
                held.enter_context(scope.session._watched(scope.turn_id, watch))
            status: ext.Status = "cancelled"
            unchecked: list[str] = []
            try:
                with scope.cancellation.scope(), anyio.CancelScope(deadline=scope.deadline) as timer:
                    await held.enter_async_context(conversation.held())
                    measured.dequeued = time.perf_counter()
                    if not scope.session.last_sequence:
                        scope.emit(models.SessionCreated())
                    for event in self.opening(prompt, preamble, answer, notes):
                        scope.emit(event)
                    status = await self.converse(scope, conversation, answer)
                    unchecked = self.unchecked(conversation) if status == "completed" else []
                if timer.cancelled_caught and not scope.cancellation.requested:
                    raise endings.timed_out(scope)
            except Exception as error:
                status = "failed"
                cause = error.__cause__ if isinstance(error, KajiError) else error
                raise endings.logged(scope, error) from cause
            finally:
                if status == "cancelled":
                    scope.emit(models.CancellationCompleted())
                scope.emit(
                    ext.TurnEnded(status=status, metadata={"unchecked": unchecked} if unchecked else {})
                )
            measured.outcome = status
        return scope.turn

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
        return [asked, *preamble, *(answer.instructions(info.small, bool(self.tools)) if answer else ())]

    def offered_tools(self) -> list[Tool]:
        return [tool for tool in self.tools.values() if self.offers_denied_tools or self.policy.permits(tool)]

    def request(self, history: History, answer: AnswerType | None, answer_now: bool = False) -> Request:
        if self.provider.info.is_agent:  # It is sent only the newest, and finds its context among the rest.
            messages = history.messages
        else:
            history.cut_needed(self.limits.history_characters)  # A preview is refused as its turn would be.
            messages = history.window(self.limits.history_turns, self.limits.history_characters)
        schema = redact(answer.schema) if answer else None
        tools = self.offered_tools()
        return Request(
            redact(self.system),
            [*self.examples, *messages],
            tools,
            schema,
            answer_now,
            event_bytes=self.limits.event_bytes,
            examples=len(self.examples),
        )

    async def converse(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None
    ) -> ext.Status:
        pipeline = Pipeline(scope, self.tools, self.policy, self.approver, self.pool, CallLedger())
        calls: list[ToolCall] = []
        repairs, was_sent_back = 0, False
        # Only here, since a vendor takes back the thinking of a turn only if nothing before it has changed.
        if self.trims and (trim := conversation.history().trim_needed(self.limits)):
            scope.emit(trim)
        for step in count():
            await scope.checkpoint()
            if step >= self.limits.max_steps + repairs:
                break
            calls, finish = await self._ask(scope, conversation, answer, repairs > 0)
            info = self.provider.info  # A remote agent bills its own owner.
            if not info.is_agent and (remark := self.budget.check_price(scope.turn, info.spec, bool(calls))):
                scope.emit(ext.Notice(text=remark))
            if cut_off := endings.CUT_OFF.get(finish.reason):
                scope.emit(ext.Notice(text=cut_off))
            if calls:
                await pipeline.run(calls, refused=endings.calls_cut_off(finish) if cut_off else None)
                await self._seek_release(scope, conversation, calls)
            elif finish.reason == "waiting":
                return "waiting"
            elif answer and (loss := scope.turn._loss):  # Half a number may well fit the type.
                raise KajiError("INVALID_ANSWER", loss)
            elif not (answer or cut_off or was_sent_back) and self._has_guessed(conversation, step):
                was_sent_back = True
                scope.emit(ext.AnswerRefused(feedback=COMPUTE))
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

    def unchecked(self, conversation: Conversation) -> list[str]:
        """The numbers in the answer that the model was not given. A remote agent's sources are its own."""
        history = conversation.history()
        messages = history.messages
        if self.provider.info.is_agent or not messages or messages[-1].role != "assistant":
            return []
        given = (
            message.content
            for message in reversed(
                [*history.stubbed().values()][-CHECKED_MESSAGES // 4 :] + messages[-CHECKED_MESSAGES:]
            )
            if message.role != "assistant"
        )
        return unchecked_numbers(messages[-1].content, chain(given, [self.system]))

    def _has_guessed(self, conversation: Conversation, step: int) -> bool:
        """A small model's answer is unchecked, and it has a tool and the steps to do better."""
        if not (self.provider.info.small and self.offered_tools() and step + 2 < self.limits.max_steps):
            return False
        history = conversation.history()
        # After a call that failed, was rejected or was withheld, another would hardly fare better.
        is_stuck = any(m.is_error or m.tool_call_id in history.held for m in history.recent[-1].messages[-2:])
        return not is_stuck and bool(self.unchecked(conversation))

    async def _ask(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None, answer_now: bool
    ) -> tuple[list[ToolCall], Finish]:
        info = self.provider.info
        call_now = not answer and isinstance(scope.turn.events[-1], ext.AnswerRefused)
        # A remote agent has a memory of its own. A small model's summary misleads it more than a gap does.
        summarises = self.summarises and not (info.is_agent or info.small)
        room = None if info.is_agent else self.limits.history_characters
        if characters := conversation.history().cut_needed(room):  # It may refuse, before anything is paid.
            scope.emit(ext.ResultsCut(characters=characters))
        compactor = Compactor(scope, conversation, self.provider, self.budget)
        if summarises and conversation.history().is_nearly_full(self.limits):
            await compactor.shrink()
        dropped = 0 if info.is_agent else conversation.history().dropped(self.limits)
        if dropped and not any(
            isinstance(e, ext.TurnsDropped) and e.turns == dropped for e in scope.turn.events
        ):
            scope.emit(ext.TurnsDropped(turns=dropped))
        while True:
            await scope.checkpoint()
            self.budget.check(scope.session, scope.turn, info.spec)
            scope.phase = "provider_open"
            scope.emit(models.ReasoningStarted())
            await conversation.save()
            history, response = conversation.history(), Response(scope)
            try:
                request = replace(self.request(history, answer, answer_now), call_now=call_now)
                finish = await response.receive(self.provider, request)
            except ProviderError as error:  # The model's limit may be unknown, or lower than was thought.
                if not (summarises and error.overflow and await compactor.shrink()):
                    raise
            else:
                new_id = partial(self.sessions.ids, "tool_call")
                return response.finish(finish, history.call_ids, new_id), finish

    async def _seek_release(
        self, scope: TurnScope, conversation: Conversation, calls: list[ToolCall]
    ) -> None:
        for call in calls:
            if self.release and (held := conversation.history().held.get(call.id)):
                scope.phase = "approval"
                released = await self.release(held[1]) is True
                scope.emit(ext.ResultReleased(tool_name=call.name, tool_call_id=call.id, released=released))
