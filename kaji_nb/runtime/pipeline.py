"""The road of every call: validated, authorised, approved, run at most once, recorded."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio

from kaji_nb.core.errors import KajiError
from kaji_nb.events.models import ToolEvent
from kaji_nb.runtime import telemetry
from kaji_nb.runtime.approval import Approver, refusal, seek_approval
from kaji_nb.runtime.call import Call, describe
from kaji_nb.runtime.cancellation import invoke, supervised
from kaji_nb.runtime.ledger import Claim, Ledger, Settlement
from kaji_nb.runtime.limits import shortest
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.results import InvalidResult, Verbatim, to_result
from kaji_nb.runtime.scope import TurnScope
from kaji_nb.runtime.slots import Slots
from kaji_nb.runtime.tools import Tool

Authorizer = Callable[[str, dict[str, Any]], bool | Awaitable[bool]]
"""Gets the principal and the arguments. Only True authorises."""


@dataclass
class Pipeline:
    scope: TurnScope
    tools: Mapping[str, Tool]
    policy: Policy
    approver: Approver | None
    pool: Slots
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
        call.keywords = tool.validate(copy.deepcopy(arguments))  # Foreign code never holds the log's copy.
        if not self.policy.permits(tool):
            raise _not_permitted()
        if (claim := call.stake()).kind != "owner":  # Before approval, so that a repeat asks nothing.
            return await self._follow(call, claim)
        if not await self._authorized(call, arguments) or not self.policy.needs_approval(tool):
            return None
        await call.checkpoint()
        decision = await seek_approval(self.approver, call.request, tool, call.context, self.scope)
        if not decision.granted:
            raise refusal(decision)
        call.approval = decision.notes(arguments)
        if (edited := call.approval.get("arguments")) is not None:
            call.keywords = tool.validate(copy.deepcopy(edited))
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
            call.cause, detail = error, describe(error)
        call.end(Settlement.failure(_not_permitted(), detail))
        return False

    async def _execute_together(self, calls: list[Call]) -> None:
        if len(calls) == 1:
            return await self._execute(calls[0])
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(self._execute, call)
        return None

    async def _execute(self, call: Call) -> None:
        attributes = {"tool.name": call.request.name, "tool.call_id": call.request.id}
        with telemetry.measure("tool", self.scope, attributes) as measured:
            try:
                with call.cancellation.scope(), anyio.move_on_after(self._timeout(call)):
                    async with self.pool:
                        measured.dequeued()
                        await call.checkpoint()
                        await self._start(call)
                call.cut_short(timed_out=True)
            finally:
                call.cut_short()
                assert call.settlement
                measured.ended(call.settlement.outcome or "completed", call.settlement.error_code)

    async def _start(self, call: Call) -> None:
        call.start()
        if not call.started:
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

        async def finish(result: Awaitable[Any]) -> Settlement:
            return self._settlement(call, await result)

        def run() -> Settlement | Awaitable[Settlement]:
            # A blocking tool's result is converted in its thread: it may be a generator, or a large figure.
            result = function()
            return finish(result) if inspect.isawaitable(result) else self._settlement(call, result)

        try:
            return await (finish(function()) if inspect.iscoroutinefunction(function) else invoke(run))
        except anyio.get_cancelled_exc_class():
            call.context.cancelled = True
            raise

    def _settlement(self, call: Call, value: Any) -> Settlement:
        metadata = {}
        if isinstance(value, Verbatim):
            metadata = {"verbatim": True, "is_error": True} if value.is_error else {"verbatim": True}
            value = value.text
        result = to_result(value, self.scope.limits.result_bytes, call.output.display)
        return Settlement(result=result, metadata=metadata)

    def _timeout(self, call: Call) -> float | None:
        return shortest(self.scope.limits.tool_timeout, call.tool.timeout if call.tool else None)

    def _unknown(self, name: str) -> KajiError:
        hint = f"The tools are: {', '.join(self.tools)}." if self.tools else "Answer without tools."
        return KajiError("UNKNOWN_TOOL", f"There is no tool named {name}", hint=hint, outcome="not_started")


def _overlapping(calls: list[Call]) -> Iterator[list[Call]]:
    """Adjacent parallel-safe calls form a group. Any other runs alone."""
    group: list[Call] = []
    for call in calls:
        if group and not all(c.tool and c.tool.parallel_safe for c in (call, group[-1])):
            yield group
            group = []
        group.append(call)
    if group:
        yield group


def _not_permitted() -> KajiError:
    return KajiError("TOOL_NOT_ALLOWED", "Tool not permitted", outcome="not_started")
