"""Running a cell again takes back its last run. Where the kernel then departs from Run All, we say so."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import origin
from kaji_nb.notebook.kernel.cell_tracker import CellTracker, SeenCell
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.undo.change import Change
from kaji_nb.notebook.undo.effects import listed, quoted
from kaji_nb.notebook.undo.mentions import named_in_code
from kaji_nb.notebook.undo.take_back import take_back
from kaji_nb.notebook.undo.variables import VariableChange

MAX_LISTED = 8


@dataclass
class Replaced:
    """What came of taking back a cell's last run."""

    steps: Sequence[Step] = ()
    names: set[str] = field(default_factory=set)
    """The variables that it had changed."""
    has_reverted: bool = False
    left: list[str] = field(default_factory=list)
    """What still holds its changes, though no cell above has set it anew."""


def has_changed_since(change: Change, step: Step, cells: CellTracker) -> bool:
    """Where that cannot be seen, it is enough that a later cell has named the variable."""
    if (disturbed := change.disturbed()) is not None or not isinstance(change, VariableChange):
        return bool(disturbed)
    later = (code for run, code in cells.sources_run if run > step.run)
    return any(change.name in named_in_code(cells.shell, code).used for code in later)


def take_back_steps(old: Sequence[Step], others: Sequence[Step], cells: CellTracker) -> Replaced:
    """All that the steps `old` changed, except what has been changed since."""
    replaced = Replaced(old, {name for step in old for name in step.names})
    here = cells.position(cells.cell_id, cells.count)
    for step in reversed(old):
        if not (step.changes.changes or step.changes.altered):
            continue
        rewritten = {key for other in others if other.run > step.run for key in other.changes.changes}
        since = [cell for cell in cells.seen.values() if cell.run > step.run]
        safe: list[Change] = []
        left = [quoted(name) for name in sorted(step.changes.altered)]
        for key, change in step.changes.changes.items():
            # A cell that sets a variable to the very value that the turn left has still set it.
            setters = [c for c in since if isinstance(change, VariableChange) and c.binds(change.name)]
            if setters and max(setters, key=lambda cell: cell.run).position <= here:
                continue
            if setters or key in rewritten or change.lost or has_changed_since(change, step, cells):
                left.append(change.label)
            else:
                safe.append(change)
        not_restored = take_back(safe).not_restored
        replaced.has_reverted |= bool(safe)
        if step.run >= cells.beginning:  # Otherwise Run All has begun again, and makes everything anew.
            replaced.left += [*left, *(change.label for change in not_restored)]
    replaced.left = list(dict.fromkeys(replaced.left))
    return replaced


def after_turn(
    step: Step, turn: Turn, replaced: Replaced, others: Sequence[Step], cells: CellTracker, into: str | None
) -> str:
    """Why Run All will not give what the kernel holds now, or nothing."""
    labels = [change.label for change in step.changes.changes.values()]
    if step.writes_cells:
        left = listed(replaced.left, MAX_LISTED)
        return left and f"Not taken back from this cell's earlier turn: {left}."
    if not step.is_recorded and labels:
        what = listed(labels, MAX_LISTED)
        return (
            f"Run All will differ: this turn changed {what}, and is not recorded. %kaji_undo takes that back."
        )
    if not step.is_recorded and replaced.has_reverted:
        return "Run All will differ: this cell's earlier turn was taken back, and this one is not recorded."
    if any(origin(turn) in other.undone for other in others if other.run >= cells.beginning):
        return "Run All will differ: another cell takes this turn back. Delete that cell to keep the turn."
    if replaced.left:
        what = listed(replaced.left, MAX_LISTED)
        return f"Run All will differ: this cell's earlier change to {what} could not be taken back."
    stopped = "Run All may differ: it will run this turn again." if turn.status == "cancelled" else ""
    names = step.names | replaced.names | ({into} if into else set())
    if not (names and any(old.run >= cells.beginning for old in replaced.steps)):
        return stopped
    here = cells.position(step.cell_id, step.run)
    below = [other for other in others if cells.position(other.cell_id, other.run) > here]
    involved = names | step.changes.inputs.keys()
    if any(other.names or names & other.changes.inputs.keys() for other in below) or _mentioned(
        involved, (cell for cell in cells.seen.values() if cell.position > here)
    ):
        return "Run All may differ: cells below this one ran on its earlier result. Run them again."
    return stopped


def after_removal(step: Step, cells: CellTracker) -> str:
    """The same, for a step whose cell is deleted or holds other code."""
    if step.writes_cells:
        return ""
    if labels := [change.label for change in step.changes.changes.values()]:
        return (
            f"Run All will differ: a turn changed {listed(labels, MAX_LISTED)}, and its cell is gone. "
            "Put the cell back, or restart and run all cells."
        )
    if step.undone:
        return f"Run All will differ: a cell with {step.command} is gone, so its turns will stay."
    if _mentioned(step.once_changed, (cell for cell in cells.seen.values() if cell.run > step.run)):
        return "Run All may differ: a cell may have read what a turn made, and that turn's cell is gone."
    return ""


def _mentioned(names: Iterable[str], cells: Iterable[SeenCell]) -> bool:
    return any(cell.mentions(name) for cell in cells for name in names)
