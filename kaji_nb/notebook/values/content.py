"""What a record keeps of a value, to tell later that the data is no longer the same.

Records store these, so a change in what they return turns old answers stale.
"""

import enum
import hashlib
import math
from itertools import islice
from types import SimpleNamespace
from typing import Any

from kaji_nb.notebook.values.kinds import adapter_of, attempt, base_of, entries, kind_of, length, stored

ROOM = 20_000
"""How many of Python's own values are read. The rest is sampled."""
MAX_SORTED = 50_000
"""Of a larger set or dict only the size counts: no sample of one is free of its order."""
MAX_DEPTH = 20

_EXACT = (type(None), bool, int)


def shape_of(value: Any) -> str:
    """Its type and size, and none of its values. Empty, if it has no size."""
    return attempt(_shape, value, default="")


def content_digest(value: Any) -> bytes | None:
    """The same for equal data in any process, with floats to about nine digits. None for an unknown type."""
    plain = attempt(_plain, value, ROOM, MAX_DEPTH, default=None)
    return None if plain is None else _digest(plain)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _shape(value: Any) -> str:
    name, kind = type(value).__name__, kind_of(value)
    if kind in ("dict", "items"):
        return f"{name} {length(value)}"
    if kind not in ("table", "series", "array", "shaped"):
        return ""
    size = f"{name} {'x'.join(map(str, value.shape))}"
    return f"{size} {_digest(ascii(list(map(str, value.columns)))).hex()[:8]}" if kind == "table" else size


def _plain(value: Any, room: int, depth: int) -> str:
    cls = type(value)
    if cls in _EXACT:
        return hex(value) if cls is int else str(value)
    if cls is float:
        return f"{value + 0:.9g}" if math.isfinite(value) else str(value)  # Adding turns -0 into 0.
    kind = kind_of(value)
    if kind == "text":
        sample = base_of(value).__getitem__(value, slice(None, None, length(value) // (200 * room + 200) + 1))
        text = sample if isinstance(sample, str) else f"bytes {_digest(sample.decode('latin-1')).hex()}"
        return f"{length(value)}'{text}'"
    if kind == "scalar":
        return _scalar(value)
    if (adapter := adapter_of(value)) and (parts := adapter.sample(value, room)) is not None:
        return f"{kind}({','.join(_plain(part, 2 * max(room, 2), depth) for part in parts)})"
    if kind in ("dict", "items"):
        return _container(value, room, depth)
    if cls is SimpleNamespace or (hasattr(cls, "__dataclass_fields__") and cls.__dictoffset__):
        return cls.__name__ + _container(stored(value), room, depth)
    raise TypeError


def _scalar(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        return _plain(float(value) if value.dtype.kind == "f" else value.item(), 0, 0)
    if isinstance(value, complex):
        return f"{_plain(float(value.real), 0, 0)}+{_plain(float(value.imag), 0, 0)}j"
    return f"<{value.as_posix() if hasattr(value, 'as_posix') else value}>"


def _container(value: Any, room: int, depth: int) -> str:
    base, size = base_of(value), length(value)
    is_unordered = base in (dict, set, frozenset)
    if not (size and room and depth) or (is_unordered and size > min(MAX_SORTED, 3 * room)):
        return f"[{size}]"
    items = _in_order(value, room // size, depth - 1) if is_unordered else value
    first = next(entries(items))
    first = value[first] if base is dict else first
    share = 1 if kind_of(first) in ("scalar", "text") else 20
    step = -(-size // max(room // share, min(room, 20)))
    sample = list(islice(entries(items), 0, None, step)) if type(items) is not list else items[::step]
    each = room // len(sample) - 1 if room >= len(sample) else 0
    if base is dict:
        sample = [part for key in sample for part in (key, dict.__getitem__(value, key))]
    return (
        f"[{size}{'{' if is_unordered else ':'}{','.join(_plain(item, each, depth - 1) for item in sample)}]"
    )


def _in_order(value: Any, room: int, depth: int) -> list[Any]:
    """A set's items or a dict's keys, whatever order they came in."""
    keys = list(base_of(value).__iter__(value))
    if set(map(type, keys)) in ({str}, {int}):
        return sorted(keys)
    return sorted(keys, key=lambda key: _plain(key, max(room, 10), depth))
