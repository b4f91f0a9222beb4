"""pandas's frames, series and indexes. It has no public way to put contents back in place."""

import sys
import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary, ref

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip
from kaji_nb.notebook.values.adapters.numpy import ARRAY, checksum, same_bits
from kaji_nb.notebook.values.adapters.shaped import Shaped
from kaji_nb.notebook.values.adapters.tables import (
    COMMONEST,
    WHOLE,
    Table,
    column_name,
    commonest,
    dtype_name,
    spread,
)
from kaji_nb.notebook.values.copier import Weights
from kaji_nb.notebook.values.kinds import MAX_FINGERPRINTED, SCALARS, ItemHasher, attempt, item_share
from kaji_nb.notebook.values.summaries import schema

SAMPLE = 1_000
MAX_PAIRED = 5_000_000

_SOURCES = "_kaji_sources"
_copies = WeakValueDictionary[int, Any]()
"""By the address of a block's array, its copy. Turns that leave the block alone share that."""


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
            are_figures = all(dtype.kind == "f" for _, dtype in self.column_types(frame, WHOLE))
            named = [label for label in labels if type(label) is str and secret_name(label)]
            if named and (not are_figures or set(named) & set(index.names)):
                yield schema(value, room // 2) + ". Some rows look like secrets, so none are shown."
                return
        yield from super().contents(value, frame, room, secrets)

    def column(self, frame: Any, number: int) -> Any:
        return frame._ixs(number, axis=1)  # As `iloc` does, in a third of the time.

    def sample(self, value: Any, room: int) -> Iterator[Any]:
        yield from super().sample(value, room)
        if hasattr(value, "iloc") and not _is_numbering(value.index):
            yield value.index[:: len(value) // (room // 10 + 1) | 1].tolist()

    def plain(self, column: Any, room: int) -> list[Any]:
        if isinstance(column.dtype, sys.modules["numpy"].dtype) and column.dtype.kind in "biufmM":
            return ARRAY.sample(column.to_numpy(), room) or []
        some = column.iloc[:: len(column) // room | 1]
        return [some.astype(object).where(some.notna().to_numpy(), None).tolist()]

    def paired(self, new: Any, old: Any) -> tuple[Any, Any] | None:
        if new.index.equals(old.index):
            return new, old
        # After `reset_index`, equal labels no longer mean the same row.
        if _is_numbering(new.index) or len(old) > MAX_PAIRED or not old.index.is_unique:
            return None
        places = old.index.get_indexer(new.index)
        rows = (places >= 0).nonzero()[0]
        rows = rows[:: len(rows) // 100_000 + 1]
        return new.take(rows), old.take(places[rows])

    def differs(self, new: Any, old: Any) -> bool:
        return not _equal(new._values, old._values)

    def lacks(self, column: Any, some: Any) -> bool:
        return not some.isin(column[column.isin(some)]).all()

    def facts(self, column: Any, step: int, secrets: Secrets) -> Iterator[str]:
        column = column.iloc[::step]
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

    def parts(self, value: Any) -> Collection[Any]:
        """The cells of the columns that may hold lists and the like."""
        blocks = [array for array in _arrays(value) if array.dtype == object and array.size]
        columns = [column for block in blocks for column in block.reshape(-1, len(value))]
        infer = sys.modules["pandas"].api.types.infer_dtype
        mixed = [column for column in columns if infer(column).startswith(("mixed", "unknown"))]
        return sys.modules["numpy"].concatenate(mixed) if mixed else ()

    def weigh(self, value: Any) -> Weights:
        weights = {hash(_address(array)): array.nbytes + _objects_size(array) for array in _arrays(value)}
        return weights | {id(value.index._id): value.index.memory_usage()}

    def copy(self, value: Any) -> Any:
        """A shallow copy would be cheaper, but pandas would then no longer write through to shared arrays."""
        copy = _rebuilt(value, [_copy_of(array) for array in _arrays(value)])
        vars(copy)[_SOURCES] = [ref(array) for array in _arrays(value)]
        return copy

    def same(self, value: Any, copy: Any) -> bool:
        if _labels(value) != _labels(copy) or not all(
            a.identical(b) for a, b in zip(value.axes, copy.axes, strict=True)
        ):
            return False
        if _layout(value) == _layout(copy) and all(map(_same_storage, _arrays(value), _arrays(copy))):
            return True
        return all(map(_equal, _columns(value), _columns(copy)))

    def digest(self, value: Any) -> Hashable:
        axes = [(repr(axis.names), *_axis_digests(axis)) for axis in value.axes]
        return hash((*axes, _labels(value), *map(_digest, _columns(value))))

    def restore(self, value: Any, copy: Any) -> None:
        """What the turn wrote through to other arrays and views is written back the same way."""
        shared = _copies_on_write()
        own = {id(b.values): b.values for b in value._mgr.blocks if not (shared and b.refs.has_reference())}
        targets = [own.get(id(source())) for source in vars(copy)[_SOURCES]]
        targets = [each if type(each) is sys.modules["numpy"].ndarray else None for each in targets]
        pairs = list(zip(targets, _arrays(copy), strict=True))
        old = _rebuilt(copy, [array.copy() if target is None else target for target, array in pairs])
        for target, array in pairs:
            if target is not None and target.flags.writeable:
                target[...] = array
        value._update_inplace(old)
        value.attrs = copy.attrs
        if value.ndim == 1:
            value.name = copy.name


def _arrays(value: Any) -> list[Any]:
    return [block.values for block in value._mgr.blocks]


def _layout(value: Any) -> list[bytes]:
    return [block.mgr_locs.as_array.tobytes() for block in value._mgr.blocks] if value.ndim == 2 else []


def _rebuilt(value: Any, arrays: list[Any]) -> Any:
    """`value` with other arrays in its blocks."""
    twin = value.copy(deep=False)
    blocks = [block.make_block_same_class(a) for block, a in zip(value._mgr.blocks, arrays, strict=True)]
    twin._mgr = type(twin._mgr).from_blocks(blocks, twin._mgr.axes)
    return twin


def _copy_of(array: Any) -> Any:
    copy = _copies.get(id(array))
    if copy is None or not _same_storage(array, copy):
        copy = _copies[id(array)] = array.copy("K") if hasattr(array, "ctypes") else array.copy()
    return copy


def _same_storage(ours: Any, theirs: Any) -> bool:
    """A quick test. Arrays that fail it may still be equal."""
    pairs = list(zip(_storage(ours), _storage(theirs), strict=False))
    is_alike = bool(pairs) and ours.dtype == theirs.dtype
    if is_alike and hasattr(ours, "categories"):  # Their types are equal whatever their order.
        is_alike = ours.categories.equals(theirs.categories)
    return is_alike and all(a is b or (hasattr(a, "strides") and same_bits(a, b)) for a, b in pairs)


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
    if _same_storage(ours, theirs):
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
