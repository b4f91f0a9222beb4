"""A short and safe `repr`. An unknown class's is never called: it may be slow or broken, or run a query."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from kaji_nb.core.keys import MASK
from kaji_nb.core.text import clip
from kaji_nb.notebook.values.kinds import attempt, attributes, base_of, entries, kind_of, length, library_of
from kaji_nb.notebook.values.secrets import Secrets, secret_name, secret_pair
from kaji_nb.notebook.values.summaries.custom import custom_summary
from kaji_nb.notebook.values.summaries.schema import schema
from kaji_nb.notebook.values.text import MARGIN, listed

MAX_DEPTH = 3
MAX_ITEMS = 50


def preview(value: Any, room: int, secrets: Secrets, depth: int = MAX_DEPTH) -> str:
    room = max(room, 20)
    return clip(attempt(_preview, value, room, secrets, depth, default=f"<{type(value).__name__}>"), room)


def named_preview(name: object, value: Any, room: int, secrets: Secrets, depth: int = MAX_DEPTH) -> str:
    """The preview of what a key, an attribute or a column holds."""
    name = name.decode("latin-1") if type(name) is bytes else name
    if isinstance(name, str) and value is not None and secret_pair(name, value if type(value) is str else ""):
        return MASK
    return preview(value, room, secrets, depth)


def _preview(value: Any, room: int, secrets: Secrets, depth: int) -> str:
    if custom := custom_summary(value):
        return f"<{secrets.mask(custom[: room + MARGIN]).splitlines()[0]}>"
    name = type(value).__name__
    match kind_of(value):
        case "scalar":
            return _scalar(value, secrets)
        case "text":
            return _text(value, room, secrets)
        case "dict" | "items" if depth:
            return _container(value, room, secrets, depth - 1)
        case "array" if depth and value.size <= MAX_ITEMS and value.dtype.kind in "biufOU":
            return f"array({preview(value.tolist(), room - 7, secrets, depth)})"
        case "object" if depth and (stored := attributes(value)):
            return _fields(name, stored, room, secrets, depth - 1)
        case "function" | "class":
            return f"<{name} {value.__name__}>"
    return f"<{secrets.mask(schema(value, room - 2))}>"


def _scalar(value: Any, secrets: Secrets) -> str:
    library = library_of(value)
    if isinstance(value, int) and int.bit_length(value) > 1_000:
        return f"<an integer of {int.bit_length(value):,} bits>"
    if library == "enum" or (library == "builtins" and type(value).__module__ != "builtins"):
        return f"{type(value).__name__}.{value.name}" if hasattr(value, "_name_") else repr(value.real)
    if library in ("builtins", "numpy", "datetime", "pandas"):
        return str(value)
    return secrets.mask(repr(value))


def _text(value: Any, room: int, secrets: Secrets) -> str:
    start = base_of(value).__getitem__(value, slice(room + MARGIN))
    prefix, text = ("", start) if isinstance(start, str) else ("b", start.decode("latin-1"))
    shown = prefix + (ascii if prefix else repr)(secrets.mask(text))
    if len(shown) <= room and len(start) == length(value):
        return shown
    note = f"… (length {length(value):,})"
    return shown[: max(room - len(note), 8)] + note


def _container(value: Any, room: int, secrets: Secrets, depth: int) -> str:
    base, size = base_of(value), length(value)
    each = max(room // min(size or 1, 3) - 10, 40) if size > 1 else room - 24
    items = list(islice(entries(value), MAX_ITEMS))
    if base is tuple and type(fields := getattr(type(value), "_fields", None)) is tuple:
        return _fields(type(value).__name__, dict(zip(fields, items, strict=False)), room, secrets, depth)

    def pieces() -> Iterator[str]:
        if base is dict:
            for key, item in items:
                yield f"{preview(key, 60, secrets, 1)}: {named_preview(key, item, each, secrets, depth)}"
        elif size == 2 and type(items[0]) is str and secret_name(items[0]):  # A header, or one of items().
            yield from (preview(items[0], 60, secrets), MASK)
        else:
            yield from (preview(item, each, secrets, depth) for item in items)

    opening, closing = "{}" if base in (dict, set, frozenset) else "()" if base is tuple else "[]"
    return opening + listed(pieces(), size, room - 2) + closing


def _fields(name: str, stored: dict[str, Any], room: int, secrets: Secrets, depth: int) -> str:
    each = max(room // 4, 40)
    pieces = (f"{key}={named_preview(key, item, each, secrets, depth)}" for key, item in stored.items())
    return f"{name}({listed(pieces, len(stored), room - len(name) - 2)})"
