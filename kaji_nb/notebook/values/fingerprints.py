"""A cheap way to tell that a value has changed, in place too. It keeps no reference to the value."""

from itertools import islice
from typing import Any
from zlib import crc32

from kaji_nb.notebook.values.kinds import attempt, attributes, entries, kind_of, length, library_of

QUICK = 64
THOROUGH = 200_000
"""How many numbers of an array are read. Python's own values cost more, so fewer of those are."""
MAX_COLUMNS = 64
MUTABLE = ("table", "series", "array", "dict", "items", "object")

_PLAIN = frozenset((int, float, bool, str, bytes, type(None)))


def fingerprint(value: Any, effort: int) -> int:
    """Values larger than `effort` are sampled, so a change to a few of their items can go unseen."""
    if type(type(value)) is type and type(value) in _PLAIN:
        return hash((type(value), value, value == -1 if type(value) is int else 0))  # -1 hashes as -2 does.
    return hash((id(value), id(type(value)), attempt(_contents, value, effort, default=None)))


def _contents(value: Any, effort: int) -> object:
    kind = kind_of(value)
    if effort < 2 and kind in MUTABLE:
        return length(value) if kind in ("dict", "items") else None if kind == "object" else value.shape
    match kind:
        case "dict":
            pairs = list(islice(entries(value), _python_share(effort)))
            return length(value), _each([key for key, _ in pairs], 0), _each([v for _, v in pairs], effort)
        case "items":
            size, most = length(value), _python_share(effort)
            items = value[:: size // most + 1] if type(value) is list else list(islice(entries(value), most))
            return size, _each(items, effort)
        case "array":
            return value.shape, _array(value, effort)
        case "table" | "series":
            return value.shape, (_pandas if library_of(value) == "pandas" else _polars)(value, effort)
        case "object":
            stored = attributes(value)
            return tuple(stored), _each(list(stored.values()), effort)
        case "scalar":
            return hash(value)
        case "text" if type(value) is bytearray:
            return len(value), crc32(value[:: len(value) // QUICK + 1])
    return None


def _python_share(effort: int) -> int:
    return max(effort // 40, min(effort, 16))


def _each(items: list[Any], effort: int) -> object:
    if _PLAIN.issuperset(map(type, items)):
        return hash(tuple(items))
    items = items[:: len(items) // 200 + 1]
    share = effort // (4 * len(items))  # It shrinks at each level, which also ends a cycle.
    return tuple(fingerprint(item, share) for item in items)


def _array(array: Any, effort: int) -> object:
    if type(array).__name__ == "memmap":  # Reading it would be disk work.
        return None
    if array.dtype.hasobject:
        return _each(array.flat[:: array.size // _python_share(effort) + 1].tolist(), 0)
    most = max(effort * 8 // max(array.itemsize, 8), 1)
    if array.size <= most:
        return array.dtype.str, crc32(array.tobytes("A"))
    return array.dtype.str, crc32(array.flat[:: array.size // min(most, 2_000) | 1].tobytes())


def _pandas(value: Any, effort: int) -> object:
    """Its blocks are private, but the public ways to sample a frame are a hundred times slower."""
    labels = id(value.index), tuple(value.index.names)
    if value.ndim == 2 and value.shape[1] <= _python_share(effort):
        labels += (_each(value.columns.tolist(), 0),)  # type: ignore[assignment]
    blocks = value._mgr.blocks
    blocks = blocks[:: len(blocks) // min(effort // 8 + 1, MAX_COLUMNS) + 1]
    return labels, tuple(_block(block.values, effort // len(blocks) + 1) for block in blocks)


def _block(values: Any, effort: int) -> object:
    if kind_of(values) == "array":
        return _array(values, effort)
    if (arrow := getattr(values, "_pa_array", None)) is not None:
        buffers = [memoryview(b) for chunk in arrow.chunks[:4] for b in chunk.buffers() if b is not None]
        steps = (1 if len(b) <= 8 * effort else len(b) // min(effort, 2_000) for b in buffers)
        return tuple(crc32(buffer[::step].tobytes()) for buffer, step in zip(buffers, steps, strict=True))
    parts = (getattr(values, name, None) for name in ("_ndarray", "_data", "_mask"))
    return tuple(_array(part, effort) for part in parts if kind_of(part) == "array")


def _polars(value: Any, effort: int) -> object:
    if effort <= QUICK:
        return None
    frame = value.to_frame() if kind_of(value) == "series" else value[:, :MAX_COLUMNS]
    frame = frame[
        [name for name, dtype in frame.schema.items() if not (dtype.is_object() or dtype.is_nested())]
    ]
    if frame.height * frame.width > effort:
        frame = frame[:: frame.height // 500 + 1]
    return tuple(frame.columns), hash(tuple(frame.hash_rows().to_list()))
