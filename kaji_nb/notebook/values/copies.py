"""The types that are known to copy safely, and how each is compared and put back in place."""

import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from itertools import chain
from operator import is_
from types import NoneType
from typing import Any

SCALARS = frozenset({NoneType, bool, int, float, complex, str, bytes})

Weights = dict[int, int]
"""Bytes by address, so that memory which two snapshots share counts once."""


@dataclass(frozen=True)
class Outline:
    """What may be said of a value. It holds none of its data."""

    shape: tuple[int, ...] = ()
    unit: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """Their types, by name."""


class Kind:
    """A copy is one level deep. What it holds is copied in its own right, so every alias stays valid."""

    def parts(self, value: Any) -> Collection[Any]:
        return ()

    def outline(self, value: Any) -> Outline:
        return Outline((len(value),), "item")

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
        value.clear()
        value.extend(copy)


class Items(Kind):
    def parts(self, value: Any) -> Collection[Any]:
        return value  # type: ignore[no-any-return]


class Members(Kind):
    def parts(self, value: Any) -> Collection[Any]:
        return sorted(value, key=id)  # A set's own order changes when it is filled again.

    def restore(self, value: Any, copy: Any) -> None:
        value.clear()
        value.update(copy)


class Pairs(Kind):
    def parts(self, value: Any) -> Collection[Any]:
        return [*chain.from_iterable(value.items())]

    def restore(self, value: Any, copy: Any) -> None:
        value.clear()
        for key, item in zip(copy[::2], copy[1::2], strict=True):
            value[key] = item


class Fields(Pairs):
    """An object whose attributes are all of its state: a dataclass, a `SimpleNamespace` or an estimator."""

    def parts(self, value: Any) -> Collection[Any]:
        return super().parts(vars(value))

    def outline(self, value: Any) -> Outline:
        return Outline()

    def restore(self, value: Any, copy: Any) -> None:
        super().restore(vars(value), copy)


class Compiled(Kind):
    """A compiled part of an estimator, such as a tree. Fitting makes a new one, and never changes it."""

    def outline(self, value: Any) -> Outline:
        return Outline()

    def weigh(self, value: Any) -> Weights:
        state = value.__getstate__()
        parts = state.values() if type(state) is dict else ()
        return {id(value): sys.getsizeof(value) + sum(getattr(part, "nbytes", 0) for part in parts)}

    def restore(self, value: Any, copy: Any) -> None:
        pass


class Bytes(Kind):
    def copy(self, value: Any) -> Any:
        return bytes(value)

    def same(self, value: Any, copy: Any) -> bool:
        return bool(value == copy)

    def digest(self, value: Any) -> Hashable:
        return zlib.crc32(value)

    def restore(self, value: Any, copy: Any) -> None:
        value[:] = copy


class Array(Kind):
    def parts(self, value: Any) -> Collection[Any]:
        return list(value.flat) if value.dtype.kind == "O" else ()

    def outline(self, value: Any) -> Outline:
        return Outline(value.shape)

    def weigh(self, value: Any) -> Weights:
        return {id(value): value.nbytes}

    def copy(self, value: Any) -> Any:
        return value.copy(order="K")

    def same(self, value: Any, copy: Any) -> bool:
        return self.digest(value) == self.digest(copy)

    def digest(self, value: Any) -> Hashable:
        return value.shape, str(value.dtype), checksum(value)

    def restore(self, value: Any, copy: Any) -> None:
        if value.shape != copy.shape:
            value.resize(copy.shape)  # It refuses where a view could be left pointing at freed memory.
        sys.modules["numpy"].copyto(value, copy, casting="no")


def identities(parts: Collection[Any]) -> int:
    """An address can be used again, so the values of scalars count too."""
    return hash((tuple(map(id, parts)), tuple([part for part in parts if type(part) in SCALARS])))


def checksum(array: Any) -> int:
    """Of a numpy array's contents, whatever their layout, and in little memory."""
    if array.dtype.kind == "O":
        return identities(array.ravel().tolist())
    if array.dtype.hasobject:  # Records with objects in them, or strings of any length.
        return hash(tuple(map(repr, array.ravel().tolist())))
    if array.dtype.names:  # The padding between fields holds anything.
        return hash(tuple(checksum(array[name]) for name in array.dtype.names))
    flags = ["external_loop", "buffered", "zerosize_ok"]
    total = 0
    for piece in sys.modules["numpy"].nditer(array, flags, order="C", buffersize=2**16):
        total = zlib.crc32(piece.tobytes(), total)
    return total


ARRAY, COMPILED, FIELDS, ITEMS = Array(), Compiled(), Fields(), Items()
BUILT_IN: dict[type, Kind] = {
    **dict.fromkeys((list, deque, tuple, frozenset), ITEMS),
    **dict.fromkeys((dict, defaultdict, OrderedDict, Counter), Pairs()),
    set: Members(),
    bytearray: Bytes(),
}
