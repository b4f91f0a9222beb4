"""What tools and commands know of a notebook, wherever it is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from kaji_nb.core.errors import KajiError, usage

Json = dict[str, Any]


class Cell(NamedTuple):
    """A cell without its outputs."""

    id: str
    cell_type: str
    source: str
    execution_count: int | None = None
    error: str = ""
    queued: str = ""
    """The id of its request, if Run All has sent it and it has not ended."""


class Document(ABC):
    """A notebook's cells. Use it on the main thread. A write names the source that it was made for."""

    is_live = False
    """Writes reach the notebook. Otherwise they change only a copy."""
    is_history = False
    """It has only the cells that ran."""
    note = ""
    """What a reader should know of where the cells come from."""
    cells: Sequence[Cell] = ()
    """As they were last listed."""
    running = ""
    """The id of the cell that is running, if it is among them."""

    @abstractmethod
    def ask(self, op: str, **arguments: Any) -> Json:
        """The reply to a request of docs/contributing/cell-requests.md."""

    def refresh(self) -> Sequence[Cell]:
        self.cells = [Cell(**cell) for cell in self._result("list")]
        return self.cells

    def find(self, name: str) -> Cell:
        """By its id, or a start of it that no other has."""
        name = name.strip()
        found = [cell for cell in self.cells if cell.id == name]
        found = found or [cell for cell in self.cells if name and cell.id.startswith(name)]
        if len(found) > 1:
            raise usage(f"Several cells have an id that begins with {name}", "Give more of it.")
        if not found:
            raise _missing(name)
        return found[0]

    def failed(self, source: str = "") -> Cell | None:
        """The cell that failed with this source, or else the last failed one above the running one."""
        above = takewhile(lambda cell: cell.id != self.running, self.cells)
        found = [cell for cell in self.cells if source and cell.source.strip() == source.strip()]
        found = [cell for cell in found if cell.error] or found or [cell for cell in above if cell.error]
        return found[-1] if found else None

    def get(self, id: str) -> Json:
        return dict(self._result("get", cell=id))

    def insert(self, after: str | None, cells: list[Json]) -> None:
        self._result("insert", after=after, cells=cells)

    def update(self, id: str, expected: str, **changes: Any) -> None:
        self._result("update", cell=id, expected=expected, changes=changes)

    def replace(self, id: str, expected: str, cells: list[Json]) -> None:
        self._result("replace", cell=id, expected=expected, cells=cells)

    def _result(self, op: str, **arguments: Any) -> Any:
        match self.ask(op, **arguments):
            case {"error": "missing"}:
                raise _missing(arguments["cell"])
            case {"error": "changed"}:
                raise typed_since(arguments["cell"])
            case {"error": reason}:
                raise usage(f"The notebook could not {op} that cell: {reason}")
            case reply:
                return reply.get("result")


def new_cell(kind: str, source: str) -> Json:
    cell = {"id": new_id(), "cell_type": kind, "source": source, "metadata": {}}
    return cell | {"outputs": [], "execution_count": None} if kind == "code" else cell


def new_id() -> str:
    return os.urandom(4).hex()


def typed_since(id: str) -> KajiError:
    return usage(f"The user has typed in cell {id[:8]} since, so it is left as it is", "Read it again.")


def _missing(name: str) -> KajiError:
    hint = "It may have been deleted. read_cells([]) lists the cells that there are."
    return usage(f"The notebook has no cell {name[:40]!r}", hint)
