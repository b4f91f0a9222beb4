"""Python's own mappings and types."""

from collections import ChainMap
from collections.abc import Iterator
from itertools import islice
from types import MappingProxyType
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip
from kaji_nb.notebook.values.kinds import Adapter, stored
from kaji_nb.notebook.values.summaries import MAX_ITEMS, PREVIEW, named_preview, preview
from kaji_nb.notebook.values.text import listed


class AnyMapping(Adapter):
    """Looking a key up may read a file, so a value is shown only if the mapping has it at hand."""

    kind = "object"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"{type(value).__name__}, a mapping of length {len(value):,}"

    def remark(self, value: Any, secrets: Secrets) -> str:
        return _items(value, PREVIEW, secrets)

    def summary(self, value: Any, room: int, secrets: Secrets) -> list[str]:
        return [self.schema(value, room, 0) + _items(value, room - 150, secrets)]


class Notation(Adapter):
    """Such as `Literal["a", "b"]` or `list[int] | None`."""

    kind = "object"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return "a type"

    def remark(self, value: Any, secrets: Secrets) -> str:
        return f" = {clip(_spelled(value, secrets), 8 * PREVIEW)}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> list[str]:
        return [f"a type = {_spelled(value, secrets)}"]


class Enumeration(Adapter):
    kind = "class"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"an enum of {len(value.__members__):,} members"

    def remark(self, value: Any, secrets: Secrets) -> str:
        return f": {_members(value, 8 * PREVIEW, secrets)}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield f"{self.schema(value, room, 0)}: {_members(value, room - 100, secrets)}"


def _items(mapping: Any, room: int, secrets: Secrets) -> str:
    keys = list(islice(mapping, MAX_ITEMS))
    own = list(stored(mapping, 2).values())  # Beside other state, a dict may be a mere index.
    is_wrapper = len(own) == 1 and type(own[0]) is dict and all(key in own[0] for key in keys)
    held = own[0] if is_wrapper else mapping
    if not (is_wrapper or type(mapping) in (MappingProxyType, ChainMap)):
        return f", keys: {listed((preview(key, 60, secrets, 1) for key in keys), len(mapping), room)}"
    pairs = (
        f"{preview(k, 60, secrets, 1)}: {named_preview(k, held[k], room // 3, secrets, 2)}" for k in keys
    )
    return f" = {{{listed(pairs, len(mapping), room)}}}"


def _spelled(notation: Any, secrets: Secrets) -> str:
    return secrets.mask(repr(getattr(notation, "__value__", notation) if _is_alias(notation) else notation))


def _is_alias(notation: Any) -> bool:
    return type(notation).__name__ == "TypeAliasType"


def _members(enumeration: Any, room: int, secrets: Secrets) -> str:
    members = enumeration.__members__
    pairs = (
        f"{name} = {named_preview(name, each._value_, 60, secrets, 1)}" for name, each in members.items()
    )
    return listed(pairs, len(members), room)


_NOTATIONS = "typing._GenericAlias typing.Union typing.TypeAliasType types.GenericAlias types.UnionType"
MAPPING = AnyMapping()
CLASSES = {"enum.EnumType": Enumeration(), **dict.fromkeys(_NOTATIONS.split(), Notation())}
