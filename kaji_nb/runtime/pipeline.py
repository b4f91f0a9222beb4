"""The road of every call: validated, authorised, approved, run at most once, recorded."""

import copy
import inspect
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from kaji_nb.core.errors import Code, KajiError, Outcome
from kaji_nb.core.keys import protect_environment
from kaji_nb.core.text import well_formed
from kaji_nb.events.extensions import CallFinished
from kaji_nb.events.models import (
    CallCompleted,
    CallFailed,
    CallRequested,
    CallStarted,
    ToolEvent,
    stored_arguments,
)
from kaji_nb.runtime.approval import Approver, Policy, refusal, seek_approval
from kaji_nb.runtime.cancellation import invoke, supervised
from kaji_nb.runtime.ledger import Claim, Ledger, Settlement, call_key, fingerprint
from kaji_nb.runtime.limits import shortest
from kaji_nb.runtime.output import CallOutput, fitted
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.results import InvalidResult, Verbatim, to_json
from kaji_nb.runtime.sessions import TurnScope
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError

_OUR_FRAMES = ("kaji_nb.", "anyio.", "asyncio.", "concurrent.")


class Call:
    """A call on its way. It ends once, which settles its claim. One that no model made brings a `key`."""

    def __init__(
        self, scope: TurnScope, request: ToolCall, tool: Tool | None, ledger: Ledger, key: str | None = None
    ) -> None:
        self.request = request
        self.tool = tool
        self.cancellation = scope.cancellation.call(request.id)
        self.output = CallOutput(scope.emit, request.name, request.id)
        self.context = ToolContext(
            session_id=scope.session.id,
            turn_id=scope.turn_id,
            tool_call_id=request.id,
            principal=scope.principal,
            request_id=scope.request_id,
            trace_id=scope.trace_id,
            idempotency_key=key or call_key(scope.session.id, request.id),
            _output=self.output,
        )
        self.keywords: dict[str, Any] = {}
        self.approval: dict[str, Any] = {}
        """Who approved, and with what edit."""
        self.fingerprint = ""
        self.claim: Claim | None = None
        self.started = False
        self.settlement: Settlement | None = None
        self.cause: Exception | None = None
        self._scope = scope
        self._ledger = ledger
        self._origin = {"idempotency_key": key, "principal": scope.principal} if key else {}

    def announce(self) -> None:
        arguments, exact = stored_arguments(self.request.arguments)
        self._scope.emit(CallRequested(**self._fields(**self._origin, **exact), tool_args=arguments))

    async def checkpoint(self) -> None:
        if self.cancellation.requested:
            await anyio.sleep_forever()
        await self._scope.checkpoint()

    def claim_key(self) -> Claim:
        self.fingerprint = fingerprint(self.request.name, self.request.arguments, self._scope.principal)
        self.claim = self._ledger.claim(self.context.idempotency_key, self.fingerprint, self.request.id)
        return self.claim

    def start(self) -> None:
        """Nothing runs unless the log says so first."""
        try:
            self._scope.emit(CallStarted(**self._fields()))
            self.started = True
        except KajiError as error:
            message = "The call's start could not be recorded"
            self.fail(KajiError("TOOL_START_RECORD_FAILED", message, hint=str(error), retryable=True))

    def repeat(self, settlement: Settlement) -> None:
        self.end(replace(settlement, metadata={**settlement.metadata, "repeated": True}))

    def fail(self, error: KajiError) -> None:
        self.cause = error
        self.end(Settlement.failure(error))

    def crash(self, error: Exception) -> None:
        """Foreign code raised. The model learns why only from a `ToolError`."""
        protect_environment()  # The tool may just have loaded a key.
        if isinstance(error, ToolError):
            return self.fail(error)
        self.cause = error
        hidden = KajiError("TOOL_EXECUTION_FAILED", "Tool execution failed", outcome=self._outcome)
        return self.end(Settlement.failure(hidden, describe(error)))

    def cut_short(self, *, timed_out: bool = False) -> None:
        if self.settlement:
            return
        code: Code = "TOOL_TIMEOUT" if timed_out and not self.cancellation.requested else "TOOL_CANCELLED"
        code = self._scope.timeout_code if self._scope.timed_out else code
        certain = self._outcome == "not_started"
        error = KajiError(
            code,
            "Tool execution cancelled" if code == "TOOL_CANCELLED" else "Tool execution timed out",
            hint="It did not run." if certain else "It may have partly run.",
            retryable=certain,
            outcome=self._outcome,
        )
        self.context.cancelled = True
        self.end(Settlement.failure(error))

    def end(self, settlement: Settlement) -> None:
        if self.approval:
            settlement = replace(settlement, metadata={**settlement.metadata, "approval": self.approval})
        if self.claim and self.claim.kind == "owner":
            try:
                self._ledger.settle(self.context.idempotency_key, settlement)
            except Exception as error:
                self.cause = error
                lost = KajiError("LEDGER_UNAVAILABLE", "The outcome was not recorded", outcome="unknown")
                settlement = Settlement.failure(lost, describe(error))
        self.settlement = settlement
        self.output.close()
        ok = not settlement.error and not settlement.notes.is_error
        self._scope.emit(CallFinished(**self._fields(), ok=ok))

    def log_terminal(self) -> ToolEvent:
        self.cut_short()
        assert self.settlement
        try:
            return self._scope.emit(self._terminal(self.settlement))
        except KajiError as error:  # It is too large. A call left open would spoil the whole session.
            outcome = self.settlement.outcome or "unknown"
            brief = KajiError(error.code, "The call's ending could not be stored", outcome=outcome)
            return self._scope.emit(self._terminal(Settlement.failure(brief)))

    @property
    def _outcome(self) -> Outcome:
        runs_elsewhere = self.claim and self.claim.kind != "owner"
        return "unknown" if self.started or runs_elsewhere else "not_started"

    def _terminal(self, settlement: Settlement) -> ToolEvent:
        if not settlement.error:
            return CallCompleted(**self._fields(**settlement.metadata), result=settlement.result)
        return CallFailed(
            **self._fields(**settlement.metadata),
            error=settlement.error,
            error_code=settlement.error_code,
            error_path=settlement.error_path,
            retryable=settlement.retryable,
            outcome=settlement.outcome,
        )

    def _fields(self, **metadata: object) -> dict[str, Any]:
        """What all of this call's events have in common."""
        if self.tool and self.tool.catalog_name:
            metadata["catalog_name"] = self.tool.catalog_name
        return {"tool_name": self.request.name, "tool_call_id": self.request.id, "metadata": metadata}


def describe(error: Exception) -> str:
    """The exception as its author would want it: from their own frames on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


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
        if (claim := call.claim_key()).kind != "owner":  # Before approval, so that a repeat asks nothing.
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
        with self.scope.measure("tool", attributes) as measured:
            try:
                with call.cancellation.scope(), anyio.move_on_after(self._timeout(call)):
                    async with self.pool:
                        measured.dequeued = time.perf_counter()
                        await call.checkpoint()
                        await self._start(call)
                call.cut_short(timed_out=True)
            finally:
                call.cut_short()
                assert call.settlement
                measured.outcome = call.settlement.outcome or "completed"
                measured.error_code = call.settlement.error_code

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
        notes = {}
        if isinstance(value, Verbatim):
            notes = {"verbatim": True, "is_error": True} if value.is_error else {"verbatim": True}
        result = well_formed(value.text) if notes else to_json(value, call.output.display)
        return Settlement(result=fitted(result, self.scope.limits.result_bytes), metadata=notes)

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
