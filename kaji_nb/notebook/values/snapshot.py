"""A variable's contents at one moment: found by walking it, then copied or boiled down to a digest."""

import enum
import re
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from operator import is_
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from kaji_nb.notebook.values.kinds import SCALARS, adapter_of, attempt, is_estimator, stored
from kaji_nb.runtime.tools import Tool

MAX_ITEMS = 5_000_000
MAX_CONTAINERS = 200_000
MAX_DIGESTED = 2 * 2**30

_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, Tool)
_CONSTANT = re.compile(
    r"(datetime|decimal|fractions|pathlib|re|uuid|zoneinfo)\.\w+|typing\.(?!Generic$|Protocol$)\w+"
    r"|builtins\.(range|slice)|numpy\.(generic|dtype|ufunc)|pandas\.(Index|NAType|Period)|polars\.(LazyFrame|Expr)"
)

Weights = dict[int, int]
"""Bytes by address, so that memory which two snapshots share counts once."""


@dataclass(frozen=True)
class Outline:
    """What may be said of a value. It holds none of its data."""

    shape: tuple[int, ...] = ()
    unit: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """Their types, by name."""


class Copier:
    """How one type is copied, compared with its copy, and put back in place.

    A copy is one level deep. What it holds is copied in its own right, so every alias stays valid.
    """

    def takes(self, value: Any) -> bool:
        """A subclass may hold state that the copy would miss."""
        return True

    def parts(self, value: Any) -> Collection[Any]:
        return ()

    def outline(self, value: Any) -> Outline:
        return Outline((len(value),), "item") if issubclass(type(value), (*BUILT_IN,)) else Outline()

    def weigh(self, value: Any) -> Weights:
        return {id(value): sys.getsizeof(value)}

    def copy(self, value: Any) -> Any:
        return list(self.parts(value))

    def same(self, value: Any, copy: Any) -> bool:
        parts = self.parts(value)
        return len(parts) == len(copy) and all(map(is_, parts, copy))

    def changed_columns(self, value: Any, copy: Any) -> list[str]:
        return []

    def digest(self, value: Any) -> Hashable:
        """Tells whether `value` has changed, without keeping it alive."""
        return identities(self.parts(value))

    def restore(self, value: Any, copy: Any) -> None:
        return None


class Items(Copier):
    def parts(self, value: Any) -> Collection[Any]:
        return value  # type: ignore[no-any-return]

    def restore(self, value: Any, copy: Any) -> None:
        value.clear()
        value.extend(copy)


class SetItems(Copier):
    def parts(self, value: Any) -> Collection[Any]:
        return sorted(value, key=id)  # A set's own order changes when it is filled again.

    def restore(self, value: Any, copy: Any) -> None:
        value.clear()
        value.update(copy)


class DictItems(Copier):
    def parts(self, value: Any) -> Collection[Any]:
        return [*chain.from_iterable(value.items())]

    def restore(self, value: Any, copy: Any) -> None:
        value.clear()
        for key, item in zip(copy[::2], copy[1::2], strict=True):
            value[key] = item


class Fields(DictItems):
    """An object whose attributes are all of its state: a dataclass, a `SimpleNamespace` or an estimator."""

    def parts(self, value: Any) -> Collection[Any]:
        return super().parts(vars(value))

    def restore(self, value: Any, copy: Any) -> None:
        super().restore(vars(value), copy)


class Compiled(Copier):
    """A compiled part of an estimator, such as a tree. Fitting makes a new one, and never changes it."""

    def weigh(self, value: Any) -> Weights:
        state = value.__getstate__()
        parts = state.values() if type(state) is dict else ()
        return {id(value): sys.getsizeof(value) + sum(getattr(part, "nbytes", 0) for part in parts)}


class Bytes(Copier):
    def copy(self, value: Any) -> Any:
        return bytes(value)

    def same(self, value: Any, copy: Any) -> bool:
        return bool(value == copy)

    def digest(self, value: Any) -> Hashable:
        return zlib.crc32(value)

    def restore(self, value: Any, copy: Any) -> None:
        value[:] = copy


def identities(parts: Collection[Any]) -> int:
    """An address can be used again, so the values of scalars count too."""
    return hash((tuple(map(id, parts)), tuple([part for part in parts if type(part) in SCALARS])))


