"""A record's calls, and which of them run again."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from kaji_nb.core.errors import KajiError
from kaji_nb.events.calls import LoggedCall, logged_calls
from kaji_nb.events.extensions import FileChanged, ResultReleased
from kaji_nb.events.models import ApprovalApproved, CallCompleted, CallFailed, CallRequested
from kaji_nb.events.turn import Turn
from kaji_nb.runtime.tools import Tool


@dataclass
class RecordedCall(LoggedCall):
    """One call of a recorded turn, with all of its events."""

    later_changes: dict[Path, str] = field(default_factory=dict)
    """The digests of the files that the turn went on to change, as it left them."""

    @property
    def ending(self) -> CallCompleted | CallFailed:
        return next(event for event in self.events if isinstance(event, CallCompleted | CallFailed))

    @property
    def ran(self) -> bool:
        return getattr(self.ending, "outcome", None) != "not_started"

    @property
    def approved_by(self) -> str | None:
        return next((event.notes.by for event in self.events if isinstance(event, ApprovalApproved)), None)

    @property
    def released(self) -> bool:
        return any(isinstance(event, ResultReleased) and event.released for event in self.events)

    def why_not_again(self, tool: Tool | None) -> str | None:
        """The tool's risk today decides, never what the record claims."""
        if tool is None:
            return "no tool of this name is defined here"
        if tool.risk not in ("read", "write"):
            return "it acts outside the kernel"
        if tool._traits.replay != "file_change":
            named = Path(str(self.arguments.get("path", ".")))
            for path, after in self.later_changes.items() if tool.risk == "read" else ():
                is_listed = tool._traits.replay == "listing" and named in path.parents
                if (path == named or is_listed) and after == _digest(path):
                    return f"`{path}` already has this turn's change"
            return None
        change = next((event for event in self.events if isinstance(event, FileChanged)), None)
        if change is None:
            return "it changed no file the first time"
        now = _digest(Path(change.path))
        if now == change.before:
            return None
        return f"`{change.path}` " + (
            "already has this change" if now == change.after else "is not as it was"
        )


def recorded_calls(turn: Turn) -> dict[str, RecordedCall]:
    calls = {c.request.tool_call_id: RecordedCall(c.request, c.events) for c in logged_calls(turn.events)}
    requested: list[RecordedCall] = []
    for event in turn.events:
        if isinstance(event, CallRequested):
            requested.append(calls[event.tool_call_id])
        if isinstance(event, FileChanged):
            for call in requested:
                call.later_changes[Path(event.path)] = event.after
    endings = sum(isinstance(event, CallCompleted | CallFailed) for event in turn.events)
    if not len(requested) == endings == sum(call.status != "waiting" for call in calls.values()):
        hint = "Ask the model again with --live, or restore the file."
        raise KajiError(
            "INVALID_LOG", "A turn's record is damaged: calls and results do not pair up", hint=hint
        )
    return calls


def _digest(path: Path) -> str | None:
    try:
        if not path.is_file():
            return "not a file" if path.exists() else None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return "unreadable"
