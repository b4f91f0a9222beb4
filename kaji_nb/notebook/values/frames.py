"""Frames and series of pandas and polars. Neither has a public way to put contents back in place."""

import sys
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from kaji_nb.notebook.values.copies import SCALARS, Kind, Outline, Weights, checksum

SAMPLE = 1_000

_PLACES = "_kaji_places"


class Pandas(Kind):
    def outline(self, value: Any) -> Outline:
        if value.ndim == 1:
            return Outline(value.shape, "row")
        return _table(value.shape, value.columns, value.dtypes)

    def weigh(self, value: Any) -> Weights:
        arrays = [block.values for block in value._mgr.blocks]
        weights = {hash(_place(array)): array.nbytes + _objects_size(array) for array in arrays}
        return weights | {id(value.index._id): value.index.memory_usage()}

    def copy(self, value: Any) -> Any:
        """Under copy-on-write this copies no data."""
        if _copies_on_write():
            return value.copy(deep=False)
        copy = value.copy()
        vars(copy)[_PLACES] = [(_place(column), column.dtype) for column in _columns(value)]
        return copy

    def same(self, value: Any, copy: Any) -> bool:
        return (
            all(ours.identical(theirs) for ours, theirs in zip(value.axes, copy.axes, strict=True))
            and _labels(value) == _labels(copy)
            and all(map(_equal, _columns(value), _columns(copy)))
        )

    def changed_columns(self, value: Any, copy: Any) -> list[str]:
        if value.ndim == 1 or not value.index.equals(copy.index):
            return []
        old = dict(zip(_names(copy.columns), _columns(copy), strict=True))
        new = dict(zip(_names(value.columns), _columns(value), strict=True))
        return [name for name in new if name in old and not _equal(new[name], old[name])]

    def digest(self, value: Any) -> Hashable:
        axes = [(repr(axis.names), *_axis_digests(axis)) for axis in value.axes]
        return hash((*axes, _labels(value), *map(_digest, _columns(value))))

    def restore(self, value: Any, copy: Any) -> None:
        if places := vars(copy).get(_PLACES):  # Without copy-on-write, its views were changed along with it.
            old = dict(zip(places, _columns(copy), strict=True))
            for column in _columns(value):
                if (before := old.get((_place(column), column.dtype))) is not None and not _equal(
                    column, before
                ):
                    column[:] = before
        value._update_inplace(self.copy(copy))
        value.attrs = copy.attrs
        if value.ndim == 1:
            value.name = copy.name


class Polars(Kind):
    def outline(self, value: Any) -> Outline:
        if len(value.shape) == 1:
            return Outline(value.shape, "row")
        return _table(value.shape, value.columns, value.dtypes)

    def weigh(self, value: Any) -> Weights:
        return {id(value): int(value.estimated_size())}

    def copy(self, value: Any) -> Any:
        return value.clone()

    def same(self, value: Any, copy: Any) -> bool:
        ours, theirs = _frame(value), _frame(copy)
        return bool(ours.schema == theirs.schema and ours.equals(theirs))

    def changed_columns(self, value: Any, copy: Any) -> list[str]:
        if len(value.shape) == 1 or len(value) != len(copy):
            return []
        old = set(copy.columns)
        return [name for name in value.columns if name in old and not self.same(value[name], copy[name])]

    def digest(self, value: Any) -> Hashable:
        frame = _frame(value)
        rows = frame.hash_rows().to_frame("hash").with_row_index().hash_rows().sum() if frame.width else 0
        return hash((str(frame.schema), rows))

    def restore(self, value: Any, copy: Any) -> None:
        inner = "_s" if len(value.shape) == 1 else "_df"
        setattr(value, inner, getattr(copy.clone(), inner))


def _table(shape: tuple[int, ...], names: Any, types: Any) -> Outline:
    types = list(types)
    words = {id(kind): kind for kind in types}  # A wide frame has few types, and naming one is slow.
    words = {key: str(kind).partition("(")[0] for key, kind in words.items()}
    return Outline(
        shape, "row", {name: words[id(kind)] for name, kind in zip(_names(names), types, strict=True)}
    )


def _names(columns: Any) -> Iterator[str]:
    """The second column that is called `a` is `a (2)`."""
    seen = Counter[str]()
    for name in map(str, columns):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    major = int(pandas.__version__.partition(".")[0])
    return major >= 3 or getattr(pandas.options.mode, "copy_on_write", False) is True


def _frame(value: Any) -> Any:
    return value.to_frame() if len(value.shape) == 1 else value


def _labels(value: Any) -> str:
    return repr((value.name if value.ndim == 1 else None, value.attrs))


def _columns(value: Any) -> Iterator[Any]:
    return iter([value._values] if value.ndim == 1 else value._iter_column_arrays())


def _storage(array: Any) -> list[Any]:
    """The numpy or Arrow arrays behind one of pandas's. Empty, if its kind is not known."""
    if type(array) is sys.modules["numpy"].ndarray:
        return [array]
    for names in (("_pa_array",), ("_ndarray",), ("_data", "_mask")):
        if all(hasattr(array, name) for name in names):
            return [getattr(array, name) for name in names]
    return []


def _place(array: Any) -> Hashable:
    """Equal for two arrays that are views of the very same memory."""
    places = [
        (part.__array_interface__["data"][0], part.shape, part.strides)
        if hasattr(part, "strides")
        else id(part)
        for part in _storage(array)
    ]
    return tuple(places) or id(array)


def _objects_size(array: Any) -> int:
    """An estimate for the Python objects that an array points to."""
    held = next(iter(_storage(array)), None)
    if getattr(getattr(held, "dtype", None), "kind", "") != "O" or held is None or not held.size:
        return 0
    sample = held.flat[:: max(1, held.size // SAMPLE)]
    return int(held.size * sum(sys.getsizeof(x) if type(x) in SCALARS else 64 for x in sample) / len(sample))


def _equal(ours: Any, theirs: Any) -> bool:
    if ours.dtype != theirs.dtype:
        return False
    if _place(ours) == _place(theirs):
        return True
    series = sys.modules["pandas"].Series
    with suppress(TypeError, ValueError):  # Cells may hold objects that cannot be compared.
        return bool(
            series(ours, dtype=ours.dtype, copy=False).equals(series(theirs, dtype=ours.dtype, copy=False))
        )
    return False


def _axis_digests(axis: Any) -> list[Hashable]:
    match type(axis).__name__:
        case "RangeIndex":
            return [range(axis.start, axis.stop, axis.step)]
        case "MultiIndex":
            return [*(_digest(level._values) for level in axis.levels), *map(checksum, axis.codes)]
    return [_digest(axis._values)]


def _digest(array: Any) -> Hashable:
    sums: list[Hashable] = [array.dtype, len(array)]
    for part in _storage(array) or [sys.modules["pandas"].util.hash_array(array)]:
        if hasattr(part, "chunks"):
            sums += [(c.offset, *(zlib.crc32(b) for b in c.buffers() if b)) for c in part.chunks]
        else:
            sums.append(checksum(part))
    return hash(tuple(sums))


PANDAS, POLARS = Pandas(), Polars()
