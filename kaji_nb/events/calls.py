"""A turn's calls, each with the events that tell how it went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kaji_nb.core.errors import explain
from kaji_nb.events.models import ApprovalApproved, CallCompleted, CallFailed, CallRequested, Event, ToolEvent

E = TypeVar("E", bound=ToolEvent)


@dataclass(repr=False)
class LoggedCall:
    """One call of a tool, and how it went."""

    request: CallRequested
    events: list[ToolEvent] = field(default_factory=list)

    def first(self, kind: type[E]) -> E | None:
        return next((event for event in self.events if isinstance(event, kind)), None)

    @property
    def name(self) -> str:
        return self.request.tool_name

    @property
    def result(self) -> Any:
        return completed.result if (completed := self.first(CallCompleted)) else None

    @property
    def error(self) -> str:
        """As the model read it."""
        return explain(failed.error, failed.notes.feedback) if (failed := self.first(CallFailed)) else ""

    @property
    def outcome(self) -> str:
        """What is known of its effect: `completed`, `not_started`, `failed` or `unknown`."""
        if self.first(CallCompleted):
            return self.status
        return (failed.outcome if (failed := self.first(CallFailed)) else None) or "unknown"

    @property
    def arguments(self) -> dict[str, Any]:
        """With the user's edit."""
        approval = self.first(ApprovalApproved)
        edited = approval.notes.arguments if approval else None
        return self.request.arguments if edited is None else edited

    @property
    def status(self) -> str:
        if completed := self.first(CallCompleted):
            return "failed" if completed.notes.is_error else "completed"
        if not (failed := self.first(CallFailed)):
            return "waiting"
        if (failed.error_code or "").startswith(("APPROVAL_", "TOOL_NOT_ALLOWED")):
            return "rejected"
        return "cancelled" if failed.error_code == "TOOL_CANCELLED" else "failed"

    def __repr__(self) -> str:
        return f"<Call {self.name} {self.arguments!r:.100}: {self.outcome}>"


def logged_calls(events: Iterable[Event]) -> list[LoggedCall]:
    """In the order of their requests, nested ones too."""
    calls: dict[str, LoggedCall] = {}
    for event in events:
        if isinstance(event, CallRequested):
            calls.setdefault(event.tool_call_id, LoggedCall(event))
        if isinstance(event, ToolEvent) and event.tool_call_id in calls:
            calls[event.tool_call_id].events.append(event)
    return list(calls.values())
