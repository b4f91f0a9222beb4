"""One call on its way through the pipeline, and the ways in which it can end."""

import traceback
from dataclasses import replace
from typing import Any

import anyio

from kaji_nb.core.errors import Code, KajiError, Outcome
from kaji_nb.core.keys import protect_environment
from kaji_nb.events.extensions import CallFinished
from kaji_nb.events.models import CallCompleted, CallFailed, CallRequested, CallStarted, ToolEvent
from kaji_nb.runtime.ledger import Claim, Ledger, Settlement, call_key, fingerprint
from kaji_nb.runtime.output import CallOutput
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.scope import TurnScope
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError

_OUR_FRAMES = ("kaji_nb.", "anyio.", "asyncio.", "concurrent.")


class Call:
    """It ends once, and that settles its claim. `key` is given for a call that no model made."""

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
        self._scope.emit(CallRequested(**self._fields(**self._origin), tool_args=self.request.arguments))

    async def checkpoint(self) -> None:
        if self.cancellation.requested:
            await anyio.sleep_forever()
        await self._scope.checkpoint()

    def stake(self) -> Claim:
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
        ok = not settlement.error and not settlement.metadata.get("is_error")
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
