"""Which cell is running, and which ran before it."""

import ast
import re
from collections import deque
from dataclasses import dataclass
from typing import Any

from kaji_nb.notebook.kernel.pump import cell_request


@dataclass(frozen=True)
class SeenCell:
    """A cell as it last ran."""

    position: int
    """Orders the cells as they first ran, which after a Run All is their order in the notebook."""
    run: int
    source: str

    def mentions(self, name: str) -> bool:
        return name in self.source and bool(re.search(rf"(?<![\w.]){re.escape(name)}\b", self.source))

    def binds(self, name: str) -> bool:
        if not self.mentions(name):
            return False
        from IPython.core.inputtransformer2 import TransformerManager

        try:
            nodes = ast.walk(ast.parse(TransformerManager().transform_cell(self.source)))
        except (SyntaxError, ValueError, RecursionError):
            return False
        return any(
            isinstance(n, ast.Name) and n.id == name and not isinstance(n.ctx, ast.Load) for n in nodes
        )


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

    def install(self) -> None:
        self.shell.events.register("pre_run_cell", self._notice)
        self._notice()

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
        self._is_loaded_by_cell |= (loads := "%load_ext kaji_nb" in request.source)
        if loads or (is_top and not self._is_loaded_by_cell):
            self.beginning = self._count
        if request.cell_id:
            self.last_sources[request.cell_id] = request.source
            last = self.seen.get(request.cell_id)
            position = last.position if last and last.run >= self.beginning else self._count
            self.seen[request.cell_id] = SeenCell(position, self._count, request.source)
