"""A variable's contents at one moment: found by walking it, then copied or boiled down to a digest."""

import enum
import sys
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from kaji_nb.notebook.values.copies import (
    ARRAY,
    BUILT_IN,
    COMPILED,
    FIELDS,
    ITEMS,
    SCALARS,
    Kind,
    Outline,
    Weights,
    identities,
)
from kaji_nb.notebook.values.frames import PANDAS, POLARS
from kaji_nb.notebook.values.kinds import is_estimator
from kaji_nb.runtime.tools import Tool

MAX_ITEMS = 5_000_000
MAX_CONTAINERS = 200_000
MAX_DIGESTED = 2 * 2**30

_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, Tool)
_CONSTANT_MODULES = ("datetime", "decimal", "fractions", "pathlib", "re", "uuid", "zoneinfo", "typing")
_CONSTANT_NAMES = {
    "generic",
    "dtype",
    "ufunc",
    "Index",
    "NAType",
    "Period",
    "LazyFrame",
    "Expr",
    "range",
    "slice",
}


class TooLarge(Exception):
    pass


def kind_of(value: Any) -> Kind | None:
    """Only its type is asked, because a proxy may do anything when it is touched."""
    cls = type(value)
    if kind := BUILT_IN.get(cls):
        return kind
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return ITEMS
    if cls is _loaded("numpy", "ndarray"):
        return ARRAY
    if issubclass(cls, (_loaded("pandas", "DataFrame"), _loaded("pandas", "Series"))):
        return PANDAS
    if cls in (_loaded("polars", "DataFrame"), _loaded("polars", "Series")):
        types = [value.dtype] if len(value.shape) == 1 else value.dtypes
        return None if sys.modules["polars"].Object in types else POLARS
    if issubclass(cls, _CODE) or is_handle(value):
        return None
    if str(cls.__module__).startswith("sklearn."):
        return BUILT_IN[dict] if issubclass(cls, dict) else FIELDS if cls.__dictoffset__ else COMPILED
    is_plain = cls is SimpleNamespace or hasattr(cls, "__dataclass_fields__") or is_estimator(cls)
    return FIELDS if is_plain and cls.__dictoffset__ else None


def is_handle(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("fileno", "cursor", "rollback", "fetchone"))


def outline(value: Any) -> Outline:
    kind = kind_of(value)
    return kind.outline(value) if kind else Outline()


@dataclass
class Survey:
    """All that can be reached from some values through known types."""

    known: list[tuple[Kind, Any]] = field(default_factory=list)
    foreign: list[Any] = field(default_factory=list)
    """Objects that may change, and that we cannot copy."""
    weights: Weights = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(self.weights.values())


def survey(values: Iterable[Any], limit: int) -> Survey:
    """Raises `TooLarge` past `limit` bytes, or where walking on would take long."""
    found, pending, seen = Survey(), list(values), set[int]()
    size = items = 0
    constant: dict[type, bool] = dict.fromkeys(SCALARS, True)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if kind := kind_of(value):
            found.known.append((kind, value))
            weights = kind.weigh(value)
            parts = kind.parts(value) if sum(weights.values()) <= limit else ()
            if (items := items + len(parts)) > MAX_ITEMS:
                raise TooLarge(f"it holds more than {MAX_ITEMS:,} items")
            for cls in (types := set(map(type, parts))).difference(constant):
                constant[cls] = _is_constant(cls)
            if not types <= SCALARS:
                pending += [part for part in parts if not constant[type(part)]]
                parts = [part for part in parts if constant[type(part)]]
            if parts:
                weights[id(value)] += sum(map(sys.getsizeof, parts))
        elif _is_constant(type(value)):
            weights = {id(value): sys.getsizeof(value)} if type(value) in SCALARS else {}
        else:
            found.foreign.append(value)
            weights = _weigh_foreign(value)
        size += sum([weight for key, weight in weights.items() if key not in found.weights])
        found.weights.update(weights)
        if size > limit:
            raise TooLarge
        if len(seen) + len(pending) > MAX_CONTAINERS:
            raise TooLarge(f"it holds more than {MAX_CONTAINERS:,} containers and other objects")
    return found


class Fingerprint:
    """Tells whether anything in some values has changed, without keeping them alive."""

    def __init__(self, values: list[Any]) -> None:
        self.digest: int | None = None
        """None, if they cannot be read through."""
        self.reached = array("Q", map(id, values))
        with suppress(Exception):  # Too large, or a library's type in a state that we do not know.
            found = survey(values, MAX_DIGESTED)
            known = [kind.digest(value) for kind, value in found.known]
            foreign = [identities(_public(value)) for value in found.foreign]
            self.digest = hash((identities(values), *known, *foreign))
            self.reached = array("Q", [id(value) for _, value in found.known] + [*map(id, found.foreign)])

    def matches(self, values: list[Any]) -> bool:
        return self.digest is not None and self.digest == Fingerprint(values).digest


@dataclass(slots=True)
class Copy:
    kind: Kind
    original: Any
    contents: Any
    moment: int = field(default_factory=count().__next__)

    def restore(self) -> None:
        self.kind.restore(self.original, self.contents)


class Snapshot:
    def __init__(self, value: Any, limit: int) -> None:
        found = survey([value], limit)
        self.size = found.size
        self.copies = [Copy(kind, each, kind.copy(each)) for kind, each in found.known]
        self.foreign = [(each, _public(each)) for each in found.foreign]

    def changed(self) -> list[Copy]:
        return [copy for copy in self.copies if not copy.kind.same(copy.original, copy.contents)]

    def changed_foreign(self) -> list[Any]:
        return [value for value, before in self.foreign if not ITEMS.same(_public(value), before)]


def _loaded(module: str, name: str) -> type:
    return getattr(sys.modules.get(module), name, TooLarge)  # No value is of that type.


def _is_constant(cls: type) -> bool:
    return (
        cls in SCALARS
        or issubclass(cls, (*_CODE, enum.Enum))
        or any(
            (library := str(base.__module__).partition(".")[0]) in _CONSTANT_MODULES
            or (library in ("builtins", "numpy", "pandas", "polars") and base.__name__ in _CONSTANT_NAMES)
            for base in cls.__mro__
            if base.__name__ not in ("Generic", "Protocol")
        )
    )


def _attributes(value: Any) -> dict[str, Any]:
    with suppress(Exception):
        return dict(object.__getattribute__(value, "__dict__"))
    return {}


def _public(value: Any) -> list[Any]:
    """Enough to see that a model was fitted. Private attributes are often mere caches."""
    return [part for pair in _attributes(value).items() if not str(pair[0]).startswith("_") for part in pair]


def _weigh_foreign(value: Any) -> Weights:
    """A guess, from its own size and that of its attributes."""
    weights = {id(value): sys.getsizeof(value, 0)}
    for part in _attributes(value).values():
        if kind := kind_of(part):
            weights |= kind.weigh(part)
        elif type(part) in SCALARS:
            weights[id(part)] = sys.getsizeof(part)
    return weights
