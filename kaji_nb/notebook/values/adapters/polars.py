"""polars's frames, series and lazy frames. It has no public way to put contents back in place."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.tables import COMMONEST, Table, commonest, spread, with_columns
from kaji_nb.notebook.values.copier import Weights
from kaji_nb.notebook.values.kinds import MAX_FINGERPRINTED, QUICK, Adapter, ItemHasher
from kaji_nb.notebook.values.summaries import MAX_COLUMNS


class Polars(Table):
    prefix = "polars "

    def frame(self, value: Any) -> Any:
        return value.to_frame() if len(value.shape) == 1 else value

    def column_types(self, frame: Any, most: int) -> list[tuple[Any, Any]]:
        return list(frame[:, :most].schema.items())

    def column(self, frame: Any, number: int) -> Any:
        return frame.to_series(number)

    def plain(self, column: Any, room: int) -> list[Any]:
        return [column.gather_every(len(column) // room | 1).to_list()]

    def differs(self, new: Any, old: Any) -> bool:
        return not self.same(new, old)

    def lacks(self, column: Any, some: Any) -> bool:
        return not some.is_in(column.implode(), nulls_equal=True).all()

    def facts(self, column: Any, step: int, secrets: Secrets) -> Iterator[str]:
        column = column.gather_every(step)
        known, dtype = column.drop_nulls(), column.dtype
        if missing := len(column) - len(known):
            yield f"{missing:,} missing"
        if dtype.is_float() and (nans := known.is_nan().sum()):
            yield f"{nans:,} NaN"
            known = known.drop_nans()
        if not len(known) or dtype.is_nested() or dtype.is_object():
            return
        if dtype.is_numeric():
            yield spread(known, secrets)
        elif dtype.is_temporal():
            yield f"{known.min()} to {known.max()}"
        else:
            counts = known.alias("value").value_counts().sort("count", "value", descending=[True, False])
            yield commonest(counts.head(COMMONEST).rows(), len(counts), secrets)

    def rows(self, head: Any, frame: Any, names: list[Any]) -> tuple[list[Any], Iterable[Any]]:
        return names, head[:, : len(names)].rows()

    def fingerprint(self, value: Any, effort: int, hash_items: ItemHasher) -> object:
        if effort <= QUICK:
            return None
        frame = self.frame(value)[:, :MAX_FINGERPRINTED]
        frame = frame[[name for name, t in frame.schema.items() if not (t.is_object() or t.is_nested())]]
        if frame.height * frame.width > effort:
            frame = frame[:: frame.height // 500 + 1]
        return tuple(frame.columns), hash(tuple(frame.hash_rows().to_list()))

    def takes(self, value: Any) -> bool:
        polars = sys.modules["polars"]
        return (
            type(value) in (polars.DataFrame, polars.Series) and polars.Object not in self.frame(value).dtypes
        )

    def weigh(self, value: Any) -> Weights:
        return {id(value): int(value.estimated_size())}

    def copy(self, value: Any) -> Any:
        return value.clone()

    def same(self, value: Any, copy: Any) -> bool:
        ours, theirs = self.frame(value), self.frame(copy)
        return bool(ours.schema == theirs.schema and ours.equals(theirs))

    def digest(self, value: Any) -> Hashable:
        frame = self.frame(value)
        rows = frame.hash_rows().to_frame("hash").with_row_index().hash_rows().sum() if frame.width else 0
        return hash((str(frame.schema), rows))

    def restore(self, value: Any, copy: Any) -> None:
        inner = "_s" if len(value.shape) == 1 else "_df"
        setattr(value, inner, getattr(copy.clone(), inner))


class Lazy(Adapter):
    kind = "lazy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        start = f"polars {type(value).__name__}, not computed"
        if columns <= MAX_COLUMNS:  # Finding the columns may open files, so only a fuller summary does.
            return start
        pairs = list(value.collect_schema().items())
        return with_columns(f"{start},", pairs[:columns], len(pairs), room)


CLASSES = {"polars.DataFrame": Polars("table"), "polars.Series": Polars("series"), "polars.LazyFrame": Lazy()}
