"""A variable's contents at one moment: found by walking it, then copied or boiled down to a digest.

The walk takes all containers of one type and level together, so that its loops run in C.
"""

import enum
import re
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate, chain, compress, count, pairwise
from operator import iadd, is_
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from kaji_nb.notebook.values.copier import Copier, Outline, Weights
from kaji_nb.notebook.values.kinds import SCALARS, adapter_of, attempt, is_estimator, stored
from kaji_nb.runtime.tools import Tool

MAX_EFFORT = 3_800_000
"""In items of a list, and about 0.3 s. It is no clock, so that every run skips the same."""
MAX_DIGESTED = 2 * 2**30
SMALL = 2**22
"""So few bytes are taken without asking how many are free."""

OVER_BUDGET = "it did not fit in Kaji.undo_memory"
NO_MEMORY = "too little memory is free"
TOO_SLOW = "it holds too many items to copy quickly"

next_moment = count().__next__

_CODE = (ModuleType, type, FunctionType, BuiltinFunctionType, Tool)
_CONSTANT = re.compile(
    r"(datetime|decimal|fractions|pathlib|re|uuid|zoneinfo)\.\w+|typing\.(?!Generic$|Protocol$)\w+"
    r"|builtins\.(range|slice)|numpy\.(generic|dtype|ufunc)"
    r"|pandas\.(Index|NAType|Period)|polars\.(LazyFrame|Expr)"
)

Streams = list[list[Any]]
"""What some containers hold, end to end: their items, or their keys and then their values."""


class Items(Copier):
    """Lists and their like. The methods in the plural take many containers of one type."""

    effort = 12
    item_effort = 1

    def sizes(self, values: list[Any]) -> list[int]:
        return list(map(len, values))

    def streams(self, values: list[Any]) -> Streams:
        return [reduce(iadd, values, [])]

    def outline(self, value: Any) -> Outline:
        return Outline((len(value),), "item")

    def copy(self, value: Any) -> Streams:
        return self.streams([value])

    def restore(self, value: Any, copy: Streams) -> None:
        if type(value) is list:
            value[:] = copy[0]
        else:
            _refill(value, deque.extend, copy[0], list(value))


class SetItems(Items):
    item_effort = 5

    def streams(self, values: list[Any]) -> Streams:
        """By address: a set's own order changes when it is filled again."""
        return super().streams(list(map(partial(sorted, key=object.__hash__), values)))

    def restore(self, value: Any, copy: Streams) -> None:
        _refill(value, set.update, set(copy[0]), set(value))


class DictItems(Items):
    item_effort = 2

    def streams(self, values: list[Any]) -> Streams:
        return [reduce(iadd, each, []) for each in (values, map(type(values[0]).values, values))]

    def restore(self, value: Any, copy: Streams) -> None:
        cls: Any = OrderedDict if type(value) is OrderedDict else dict  # A `Counter` would add up.
        _refill(value, cls.update, dict(zip(*copy, strict=True)), dict(value))


class Fields(DictItems):
    """An object whose attributes are all of its state: a dataclass, a `SimpleNamespace` or an estimator."""

    effort = 20

    def sizes(self, values: list[Any]) -> list[int]:
        return super().sizes(list(map(vars, values)))

    def streams(self, values: list[Any]) -> Streams:
        return super().streams(list(map(vars, values)))

    def outline(self, value: Any) -> Outline:
        return Outline()

    def restore(self, value: Any, copy: Streams) -> None:
        super().restore(vars(value), copy)


def _refill(container: Any, fill: Callable[[Any, Any], None], wanted: Any, present: Any) -> None:
    try:
        container.clear()
        fill(container, wanted)
    except BaseException:
        del wanted  # Which makes room.
        container.clear()
        fill(container, present)
        raise


class Compiled(Copier):
    """A compiled part of an estimator, such as a tree. Fitting makes a new one, and never changes it."""

    def weigh(self, value: Any) -> Weights:
        state = value.__getstate__()
        parts = state.values() if type(state) is dict else ()
        return {id(value): sys.getsizeof(value) + sum(getattr(part, "nbytes", 0) for part in parts)}


class Bytes(Copier):
    def outline(self, value: Any) -> Outline:
        return Outline((len(value),), "item")

    def copy(self, value: Any) -> Any:
        return bytearray(value)

    def same(self, value: Any, copy: Any) -> bool:
        return bool(value == copy)

    def digest(self, value: Any) -> Hashable:
        return zlib.crc32(value)

    def restore(self, value: Any, copy: Any) -> None:
        value[:] = copy


