"""Running a cell again takes back its last run. Where the kernel then departs from Run All, we say so."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import origin
from kaji_nb.notebook.config.lines import prompt_cell
from kaji_nb.notebook.kernel.cell_tracker import CellTracker, SeenCell
from kaji_nb.notebook.state.session_state import SessionState, Step
from kaji_nb.notebook.undo.change import Change
from kaji_nb.notebook.undo.effects import listed, quoted
from kaji_nb.notebook.undo.mentions import named_in_code
from kaji_nb.notebook.undo.take_back import take_back
from kaji_nb.notebook.undo.variables import VariableChange

MAX_LISTED = 8

_OUR_LINE = re.compile(r"%kaji.*")
_MAY_ASK = re.compile(r"(?m)^[^#\n]*(?:%kaji|\bask\()")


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
    later = (_code(source) for run, source in cells.sources_run if run > step.run)
    return any(change.name in named_in_code(cells.shell, code).used for code in later)


def has_lost_its_cell(step: Step, cells: CellTracker) -> bool:
    """A cell that fails before its turn begins still holds it."""
    cell = cells.seen.get(step.cell_id)
    is_rewritten = cell and cell.run > step.run and cell.source != step.source
    return step.cell_id in cells.deleted or bool(cell and is_rewritten and not _MAY_ASK.search(cell.source))


def take_back_steps(old: Sequence[Step], others: Sequence[Step], cells: CellTracker) -> Replaced:
    """All that the steps `old` changed, except what has been changed since."""
    replaced = Replaced(old, {name for step in old for name in step.names})
    here = cells.position(cells.cell_id, cells.count)
    for step in reversed(old):
        if not (step.changes.changes or step.changes.altered):
            continue
        rewritten = {key for other in others if other.run > step.run for key in other.changes.changes}
        safe: list[Change] = []
        left: dict[object, str] = {name: quoted(name) for name in sorted(step.changes.altered)}
        for key, change in step.changes.changes.items():
            setter = _set_since(change, step, cells)
            if setter and setter.position <= here:
                continue
            if key in step.changes.not_repeated and not isinstance(change, VariableChange):
                continue  # A file outlasts a restart too, and no replay would write it again.
            if setter or key in rewritten or change.lost or has_changed_since(change, step, cells):
                left[key] = change.label
            else:
                safe.append(change)
        not_restored = take_back(safe).not_restored
        replaced.has_reverted |= bool(safe)
        replaced.left += [label for key, label in left.items() if not _is_made_anew(key, step, others, cells)]
        replaced.left += [change.label for change in not_restored if step.run >= cells.beginning]
    replaced.left = list(dict.fromkeys(replaced.left))
    return replaced


def _set_since(change: Change, step: Step, cells: CellTracker) -> SeenCell | None:
    """The last cell that has given the variable a value, even if that equals the one that the turn left."""
    if not isinstance(change, VariableChange) or change.is_same_object:
        return None
    setters = (c for c in cells.seen.values() if c.run > step.run and _binds(c, change.name, cells))
    return max(setters, key=lambda cell: cell.run, default=None)


def _is_made_anew(key: object, step: Step, others: Sequence[Step], cells: CellTracker) -> bool:
    """Run All makes everything anew. Running only the first cell again begins alike, but does not."""
    if step.run >= cells.beginning:
        return False
    if not isinstance(key, str) or key not in step.changes.inputs:
        return True
    if any(key in other.names for other in others if other.run >= cells.beginning):
        return True
    here = cells.position(step.cell_id, step.run)
    setters = [cell for cell in cells.present if cell.position < here and _binds(cell, key, cells)]
    return not setters or any(cell.run > step.run for cell in setters)


def _code(source: str) -> str:
    """A prompt may name a variable, but does nothing to it."""
    return "" if prompt_cell(source) else _OUR_LINE.sub("None", source)


def _binds(cell: SeenCell, name: str, cells: CellTracker) -> bool:
    if not cell.mentions(name):
        return False
    code = re.sub(r"(?m)^%%(?:time|capture)\b.*|^%time ", "", _code(cell.source))
    return name in named_in_code(cells.shell, code).bound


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
    its_origin = origin(turn)
    undoers = (other for other in others if its_origin in other.undone and other.run >= cells.beginning)
    if not all(has_lost_its_cell(other, cells) for other in undoers):
        return "Run All will differ: another cell takes this turn back. Delete that cell to keep the turn."
    if replaced.left:
        what = listed(replaced.left, MAX_LISTED)
        return f"Run All will differ: this cell's earlier change to {what} could not be taken back."
    if skipped := [each.label for each in step.changes.variables if each.name in step.changes.not_repeated]:
        return f"Run All will differ: it skips the call that changed {listed(skipped, MAX_LISTED)}."
    stopped = "Run All may differ: it will run this turn again." if turn.status == "cancelled" else ""
    names = step.names | replaced.names | ({into} if into else set())
    if not (names and any(old.run >= cells.beginning for old in replaced.steps)):
        return stopped
    here = cells.position(step.cell_id, step.run)
    below = [other for other in others if cells.position(other.cell_id, other.run) > here]
    involved = names | step.changes.inputs.keys()
    if any(involved & other.names or names & other.changes.inputs.keys() for other in below) or _mentioned(
        involved, (cell for cell in cells.present if cell.position > here)
    ):
        return "Run All may differ: cells below this one ran on its earlier result. Run them again."
    return stopped


def after_removal(step: Step, session: SessionState, cells: CellTracker) -> str:
    """The same, for a step whose cell is deleted or holds other code."""
    if step.writes_cells or step.is_copied or cells.count == cells.beginning:
        return ""
    here, labels = cells.position(step.cell_id, step.run), []
    for key, change in step.changes.changes.items():
        setter = _set_since(change, step, cells)
        if not ((setter and setter.position < here) or _is_made_anew(key, step, session.steps, cells)):
            labels.append(change.label)
    if labels:
        return (
            f"Run All will differ: a turn changed {listed(labels, MAX_LISTED)}, and its cell is gone. "
            "Put the cell back, or restart and run all cells."
        )
    if step.run < cells.beginning:
        return ""
    undone = [id for other in session.steps if not other.is_cell_gone for id in other.undone_ids]
    if step.undone & session.origins(undone):
        return f"Run All will differ: a cell with {step.command} is gone, so its turns will stay."
    between = (cell for cell in cells.present if step.run < cell.run < step.undone_in)
    if _mentioned(step.once_changed, between):
        return "Run All may differ: a cell may have read what a turn made, and that turn's cell is gone."
    return ""


def _mentioned(names: Iterable[str], cells: Iterable[SeenCell]) -> bool:
    return any(cell.mentions(name) for cell in cells for name in names)
