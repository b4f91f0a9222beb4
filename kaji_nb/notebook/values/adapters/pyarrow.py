"""Arrow's tables, arrays and data sets."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.tables import (
    CELL,
    MAX_CELLS,
    MAX_DESCRIBED,
    MAX_ROWS,
    column_name,
    dtype_name,
    with_columns,
)
from kaji_nb.notebook.values.kinds import Adapter, Kind, attempt
from kaji_nb.notebook.values.summaries import named_preview, preview


class Dataset(Adapter):
    """Its files are not opened."""

    kind: Kind = "lazy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        size = "not read," if self.kind == "lazy" else f"{len(value):,} rows ×"
        fields = [value.schema.field(number) for number in range(min(columns, len(value.schema)))]
        types = [(field.name, field.type) for field in fields]
        return with_columns(f"pyarrow {type(value).__name__}, {size}", types, len(value.schema), room)


class ArrowTable(Dataset):
    kind = "shaped"

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        shown = value.select(range(min(value.num_columns, MAX_DESCRIBED)))
        is_whole = shown.num_columns == value.num_columns
        yield secrets.mask(self.schema(value, room // 3, 0 if is_whole else 200))
        for name, column in zip(shown.column_names, shown.columns, strict=True):
            facts = "not shown" if secret_name(name) else _facts(name, column, secrets, shown.num_columns)
            yield f"- {secrets.mask(column_name(name))} ({dtype_name(column.type)}): {facts}"

    def sample(self, value: Any, room: int) -> list[Any]:
        columns = value.columns[:100]
        return [value.column_names, len(value), *(_some(each, room // len(columns) + 1) for each in columns)]


class ArrowArray(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"pyarrow {type(value).__name__}, length {len(value):,}, {dtype_name(value.type)}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> list[str]:
        return [f"{self.schema(value, room, 0)}: {_facts('', value, secrets, 1)}"]

    def sample(self, value: Any, room: int) -> list[Any]:
        return [len(value), _some(value, room)]


def _facts(name: str, column: Any, secrets: Secrets, columns: int) -> str:
    facts = [f"{column.null_count:,} missing"] if column.null_count else []
    most = 10 * MAX_CELLS // columns
    is_text = "string" in str(column.type) or "binary" in str(column.type)
    if not is_text and (ends := attempt(_ends, column[:most], default=None)):
        low, high = (preview(end, CELL, secrets) for end in ends)
        facts.append(f"{low} to {high}" + (f" in the first {most:,} rows" if len(column) > most else ""))
    first = (named_preview(name, item, CELL, secrets, 1) for item in column[:MAX_ROWS].to_pylist())
    return ", ".join([*facts, f"begins {' | '.join(first)}" if len(column) else "empty"])


def _ends(column: Any) -> list[Any]:
    return [
        end for end in import_module("pyarrow.compute").min_max(column).as_py().values() if end is not None
    ]


def _some(column: Any, room: int) -> list[Any]:
    return list(column[:: len(column) // max(room // 4, 1) | 1].to_pylist()) if len(column) else []


CLASSES = {
    **dict.fromkeys(("pyarrow.Table", "pyarrow.RecordBatch"), ArrowTable()),
    **dict.fromkeys(("pyarrow.Array", "pyarrow.ChunkedArray"), ArrowArray()),
    "pyarrow.Dataset": Dataset(),
}
