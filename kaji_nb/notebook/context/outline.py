"""A line for each cell of the notebook: the failed and the nearest first, when not all fit."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.config.lines import prompt_cell
from kaji_nb.notebook.document.base import Cell, Document
from kaji_nb.notebook.values.text import MARGIN, listed

SHORT_ID = 8
MAX_LINE = 70
GAP = 50
"""Room for the line that stands for cells that are left out."""

_ASKS = re.compile(r"%%?kaji(_fix)?\b|\bask(?=\()")
_HEADING = re.compile(r"^#{1,6} .*", re.MULTILINE)


class Outline:
    """`ran` has the source with which each cell last ran since the extension was loaded."""

    def __init__(
        self, shell: Any, document: Document, ran: Mapping[str, str], withheld: Collection[str] = ()
    ) -> None:
        self.withheld = withheld
        """The ids of cells of which only the state is told."""
        self.document, self._ran = document, ran
        self._history = shell.history_manager.input_hist_raw if shell.history_manager else []
        self._starts = Counter(cell.id[:SHORT_ID] for cell in document.cells)

    def markdown_above(self) -> list[str]:
        """A prompt that is not among the cells is taken to be the last."""
        return [cell.source for cell in self.document.cells[: self._here] if cell.cell_type == "markdown"]

    def marks(self) -> dict[str, int]:
        """What `news` compares with."""
        return {cell.id: hash((cell.source, self.state(cell))) for cell in self.document.cells}

    def news(self, told: Mapping[str, int], room: int, secrets: Secrets) -> str:
        cells, note = self.document.cells, f", {self.document.note}" * bool(self.document.note)
        if not told:
            if all(cell.id == self.document.running or _says_nothing(cell) for cell in cells):
                return ""
            title = f"Outline of the notebook's {counted(len(cells), 'cell')}{note}. read_cells has the rest:"
            return f"{title}\n{self.lines(cells, room - len(title) - 1, secrets)}"
        marks = self.marks()
        changed = [c for c in cells if told.get(c.id) != marks[c.id] and not _says_nothing(c)]
        changed = [cell for cell in changed if not prompt_cell(cell.source)]
        gone = [id[:SHORT_ID] for id in told if id not in marks]
        parts = [f"Deleted cells: {listed(gone, len(gone), room // 5)}"] if gone else []
        if changed:
            title = f"Cells that are new or have changed{note}:"
            room -= len(title) + sum(map(len, parts)) + 2
            parts += [title, self.lines(changed, room, secrets, placed=True)]
        return "\n".join(parts)

    def lines(self, cells: Sequence[Cell], room: int, secrets: Secrets, placed: bool = False) -> str:
        """With `placed`, each says which cell it follows."""
        everything, here = self.document.cells, self._here
        at = {cell.id: index for index, cell in enumerate(everything)}
        shown: dict[int, str] = {}
        room -= GAP
        order = sorted(range(len(cells)), key=lambda n: abs(at[cells[n].id] - here))
        failed = [n for n in order if cells[n].error][: max(room // 400, 1)]  # At most about half the room.
        if failed:  # An error may quote a password that another cell spells out.
            secrets.mask("\n".join(c.source[:MARGIN] for c in everything if c.cell_type == "code"), code=True)
        for n in dict.fromkeys([*failed, *order]):
            index = at[cells[n].id]
            place = f" (after {self.name(everything[index - 1])})" if placed and index else ""
            line = self._line(cells[n], place, secrets)
            room -= len(line) + 1 + GAP * (n - 1 not in shown and n + 1 not in shown)
            if room < 0:
                break
            shown[n] = line
        lines = []
        for is_shown, group in groupby(range(len(cells)), key=shown.__contains__):
            numbers = list(group)
            span = f"{self.name(cells[numbers[0]])}..{self.name(cells[numbers[-1]])}"
            lines += [shown[n] for n in numbers] if is_shown else [f"{span}: {len(numbers):,} left out"]
        return "\n".join(lines)

    def name(self, cell: Cell) -> str:
        return cell.id[:SHORT_ID] if self._starts[cell.id[:SHORT_ID]] == 1 else cell.id

    def state(self, cell: Cell) -> str:
        if cell.cell_type != "code":
            return cell.cell_type
        if cell.id == self.document.running:
            return "this prompt"
        source, ran = cell.source.strip(), self._ran.get(cell.id)
        if cell.queued:
            return "code, waiting in Run All"
        if ran is not None and ran.strip() != source:
            return "code, edited since it failed" if cell.error else "code, edited since it ran"
        count = cell.execution_count if isinstance(cell.execution_count, int) else 0
        if ran is not None or (0 < count < len(self._history) and self._history[count].strip() == source):
            return "code, failed" if cell.error else "code, ran"
        return "code, failed in an earlier kernel" if cell.error else "code, not run"

    @property
    def _here(self) -> int:
        cells = self.document.cells
        return next((n for n, cell in enumerate(cells) if cell.id == self.document.running), len(cells))

    def _line(self, cell: Cell, place: str, secrets: Secrets) -> str:
        start = f"{self.name(cell)}{place} [{self.state(cell)}]"
        if cell.id == self.document.running or cell.id in self.withheld:
            return start
        is_code = cell.cell_type == "code"
        # A prompt may be one that was forgotten, or belong to another session or to a model on this machine.
        if is_code and (asks := _ASKS.search(cell.source[:MARGIN])):
            return f"{start} {asks[0]} …"
        text = secrets.mask(cell.source[:MARGIN], code=is_code).strip()
        heading = None if is_code else _HEADING.search(text)
        first = (heading[0] if heading else text.partition("\n")[0]) + " …" * ("\n" in text)
        error = f" → {clip(' '.join(secrets.mask(cell.error).split()), 100)}" if cell.error else ""
        return f"{start} {clip(first, MAX_LINE)}{error}"


def _says_nothing(cell: Cell) -> bool:
    return cell.source.strip() in ("", "%load_ext kaji_nb")
