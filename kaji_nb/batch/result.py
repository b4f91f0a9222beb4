"""What `map` returns."""

from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True, eq=False)
class Mapped:
    """Of a Dask collection, all three are lazy."""

    values: Any
    """In the order and the shape of the input. None where an item is missing or has failed."""
    errors: Any
    """A dict of a `KajiError` for each failed item, by its position, key or index label."""
    cost: Any
    """US dollars that this call spent, or None if a price is unknown."""

    def __repr__(self) -> str:
        if not isinstance(self.errors, dict):
            return "<Mapped: not computed yet>"
        return f"<Mapped: {len(self.values):,} values, {len(self.errors):,} errors>"

    def __iter__(self) -> NoReturn:
        """Else `frame["label"] = map(...)` would put this one object in every row."""
        raise TypeError("The result of `map` is not a column. Take its .values.")

    __len__ = __iter__

    def __bool__(self) -> bool:
        return True
