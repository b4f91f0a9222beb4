"""The road of every call: validated, authorised, approved, run at most once, recorded."""

import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import redact
from kaji_nb.core.text import well_formed
from kaji_nb.events.models import (
    ToolEvent,
)
from kaji_nb.runtime.approval import Approver, Policy, refusal, seek_approval
from kaji_nb.runtime.call import POLL_INTERVAL, Call
from kaji_nb.runtime.cancellation import invoke, supervised
from kaji_nb.runtime.ledger import Claim, Ledger, Settlement
from kaji_nb.runtime.limits import shortest
from kaji_nb.runtime.output import fitted
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.results import InvalidResult, Verbatim, collected, to_json
from kaji_nb.runtime.sessions import TurnScope
from kaji_nb.runtime.tools import Tool

Authorizer = Callable[[str, dict[str, Any]], bool | Awaitable[bool]]
"""Gets the principal and the arguments. Only True authorises."""


@dataclass
class Pipeline:
    """Takes the calls of one turn through each stage."""

    scope: TurnScope
    tools: Mapping[str, Tool]
    policy: Policy
    approver: Approver | None
    pool: SharedSemaphore
    ledger: Ledger
    authorize: Authorizer | None = None

    async def run(self, requests: Sequence[ToolCall], refused: KajiError | None = None) -> list[ToolEvent]:
        calls = [Call(self.scope, each, self.tools.get(each.name), self.ledger) for each in requests]
        return await self.carry(calls, refused)

    async def carry(self, batch: Sequence[Call], refused: KajiError | None = None) -> list[ToolEvent]:
        """Take a batch through each stage in order. However it ends, every call gets a terminal event."""
        calls: list[Call] = []
        try:
            for call in batch:
                call.announce()
                calls.append(call)
            await self.scope.conversation.save()
            self.scope.phase = "approval"
            for call in calls:
                await self._admit(call, refused)
            self.scope.phase = "tool"
            for group in _overlapping([call for call in calls if not call.settlement]):
                await self._execute_together(group)
        finally:
            for call in calls:
                call.cut_short()
            terminals = [call.log_terminal() for call in calls]
        return terminals

    async def _admit(self, call: Call, refused: KajiError | None) -> None:
        with call.cancellation.scope() as own:
            await call.checkpoint()
            try:
                if refused or call.tool is None:
                    raise refused or self._unknown(call.request.name)
                await self._check(call, call.tool)
            except KajiError as error:
                call.fail(error)
            except Exception as error:  # From a validator of the tool's own, or from a ledger.
                call.crash(error)
        if own.cancelled_caught:
            call.cut_short()

    async def _check(self, call: Call, tool: Tool) -> None:
        arguments = call.request.arguments
        call.accept(tool, arguments)
        if not self.policy.permits(tool):
            raise _not_permitted()
        if (
            claim := await call.claim_key()
        ).kind != "owner":  # Before approval, so that a repeat asks nothing.
            return await self._follow(call, claim)
        if not await self._authorized(call, arguments) or not self.policy.needs_approval(tool):
            return None
        await call.checkpoint()
        decision = await seek_approval(self.approver, call.request, tool, call.context, self.scope)
        if not decision.granted:
            raise refusal(decision)
        call.approval = decision.notes(arguments)
        if (edited := call.approval.get("arguments")) is not None:
            call.accept(tool, edited)
            await self._authorized(call, edited)
        return None

    async def _follow(self, call: Call, claim: Claim) -> None:
        """Share the outcome of the call that owns the key."""
        with anyio.move_on_after(self._timeout(call)):
            call.repeat(await claim.settlement())
        call.cut_short(timed_out=True)

    async def _authorized(self, call: Call, arguments: dict[str, Any]) -> bool:
        """Ends the call if it is not."""
        if self.authorize is None:
            return True
        check = invoke(partial(self.authorize, self.scope.principal, copy.deepcopy(arguments)))
        try:
            if (answer := await supervised(check, self.scope.limits.cancellation_grace)) is True:
                return True
            detail = f"`authorize` returned {'False' if answer is False else 'something other than a bool'}"
        except Exception as error:
            call.cause, detail = error, self.scope.crashed("`authorize`", error)
        call.end(Settlement.failure(_not_permitted(), detail))
        return False

    async def _execute_together(self, calls: list[Call]) -> None:
        if len(calls) == 1:
            return await self._execute(calls[0], nullcontext())
        slots = SharedSemaphore(self.scope.limits.parallel_tools)
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(self._execute, call, slots)
        return None

    async def _execute(self, call: Call, slots: AbstractAsyncContextManager[None]) -> None:
        attributes = {"tool.name": call.request.name, "tool.call_id": call.request.id}
        with self.scope.measure("tool", attributes) as measured:
            try:
                with call.cancellation.scope(), anyio.move_on_after(self._timeout(call)):
                    await self._outwait_abandoned(call)
                    async with slots, self.pool:
                        measured.dequeued = time.perf_counter()
                        await call.checkpoint()
                        await self._start(call)
                call.cut_short(timed_out=True)
            finally:
                call.cut_short()
                assert call.settlement
                measured.outcome = call.settlement.outcome or "completed"
                measured.error_code = call.settlement.error_code

    async def _outwait_abandoned(self, call: Call) -> None:
        """A thread cannot be stopped, so a call that timed out may still be running."""
        abandoned = self.scope.conversation.abandoned
        while abandoned:
            abandoned[:] = [other for other in abandoned if other.holds_thread]
            if all(call.tool_is_parallel_safe and other.tool_is_parallel_safe for other in abandoned):
                return
            await anyio.sleep(POLL_INTERVAL)

    async def _start(self, call: Call) -> None:
        if not await call.log_start():
            return
        try:
            call.end(await supervised(self._invoke(call), self.scope.limits.cancellation_grace))
        except InvalidResult as error:
            call.fail(error)
        except Exception as error:
            call.crash(error)

    async def _invoke(self, call: Call) -> Settlement:
        assert call.tool
        function = call.tool.bind(call.keywords, call.context)

        async def finish(result: Any) -> Settlement:
            result = await result if inspect.isawaitable(result) else result
            if inspect.isasyncgen(result):
                result = await collected(result)
            return self._settlement(call, result)

        def run() -> Settlement | Awaitable[Settlement]:
            call.holds_thread = True
            try:
                if not call.begin():
                    return Settlement()
                # The result is converted in this thread: it may be a generator, or a large figure.
                result = function()
                is_async = inspect.isawaitable(result) or inspect.isasyncgen(result)
                return finish(result) if is_async else self._settlement(call, result)
            finally:
                call.holds_thread = False

        try:
            if inspect.iscoroutinefunction(function) and call.begin():
                return await finish(function())
            return await invoke(run)
        except anyio.get_cancelled_exc_class():
            call.context.cancelled = True
            self.scope.conversation.abandoned.append(call)
            raise

    def _settlement(self, call: Call, value: Any) -> Settlement:
        notes = {}
        if isinstance(value, Verbatim):
            notes = {"verbatim": True, "is_error": True} if value.is_error else {"verbatim": True}
        result = well_formed(value.text) if notes else to_json(value, call.output.display)
        secrets = call.secrets.refresh()  # The tool may just have loaded one.
        if call.has_key:  # Code gets the whole value, and the ledger no key.
            return Settlement(result=redact(result), metadata=notes)
        result = fitted(secrets.mask_json(result), self.scope.limits.result_bytes)
        return Settlement(result=result, metadata=notes)

    def _timeout(self, call: Call) -> float | None:
        return shortest(self.scope.limits.tool_timeout, call.tool.timeout if call.tool else None)

    def _unknown(self, name: str) -> KajiError:
        names = [name for name, tool in self.tools.items() if self.policy.permits(tool)]
        hint = f"The tools are: {', '.join(names)}." if names else "Answer without tools."
        return KajiError("UNKNOWN_TOOL", f"There is no tool named {name}", hint=hint, outcome="not_started")


def _overlapping(calls: list[Call]) -> Iterator[list[Call]]:
    """Adjacent parallel-safe calls form a group. Any other runs alone."""
    group: list[Call] = []
    for call in calls:
        if group and not (call.tool_is_parallel_safe and group[-1].tool_is_parallel_safe):
            yield group
            group = []
        group.append(call)
    if group:
        yield group


def _not_permitted() -> KajiError:
    return KajiError("TOOL_NOT_ALLOWED", "Tool not permitted", outcome="not_started")
