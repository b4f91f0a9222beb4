"""The user's values as items of text, and the results in the shape that the values came in."""

import json
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, fields, is_dataclass
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from kaji_nb.batch.task import refusal


@dataclass(frozen=True)
class Items:
    each: Callable[[], Iterable[Any]]
    """Items are read twice, so that their text is never all in memory."""
    shape: Callable[[list[Any]], Any] = lambda results: results
    label: Callable[[int], Hashable] = lambda position: position

    def texts(self) -> Iterator[str | None]:
        for position, item in enumerate(self.each()):
            try:
                yield text_of(item)
            except (TypeError, ValueError, RecursionError) as error:
                cause = "it holds itself or nests too deeply" if isinstance(error, RecursionError) else error
                hint = "Give text, numbers, dates, or lists and dicts of these."
                raise refusal(f"Item {self.label(position)!r} cannot be sent: {cause}", hint) from None


def is_a(value: object, module: str, *names: str) -> bool:
    """Without importing the library: whoever has such a value has done that."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in names))


def items_of(values: Any) -> Items:
    if is_a(values, "pandas", "Series", "DataFrame"):
        return _of_pandas(values)
    if is_a(values, "polars", "Series", "DataFrame"):
        return _of_polars(values)
    if isinstance(values, Mapping):
        keys = list(values)
        return Items(values.values, lambda results: dict(zip(keys, results, strict=True)), keys.__getitem__)
    if is_a(values, "polars", "LazyFrame"):
        raise refusal("A LazyFrame has no rows yet", "Call .collect() on it.")
    if isinstance(values, set | frozenset):
        raise refusal("A set has no order for the results to follow", "Pass sorted(values).")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        hint = "Give a list, a dict, a Series or a DataFrame first, and then the prompt."
        raise refusal(f"The values cannot be one {type(values).__name__}", hint)
    if hasattr(values, "to_pylist"):  # An Arrow table would give its columns.
        values = values.to_pylist()
    listed = values if isinstance(values, Sequence) else list(values)
    return Items(lambda: listed)


def _of_pandas(values: Any) -> Items:
    pandas, index = sys.modules["pandas"], values.index

    def rows() -> Iterator[dict[Any, Any]]:
        names = list(values.columns)
        return (dict(zip(names, row, strict=True)) for row in values.itertuples(index=False, name=None))

    def shape(results: list[Any]) -> Any:
        series = pandas.Series(results, index, object, values.name if values.ndim == 1 else None)
        # Any other dtype would turn None into NaN.
        return series if any(result is None for result in results) else series.infer_objects()

    def label(position: int) -> Hashable:
        own: Hashable = index[position : position + 1].tolist()[0]
        return own if index.is_unique else (own, position)

    if values.ndim == 1:
        return Items(lambda: values, shape, label)
    if values.columns.empty or not values.columns.is_unique:
        raise refusal("The frame needs columns, each with a name of its own", "Select or rename them.")
    return Items(rows, shape, label)


def _of_polars(values: Any) -> Items:
    polars = sys.modules["polars"]
    is_frame = isinstance(values, polars.DataFrame)

    def shape(results: list[Any]) -> Any:
        kinds = {type(result) for result in results if result is not None}
        is_native = len(kinds) <= 1 and kinds <= {str, float, bool}
        is_native |= kinds == {int} and all(abs(result or 0) < 2**63 for result in results)
        dtype = None if is_native else polars.Object
        return polars.Series("" if is_frame else values.name, results, dtype=dtype)

    return Items(lambda: values.iter_rows(named=True) if is_frame else values, shape)


def text_of(item: Any) -> str | None:
    """Text as it is, and all else as JSON. None for a missing value, or a row of nothing else."""
    plain = _plain(item)
    if plain is None or isinstance(plain, str):
        return plain
    if isinstance(plain, dict) and plain and all(value is None for value in plain.values()):
        return None
    return json.dumps(plain, ensure_ascii=False)


def _plain(value: Any) -> Any:
    """Nothing is cut, and equal values come out the same in every process."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, BaseModel):
        return _plain(value.model_dump())
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list | tuple):
        return _plain(value._asdict()) if hasattr(value, "_asdict") else [_plain(each) for each in value]
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, bytes):
        return value.decode()
    return _plain_foreign(value)


def _plain_foreign(value: Any) -> Any:
    kind = type(value)
    if kind.__name__ in ("NAType", "NaTType") or (isinstance(value, Decimal) and value.is_nan()):
        return None
    if is_a(value, "numpy", "datetime64", "timedelta64"):
        return None if str(value) == "NaT" else str(value)
    if is_a(value, "pandas", "Series"):
        return _plain(value.to_dict())
    if is_a(value, "numpy", "generic", "ndarray"):
        return _plain(value.tolist())
    if is_a(value, "polars", "Series"):
        return _plain(value.to_list())
    # The text of a table is cut short, and that of a picture says nothing.
    if hasattr(value, "columns") or " at 0x" in (text := str(value)):
        raise TypeError(f"a {kind.__name__} has no text of its own")
    return text
