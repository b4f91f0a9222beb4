"""What one turn did to one variable."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.values.copier import Weights
from kaji_nb.notebook.values.kinds import SCALARS, attempt
from kaji_nb.notebook.values.snapshot import Copy, copier_of, digest_of

UNBOUND: Any = object()


@dataclass(eq=False)
class VariableChange(Change):
    namespace: dict[str, Any]
    name: str
    before: Any
    before_weights: Weights = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)
    """Of all that was changed in place."""
    copy_weights: Weights = field(default_factory=dict)
    _after: tuple[int, bool] | None = None
    _after_reference: Callable[[], Any] | None = None
    _after_id: int = 0

    @property
    def created(self) -> bool:
        return self.before is UNBOUND

    @property
    def current(self) -> Any:
        return self.namespace.get(self.name, UNBOUND)

    @property
    def is_same_object(self) -> bool:
        """As the turn left. For a number or a text that says nothing: equal ones are often one object."""
        value = self.current
        return id(value) == self._after_id and value is not UNBOUND and type(value) not in SCALARS

    def settle(self) -> None:
        """Note how the turn leaves it, without keeping its new value alive."""
        self._after, value = self._digest(), self.current
        self._after_id = id(value)
        # Only where the digest says little: an array with even a weak reference cannot be resized.
        is_unknown = type(value).__weakrefoffset__ and not attempt(copier_of, value, default=None)
        self._after_reference = weakref.ref(value) if is_unknown else None

    def _digest(self) -> tuple[int, bool] | None:
        """Also of what was changed in place, which may no longer be part of the variable."""
        values = [self.current, *(copy.original for copy in self.copies if not self.created)]
        return attempt(digest_of, values, default=None)

    def weights(self) -> Weights:
        """The old value costs nothing while the variable still holds it."""
        return self.copy_weights if self.current is self.before else self.most()

    def most(self) -> Weights:
        return self.copy_weights | self.before_weights

    def release(self) -> None:
        self.before = UNBOUND if self.created else None
        self.copies, self.copy_weights, self.before_weights = [], {}, {}

    def disturbed(self) -> bool | None:
        if self.reverted or (self.current is self.before and (self.created or not self.copies)):
            return False  # Nothing is left to overwrite.
        if self._after_reference and self._after_reference() is not self.current:
            return True
        if self._after is None or self._after != self._digest():
            return True
        return False if self._after[1] else None

    def revert(self) -> None:
        try:
            with ExitStack() as way_forward:
                for copy in reversed(self.copies[1:]):
                    newer = copy.copier.copy(copy.original)
                    copy.copier.restore(copy.original, copy.contents)
                    way_forward.callback(copy.copier.restore, copy.original, newer)
                for copy in self.copies[:1]:  # Nothing can fail after the last, so it needs no way forward.
                    copy.copier.restore(copy.original, copy.contents)
                way_forward.pop_all()
        except MemoryError:
            raise
        except Exception as error:
            raise NotRestored(f"its old contents cannot be put back ({type(error).__name__})") from None
        if self.created:
            self.namespace.pop(self.name, None)
        else:
            self.namespace[self.name] = self.before
