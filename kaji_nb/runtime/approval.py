"""Asking whether a call may run."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self, runtime_checkable

import anyio

from kaji_nb.events.errors import Code, KajiError
from kaji_nb.events.models import ApprovalApproved, ApprovalRejected, ApprovalRequested, Risk, brief
from kaji_nb.events.session import Session
from kaji_nb.runtime.cancellation import supervised
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.scope import TurnScope
from kaji_nb.runtime.tools import Tool, ToolContext

Verdict = Literal["approved", "rejected", "unavailable", "timeout", "cancelled"]

_REFUSALS: dict[Verdict, tuple[Code, str]] = {
    "rejected": ("APPROVAL_REJECTED", "Tool approval rejected"),
    "unavailable": ("APPROVAL_UNAVAILABLE", "Tool approval unavailable"),
    "timeout": ("APPROVAL_TIMEOUT", "Tool approval timed out"),
    "cancelled": ("TOOL_CANCELLED", "Tool approval cancelled"),
}


@dataclass(frozen=True)
class Decision:
    code: Verdict
    reason: str | None = None
    """A refusal needs one, and the model reads it. A grant has none."""
    arguments: dict[str, Any] | None = None
    """Run with these instead. They are validated again."""
    by: str | None = None
    """Who or what decided, for the log."""

    @classmethod
    def approve(cls, arguments: dict[str, Any] | None = None, *, by: str | None = None) -> Self:
        return cls("approved", arguments=arguments, by=by)

    @classmethod
    def reject(cls, reason: str = "", *, by: str | None = None) -> Self:
        return cls("rejected", reason.strip() or "No reason was given", by=by)

    @property
    def granted(self) -> bool:
        return self.code == "approved"


@dataclass(frozen=True)
class ApprovalContext:
    tool: Tool
    tool_context: ToolContext
    session: Session = field(repr=False)
    deadline: float
    """On the clock of `anyio.current_time()`."""

    @property
    def risk(self) -> Risk:
        return self.tool.risk


@runtime_checkable
class ApprovalHandler(Protocol):
    async def request(self, call: ToolCall, context: ApprovalContext) -> Decision: ...


Approver = ApprovalHandler | Callable[[ToolCall], bool | Decision | Awaitable[bool | Decision]]


async def seek_approval(
    approver: Approver | None, call: ToolCall, tool: Tool, context: ToolContext, scope: TurnScope
) -> Decision:
    """Log the question, ask, and log the answer. Whatever goes wrong, the answer is no."""
    names: dict[str, Any] = {"tool_name": call.name, "tool_call_id": call.id}
    scope.emit(ApprovalRequested(**names, tool_args=call.arguments, risk=tool.risk))
    decision = Decision("timeout", "Nobody answered in time")
    try:
        with anyio.move_on_after(scope.limits.approval_timeout) as timer:
            asked = ApprovalContext(tool, context, scope.session, min(timer.deadline, scope.deadline))
            decision = await supervised(_ask(approver, call, asked), scope.limits.cancellation_grace)
    except Exception as error:
        decision = Decision("unavailable", f"The approval handler failed: {type(error).__name__}")
    except BaseException:
        decision = Decision("timeout" if scope.timed_out else "cancelled", "The turn ended first")
        raise
    finally:
        metadata: dict[str, Any] = {"by": decision.by} if decision.by else {}
        if decision.granted:
            if decision.arguments not in (None, call.arguments):
                metadata["arguments"] = decision.arguments
            scope.emit(ApprovalApproved(**names, metadata=metadata))
        else:
            code = refusal(decision).code
            scope.emit(
                ApprovalRejected(
                    **names, error_code=code, reason=brief(decision.reason or ""), metadata=metadata
                )
            )
    return decision


def refusal(decision: Decision) -> KajiError:
    code, message = _REFUSALS[decision.code]
    retryable = decision.code in ("timeout", "cancelled")
    return KajiError(code, message, hint=decision.reason or "", retryable=retryable, outcome="not_started")


async def _ask(approver: Approver | None, call: ToolCall, context: ApprovalContext) -> Decision:
    answer: object
    if approver is None:
        return Decision("unavailable", "No approval handler registered")
    if isinstance(approver, ApprovalHandler):
        answer = await approver.request(call, context)
    else:  # It may block, on input() for one.
        answer = await anyio.to_thread.run_sync(approver, call, abandon_on_cancel=True)
        answer = await answer if inspect.isawaitable(answer) else answer
    if isinstance(answer, bool):
        return Decision.approve() if answer else Decision.reject()
    if isinstance(answer, Decision) and (
        not answer.reason if answer.granted else answer.code in _REFUSALS and answer.reason
    ):
        return answer
    return Decision("unavailable", "The approval handler gave no valid decision")
