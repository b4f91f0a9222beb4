"""What `map` returns."""

import sys
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.util import find_spec
from types import UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, Union, get_origin

from pydantic import BaseModel

from kaji_nb.batch.items import Items, is_a, items_of, plain_value, polars_series
from kaji_nb.batch.score import Score
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import counted, suggest


class Row(NamedTuple):
    """What came of one item."""

    value: Any
    error: KajiError | None
    was_asked: bool
    """It is neither missing nor beyond the budget."""


class NotAColumn:
    """Else `frame["label"] = map(...)` would put this one object in every row."""

    def __iter__(self) -> NoReturn:
        raise TypeError("The result of `map` is not a column. Take its .values.")

    __len__ = __iter__

    def __bool__(self) -> bool:
        return True


class Mapped(NotAColumn):
    """The answers in the order and the shape of the input, with the errors and the cost."""

    def __init__(
        self, rows: list[Row], items: Items, type: Any, cost: float | None, keeps_errors: bool
    ) -> None:
        self.errors = {items.label(position): row.error for position, row in enumerate(rows) if row.error}
        """A `KajiError` for each item without an answer, by its position, key or index label."""
        self.cost = cost
        """US dollars that this call spent, or None if a price is unknown."""
        self._rows, self._library, self._fields = rows, items.library, fields_of(type)
        self._values = items.shape([row.value for row in rows])
        self._keeps_errors = keeps_errors

    @property
    def values(self) -> Any:
        """None where an item is missing or beyond the budget. A failed one raises, unless errors are kept."""
        failed = [row.error for row in self._rows if row.error and row.was_asked]
        if failed and not self._keeps_errors:
            raise failure(len(failed), str(failed[0]), failed[0].code)
        return self._values

    def to_frame(self) -> Any:
        """A column for each field of the answers, or else `value`, and `error`. It never raises for one."""
        columns = columns_of([row.value for row in self._rows], self._fields)
        columns[error_column(columns)] = [row.error and str(row.error) for row in self._rows]
        library = self._library or next(filter(find_spec, ("pandas", "polars")), "")
        if library == "polars":
            return import_module(library).DataFrame([polars_series(*column) for column in columns.items()])
        if library == "pyarrow":
            return sys.modules[library].table({name: plain_value(each) for name, each in columns.items()})
        if not library:
            raise usage("A frame needs pandas or polars", "Install one of them.")
        pandas = import_module(library)
        frame = pandas.DataFrame({name: pandas.Series(each, dtype=object) for name, each in columns.items()})
        whole = [name for name, each in columns.items() if all(value is not None for value in each)]
        frame[whole] = frame[whole].infer_objects()  # Elsewhere, another dtype would turn None into NaN.
        return frame.set_axis(self._values.index if self._library else self._labels())

    def score(self, labels: Any, field: str | None = None) -> Score:
        """Compare with your own labels, on the items that have one. An item that failed counts as wrong.

        Args:
            labels: A pandas Series or a dict, matched by index or key, or a list in the order of the items.
            field: Which field of the answers the labels are for. A Series' name will do.
        """
        answers, name = [row.value for row in self._rows], getattr(labels, "name", None)
        columns = columns_of(answers, self._fields)
        truths = [plain_value(label) for label in self._aligned(labels)]
        is_whole = self._fields is None or any(isinstance(truth, dict) for truth in truths)
        if field or not is_whole:
            field = field or (name if name in columns or len(columns) > 1 else next(iter(columns)))
            if field not in columns:
                hint = f"Say with field= what the labels are for. {suggest(str(field), columns)}"
                raise usage(
                    f"The answers have no field {field!r}" if field else "The answers have fields", hint
                )
            answers = columns[field]
        compared = zip(self._labels(), truths, answers, self._rows, strict=True)
        pairs = {
            at: (truth, plain_value(answer))
            for at, truth, answer, row in compared
            if truth is not None and row.was_asked
        }
        if not pairs:
            raise usage("No item that was asked has a label", "Give labels with the index of the items.")
        return Score.of(pairs)

    def __repr__(self) -> str:
        return f"<Mapped: {len(self._rows):,} values, {len(self.errors):,} errors>"

    def _labels(self) -> list[Hashable]:
        """As in `errors`."""
        if self._library == "pandas":
            index = self._values.index
            return index.tolist() if index.is_unique else [(own, at) for at, own in enumerate(index.tolist())]
        return list(self._values if isinstance(self._values, dict) else range(len(self._rows)))

    def _aligned(self, labels: Any) -> Iterable[Any]:
        given = list(items_of(labels).each())
        if isinstance(labels, Mapping):
            return map(labels.get, self._labels())
        if is_a(labels, "pandas", "Series", "DataFrame"):
            is_keyed = self._library == "pandas" or isinstance(self._values, dict)
            is_same = self._library == "pandas" and labels.index.equals(self._values.index)
            if not is_same and (is_keyed or len(given) != len(self._rows)):
                if not labels.index.is_unique or (
                    self._library == "pandas" and not self._values.index.is_unique
                ):
                    raise usage("An index repeats, so the labels cannot be matched by it", "Reset the index.")
                return map(dict(zip(labels.index, given, strict=True)).get, self._labels())
        if len(given) != len(self._rows):
            message = f"There are {counted(len(given), 'label')} for {counted(len(self._rows), 'item')}"
            raise usage(message, "Give None for an item without a label, or a dict of those that have one.")
        return given


def failure(count: int, first: str, code: Any) -> KajiError:
    hint = 'Call again to ask for those, see .errors or .to_frame(), or pass errors="keep" to get None.'
    return KajiError(code, f"{counted(count, 'item')} failed. The first: {first.rstrip('.')}", hint=hint)


def fields_of(kind: Any) -> list[str] | None:
    """The names of a type's fields, if it has any."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return None if kind.__pydantic_root_model__ else list(kind.model_fields)
    if is_dataclass(kind):
        return [field.name for field in fields(kind)]
    if hasattr(kind, "_fields") or hasattr(kind, "__required_keys__"):
        return list(getattr(kind, "_fields", None) or kind.__annotations__)
    inner = [fields_of(each) for each in getattr(kind, "__args__", ()) if each is not type(None)]
    return inner[0] if len(inner) == 1 and get_origin(kind) in (Annotated, Union, UnionType) else None


def columns_of(values: list[Any], names: list[str] | None) -> dict[str, list[Any]]:
    if names is None:
        return {"value": values}
    return {
        name: [each.get(name) if isinstance(each, dict) else getattr(each, name, None) for each in values]
        for name in names
    }


def error_column(taken: Iterable[str]) -> str:
    return "map_error" if "error" in taken else "error"
