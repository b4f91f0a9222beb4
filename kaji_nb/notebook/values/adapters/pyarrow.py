"""Arrow's tables."""

from typing import Any

from kaji_nb.notebook.values.adapters.tables import with_columns
from kaji_nb.notebook.values.kinds import Adapter


class ArrowTable(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        types = [(field.name, field.type) for field in value.schema]
        return with_columns(
            f"pyarrow {type(value).__name__}, {len(value):,} rows ×", types[:columns], len(types), room
        )


CLASSES = {"pyarrow.Table": ArrowTable()}
