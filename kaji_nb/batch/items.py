"""The user's values as items of text, and the results in the shape that the values came in."""

import json
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from kaji_nb.batch.task import Task, digest
from kaji_nb.core.errors import usage


@dataclass(frozen=True)
class Items:
    """The values to ask about, and the way back to their shape and labels."""

    each: Callable[[], Iterable[Any]]
    """Items are read twice, so that their text is never all in memory."""
    shape: Callable[[list[Any]], Any] = lambda results: results
    label: Callable[[int], Hashable] = lambda position: position
    library: str = ""
    """The library of tables that the values came in."""

    def keys(self) -> Iterator[str | None]:
        """Equal items have one key, whatever the order of their fields. A missing one has none."""
        for position, item in enumerate(self.each()):
            try:
                text = text_of(item, sort_keys=True)
            except (TypeError, ValueError, RecursionError) as error:
                cause = "it holds itself or nests too deeply" if isinstance(error, RecursionError) else error
                hint = "Give text, numbers, dates, or lists and dicts of these."
                raise usage(f"Item {self.label(position)!r} cannot be sent: {cause}", hint) from None
            yield None if text is None else digest(text)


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
        raise usage("A LazyFrame has no rows yet", "Call .collect() on it.")
    if hasattr(values, "to_pylist"):  # Arrow.
        return Items(values.to_pylist().__iter__, library="pyarrow")
    if hasattr(values, "columns"):  # It would give the names of its columns.
        kind = f"{type(values).__module__.partition('.')[0]} {type(values).__name__}"
        raise usage(f"The rows of a {kind} cannot be read", "Convert it to pandas, polars or Arrow.")
    if isinstance(values, set | frozenset):
        raise usage("A set has no order for the results to follow", "Pass sorted(values).")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        hint = "Give a list, a dict, a Series or a DataFrame first, and then the prompt."
        raise usage(f"The values cannot be one {type(values).__name__}", hint)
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
        return Items(lambda: values, shape, label, "pandas")
    if (values.columns.empty and len(values)) or len(set(map(str, values.columns))) < values.shape[1]:
        raise usage("The frame needs columns, each with a name of its own", "Select or rename them.")
    return Items(rows, shape, label, "pandas")


def _of_polars(values: Any) -> Items:
    is_frame = is_a(values, "polars", "DataFrame")
    shape = partial(polars_series, "" if is_frame else values.name)
    return Items(lambda: values.iter_rows(named=True) if is_frame else values, shape, library="polars")


def polars_series(name: str, values: list[Any]) -> Any:
    """With a native dtype, if one holds the values as they are."""
    polars = sys.modules["polars"]
    values = [each.value if isinstance(each, Enum) else each for each in values]  # As polars would.
    if all(map(_is_builtin, values)):
        with suppress(TypeError, OverflowError, polars.exceptions.PolarsError):
            if (native := polars.Series(name, values)).to_list() == values:
                return native
    return polars.Series(name, values, dtype=polars.Object)


def _is_builtin(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(map(_is_builtin, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (str, int, float, bool, date, datetime)


def examples_of(given: Any, task: Task) -> tuple[tuple[str, str], ...]:
    """Each item as it would be sent, with its answer as the model should write it."""
    hint = 'Give pairs of item and answer, as in [("Came late.", "complaint")], or a dict of them.'
    if is_a(given, "pandas", "DataFrame"):
        given = given.itertuples(index=False, name=None)
    elif is_a(given, "polars", "DataFrame"):
        given = given.iter_rows()
    elif isinstance(given, Mapping):
        given = given.items()
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise usage(f"`examples` cannot be a {type(given).__name__}", hint)
    examples = []
    for number, pair in enumerate(given, 1):
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise usage(f"Example {number} is not a pair", hint)
        try:
            item, answer = text_of(pair[0], sort_keys=True), _answer_text(pair[1], task)
            task.parse(answer)
        except (TypeError, ValueError) as error:
            raise usage(f"Example {number} does not fit: {error}", "Mend it, or the type.") from None
        if item is None or not answer:
            raise usage(f"Example {number} lacks its item or its answer", hint)
        examples.append((item, answer))
    return tuple(examples)


def _answer_text(answer: Any, task: Task) -> str:
    if task.answer is None:
        return text_of(answer) or ""
    data = to_jsonable_python(answer if isinstance(answer, BaseModel) else plain_value(answer))
    return json.dumps({"value": data} if task.answer.is_wrapped else data, ensure_ascii=False)


def text_of(item: Any, sort_keys: bool = False) -> str | None:
    """Text as it is, and all else as JSON. None for a missing value, or a row of nothing else."""
    plain = plain_value(item)
    if plain is None or isinstance(plain, str):
        return plain
    if isinstance(plain, dict) and plain and all(value is None for value in plain.values()):
        return None
    return json.dumps(plain, ensure_ascii=False, sort_keys=sort_keys)


def plain_value(value: Any) -> Any:
    """Nothing is cut, and equal values come out the same in every process."""
    if isinstance(value, Enum):
        return plain_value(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, Mapping):
        return {str(key): plain_value(each) for key, each in value.items()}
    if isinstance(value, BaseModel):
        return plain_value(value.model_dump())
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain_value(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list | tuple):
        return (
            plain_value(value._asdict())
            if hasattr(value, "_asdict")
            else [plain_value(each) for each in value]
        )
    if isinstance(value, Set):
        return sorted(map(plain_value, value), key=repr)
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
        return plain_value(value.to_dict())
    if is_a(value, "numpy", "void") and value.dtype.names:
        return {name: plain_value(value[name]) for name in value.dtype.names}
    if is_a(value, "numpy", "generic", "ndarray"):
        # `tolist` would make numbers of dates, and drop the names of fields.
        return plain_value(list(value) if value.ndim and value.dtype.kind in "mMV" else value.tolist())
    if is_a(value, "pyarrow", "Scalar"):
        return plain_value(value.as_py())
    if is_a(value, "polars", "Series"):
        return plain_value(value.to_list())
    # The text of an array or a table is cut short, and that of a picture says nothing.
    if hasattr(value, "__array__") and not hasattr(value, "columns"):
        return plain_value(value.__array__())
    if hasattr(value, "columns") or " at 0x" in (text := str(value)):
        raise TypeError(f"a {kind.__name__} has no text of its own")
    return text
