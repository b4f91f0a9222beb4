"""What one turn did to one variable."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.values.snapshot import Copy, Digest, Weights

UNBOUND: Any = object()
NOTHING = Digest([])


@dataclass(eq=False)
class VariableChange(Change):
    namespace: dict[str, Any]
    name: str
    before: Any
    before_weights: Weights = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)
    """Of all that was changed in place."""
    copy_weights: Weights = field(default_factory=dict)
    _after: Digest = NOTHING
    _after_reference: Callable[[], Any] | None = None
    _detached: list[Any] = field(default_factory=list)
    """What was changed in place, and is no longer part of the variable."""
    _after_detached: Digest = NOTHING

    @property
    def created(self) -> bool:
        return self.before is UNBOUND

    @property
    def current(self) -> Any:
        return self.namespace.get(self.name, UNBOUND)

    def settle(self) -> None:
        """Note how the turn leaves it, without keeping its new value alive."""
        self._after = Digest([self.current])
        self._after_reference = weakref.ref(self.current) if type(self.current).__weakrefoffset__ else None
        reached = set(self._after.reached)
        self._detached = [copy.original for copy in self.copies if id(copy.original) not in reached]
        self._after_detached = Digest(self._detached)

    def weights(self) -> Weights:
        """The old value costs nothing while the variable still holds it."""
        return self.copy_weights if self.current is self.before else self.most()

    def most(self) -> Weights:
        return self.copy_weights | self.before_weights

    @property
    def moment(self) -> int:
        return max((copy.moment for copy in self.copies), default=0)

    def release(self) -> None:
        self.before = UNBOUND if self.created else None
        self.copies, self._detached, self.copy_weights, self.before_weights = [], [], {}, {}

    def lose(self, reason: str) -> None:
        super().lose(reason)
        self._after = self._after_detached = NOTHING  # They grow with the value, outside the budget.

    def disturbed(self) -> bool:
        if self.current is self.before and (self.created or not self.copies):  # Nothing is left to overwrite.
            return False
        if self._after_reference and self._after_reference() is not self.current:
            return True
        if self._detached and not self._after_detached.matches(self._detached):
            return True
        return not self._after.matches([self.current])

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
