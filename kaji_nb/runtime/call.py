"""One call of a tool: its claim, its output, and the one way in which it ends."""

import copy
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import anyio

from kaji_nb.core.errors import Code, KajiError, Outcome
from kaji_nb.events.extensions import CallFinished
from kaji_nb.events.models import (
    CallCompleted,
    CallFailed,
    CallRequested,
    CallStarted,
    ToolEvent,
    stored_arguments,
)
from kaji_nb.runtime.ledger import Claim, Ledger, Settlement, call_key, fingerprint
from kaji_nb.runtime.output import CallOutput, fitted
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.sessions import TurnScope
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError

LEDGER_PATIENCE = 30
"""Seconds for which a claim waits for a busy ledger, unless its deadline comes sooner."""
POLL_INTERVAL = 0.02


class Call:
    """A call on its way. It ends once, which settles its claim. One that no model made brings a `key`."""

    def __init__(
        self, scope: TurnScope, request: ToolCall, tool: Tool | None, ledger: Ledger, key: str | None = None
    ) -> None:
        self.request = request
        self.tool = tool
        self.cancellation = scope.cancellation.call(request.id)
        code = getattr(tool and tool.function, "__code__", None)
        self.secrets = scope.gate.open_call(request.id, f"{request.arguments} {code and code.co_names}")
        self.output = CallOutput(scope.gate, scope.emit, request.name, request.id, self.secrets)
        self.context = ToolContext(
            session_id=scope.session.id,
            turn_id=scope.turn_id,
            tool_call_id=request.id,
            principal=scope.principal,
            request_id=scope.request_id,
            trace_id=scope.trace_id,
            idempotency_key=key or call_key(scope.session.id, request.id),
            _output=self.output,
            deps=scope.deps,
        )
        self.keywords: dict[str, Any] = {}
        self.approval: dict[str, Any] = {}
        """Who approved, and with what edit."""
        self.fingerprint = ""
        self.claim: Claim | None = None
        self.tool_is_parallel_safe = bool(tool and tool.parallel_safe)
        self.holds_thread = False
        self.recorded: Future[None] | None = None
        """Set while a busy ledger has yet to take the outcome."""
        self.settlement: Settlement | None = None
        self.cause: Exception | None = None
        self._stage: dict[str, bool] = {}
        self._scope = scope
        self._ledger = ledger
        self.has_key = bool(key)
        self._origin = {"idempotency_key": key, "principal": scope.principal} if key else {}

    def announce(self) -> None:
        arguments, exact = stored_arguments(self.request.arguments)
        self._scope.emit(CallRequested(**self._fields(**self._origin, **exact), tool_args=arguments))

    def accept(self, tool: Tool, arguments: dict[str, Any]) -> None:
        if not self.has_key:  # A file's tool can tell better whether the mask is the file's own text.
            arguments = self._scope.gate.admitted(
                arguments, tool._traits.replay in ("file_change", "file_write")
            )
        self.keywords = tool.validate(copy.deepcopy(arguments))  # Foreign code never holds the log's copy.

    async def checkpoint(self) -> None:
        if self.cancellation.requested:
            await anyio.sleep_forever()
        await self._scope.checkpoint()

    async def claim_key(self) -> Claim:
        self.fingerprint = fingerprint(self.request.name, self.request.arguments, self._scope.principal)
        give_up = anyio.current_time() + LEDGER_PATIENCE
        while True:
            try:
                self.claim = self._ledger.claim(
                    self.context.idempotency_key, self.fingerprint, self.request.id
                )
            except KajiError as error:
                is_busy = error.code == "LEDGER_UNAVAILABLE" and error.retryable
                if not is_busy or anyio.current_time() > give_up:
                    raise
                self.cause = error  # For the caller, should time run out.
                await anyio.sleep(POLL_INTERVAL)
            else:
                self.cause = None
                return self.claim

    async def log_start(self) -> bool:
        """Nothing runs unless the log says so first."""
        try:
            self._scope.emit(CallStarted(**self._fields()))
            await self._scope.conversation.save()
        except KajiError as error:
            message = "The call's start could not be recorded"
            self.fail(KajiError("TOOL_START_RECORD_FAILED", message, hint=str(error), retryable=True))
        return self.settlement is None

    def begin(self) -> bool:
        """False if it has been reported as not started. `setdefault` settles the race between the threads."""
        return self._stage.setdefault("began", True)

    def repeat(self, settlement: Settlement) -> None:
        self.end(replace(settlement, metadata={**settlement.metadata, "repeated": True}))

    def fail(self, error: KajiError) -> None:
        self.cause = error
        self.end(Settlement.failure(error))

    def crash(self, error: Exception) -> None:
        """Foreign code raised. The model learns why only from a `ToolError`."""
        self.secrets.refresh()  # The tool may just have loaded one.
        if isinstance(error, ToolError):
            return self.fail(error)
        self.cause = error
        hidden = KajiError("TOOL_EXECUTION_FAILED", "Tool execution failed", outcome=self._outcome)
        return self.end(
            Settlement.failure(hidden, self._scope.crashed(f"The tool {self.request.name}", error))
        )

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
                self.recorded = self._ledger.settle(self.context.idempotency_key, settlement)
            except Exception as error:
                settlement = self.unrecorded(settlement, error)
        self.settlement = settlement
        self.output.close()
        ok = not settlement.error and not settlement.notes.is_error
        self._scope.emit(CallFinished(**self._fields(), ok=ok))

    def unrecorded(self, settlement: Settlement, error: Exception) -> Settlement:
        """No repeat will learn the outcome, but this caller still gets the result."""
        self.cause = error
        lost = KajiError("LEDGER_UNAVAILABLE", "The outcome was not recorded", outcome="unknown")
        return replace(
            Settlement.failure(lost, self._scope.crashed("The ledger", error)), result=settlement.result
        )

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
        return "unknown" if self._stage.setdefault("began", False) or runs_elsewhere else "not_started"

    def _terminal(self, settlement: Settlement) -> ToolEvent:
        if not settlement.error:
            result = (
                fitted(self.secrets.mask_json(settlement.result), self._scope.limits.result_bytes)
                if self.has_key
                else settlement.result
            )
            return CallCompleted(**self._fields(**settlement.metadata), result=result)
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
