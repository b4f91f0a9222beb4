"""A record's calls, and which of them run again."""

import hashlib
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from kaji_nb.core.errors import KajiError
from kaji_nb.core.secrets import masked_alike
from kaji_nb.events.calls import LoggedCall, logged_calls
from kaji_nb.events.extensions import FileChanged, ResultReleased, ResultWorded
from kaji_nb.events.models import ApprovalApproved, CallCompleted, CallFailed, CallRequested, Event
from kaji_nb.events.turn import Turn
from kaji_nb.replay.noise import reads_a_clock, same_result
from kaji_nb.runtime.history import result_text
from kaji_nb.runtime.tools import Tool


class Skip(NamedTuple):
    """Why a recorded call does not run again, and what that means for the answer."""

    reason: str
    verdict: Literal["checked", "unchecked", "missing", "differs"]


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

    def skip(self, tool: Tool | None, later_digests: Callable[[], set[tuple[str, str]]]) -> Skip | None:
        """Why it does not run again. The tool's risk today decides, never what the record claims."""
        if tool is None:
            return Skip("no tool of this name is defined here", "missing")
        if tool.risk not in ("read", "write"):
            return Skip("it acts outside the kernel", "unchecked")
        if tool._traits.replay not in ("file_write", "file_change"):
            named = Path(str(self.arguments.get("path", ".")))
            for path, after in self.later_changes.items() if tool.risk == "read" else ():
                is_listed = tool._traits.replay == "listing" and named in path.parents
                if (path == named or is_listed) and after == _digest(path):
                    return Skip(f"`{path}` already has this turn's change", "checked")
            return None
        if (change := file_change(self.events)) is None:
            return Skip("it changed no file the first time", "checked")
        if (now := _digest(path := Path(change.path))) == change.before:
            return None
        if now == change.after or self.later_changes.get(path, "") == now:
            return Skip(f"`{change.path}` already has this change", "checked")
        if tool._traits.replay == "file_write" and (change.path, now) in later_digests():
            return None
        return Skip(f"`{change.path}` is not as it was", "differs")

    def came_out_alike(self, events: Sequence[Event], result: str, tool: Tool, observed: int) -> bool:
        """A write counts by the file that it leaves, and any other call by its result."""
        if (then := file_change(self.events)) and (now := file_change(events)):
            return then.after == now.after
        if _edition(self.events) != _edition(events):
            return True
        code = getattr(inspect.unwrap(tool.function), "__code__", None)
        own = "".join(f"{name}(\n" for name in getattr(code, "co_names", ()))
        timings = reads_a_clock(f"{self.arguments.get('code', '')}\n{own}")
        recorded = result_text(self.ending)
        # The first kind of record was masked by other rules.
        return same_result(masked_alike(recorded, result) if observed < 2 else recorded, result, timings)


def _edition(events: Sequence[Event]) -> int:
    return next((event.edition for event in events if isinstance(event, ResultWorded)), 1)


def file_change(events: Sequence[Event]) -> FileChanged | None:
    return next((event for event in events if isinstance(event, FileChanged)), None)


def calls_as_text(turn: Turn) -> str:
    """All that a replay of it could run, for the user to read."""
    shown = [
        f"# {call.request.tool_name}\n"
        + (
            code
            if [*call.arguments] == ["code"] and isinstance(code := call.arguments["code"], str)
            else json.dumps(call.arguments, ensure_ascii=False, indent=2)
        )
        for call in recorded_calls(turn).values()
        if call.ran
    ]
    return "\n\n".join(shown)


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
