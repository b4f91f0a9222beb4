"""Running a `--write` turn's cells, so that the kernel holds what they make and nothing else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.document.base import Cell, Document
from kaji_nb.notebook.document.bridge import Bridge
from kaji_nb.notebook.kernel.queued import queued_requests
from kaji_nb.notebook.kernel.tracebacks import short_traceback
from kaji_nb.notebook.tools.cells import outputs_text
from kaji_nb.notebook.tools.nested_cell import NestedCell, counting_on
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.undo.cells import CellChange
from kaji_nb.notebook.undo.effects import listed, quoted
from kaji_nb.notebook.undo.mentions import Mentions, named_in_code
from kaji_nb.notebook.undo.take_back import take_back
from kaji_nb.notebook.undo.watch import TurnChanges
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.notebook.values.text import excerpt
from kaji_nb.runtime.history import IMAGES_PER_RESULT
from kaji_nb.runtime.tools import ToolContext


@dataclass(eq=False)
class Run:
    """One run of a cell by a model. It stands for as long as the cell shows its count."""

    cell: str
    changes: TurnChanges = field(default_factory=TurnChanges)


_runs = WeakKeyDictionary[Toolbox, WeakValueDictionary[int, Run]]()
"""By their counts. A later turn may edit the cell."""


class CellRunner:
    """`change_of` gives a cell's entry in the turn's undo."""

    def __init__(
        self, toolbox: Toolbox, document: Document, limit: int, change_of: Callable[[str], CellChange]
    ) -> None:
        self._toolbox, self._document, self._limit, self._change_of = toolbox, document, limit, change_of
        self._shell, self._history = toolbox.shell, toolbox.undo_history
        self._runs = _runs.setdefault(toolbox, WeakValueDictionary())
        self._scratch, self._scratch_names = TurnChanges(), set[str]()
        self._left: list[str] = []
        """What scratch code changed, and could not be taken back."""
        self._cleared: set[str] = set()
        self._later: dict[str, set[str]] = {}
        self._has_counted = False

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """What code does inside is taken back before the next cell runs."""
        before = set(all_variables(self._shell))
        try:
            with self._history.recording(self._scratch):
                yield
        finally:
            self._scratch_names |= all_variables(self._shell).keys() - before

    def run(self, context: ToolContext, cell: Cell) -> tuple[str, BaseException | None]:
        """Gives the text of its outputs, and its error."""
        cells = self._document.cells
        above = cells[: [each.id for each in cells].index(cell.id) + 1]
        waiting = [each for each in above if each.queued and each.id != self._document.running]
        change = self._change_of(cell.id)
        self._cleared.discard(cell.id)
        if waiting:
            self._leave_to_run_all(cell, waiting[-1])
            return "It has not run yet: the user's Run All is under way, and will run it in its turn.", None
        self._drop_scratch()
        named = named_in_code(self._shell, cell.source)
        nested = NestedCell(self._shell, cell.source, context.write)
        change.runs.append(run := Run(cell.id))
        self._document.update(cell.id, cell.source, outputs=[], execution_count=None, running=True)
        history = self._history
        try:
            with (
                history.watching(context, named),
                history.recording(run.changes),
                history.watching(None, named),
                suppress(KeyboardInterrupt),
                self._toolbox.main.interruptible(),
            ):
                nested.run(self._toolbox.awaiter.run)
        finally:
            if nested.count:
                self._runs[nested.count], self._has_counted = run, True
            shown = _show(self._toolbox, self._document, cell, nested)
        outputs = [each for each in nested.outputs() if not (nested.error and "traceback" in each)]
        text = outputs_text(outputs, context, IMAGES_PER_RESULT)[0]
        text += f"\n{short_traceback(self._shell, nested.error)}" if nested.error else ""
        text = excerpt(
            text.strip("\n").rstrip(), self._limit, context._output.secrets.refresh().about(cell.source)
        )
        return text + shown, nested.error

    def take_back(self, cell: Cell) -> list[str]:
        """Take back a model's run of `cell`, and later runs that built on it. Gives words for the model."""
        self._drop_scratch()
        cells = {(each.id, each.execution_count): each for each in self._document.cells}
        standing = [(count, run) for count, run in sorted(self._runs.items()) if (run.cell, count) in cells]
        chain: list[tuple[Cell, Run]] = []
        touched: set[object] = set()
        for count, run in standing:
            if run.cell == cell.id or not touched.isdisjoint(run.changes.changes):
                chain.append((cells[run.cell, count], run))
                touched.update(run.changes.changes)
        if not chain:
            ran = cell.id in self._toolbox.ran_cells and not cell.queued
            return ["What the user's own run of it did to the variables still stands."] * ran
        with self._history.watching(None, Mentions({name for name in touched if isinstance(name, str)})):
            left = [label for _, run in reversed(chain) for label in _revert(run.changes, is_old=True)]
        notes = [f"Its last run could not be taken back for {listed(left)}."] if left else []
        for later, _ in chain[1:]:
            with suppress(KajiError):
                self._change_of(later.id)
                self._document.update(later.id, later.source, outputs=[], execution_count=None)
            self._toolbox.ran_cells.pop(later.id, None)
            self._cleared.add(later.id)
        if again := [later.id[:8] for later, _ in chain[1:]]:
            notes.append(f"Cells that built on it were taken back too. Run them again: {', '.join(again)}.")
        return notes

    def finish(self) -> list[str]:
        self._drop_scratch()
        if self._has_counted:  # Else the prompt would show the same count as the last cell.
            with counting_on(self._shell):
                self._shell.history_manager.store_inputs(self._shell.execution_count, "")
                self._shell.execution_count += 1
        notes = []
        if self._left:
            notes.append(f"Run All will differ: trial code changed {listed(self._left)}, and that stays.")
        try:
            # It also puts the cells back in a page that was reloaded since the last call.
            cells = self._document.refresh() if self._document.is_live else ()
        except KajiError as error:
            return [*notes, str(error)]
        if numbers := [str(n) for n, cell in enumerate(cells, 1) if cell.id in self._cleared]:
            notes.append(f"Run these cells again, as one that they build on has changed: {listed(numbers)}.")
        return notes

    def _drop_scratch(self) -> None:
        self._left = list(dict.fromkeys([*self._left, *_revert(self._scratch, is_old=False)]))
        for name in self._scratch_names:  # Imports, which undo leaves.
            self._shell.user_ns.pop(name, None)
        self._scratch, self._scratch_names = TurnChanges(), set()

    def _leave_to_run_all(self, cell: Cell, waiting: Cell) -> None:
        if waiting.id != cell.id:
            (ids := self._later.setdefault(waiting.queued, set())).add(cell.id)
            afterwards = partial(_run_later, self._toolbox, ids)
            queued_requests(self._shell.kernel).afterwards[waiting.queued] = afterwards


