"""pandas's frames, series and indexes. It has no public way to put contents back in place."""

import sys
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

from kaji_nb.core.text import clip
from kaji_nb.notebook.values.adapters.numpy import ARRAY, checksum
from kaji_nb.notebook.values.adapters.shaped import Shaped
from kaji_nb.notebook.values.adapters.tables import (
    COMMONEST,
    WHOLE,
    Table,
    column_name,
    commonest,
    dtype_name,
    spread,
    unique_names,
)
from kaji_nb.notebook.values.kinds import MAX_FINGERPRINTED, SCALARS, ItemHasher, attempt, item_share
from kaji_nb.notebook.values.secrets import Secrets, secret_name
from kaji_nb.notebook.values.snapshot import Weights
from kaji_nb.notebook.values.summaries import schema

SAMPLE = 1_000

_ADDRESSES = "_kaji_addresses"


class Pandas(Table):
    def schema(self, value: Any, room: int, columns: int) -> str:
        index = _index(value)
        return super().schema(value, room - len(index), columns) + index

    def private_schema(self, value: Any) -> str:
        """`pivot` and `crosstab` make column names of values."""
        if not (names := _named(value.columns) if self.kind == "table" else ""):
            return ""
        size = f"{len(value):,} rows × {value.shape[1]:,} columns"
        return f"{type(value).__name__}, {size}: one for each value of {names}{_index(value)}"

    def frame(self, value: Any) -> Any:
        if self.kind == "table":
            return value
        return value.to_frame() if hasattr(value, "iloc") else value.to_frame(index=False)

    def column_types(self, frame: Any, most: int) -> list[tuple[Any, Any]]:
        frame = frame if frame.shape[1] <= most else frame.iloc[:0, :most]
        return list(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))

    def contents(self, value: Any, frame: Any, room: int, secrets: Secrets) -> Iterator[str]:
        if not _is_numbering(index := frame.index):
            names = ", ".join(column_name(name) for name in index.names if name is not None)
            yield f"Index: {names or 'unnamed'} ({type(index).__name__}, {dtype_name(index.dtype)})"
            labels = chain(index.names, *_levels(index[:WHOLE]))
            if any(type(label) is str and secret_name(label) for label in labels):
                yield schema(value, room // 2) + ". Some rows look like secrets, so none are shown."
                return
        yield from super().contents(value, frame, room, secrets)

    def facts(self, frame: Any, number: int, step: int, secrets: Secrets) -> Iterator[str]:
        column = frame.iloc[:, number].iloc[::step]
        known, infer = column.dropna(), sys.modules["pandas"].api.types.infer_dtype
        if missing := len(column) - len(known):
            yield f"{missing:,} missing"
        if not len(known):
            return
        if known.dtype.kind in "iuf":
            yield spread(known, secrets)
        elif known.dtype.kind in "mM":
            yield f"{known.min()} to {known.max()}"
        elif known.dtype == "object" and infer(known) not in ("string", "boolean"):
            kinds = Counter(map(type, known)).most_common(COMMONEST)
            yield "holds " + ", ".join(f"{kind.__name__} ×{number:,}" for kind, number in kinds)
        else:
            counts = known.value_counts()
            counts = counts[counts > 0]
            yield commonest(list(counts.head(COMMONEST).items()), len(counts), secrets)

    def rows(self, head: Any, frame: Any, names: list[Any]) -> tuple[list[Any], Iterable[Any]]:
        rows = head.iloc[:, : len(names)].itertuples(index=False, name=None)
        if not _is_numbering(frame.index):
            labels = zip(*_levels(head.index), strict=True)
            rows = (label + row for label, row in zip(labels, rows, strict=True))
            names = [*("(index)" if name is None else name for name in head.index.names), *names]
        return names, rows

    def fingerprint(self, value: Any, effort: int, hash_items: ItemHasher) -> object:
        """Its blocks are private, but the public ways to sample a frame are a hundred times slower."""
        labels: tuple[object, ...] = id(value.index), tuple(value.index.names)
        if value.ndim == 2 and value.shape[1] <= item_share(effort):
            labels += (hash_items(value.columns.tolist()),)
        blocks = value._mgr.blocks
        blocks = blocks[:: len(blocks) // min(effort // 8 + 1, MAX_FINGERPRINTED) + 1]
        return labels, tuple(_block(b.values, effort // len(blocks) + 1, hash_items) for b in blocks)

    def takes(self, value: Any) -> bool:
        return hasattr(type(value), "iloc")  # An index never changes.

    def weigh(self, value: Any) -> Weights:
        arrays = [block.values for block in value._mgr.blocks]
        weights = {hash(_address(array)): array.nbytes + _objects_size(array) for array in arrays}
        return weights | {id(value.index._id): value.index.memory_usage()}

    def copy(self, value: Any) -> Any:
        """Under copy-on-write this copies no data."""
        if _copies_on_write():
            return value.copy(deep=False)
        copy = value.copy()
        vars(copy)[_ADDRESSES] = [(_address(column), column.dtype) for column in _columns(value)]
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
        old = dict(zip(unique_names(copy.columns), _columns(copy), strict=True))
        new = dict(zip(unique_names(value.columns), _columns(value), strict=True))
        return [name for name in new if name in old and not _equal(new[name], old[name])]

    def digest(self, value: Any) -> Hashable:
        axes = [(repr(axis.names), *_axis_digests(axis)) for axis in value.axes]
        return hash((*axes, _labels(value), *map(_digest, _columns(value))))

    def restore(self, value: Any, copy: Any) -> None:
        # Without copy-on-write, its views were changed along with it.
        if addresses := vars(copy).get(_ADDRESSES):
            old = dict(zip(addresses, _columns(copy), strict=True))
            for column in _columns(value):
                if not _equal(column, before := old.get((_address(column), column.dtype), column)):
                    column[:] = before
        value._update_inplace(self.copy(copy))
        value.attrs = copy.attrs
        if value.ndim == 1:
            value.name = copy.name


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    major = int(pandas.__version__.partition(".")[0])
    return major >= 3 or getattr(pandas.options.mode, "copy_on_write", False) is True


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


def _address(array: Any) -> Hashable:
    """Equal for two arrays that are views of the very same memory."""
    addresses = [
        (part.__array_interface__["data"][0], part.shape, part.strides)
        if hasattr(part, "strides")
        else id(part)
        for part in _storage(array)
    ]
    return tuple(addresses) or id(array)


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
    if _address(ours) == _address(theirs):
        return True
    left, right = (
        sys.modules["pandas"].Series(each, dtype=ours.dtype, copy=False) for each in (ours, theirs)
    )
    return attempt(left.equals, right, default=False)  # Cells may hold objects that cannot be compared.


def _axis_digests(axis: Any) -> list[Hashable]:
    if type(axis).__name__ == "MultiIndex":
        return [*(_digest(level._values) for level in axis.levels), *map(checksum, axis.codes)]
    return [axis._range if type(axis).__name__ == "RangeIndex" else _digest(axis._values)]


def _digest(array: Any) -> Hashable:
    sums: list[Hashable] = [array.dtype, len(array)]
    for part in _storage(array) or [sys.modules["pandas"].util.hash_array(array)]:
        if hasattr(part, "chunks"):
            sums += [(c.offset, *(zlib.crc32(b) for b in c.buffers() if b)) for c in part.chunks]
        else:
            sums.append(checksum(part))
    return hash(tuple(sums))


def _index(value: Any) -> str:
    """Nothing for plain row numbers."""
    if not hasattr(type(value), "iloc"):
        return ""
    index = value.index
    if not (names := _named(index)) and index.dtype.kind == "i":
        return ""
    return f"; index: {names or 'unnamed'} ({'MultiIndex' if index.nlevels > 1 else dtype_name(index.dtype)})"


def _named(axis: Any) -> str:
    return clip(", ".join(column_name(name) for name in axis.names if name is not None), 100)


def _is_numbering(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step, index.name) == (0, 1, None)


def _levels(index: Any) -> list[Any]:
    """Iterating over even a few rows of a MultiIndex makes an object of every label in the whole frame."""
    return [index.get_level_values(level) for level in range(index.nlevels)]


def _block(values: Any, effort: int, hash_items: ItemHasher) -> object:
    if (arrow := getattr(values, "_pa_array", None)) is not None:
        buffers = [memoryview(b) for chunk in arrow.chunks[:4] for b in chunk.buffers() if b is not None]
        samples = (b if len(b) <= 8 * effort else b[:: len(b) // min(effort, 2_000)] for b in buffers)
        return tuple(zlib.crc32(sample.tobytes()) for sample in samples)
    return tuple(ARRAY.fingerprint(part, effort, hash_items) for part in _storage(values))


CLASSES = {
    "pandas.DataFrame": Pandas("table"),
    "pandas.Series": Pandas("series"),
    "pandas.Index": Pandas("series"),
    "pandas.ExtensionArray": Shaped(),
}
