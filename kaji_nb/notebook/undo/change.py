"""One thing that a turn changed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from kaji_nb.notebook.values.snapshot import Weights

OVER_BUDGET = "it did not fit in Kaji.undo_memory"


class NotRestored(Exception):
    """Its message says why."""


@dataclass(eq=False)
class Change(ABC):
    """A variable or a file as it was before a turn, and the way back to that."""

    label: str
    lost: str = field(default="", kw_only=True)
    """Why it cannot be taken back."""
    moment: int = field(default=0, kw_only=True)
    """When its last copy was taken."""

    @property
    @abstractmethod
    def created(self) -> bool:
        """It did not exist before the turn."""

    @abstractmethod
    def weights(self) -> Weights:
        """The memory that it keeps in use."""

    def most(self) -> Weights:
        """The memory that it may come to keep in use."""
        return self.weights()

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def disturbed(self) -> bool:
        """It may no longer be as the turn left it."""

    @abstractmethod
    def revert(self) -> None: ...

    def lose(self, reason: str) -> None:
        self.lost = reason
        self.release()
