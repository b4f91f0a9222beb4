"""Without a bridge: Colab's notebook, or the saved file, or else the cells that ran. Writes change a copy."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.files import read_text
from kaji_nb.formats import ipynb
from kaji_nb.formats.cell_requests import answer, listed
from kaji_nb.notebook.document.base import Cell, Document, Json, new_cell
from kaji_nb.notebook.document.file import colab_notebook, notebook_path
from kaji_nb.notebook.kernel.pump import cell_request

MAX_BYTES = 100_000_000


class Snapshot(Document):
    """It reads no more than a turn asks for."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._path = shell, notebook_path(shell)
        self._listed: Sequence[Cell] | None = None
        try:
            if notebook := colab_notebook():
                self._whole = _named(notebook)
                self.refresh()
            elif self._path and self._path.exists():
                facts = self._path.stat()
                self.cells = _listing(self._path, facts.st_mtime_ns, facts.st_size)
                self.note = "as last saved, so unsaved edits are missing"
            else:
                self.is_history, self.note = True, "only those that ran, as the notebook's file is not known"
        except (OSError, KajiError, LookupError, TypeError, AttributeError):
            self.is_history, self.note = True, "only those that ran, as the notebook's file cannot be read"
            vars(self).pop("_whole", None)
        request = cell_request(getattr(shell, "kernel", None))
        cells = [] if self.is_history else self.cells
        same = [cell.id for cell in cells if cell.id == request.cell_id]
        same = same or [cell.id for cell in cells if cell.source.strip() == request.source.strip() != ""]
        self.running = same[-1] if same else ""

    @property
    def cells(self) -> Sequence[Cell]:
        return self.refresh() if self._listed is None else self._listed

    @cells.setter
    def cells(self, cells: Sequence[Cell]) -> None:
        self._listed = cells

    def ask(self, op: str, **arguments: Any) -> Json:
        return answer(self._whole, {"op": op, **arguments})

    @cached_property
    def _whole(self) -> list[Json]:
        """With the outputs."""
        if self.is_history:
            return list(_that_ran(self._shell.history_manager))
        with suppress(OSError):
            return _read(self._path) if self._path else []
        return []


def _that_ran(history: Any) -> Iterator[Json]:
    for count, source in list(enumerate(history.input_hist_raw if history else ()))[1:]:
        texts = filter(None, [history.output_hist_reprs.get(count)])
        outputs = [{"output_type": "execute_result", "data": {"text/plain": text}} for text in texts]
        yield new_cell("code", source) | {"id": f"in{count}", "execution_count": count, "outputs": outputs}


@lru_cache(maxsize=1)
def _listing(path: Path, written: int, size: int) -> list[Cell]:
    if size > MAX_BYTES:
        raise OSError("It is too large")
    return [Cell(**listed(cell)) for cell in _read(path)]


def _read(path: Path) -> list[Json]:
    return _named(ipynb.parse(read_text(path)))


def _named(notebook: Json) -> list[Json]:
    """Older files have no ids, and Colab keeps its own in the metadata."""
    cells: dict[str, Json] = {}
    for number, cell in enumerate(notebook["cells"], 1):
        id = str(cell.get("id") or cell.get("metadata", {}).get("id") or "")
        id = id if id and id not in cells else f"cell{number}"
        cells[id] = {**cell, "id": id}
    return list(cells.values())