COMPILED, FIELDS, ITEMS = Compiled(), Fields(), Items()
BUILT_IN: dict[type, Copier] = {
    **dict.fromkeys((list, deque, tuple, frozenset), ITEMS),
    **dict.fromkeys((dict, defaultdict, OrderedDict, Counter), DictItems()),
    set: SetItems(),
    bytearray: Bytes(),
}


class TooLarge(Exception):
    pass


def copier_of(value: Any) -> Copier | None:
    """Only its type is asked, because a proxy may do anything when it is touched."""
    cls = type(value)
    if copier := BUILT_IN.get(cls):
        return copier
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return ITEMS
    if isinstance(adapter := adapter_of(value), Copier):
        return adapter if adapter.takes(value) else None
    if issubclass(cls, _CODE) or is_handle(value):
        return None
    if str(cls.__module__).startswith("sklearn."):
        return BUILT_IN[dict] if issubclass(cls, dict) else FIELDS if cls.__dictoffset__ else COMPILED
    is_plain = cls is SimpleNamespace or hasattr(cls, "__dataclass_fields__") or is_estimator(cls)
    return FIELDS if is_plain and cls.__dictoffset__ else None


def is_handle(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("fileno", "cursor", "rollback", "fetchone"))


def outline(value: Any) -> Outline:
    with suppress(Exception):
        if copier := copier_of(value):
            return copier.outline(value)
    return Outline()


def survey(values: Iterable[Any], limit: int) -> tuple[list[tuple[Copier, Any]], list[Any], Weights]:
    """All that some values reach: what can be copied, what may change but cannot be, and its weights.

    Raises `TooLarge` past `limit` bytes, or where walking on would take long.
    """
    known, uncopyable, total, pending, seen = [], [], Weights(), list(values), set[int]()
    size = items = 0
    constant: dict[type, bool] = dict.fromkeys(SCALARS, True)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if copier := copier_of(value):
            known.append((copier, value))
            weights = copier.weigh(value)
            parts = copier.parts(value) if sum(weights.values()) <= limit else ()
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
            uncopyable.append(value)
            weights = _weigh_uncopyable(value)
        size += sum([weight for key, weight in weights.items() if key not in total])
        total.update(weights)
        if size > limit:
            raise TooLarge
        if len(seen) + len(pending) > MAX_CONTAINERS:
            raise TooLarge(f"it holds more than {MAX_CONTAINERS:,} containers and other objects")
    return known, uncopyable, total


def digest_of(values: list[Any]) -> int | None:
    """It changes when anything at all in `values` does. None, if they cannot be read through."""
    with suppress(Exception):  # Too large, or a library's type in a state that we do not know.
        known, uncopyable, _ = survey(values, MAX_DIGESTED)
        digests = [copier.digest(value) for copier, value in known]
        return hash((identities(values), *digests, *(identities(_public(value)) for value in uncopyable)))
    return None


@dataclass(slots=True)
class Copy:
    """What one object held, one level deep."""

    copier: Copier
    original: Any
    contents: Any
    moment: int = field(default_factory=count().__next__)

    def restore(self) -> None:
        self.copier.restore(self.original, self.contents)


class Snapshot:
    """Copies of all that can be reached from a value."""

    def __init__(self, value: Any, limit: int) -> None:
        known, uncopyable, weights = survey([value], limit)
        self.size = sum(weights.values())
        self.copies = [Copy(copier, each, copier.copy(each)) for copier, each in known]
        self.uncopyable = [(each, _public(each)) for each in uncopyable]

    def changed(self) -> tuple[list[Copy], bool]:
        """The copies that differ or cannot be compared, and whether an uncopyable part was seen to change."""
        copies = [c for c in self.copies if not attempt(c.copier.same, c.original, c.contents, default=False)]
        return copies, not all(ITEMS.same(_public(value), before) for value, before in self.uncopyable)


def _is_constant(cls: type) -> bool:
    names = (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
    return cls in SCALARS or issubclass(cls, (*_CODE, enum.Enum)) or any(map(_CONSTANT.fullmatch, names))


def _public(value: Any) -> list[Any]:
    """Enough to see that a model was fitted. Private attributes are often mere caches."""
    return [part for pair in stored(value).items() if not str(pair[0]).startswith("_") for part in pair]


def _weigh_uncopyable(value: Any) -> Weights:
    """A guess, from its own size and that of its attributes."""
    weights = {id(value): sys.getsizeof(value, 0)}
    for part in stored(value).values():
        if copier := copier_of(part):
            weights |= copier.weigh(part)
        elif type(part) in SCALARS:
            weights[id(part)] = sys.getsizeof(part)
    return weights