BUILT_IN: dict[type, Copier] = {
    **dict.fromkeys((list, deque, tuple, frozenset), Items()),
    **dict.fromkeys((dict, defaultdict, OrderedDict, Counter), DictItems()),
    set: SetItems(),
    bytearray: Bytes(),
}


def copier_of(value: Any) -> Copier | None:
    """Only its type is asked, because a proxy may do anything when it is touched."""
    cls = type(value)
    if copier := BUILT_IN.get(tuple if issubclass(cls, tuple) and hasattr(cls, "_fields") else cls):
        return copier
    if isinstance(adapter := adapter_of(value), Copier):
        return adapter
    if issubclass(cls, _CODE) or is_handle(value):
        return None
    if str(cls.__module__).startswith("sklearn."):
        return BUILT_IN[dict] if issubclass(cls, dict) else Fields() if cls.__dictoffset__ else Compiled()
    is_plain = cls is SimpleNamespace or hasattr(cls, "__dataclass_fields__") or is_estimator(cls)
    return Fields() if is_plain and cls.__dictoffset__ else None


def is_handle(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("fileno", "cursor", "rollback", "fetchone"))


def outline(value: Any) -> Outline:
    def find() -> Outline:
        copier = copier_of(value)
        return (
            copier.outline(value)
            if copier and (type(value) in BUILT_IN or copier.takes(value))
            else Outline()
        )

    return attempt(find, default=Outline())


@dataclass
class Allowance:
    """What the copies of one call may still take."""

    size: int
    effort: int = MAX_EFFORT
    is_memory: bool = True
    """The bytes will really be taken, so they must be free."""
    _taken: int = 0

    def refusal(self, size: int, effort: int = 0) -> str:
        """Why there is no room for so much. If there is, it is taken, and this is empty."""
        if self._taken + size > self.size:
            return OVER_BUDGET
        if self.is_memory and self._taken + size > SMALL and self._taken + size > self._spare:
            return NO_MEMORY
        if effort > self.effort:
            return TOO_SLOW
        self._taken, self.effort = self._taken + size, self.effort - effort
        return ""

    @cached_property
    def _spare(self) -> int:
        from kaji_nb.notebook.values.memory import free_memory

        return free_memory() // 4  # The code needs room of its own, often several times its data.


@dataclass(slots=True)
class Copy:
    """What one object held, one level deep."""

    copier: Copier
    original: Any
    contents: Any
    moment: int


class Containers:
    """Containers of one type, and what they held."""

    def __init__(self, copier: Items, values: list[Any], sizes: list[int]) -> None:
        self.copier, self.values, self.sizes = copier, values, sizes
        self.streams = copier.streams(values)

    def changed(self, moment: int) -> Iterator[Copy]:
        sizes, streams = self.copier.sizes(self.values), self.copier.streams(self.values)
        if sizes == self.sizes and all(map(identical, streams, self.streams)):
            return
        spans = (pairwise(accumulate(each, initial=0)) for each in (self.sizes, sizes))
        for value, (start, end), (start_now, end_now) in zip(self.values, *spans, strict=True):
            held = [stream[start:end] for stream in self.streams]
            if not all(map(identical, held, [stream[start_now:end_now] for stream in streams])):
                yield Copy(self.copier, value, held, moment)


class Survey:
    """What some values reach through known types, level by level, as far as the allowance goes."""

    def __init__(self, values: list[Any], allowance: Allowance) -> None:
        self.containers: list[Containers] = []
        self.others: list[tuple[Copier, Any]] = []
        self.uncopyable: list[Any] = []
        self.weights: Weights = {}
        """Estimates, also of what was skipped."""
        self.gap = ""
        """Why something was skipped."""
        self._allowance = allowance
        self._pending = deque[Collection[Any]]([values])
        self._seen, can_change = set[int](), dict.fromkeys(SCALARS, False)
        while self._pending:
            for group in _by_type(self._pending.popleft(), can_change):
                self._visit(list(group))

    def _visit(self, group: list[Any]) -> None:
        copier = copier_of(group[0])
        if not self._fits(0, len(group) * (copier.effort if copier else 40)):
            self.weights[id(group[0])] = _estimate(group, lambda value: sum(_weigh(value).values()))
        elif (group := self._unseen(group)) and isinstance(copier, Items):
            self._visit_containers(copier, group)
        else:
            for value in group:
                self.weights |= (weights := _weigh(value))
                if not (copier and copier.takes(value)):
                    self.uncopyable.append(value)
                elif self._fits(sum(weights.values()), 0):
                    self.others.append((copier, value))
                    if len(parts := copier.parts(value)) and self._fits(0, len(parts)):
                        self._pending.append(parts)

    def _unseen(self, group: list[Any]) -> list[Any]:
        found = dict(zip(map(object.__hash__, group), group, strict=True))  # `id` is audited, and slower.
        for address in self._seen.intersection(found):
            del found[address]
        self._seen.update(found)
        return list(found.values())

    def _visit_containers(self, copier: Items, group: list[Any]) -> None:
        effort = sum(sizes := copier.sizes(group)) * copier.item_effort
        size = _estimate(group, sys.getsizeof)
        if self._fits(8 * effort, effort + 200):
            self.containers.append(containers := Containers(copier, group, sizes))
            self._pending.append(parts := containers.streams[-1])
            size += _estimate(parts, _own_size)
        else:
            size += 32 * effort
        self.weights[id(group[0])] = size

    def _fits(self, size: int, effort: int) -> bool:
        refusal = self._allowance.refusal(size, effort)
        self.gap = self.gap or refusal
        return not refusal


