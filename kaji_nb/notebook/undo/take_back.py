"""Putting changes back, so that each is wholly old or wholly new whatever happens meanwhile."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import current_thread, main_thread

from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.undo.effects import by_reason, listed
from kaji_nb.notebook.undo.files import FileChange

MAX_LISTED = 30


@dataclass(frozen=True)
class TakenBack:
    """What became of each change."""

    restored: list[Change]
    removed: list[Change]
    not_restored: list[Change]

    @property
    def unfinished(self) -> list[Change]:
        """Those that another try may restore, once more memory is free."""
        return [change for change in self.not_restored if not change.lost]

    def lines(self) -> list[str]:
        done = {"Restored": self.restored, "Removed": self.removed}
        failed = [(change.label, change.why_not) for change in self.not_restored]
        lines = [f"{verb} {labels(changes)}." for verb, changes in done.items() if changes]
        return lines + [f"Not restored: {words}." for words in by_reason(failed, MAX_LISTED)]


def take_back(changes: Iterable[Change]) -> TakenBack:
    """An interrupt waits until it is done. A second call does only what the first could not."""
    changes, missing = list(changes), ""
    with uninterrupted():
        # The newest first, since a view and its array hold the same memory.
        for change in sorted(changes, key=lambda change: -change.moment):
            if missing and isinstance(change, FileChange) and not (change.reverted or change.lost):
                change.lose(f"it may hold all that is left of {missing}")
            _revert(change)
            if isinstance(change, FileChange) and change.taken_away and not change.reverted:
                missing = missing or change.label
    done = [change for change in changes if change.reverted]
    return TakenBack(
        [change for change in done if not change.created],
        [change for change in done if change.created],
        [change for change in changes if not change.reverted],
    )


def labels(changes: Iterable[Change]) -> str:
    return listed(list(dict.fromkeys(change.label for change in changes)), MAX_LISTED)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt that comes inside takes effect at the end."""
    if current_thread() is not main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    came: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: came.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if came:
            signal.raise_signal(signal.SIGINT)


def _revert(change: Change) -> None:
    if not (change.reverted or change.lost):
        try:
            with suppress(MemoryError):
                change.revert()
                change.reverted = True
                change.release()
        except NotRestored as reason:
            change.lose(str(reason))
