"""Whether a call may run: the policy, and asking for approval."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Protocol, Self, runtime_checkable

import anyio

from kaji_nb.core.errors import Code, KajiError, usage
from kaji_nb.core.text import cut_middle, suggest, well_formed
from kaji_nb.events.canonical import exact_json
from kaji_nb.events.models import (
    ApprovalApproved,
    ApprovalRejected,
    ApprovalRequested,
    Event,
    Risk,
    brief,
    stored_arguments,
)
from kaji_nb.events.session import Session
from kaji_nb.runtime.cancellation import invoke, supervised
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.sessions import TurnScope
from kaji_nb.runtime.tools import RISKS, Tool, ToolContext


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Both lists match a tool's name or its catalogue name, and `denied` prevails."""

    allowed: Collection[str] | None = None
    denied: Collection[str] = ()
    require_approval_for: Risk | None = "write"
    """A threshold: this risk and all above it. None asks for nothing."""

    def __post_init__(self) -> None:
        if self.require_approval_for not in (*RISKS, None):
            raise usage(f"{self.require_approval_for!r} is not a risk", f"Use one of {', '.join(RISKS)}.")
        for key in ("allowed", "denied"):
            if (given := getattr(self, key)) is None and key == "allowed":
                continue
            names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
            if not all(isinstance(name, str) for name in names):  # It would match nothing, and deny nothing.
                raise usage(f"`{key}` cannot be {given!r}", "List tools by name.")
            object.__setattr__(self, key, names)

    def check_names(self, tools: Collection[Tool]) -> None:
        """A misspelt name would deny nothing."""
        known = [name for tool in tools for name in (tool.name, tool.catalog_name) if name]
        for name in (*self.denied, *(self.allowed or ())):
            if name not in known:
                raise usage(f"The policy names `{name}`, which is not among the tools", suggest(name, known))

    def permits(self, tool: Tool) -> bool:
        return not tool.is_among(self.denied) and (self.allowed is None or tool.is_among(self.allowed))

    def needs_approval(self, tool: Tool) -> bool:
        threshold = self.require_approval_for
        return threshold is not None and RISKS.index(tool.risk) >= RISKS.index(threshold)


Verdict = Literal["approved", "rejected", "unavailable", "timeout", "cancelled"]

_REFUSALS: dict[Verdict, tuple[Code, str]] = {
    "rejected": ("APPROVAL_REJECTED", "Tool approval rejected"),
    "unavailable": ("APPROVAL_UNAVAILABLE", "Tool approval unavailable"),
    "timeout": ("APPROVAL_TIMEOUT", "Tool approval timed out"),
    "cancelled": ("TOOL_CANCELLED", "Tool approval cancelled"),
}
_VERDICTS: dict[str, Verdict] = {code: verdict for verdict, (code, _) in _REFUSALS.items()}


@dataclass(frozen=True)
class Decision:
    """An answer to whether a call may run."""

    code: Verdict
    reason: str | None = None
    """A refusal needs one, and the model reads it. A grant has none."""
    arguments: dict[str, Any] | None = None
    """Run with these instead. They are validated again."""
    by: str | None = None
    """Who or what decided, for the log."""
    recorded: bool = False
    """It is in the log already. Only an event-backed handler may say so."""

    @classmethod
    def approve(cls, arguments: dict[str, Any] | None = None, *, by: str | None = None) -> Self:
        return cls("approved", arguments=arguments, by=by)

    @classmethod
    def reject(cls, reason: str = "", *, by: str | None = None) -> Self:
        return cls("rejected", reason.strip() or "No reason was given", by=by)

    @property
    def granted(self) -> bool:
        return self.code == "approved"

    def notes(self, asked: dict[str, Any]) -> dict[str, Any]:
        """The metadata of its event. Edits are compared as JSON, in which true is not 1."""
        notes: dict[str, Any] = {"by": brief(str(self.by))} if self.by else {}
        if self.granted and self.arguments is not None and exact_json(self.arguments) != exact_json(asked):
            arguments, exact = stored_arguments(json.loads(json.dumps(self.arguments)))
            notes |= {"arguments": arguments, **exact}
        return notes


class _Question:
    """One call's approval, as the log has it."""

    def __init__(self, call: ToolCall, risk: Risk, scope: TurnScope) -> None:
        self.call = call
        self._names: dict[str, Any] = {"tool_name": call.name, "tool_call_id": call.id}
        arguments, exact = stored_arguments(call.arguments)
        self._draft = ApprovalRequested(**self._names, tool_args=arguments, risk=risk, metadata=exact)
        self._scope = scope
        self._logged: ApprovalRequested | None = None

    def log(self) -> ApprovalRequested:
        self._logged = self._logged or self._scope.emit(self._draft)
        return self._logged

    def log_answer(self, decision: Decision, code: Code | None, detail: str) -> None:
        self.log()
        notes = decision.notes(self.call.arguments) | ({"detail": detail} if detail else {})
        if decision.granted:
            self._scope.emit(ApprovalApproved(**self._names, metadata=notes))
        else:
            code, reason = code or refusal(decision).code, brief(decision.reason or "")
            self._scope.emit(ApprovalRejected(**self._names, error_code=code, reason=reason, metadata=notes))

    def stored_answers(self) -> list[ApprovalApproved | ApprovalRejected]:
        """Those that follow the question. One that was stored ahead of it decides nothing."""
        if self._logged is None:
            return []
        session, key = self._scope.session, (self._scope.turn_id, self.call.id, self.call.name)
        return [
            event
            for event in session.page(self._logged.sequence or 0, session.last_sequence)
            if isinstance(event, ApprovalApproved | ApprovalRejected)
            and (event.turn_id, event.tool_call_id, event.tool_name) == key
        ]

    def stored_decision(self) -> Decision | None:
        """The earliest wins."""
        match self.stored_answers():
            case [ApprovalApproved(notes=notes), *_]:
                return Decision("approved", None, notes.arguments, notes.by, recorded=True)
            case [ApprovalRejected(error_code=code, reason=reason, notes=notes), *_]:
                return Decision(_VERDICTS.get(code, "rejected"), reason, by=notes.by, recorded=True)
        return None