class Snapshot:
    """Copies of what a survey found."""

    def __init__(self, survey: Survey) -> None:
        self._moment, self._containers = next_moment(), survey.containers
        self.copies = [Copy(copier, each, copier.copy(each), self._moment) for copier, each in survey.others]
        self._uncopyable = [(each, _public(each)) for each in survey.uncopyable]

    @cached_property
    def changed(self) -> tuple[list[Copy], bool]:
        """The copies that differ or cannot be compared, and whether an uncopyable part was seen to change."""
        copies = [c for c in self.copies if not attempt(c.copier.same, c.original, c.contents, default=False)]
        copies += chain.from_iterable(each.changed(self._moment) for each in self._containers)
        return copies, not all(identical(_public(value), before) for value, before in self._uncopyable)


def weights_of(values: list[Any]) -> Weights:
    """An estimate of the memory that they keep in use."""
    weights = Survey(values, Allowance(sys.maxsize, MAX_EFFORT // 4, is_memory=False)).weights
    weights |= {id(value): _own_size(value) for value in values if type(value) in SCALARS}
    # Many small objects count as one, so that adding up all turns stays quick.
    return weights if len(weights) <= 1_000 else {id(values[0]): sum(weights.values())}


def digest_of(values: list[Any]) -> tuple[int, bool]:
    """A number that changes when `values` do, and whether it is sure to."""
    found = Survey(values, Allowance(MAX_DIGESTED, is_memory=False))
    digests = [identities(values), *(copier.digest(value) for copier, value in found.others)]
    digests += [(tuple(each.sizes), *map(identities, each.streams)) for each in found.containers]
    digests += [identities(_public(value)) for value in found.uncopyable]
    return hash(tuple(digests)), not (found.gap or found.uncopyable)


def identical(ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(map(is_, ours, theirs))


def identities(parts: list[Any]) -> int:
    """An address can be used again, so the values of scalars count too."""
    scalars = compress(parts, map(SCALARS.__contains__, map(type, parts)))
    return hash((tuple(map(object.__hash__, parts)), tuple(scalars)))


def _by_type(parts: Collection[Any], can_change: dict[type, bool]) -> Iterable[Collection[Any]]:
    """Those that can change."""
    types = set(map(type, parts))
    can_change.update({cls: not _is_constant(cls) for cls in types if cls not in can_change})
    if not (wanted := {cls for cls in types if can_change[cls]}) or len(types) == 1:
        return [parts] if wanted else []
    groups = defaultdict(list)
    for part in compress(parts, map(wanted.__contains__, map(type, parts))):
        groups[type(part)].append(part)
    return groups.values()


def _is_constant(cls: type) -> bool:
    names = (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
    return cls is object or issubclass(cls, (*_CODE, enum.Enum)) or any(map(_CONSTANT.fullmatch, names))


def _public(value: Any) -> list[Any]:
    """Enough to see that a model was fitted. Private attributes are often mere caches."""
    return [part for pair in stored(value).items() if not str(pair[0]).startswith("_") for part in pair]


def _estimate(values: list[Any], size_of: Callable[[Any], int]) -> int:
    sample = values[:: len(values) // 500 + 1]
    return sum(map(size_of, sample)) * len(values) // max(len(sample), 1)


def _own_size(value: Any) -> int:
    return sys.getsizeof(value) if type(value) in SCALARS else 0


def _weigh(value: Any) -> Weights:
    """Of an unknown object it is a guess, from its own size and that of its attributes."""
    if (copier := copier_of(value)) and copier.takes(value):
        return copier.weigh(value)
    weights = {id(value): sys.getsizeof(value, 0)}
    for part in stored(value).values():
        weights |= copier.weigh(part) if (copier := copier_of(part)) else {id(part): _own_size(part)}
    return weights
