"""What undo needs to know of a type: how one object is copied, compared with its copy, and put back."""

import sys
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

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
    """A copy is one level deep. The `parts` are copied in their own right, so every alias stays valid.

    As it stands, this class suits an object that never changes.
    """

    effort = 200
    """The time that one object takes to copy and compare, in items of a list."""

    def takes(self, value: Any) -> bool:
        """A subclass may hold state that the copy would miss."""
        return True

    def parts(self, value: Any) -> Collection[Any]:
        """The Python objects that it holds."""
        return ()

    def outline(self, value: Any) -> Outline:
        return Outline()

    def weigh(self, value: Any) -> Weights:
        return {id(value): sys.getsizeof(value)}

    def copy(self, value: Any) -> Any:
        """It must leave no trace that code could notice, such as a reference that forces a copy on write."""
        return None

    def same(self, value: Any, copy: Any) -> bool:
        return True

    def changed_columns(self, value: Any, copy: Any) -> list[str]:
        """Of a table. Only the rows that both have count."""
        return []

    def digest(self, value: Any) -> Hashable:
        """Tells whether `value` has changed, without keeping it alive."""
        return None

    def restore(self, value: Any, copy: Any) -> None:
        """All or nothing: if it raises, `value` is as it was. `copy` stays as it is."""
