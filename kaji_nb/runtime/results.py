"""Any value that a tool returns, as JSON."""

import dataclasses
import enum
import math
from collections.abc import AsyncGenerator, Callable, Mapping, Set
from contextlib import aclosing
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import well_formed
from kaji_nb.events.canonical import MAX_SAFE_INTEGER
from kaji_nb.events.turn import Turn
from kaji_nb.runtime.images import recognised, rendered

MAX_DEPTH = 64
MAX_ROWS = 200
MAX_VALUES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Verbatim:
    """A result that the model reads as it is, not as a JSON string."""

    text: str
    is_error: bool = False


class InvalidResult(KajiError):
    def __init__(self, reason: str) -> None:
        hint = f"The tool ran, but its result cannot be stored: {reason}."
        super().__init__("INVALID_TOOL_RESULT", "Invalid tool result", hint=hint, outcome="unknown")


def to_json(value: Any, display: Callable[[dict[str, Any]], None]) -> Any:
    """Pictures inside `value` go to `display`."""
    return _Converter(display).convert(value, 0)


async def collected(values: AsyncGenerator[Any, Any]) -> list[Any]:
    """All that an async generator yields, or one value too many."""
    found = []
    async with aclosing(values):
        async for value in values:
            found.append(value)
            if len(found) > MAX_VALUES:
                break
    return found


class _Converter:
    def __init__(self, display: Callable[[dict[str, Any]], None]) -> None:
        self._display = display
        self._count = 0

    def convert(self, value: Any, depth: int) -> Any:
        self._count += 1
        if depth > MAX_DEPTH:
            raise InvalidResult(f"it holds itself, or nests more than {MAX_DEPTH} deep")
        if self._count > MAX_VALUES:
            raise InvalidResult(f"it holds more than {MAX_VALUES:,} values")
        match value:
            case enum.Enum():
                return self.convert(value.value, depth + 1)
            case None | bool():
                return value
            case str():
                return well_formed(str(value))
            case int():
                return int(value) if abs(value) <= MAX_SAFE_INTEGER else str(value)
            case float():
                return None if math.isnan(value) else float(value) if math.isfinite(value) else str(value)
            case Mapping():
                return {well_formed(str(key)): self.convert(item, depth + 1) for key, item in value.items()}
            case list() | tuple() | Set() | range():
                return [self.convert(item, depth + 1) for item in value]
        return self.convert(self._simpler(value), depth + 1)

    def _simpler(self, value: Any) -> Any:
        library, kind = type(value).__module__.partition(".")[0], type(value).__name__
        if image := recognised(value if isinstance(value, bytes) else rendered(value)):
            self._display({image.media_type: image.data, "text/plain": f"<{kind}>"})
            return "[image]"
        if isinstance(value, Turn):  # Of an agent that the tool asked.
            return f"{value.text}\n\n[{value.shortfall}]".lstrip() if value.shortfall else value.value
        if isinstance(value, BaseModel):
            return value.model_dump()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if kind in ("NAType", "NaTType"):
            return None
        if library == "pandas" and kind in ("Period", "Interval"):
            return str(value)
        if library in ("pandas", "polars") and kind in ("DataFrame", "Series"):
            return _table(value, library)
        if library == "numpy" and getattr(value, "dtype", None) is not None and value.dtype.kind in "mM":
            return value.astype(str).tolist()
        if library in ("numpy", "pandas", "array") and hasattr(value, "tolist"):
            return value.tolist() if getattr(value, "size", 0) <= MAX_VALUES else repr(value)
        if hasattr(value, "__next__"):
            return list(islice(value, MAX_VALUES + 1))
        try:
            return to_jsonable_python(value)  # Dates, decimals, paths, UUIDs and the like.
        except ValueError:
            raise InvalidResult(f"JSON has no form for a {kind}") from None


def _table(table: Any, library: str) -> dict[str, Any]:
    frame = table.head(MAX_ROWS)
    frame = frame if hasattr(frame, "columns") else frame.to_frame()
    if library == "polars":
        result = {"columns": frame.columns, "data": frame.rows()}
    else:
        result = frame.to_dict(orient="split")
    return result if len(table) <= MAX_ROWS else {**result, "rows_left_out": len(table) - MAX_ROWS}
