"""One call through the pipeline, with no model: what `execute` runs."""

import asyncio
import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import protect_environment
from kaji_nb.core.text import well_formed
from kaji_nb.events.canonical import canonical
from kaji_nb.events.extensions import TurnEnded
from kaji_nb.events.models import CallNotes, Event, SessionCreated
from kaji_nb.events.session import Session
from kaji_nb.runtime.approval import Approver, Policy, check_approver
from kaji_nb.runtime.call import Call
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.ledger import Ledger, Settlement
from kaji_nb.runtime.limits import Limits, check_positive
from kaji_nb.runtime.pipeline import Authorizer, Pipeline
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.sessions import Sessions
from kaji_nb.runtime.tools import Tool, unclassified

Status = Literal["succeeded", "denied", "rejected", "cancelled", "failed", "unknown"]

LIMITS = Limits(
    turn_timeout=None,
    tool_timeout=None,
    approval_timeout=None,
    cancellation_grace=1,
    arguments_bytes=1_048_576,
    result_bytes=1_048_576,
    event_bytes=4_194_304,
)
_NOT_STARTED: dict[str | None, Status] = {
    "TOOL_NOT_ALLOWED": "denied",
    "APPROVAL_REJECTED": "rejected",
    "APPROVAL_UNAVAILABLE": "rejected",
    "APPROVAL_TIMEOUT": "cancelled",
    "TOOL_TIMEOUT": "cancelled",
    "TOOL_CANCELLED": "cancelled",
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The same for every repeat. `execution_id` is empty if nothing was claimed."""

    execution_id: str
    tool: str
    principal: str
    key: str
    fingerprint: str
    approved_by: str | None = None
    edited_arguments: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Execution:
    """How an action ended."""

    status: Status
    result: Any
    """What the tool returned, as JSON."""
    error: KajiError | None
    evidence: Evidence
    repeated: bool
    """The outcome came from the ledger, and nothing ran."""
    events: Sequence[Event]

    def __repr__(self) -> str:
        outcome = self.error or repr(self.result)[:200]
        return f"<Execution {self.status}{' (repeated)' if self.repeated else ''}: {outcome}>"


@dataclass
class Action:
    """What to run, for whom, and under which key. A bad one raises here, before anything is claimed."""

    tool: Tool
    arguments: Mapping[str, Any]
    principal: str
    key: str
    authorize: Authorizer | None = None
    timeout: float | None = None
    approver: Approver | None = None
    ledger: Ledger | None = None
    cancellation: Cancellation = field(default_factory=Cancellation)

    def __post_init__(self) -> None:
        protect_environment()
        if not isinstance(self.tool, Tool):
            raise unclassified(getattr(self.tool, "__name__", repr(self.tool)))
        for name, text in (("principal", self.principal), ("key", self.key)):
            if not isinstance(text, str) or not text.strip() or well_formed(text) != text:
                hint = "Give a string that is not blank."
                raise KajiError("MISSING_TOOL_IDENTITY", f"`{name}` cannot be {text!r}", hint=hint)
        if not (self.authorize is None or callable(self.authorize)):
            raise usage("`authorize` cannot be called", "Give a function of the principal and the arguments.")
        if not isinstance(self.arguments, Mapping):
            message = f"`arguments` cannot be a {type(self.arguments).__name__}"
            raise KajiError("INVALID_TOOL_ARGUMENTS", message, hint="Give a dict, by parameter name.")
        check_positive("timeout", self.timeout)
        arguments = {name: _from_a_frame(value) for name, value in self.arguments.items()}
        if (size := len(canonical(arguments).encode())) > LIMITS.arguments_bytes:
            message = f"Arguments of {size:,} bytes are over the limit of {LIMITS.arguments_bytes:,}"
            hint = "Pass a path or an id in place of the data."
            raise KajiError("EVENT_PAYLOAD_TOO_LARGE", message, hint=hint)
        self.arguments = json.loads(json.dumps(arguments))
        self.tool.validate(copy.deepcopy(dict(self.arguments)))
        check_approver(self.approver)
        if not isinstance(self.ledger, Ledger | None):
            message = f"`ledger` cannot be a {type(self.ledger).__name__}"
            raise usage(message, "Give a kaji_nb.SQLiteLedger(path).")
        if self.ledger is None:
            from kaji_nb.runtime.sqlite_ledger import SQLiteLedger

            self.ledger = SQLiteLedger.default()

    async def run(self, session: Session | None = None) -> Execution:
        """It is logged as a turn with no prompt, which no model is shown."""
        sessions = Sessions(lambda id: session or Session(id))
        scope = sessions.new_scope("executions", self.principal, LIMITS, self.cancellation, self.timeout)
        scope.timeout_code = "TOOL_TIMEOUT"
        request = ToolCall(sessions.ids("tool_call"), self.tool.name, dict(self.arguments))
        scope.logs_crashes = session is None
        ledger = self.ledger
        assert ledger is not None
        call = Call(scope, request, self.tool, ledger, self.key)
        pipeline = Pipeline(scope, {}, Policy(), self.approver, SharedSemaphore(1), ledger, self.authorize)
        if not scope.session.last_sequence:
            scope.emit(SessionCreated())
        try:
            with scope.cancellation.scope(), anyio.CancelScope(deadline=scope.deadline):
                await pipeline.carry([call])
                await _await_record(call)
        finally:
            if call.settlement:
                stopped = call.context.cancelled and call.settlement.error_code == "TOOL_CANCELLED"
                scope.emit(TurnEnded(status="cancelled" if stopped else "completed"))
        return _execution(self, call, scope.turn.events)


async def _await_record(call: Call) -> None:
    if call.recorded and call.settlement:
        try:
            await asyncio.wrap_future(call.recorded)
        except Exception as error:
            call.settlement = call.unrecorded(call.settlement, error)


def _from_a_frame(value: Any) -> Any:
    """A cell of a frame is a numpy scalar or a timestamp. These have one obvious form in JSON."""
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biuf":
        return value.tolist()
    return value.isoformat() if isinstance(value, date) else value


def _execution(action: Action, call: Call, events: Sequence[Event]) -> Execution:
    settlement = copy.deepcopy(call.settlement)  # The ledger and the log keep the original.
    assert settlement
    refused = settlement.error_code in ("IDEMPOTENCY_CONFLICT", "TOOL_NOT_ALLOWED")
    if (
        call.cause and not call.claim and not (refused or action.cancellation.requested)
    ):  # The claim itself failed.
        raise call.cause
    approval = CallNotes.read(settlement.notes.approval or {})
    return Execution(
        status=_status(settlement),
        result=settlement.result,
        error=_error(settlement, call.cause),
        evidence=Evidence(
            execution_id=call.claim.execution_id if call.claim else "",
            tool=action.tool.catalog_name or action.tool.name,
            principal=action.principal,
            key=action.key,
            fingerprint=call.fingerprint,
            approved_by=approval.by,
            edited_arguments=approval.arguments,
        ),
        repeated=settlement.notes.repeated,
        events=events,
    )


def _status(settlement: Settlement) -> Status:
    if settlement.outcome == "not_started":
        return _NOT_STARTED.get(settlement.error_code, "failed")
    return settlement.outcome or "succeeded"


def _error(settlement: Settlement, cause: Exception | None) -> KajiError | None:
    if settlement.error_code is None:
        return None
    notes = settlement.notes
    error = KajiError(
        settlement.error_code,
        settlement.error,
        hint=notes.feedback or notes.detail.rstrip().rpartition("\n")[2],
        retryable=settlement.retryable,
        outcome=settlement.outcome,
        path=settlement.error_path,
    )
    error.__cause__ = cause
    return error
