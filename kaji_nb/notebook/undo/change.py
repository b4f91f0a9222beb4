"""One thing that a turn changed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from kaji_nb.notebook.values.copier import Weights
from kaji_nb.notebook.values.snapshot import NO_MEMORY, next_moment


class NotRestored(Exception):
    """Its message says why."""


@dataclass(eq=False)
class Change(ABC):
    """A variable or a file as it was before a turn, and the way back to that."""

    label: str
    lost: str = field(default="", kw_only=True)
    """Why it cannot be taken back."""
    moment: int = field(default_factory=next_moment, kw_only=True)
    """When it was made, or its last copy was taken."""
    reverted: bool = field(default=False, kw_only=True)

    @property
    @abstractmethod
    def created(self) -> bool:
        """It did not exist before the turn."""

    @property
    def why_not(self) -> str:
        """Why it was not taken back. Only a lack of memory leaves it for another try."""
        return self.lost or NO_MEMORY

    @abstractmethod
    def weights(self) -> Weights:
        """The memory that it keeps in use."""

    def most(self) -> Weights:
        """The memory that it may come to keep in use."""
        return self.weights()

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def disturbed(self) -> bool | None:
        """Whether it has changed since the turn. None, if no change is seen but one could be missed."""

    @abstractmethod
    def revert(self) -> None:
        """All or nothing. It raises `NotRestored` or `MemoryError`."""

    def lose(self, reason: str) -> None:
        self.lost = reason
        self.release()
