"""Which cell is running, and which ran before it."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from kaji_nb.core.text import closest
from kaji_nb.notebook.kernel.pump import cell_request

_LOADS = re.compile(r"(?m)^[ \t]*%load_ext[ \t]+kaji_nb\b")


@dataclass
class SeenCell:
    """A cell as it last ran."""

    position: int
    """As the page last listed the cells, or as they ran. Negative above the cell that loaded us."""
    run: int
    source: str

    def mentions(self, name: str) -> bool:
        return name in self.source and bool(re.search(rf"(?<![\w.]){re.escape(name)}\b", self.source))


class CellTracker:
    """Follows the front end's requests. Without cell ids, it knows only how many there were."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self._request = self._previous = self._latest = ""
        self._count = 0
        self._is_loaded_by_cell = False
        self._unfinished: int | None = None
        self.seen: dict[str, SeenCell] = {}
        self.last_sources: dict[str, str] = {}
        """By a cell's id, the source with which the user or a model last ran it."""
        self.sources_run = deque[tuple[int, str]](maxlen=1000)
        """The latest requests, with or without a cell id, by their runs."""
        self.deleted: set[str] = set()
        """The cells that the front end has reported as deleted, unless they have run since."""
        self.beginning = 0
        """The run in which the notebook last began again from its top, as it does in Run All."""
        self._since_beginning: dict[str, bool] = {}
        """The cells in the order in which they have run since, and whether each had run before."""
        self._page_order: Sequence[str] = ()
        self._before_loading: dict[str, int] = {}
        """How the cells begin that ran before we could see their ids, with their positions."""

    def install(self) -> None:
        self.shell.events.register("pre_run_cell", self._notice)
        self._notice()
        ran = self.shell.history_manager.input_hist_raw[1:-1] if self.shell.history_manager else []
        before = list(takewhile(lambda source: "_ext kaji_nb" not in source, reversed(ran)))
        if self._is_loaded_by_cell or len(before) == len(ran):  # After a reload, they may stand anywhere.
            self._before_loading = {source[:80]: -n for n, source in enumerate(before, 1)}

    def uninstall(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._notice)

    @property
    def cell_id(self) -> str:
        """Empty where the front end gives none."""
        self._notice()
        return self._latest

    @property
    def count(self) -> int:
        """Tells one execution from the next."""
        self._notice()
        return self._count

    @property
    def source(self) -> str:
        history = self.shell.history_manager.input_hist_raw if self.shell.history_manager else [""]
        return cell_request(getattr(self.shell, "kernel", None)).source or history[-1]

    @property
    def twice_in_a_row(self) -> bool:
        return self.cell_id != "" and self.cell_id == self._previous and self._unfinished != self._count - 1

    @property
    def is_headless(self) -> bool:
        kernel = getattr(self.shell, "kernel", None)
        return kernel is not None and not cell_request(kernel).allows_input

    def position(self, cell_id: str, run: int) -> int:
        return self.seen[cell_id].position if cell_id in self.seen else run

    @property
    def present(self) -> list[SeenCell]:
        return [cell for id, cell in self.seen.items() if id not in self.deleted]

    def follow_page(self, ids: Sequence[str]) -> None:
        """Only the page knows where a cell was inserted."""
        self._page_order = ids
        self._arrange(ids)

    def _arrange(self, ids: Sequence[str]) -> None:
        """These cells trade places until they stand in this order. The others keep theirs."""
        cells = [self.seen[id] for id in ids if id in self.seen]
        for cell, position in zip(cells, sorted(cell.position for cell in cells), strict=True):
            cell.position = position

    def leave_unfinished(self) -> None:
        """Running this cell again is then to finish it, and does not ask for a new answer."""
        self._unfinished = self.count

    def _notice(self, *_: object) -> None:
        """By the front end's request, since a cell may run others within it, or have loaded the extension."""
        request = cell_request(getattr(self.shell, "kernel", None))
        if request.id == self._request:
            return
        self._request, self._previous, self._latest = request.id, self._latest, request.cell_id
        self._count += 1
        self.sources_run.append((self._count, request.source))
        self.deleted.update(request.deleted_cells)
        self.deleted.discard(request.cell_id)
        # Where a profile loads the extension, no cell does, and the first that ran stands for the top.
        is_top = request.cell_id == next(iter(self.seen), None) and request.cell_id != self._previous
        self._is_loaded_by_cell |= (loads := bool(_LOADS.search(request.source)))
        if loads or (is_top and not self._is_loaded_by_cell):
            self.beginning, self._since_beginning = self._count, {}
        if request.cell_id:
            self._see(request.cell_id, request.source)

    def _see(self, id: str, source: str) -> None:
        self.last_sources[id], last = source, self.seen.get(id)
        cell = self.seen[id] = SeenCell(last.position if last else self._count, self._count, source)
        if not last and self._before_loading and "kaji" not in source:
            start = closest(source, self._before_loading)
            cell.position = self._before_loading.pop(start) if start else cell.position
        if cell.position > 0 and not (last and last.run >= self.beginning):
            self._since_beginning[id] = last is not None
            if last:
                self._follow_run_all()
        if not last and id in self._page_order:
            self._arrange(self._page_order)

    def _follow_run_all(self) -> None:
        """A new cell stands at the end, unless it has run amid the others and none of them was left out."""
        ran = self._since_beginning
        reached = max(self.seen[id].position for id, is_known in ran.items() if is_known)
        has_gap = any(0 < cell.position < reached and cell.run < self.beginning for cell in self.present)
        self._arrange([id for id, is_known in ran.items() if is_known or not has_gap])
