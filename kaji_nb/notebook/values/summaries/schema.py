"""A value's type, shape and column names, and nothing of what it holds."""

import re
from collections.abc import Iterator
from typing import Any

from kaji_nb.core.text import clip
from kaji_nb.notebook.values.kinds import kind_of, length, library_of
from kaji_nb.notebook.values.text import listed

MAX_COLUMNS = 40

_MISREAD = re.compile(r"^ | $|,|^([-\d.: ]*|True|False|None)$")


def schema(value: Any, room: int, columns: int = MAX_COLUMNS) -> str:
    """The examples in small_model.py are in this format."""
    name, library = type(value).__name__, library_of(value)
    flavoured = name if library == "pandas" else f"{library} {name}"
    match kind_of(value):
        case "module":
            return f"module {vars(value).get('__name__')}"
        case "text" | "dict" | "items":
            return f"{name}, length {length(value):,}"
        case "array" | "series":
            return f"{name}, shape {value.shape}, {dtype_name(value.dtype)}{_index(value)}"
        case "shaped" if library == "pyarrow":
            pairs = [(field.name, field.type) for field in value.schema]
            return _with_columns(f"{flavoured}, {len(value):,} rows ×", pairs[:columns], len(pairs), room)
        case "shaped":
            return f"{flavoured}, shape {tuple(value.shape)}, {value.dtype}"
        case "table":
            (rows, width), index = value.shape, _index(value)
            pairs = column_types(value, columns)
            return _with_columns(f"{flavoured}, {rows:,} rows ×", pairs, width, room - len(index)) + index
        case "lazy":
            return _lazy(value, f"{flavoured}, not computed", room, columns)
        case "image":
            return f"{name}, {value.width} × {value.height} pixels, {value.mode}"
        case "iterator":
            return f"{name}, an iterator that was not read"
    return name


def pivoted(value: Any) -> str:
    """The schema of a frame whose column names are values, as `pivot` and `crosstab` make them."""
    is_pandas = kind_of(value) == "table" and library_of(value) == "pandas"
    if not (names := _named(value.columns) if is_pandas else ""):
        return ""
    size = f"{len(value):,} rows × {value.shape[1]:,} columns"
    return f"{type(value).__name__}, {size}: one for each value of {names}{_index(value)}"


def column_types(table: Any, most: int) -> list[tuple[Any, Any]]:
    if library_of(table) == "polars":
        return list(table[:, :most].schema.items())
    table = table if table.shape[1] <= most else table.iloc[:0, :most]
    return list(zip(table.columns.tolist(), table.dtypes.tolist(), strict=True))


def column_name(name: object) -> str:
    """Quoted where it could be misread, as with a space at its end, or as a number."""
    if type(name) is str and name.isprintable() and not _MISREAD.search(name):
        return clip(name, 60)
    return clip(repr(name) if kind_of(name) in ("text", "scalar", "items") else type(name).__name__, 60)


def dtype_name(dtype: object) -> str:
    text = str(dtype)
    if "categories=" in text or text.startswith("Sparse["):  # These name values.
        return re.split(r"[(\[]", text)[0]
    return clip(text, 80)


def _with_columns(start: str, pairs: list[tuple[Any, Any]], width: int, room: int) -> str:
    def each() -> Iterator[str]:
        return (f"{column_name(name)} ({dtype_name(dtype)})" for name, dtype in pairs)

    start = f"{start} {width:,} columns"
    names = listed(each(), width, room - len(start) - 2)
    return f"{start}: {names}" if "(" in names else start


def _index(value: Any) -> str:
    """Nothing for plain row numbers."""
    if library_of(value) != "pandas" or not hasattr(type(value), "iloc"):
        return ""
    index = value.index
    if not (names := _named(index)) and index.dtype.kind == "i":
        return ""
    return f"; index: {names or 'unnamed'} ({'MultiIndex' if index.nlevels > 1 else dtype_name(index.dtype)})"


def _named(axis: Any) -> str:
    return clip(", ".join(column_name(name) for name in axis.names if name is not None), 100)


def _lazy(value: Any, start: str, room: int, columns: int) -> str:
    if library_of(value) != "polars":
        empty = value._meta  # Dask's stand-in without rows.
        if empty.ndim == 1:
            return f"{start}, {empty.dtype}"
        return _with_columns(f"{start},", column_types(empty, columns), empty.shape[1], room)
    if columns <= MAX_COLUMNS:  # Finding the columns may open files, so only a fuller summary does.
        return start
    pairs = list(value.collect_schema().items())
    return _with_columns(f"{start},", pairs[:columns], len(pairs), room)
