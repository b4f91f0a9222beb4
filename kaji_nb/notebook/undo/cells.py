"""What one turn did to one cell."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.document.base import Json
from kaji_nb.notebook.document.bridge import Bridge
from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.values.copier import Weights


@dataclass(eq=False)
class CellChange(Change):
    shell: Any
    id: str
    before: Json | None
    after: str | None = None
    """Its source as the turn left it. None, if it is deleted."""
    above: list[str] = field(default_factory=list)
    """The ids of the cells above it, nearest first."""
    runs: list[object] = field(default_factory=list)
    """What its runs changed is kept for as long as this is."""

    @property
    def created(self) -> bool:
        return self.before is None

    def weights(self) -> Weights:
        return {}  # A page gives at most 3 MB for a cell.

    def release(self) -> None:
        self.runs = []

    def disturbed(self) -> bool:
        with suppress(KajiError):  # Then reverting fails too, and says why.
            if bridge := Bridge.connect(self.shell):
                return self._source_in(bridge) not in (self.after, self.before and self.before["source"])
        return False

    def revert(self) -> None:
        if not (bridge := Bridge.connect(self.shell)):
            raise NotRestored("the notebook's page does not answer")
        try:
            source, before = self._source_in(bridge), self.before
            if before and source is None:
                ids = {cell.id for cell in bridge.cells}
                bridge.insert(next((id for id in self.above if id in ids), None), [before])
            elif before and source is not None:
                changes = {name: before[name] for name in ("outputs", "execution_count") if name in before}
                trusted = bool(before.get("metadata", {}).get("trusted"))
                bridge.update(self.id, source, source=before["source"], trusted=trusted, **changes)
            elif source is not None:
                bridge.replace(self.id, source, [])
        except KajiError as error:
            raise NotRestored(error.message) from None

    def _source_in(self, bridge: Bridge) -> str | None:
        return bridge.get(self.id)["source"] if any(cell.id == self.id for cell in bridge.cells) else None
