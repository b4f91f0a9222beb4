"""Running a cell again replaces its turns in the conversation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.events.extensions import CallReplayed, EffectsObserved, FileChanged
from kaji_nb.events.models import ApprovalApproved, CallStarted
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn

MAX_CHANGES = 30


@dataclass
class _Execution:
    count: int
    turns: defaultdict[Session, list[str]] = field(default_factory=lambda: defaultdict(list))
    changes: list[str] = field(default_factory=list)
    """What the cell's earlier executions did."""


class Reruns:
    def __init__(self, notebook: Any) -> None:
        self._notebook = notebook
        self._cells: dict[str, _Execution] = {}

    def replaced(self, session: Session) -> list[str]:
        """The turns of the running cell's last execution, if they still stand."""
        last = self._cells.get(self._notebook.runs.cell_id)
        if last is None or last.count == self._notebook.runs.count:
            return []
        stands = self._notebook.thread(session).lineage.stands
        return [id for id in last.turns.get(session, ()) if stands(id)]

    def changes(self) -> list[str]:
        """What the turns that are to be replaced have done."""
        last = self._cells.get(self._notebook.runs.cell_id)
        turns = [
            session.turn(id) for session in (last.turns if last else ()) for id in self.replaced(session)
        ]
        done = (
            [*last.changes, *(change for turn in turns for change in _changes(turn))]
            if last and turns
            else []
        )
        return done[-MAX_CHANGES:]

    def begin(self) -> None:
        runs = self._notebook.runs
        last = self._cells.get(runs.cell_id)
        if not runs.cell_id or (last and last.count == runs.count):
            return
        changes = self.changes()
        for session in last.turns if last else ():
            if turn_ids := self.replaced(session):
                self._notebook.withdraw(session, turn_ids, "rerun")
        self._cells[runs.cell_id] = _Execution(runs.count, changes=changes)

    def forget(self, name: str) -> None:
        for execution in self._cells.values():
            for session in [session for session in execution.turns if session.id == name]:
                del execution.turns[session]

    def note(self, session: Session, turn: Turn) -> None:
        if execution := self._cells.get(self._notebook.runs.cell_id):
            execution.turns[session].append(turn.id)


def _changes(turn: Turn) -> Iterator[str]:
    skipped = {e.tool_call_id for e in turn.events if isinstance(e, CallReplayed) and e.skipped}
    approved = {e.tool_call_id for e in turn.events if isinstance(e, ApprovalApproved)} - skipped
    for event in turn.events:
        match event:
            case CallStarted() if event.tool_call_id in approved:
                yield f"ran {event.tool_name}"
            case EffectsObserved():
                yield from event.changes
            case FileChanged():
                yield f"wrote {event.path}"
