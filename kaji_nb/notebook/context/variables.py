"""The list of variables: which have changed, and which of those get a line when not all can."""

import re
import sys
from collections.abc import Collection
from itertools import islice
from math import prod
from typing import Any
from zlib import crc32

from kaji_nb.notebook.values.kinds import (
    QUICK,
    SCALARS,
    adapter_of,
    attempt,
    attributes,
    entries,
    item_share,
    kind_of,
    length,
)
from kaji_nb.notebook.values.text import listed

MUTABLE = ("table", "series", "array", "dict", "items", "object")
CHECKS = ((QUICK, 300), (200_000, 16))
"""To find changes in place: how many numbers of a value are read, and of how many variables."""

_NOTATIONS = ("typing", "typing_extensions", "__future__")
_RANKS = {"table": 0, "database": 0, "lazy": 0, "series": 1, "array": 1, "shaped": 1}


Mark = tuple[int, ...]
"""A variable as it was at a turn: its fingerprints, from the roughest to the closest that was taken."""


def differs(now: Mark, before: Mark) -> bool:
    return any(a != b for a, b in zip(now, before, strict=False))


def ranked(variables: dict[str, Any], asked: Collection[str] = (), used: Collection[str] = ()) -> list[str]:
    """Those in the prompt, those in recent cells, data, and the rest. Among equals, the newest first."""

    def rank(name: str) -> tuple[int, ...]:
        kind = kind_of(value := variables[name])
        magnitude = attempt(lambda: len(str(prod(value.shape))), default=0) if kind == "table" else 0
        return name not in asked, name not in used, _RANKS.get(kind, 2), -magnitude

    newest_first = reversed(variables)
    return sorted(newest_first, key=rank)


def marks(variables: dict[str, Any]) -> dict[str, Mark]:
    """The order ignores the prompt, so that the same variables are checked closely from turn to turn."""
    found: dict[str, Mark] = {name: (_fingerprint(value, 0),) for name, value in variables.items()}
    mutable = [name for name in ranked(variables) if kind_of(variables[name]) in MUTABLE]
    for effort, most in CHECKS:
        for name in mutable[:most]:
            found[name] += (_fingerprint(variables[name], effort),)
    return found


def _fingerprint(value: Any, effort: int) -> int:
    """It keeps no reference. What is larger than `effort` is sampled, so a small change can go unseen."""
    if type(type(value)) is type and type(value) in SCALARS:
        return hash((type(value), value, value == -1 if type(value) is int else 0))  # -1 hashes as -2 does.
    return hash((id(value), id(type(value)), attempt(_contents, value, effort, default=None)))


def _contents(value: Any, effort: int) -> object:
    kind = kind_of(value)
    if effort < 2 and kind in MUTABLE:
        return length(value) if kind in ("dict", "items") else None if kind == "object" else value.shape
    if kind != "object" and (adapter := adapter_of(value)):
        shape = value.shape if kind in MUTABLE else None
        return shape, adapter.fingerprint(value, effort, lambda items: _hash_items(items, 0))
    match kind:
        case "dict":
            pairs = list(islice(entries(value), item_share(effort)))
            keys, items = [key for key, _ in pairs], [item for _, item in pairs]
            return length(value), _hash_items(keys, 0), _hash_items(items, effort)
        case "items":
            size, most = length(value), item_share(effort)
            items = value[:: size // most + 1] if type(value) is list else list(islice(entries(value), most))
            return size, _hash_items(items, effort)
        case "object":
            stored = attributes(value)
            return tuple(stored), _hash_items(list(stored.values()), effort)
        case "scalar":
            return hash(value)
        case "text" if type(value) is bytearray:
            return len(value), crc32(value[:: len(value) // QUICK + 1])
    return None


def _hash_items(items: list[Any], effort: int) -> object:
    if SCALARS.issuperset(map(type, items)):
        return hash(tuple(items))
    items = items[:: len(items) // 200 + 1]
    share = effort // (4 * len(items))  # It shrinks at each level, which also ends a cycle.
    return tuple(_fingerprint(item, share) for item in items)


def is_import(value: Any) -> bool:
    kind = kind_of(value)
    if kind == "object" and attempt(lambda: type(value).__module__, default="") in _NOTATIONS:
        return not hasattr(value, "__args__")  # `Literal` is imported, and `Literal["a"]` is the user's.
    if kind not in ("function", "class"):
        return kind == "module"
    made_here = type(value).__name__ in ("partial", "method")
    return not made_here and attempt(lambda: value.__module__, default=None) != "__main__"


def imports(variables: dict[str, Any], room: int) -> str:
    def spelled(name: str, value: Any) -> str:
        origin = vars(value).get("__name__", name) if kind_of(value) == "module" else name
        origin = origin if origin in sys.modules else name
        return (name if origin == name else f"{origin} as {name}") + _version(value)

    modules_first = sorted(variables.items(), key=lambda pair: kind_of(pair[1]) != "module")
    return "Imported: " + listed((spelled(*pair) for pair in modules_first), len(variables), room - 10)


def _version(value: Any) -> str:
    """A model writes other code for pandas 3 than for pandas 1."""
    library = str(vars(value).get("__name__")).partition(".")[0] if kind_of(value) == "module" else ""
    if library in sys.stdlib_module_names or library not in sys.modules:
        return ""
    found = re.match(r"\d+\.\d+", attempt(lambda: str(vars(sys.modules[library])["__version__"]), default=""))
    return f" ({found[0]})" if found else ""