def _run_later(toolbox: Toolbox, ids: set[str]) -> None:
    bridge = Bridge.connect(toolbox.shell)
    for cell in bridge.cells if bridge else ():
        if bridge and cell.id in ids:
            (nested := NestedCell(toolbox.shell, cell.source)).run(toolbox.awaiter.run)
            _show(toolbox, bridge, cell, nested)
            if nested.error:
                break


def _show(toolbox: Toolbox, document: Document, cell: Cell, nested: NestedCell) -> str:
    """Put a run's outputs in its cell, even if the user has begun to type there. Gives any problem."""
    toolbox.ran_cells[cell.id] = cell.source
    changes: dict[str, Any] = {"outputs": nested.outputs(), "execution_count": nested.count}
    try:
        document.update(cell.id, document.get(cell.id)["source"], trusted=True, running=False, **changes)
    except KajiError as error:
        return f"\n[It ran, but its outputs did not reach the cell. {error}]"
    return ""


def _revert(made: TurnChanges, *, is_old: bool) -> list[str]:
    """Gives the labels of what stays. What the user has changed since is theirs."""
    theirs = [change for change in made.changes.values() if is_old and not change.lost and change.disturbed()]
    failed = take_back(change for change in made.changes.values() if change not in theirs).not_restored
    return [*(change.label for change in (*theirs, *failed)), *map(quoted, sorted(made.altered))]