@dataclass(frozen=True)
class ApprovalContext:
    """What a handler may know about the call that it is asked about."""

    tool: Tool
    tool_context: ToolContext
    session: Session = field(repr=False)
    deadline: float
    """On the clock of `anyio.current_time()`."""
    _question: _Question = field(repr=False, default=None)  # type: ignore[assignment]

    @property
    def risk(self) -> Risk:
        return self.tool.risk

    @property
    def principal(self) -> str:
        return self.tool_context.principal

    @property
    def deps(self) -> Any:
        return self.tool_context.deps

    @property
    def arguments(self) -> dict[str, Any]:
        return copy.deepcopy(self._question.call.arguments)

    def request(self) -> ApprovalRequested:
        """For an event-backed handler: log the question. It is logged only once."""
        return self._question.log()

    def observe(self, event: Event) -> Decision | None:
        """For an event-backed handler: the recorded decision, if `event` is a stored answer to this call."""
        return self._question.stored_decision() if event in self._question.stored_answers() else None


@runtime_checkable
class ApprovalHandler(Protocol):
    """With a true attribute `event_backed`, it logs the question itself, and the log holds the answer."""

    async def request(self, call: ToolCall, context: ApprovalContext) -> Decision: ...


Answer = bool | Decision | Awaitable[bool | Decision]
Approver = ApprovalHandler | Callable[[ToolCall], Answer] | Callable[[ToolCall, ApprovalContext], Answer]


def check_approver(approver: object) -> None:
    if not (approver is None or callable(approver) or isinstance(approver, ApprovalHandler)):
        raise usage(
            f"`approve` cannot be a {type(approver).__name__}",
            "Give a function of the call, such as `lambda call: True`, or an object with `request`.",
        )


async def seek_approval(
    approver: Approver | None, call: ToolCall, tool: Tool, context: ToolContext, scope: TurnScope
) -> Decision:
    """Log the question, ask, and log the answer. Whatever goes wrong, the answer is no."""
    question = _Question(call, tool.risk, scope)
    event_backed = getattr(approver, "event_backed", False) is True
    if not event_backed:
        question.log()
    decision = Decision("timeout", "Nobody answered in time")
    code: Code | None = None
    detail = ""
    try:
        with anyio.move_on_after(scope.limits.approval_timeout) as timer:
            deadline = min(timer.deadline, scope.deadline)
            asked = ApprovalContext(tool, context, scope.session, deadline, question)
            work = _ask(approver, copy.deepcopy(call), asked)
            answer = await supervised(work, scope.limits.cancellation_grace)
            decision = _checked(answer, event_backed, scope.limits.arguments_bytes)
    except Exception as error:
        decision = Decision("unavailable", f"The approval handler failed: {type(error).__name__}")
        detail = cut_middle(well_formed(scope.crashed("The approval handler", error)), 10_000)
    except BaseException:
        code = scope.timeout_code if scope.timed_out else None
        decision = Decision("timeout", "Time ran out") if code else Decision("cancelled", "It was stopped")
        raise
    finally:
        if not (event_backed and question.stored_answers()):
            question.log_answer(decision, code, detail)
    return (event_backed and question.stored_decision()) or decision


def refusal(decision: Decision) -> KajiError:
    code, message = _REFUSALS[decision.code]
    retryable = decision.code in ("timeout", "cancelled")
    return KajiError(code, message, hint=decision.reason or "", retryable=retryable, outcome="not_started")


async def _ask(approver: Approver | None, call: ToolCall, context: ApprovalContext) -> object:
    if approver is None:
        return Decision("unavailable", "No approval handler registered")
    if isinstance(approver, ApprovalHandler):
        return await invoke(partial(approver.request, call, context))
    arguments: tuple[Any, ...] = (call, context) if _takes_context(approver) else (call,)
    return await invoke(partial(approver, *arguments))


def _takes_context(function: Callable[..., Any]) -> bool:
    """A second parameter that has a default is the function's own, unless it is named for this."""
    try:
        _, second, *_ = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return is_positional and (second.default is second.empty or second.name == "context")


def _checked(answer: object, event_backed: bool, max_bytes: int) -> Decision:
    """An event-backed handler's own word counts only as a refusal. Its grant must be found in the log."""
    if isinstance(answer, bool):
        answer = Decision.approve() if answer else Decision.reject()
    match answer:
        case Decision(recorded=True):
            pass
        case Decision("approved", None | "", None) if not event_backed:
            return answer
        case Decision("approved", None | "", dict(edited)) if not event_backed:
            if len(exact_json(edited).encode()) <= max_bytes:
                return answer
            return Decision("unavailable", f"The edited arguments are over the limit of {max_bytes:,} bytes")
        case Decision(code, str(reason)) if code in _REFUSALS and reason.strip():
            return answer
    return Decision("unavailable", "The approval handler gave no valid decision")
