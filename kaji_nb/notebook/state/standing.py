"""A session as its notebook stands, which is what turn numbers, exports, forks and the player go by."""

from collections import defaultdict

from kaji_nb.events import extensions as ext
from kaji_nb.events.frames import withdrawals
from kaji_nb.events.session import Session
from kaji_nb.notebook.kernel.cell_tracker import CellTracker
from kaji_nb.notebook.state.session_state import SessionState, Step


def as_it_stands(session: SessionState, cells: CellTracker) -> Session:
    """In the order of the cells, without the turns whose cell has run again or is gone."""
    log, withdrawn = session.log, withdrawals(session.log.events)
    steps = defaultdict[str, Step](lambda: Step("", 0))  # A program may have added to the log.
    steps |= {id: step for step in session.steps for id in (*step.turn_ids, *step.undone_ids)}
    turns = [t for t in log.turns if withdrawn.get(t.id) != "rerun" and not steps[t.id].is_cell_gone]
    turns.sort(key=lambda turn: cells.position(steps[turn.id].cell_id, steps[turn.id].run))
    if turns == log.turns:
        return log
    view = Session(log.id, max_events=log.max_events, max_event_bytes=log.max_event_bytes)
    for turn in turns:
        for event in turn.events:
            if not isinstance(event, ext.Compacted | ext.TurnsWithdrawn):  # They count other turns.
                view.restore(event)
        if turn.id in withdrawn:
            view.restore(ext.TurnsWithdrawn(turn_ids=(turn.id,), reason="undo"))
    return view
