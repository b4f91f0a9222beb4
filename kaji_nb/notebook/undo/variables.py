"""What one turn did to one variable."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.values.snapshot import Copy, Weights, digest_of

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
    _after: int | None = None
    _after_reference: Callable[[], Any] | None = None

    @property
    def created(self) -> bool:
        return self.before is UNBOUND

    @property
    def current(self) -> Any:
        return self.namespace.get(self.name, UNBOUND)

    def settle(self) -> None:
        """Note how the turn leaves it, without keeping its new value alive."""
        self._after = self._digest()
        self._after_reference = weakref.ref(self.current) if type(self.current).__weakrefoffset__ else None

    def _digest(self) -> int | None:
        """Also of what was changed in place, which may no longer be part of the variable."""
        return digest_of([self.current, *(copy.original for copy in self.copies if not self.created)])

    def weights(self) -> Weights:
        """The old value costs nothing while the variable still holds it."""
        return self.copy_weights if self.current is self.before else self.most()

    def most(self) -> Weights:
        return self.copy_weights | self.before_weights

    def release(self) -> None:
        self.before = UNBOUND if self.created else None
        self.copies, self.copy_weights, self.before_weights = [], {}, {}

    def disturbed(self) -> bool:
        if self.current is self.before and (self.created or not self.copies):  # Nothing is left to overwrite.
            return False
        if self._after_reference and self._after_reference() is not self.current:
            return True
        return self._after is None or self._after != self._digest()

    def revert(self) -> None:
        try:
            for copy in reversed(self.copies):
                copy.restore()
        except Exception as error:
            raise NotRestored(f"its old contents cannot be put back ({type(error).__name__})") from None
        if self.created:
            self.namespace.pop(self.name, None)
        else:
            self.namespace[self.name] = self.before
