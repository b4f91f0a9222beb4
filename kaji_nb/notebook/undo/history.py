"""What each turn changed, kept within a budget so that it can be taken back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from kaji_nb.events.extensions import EffectsObserved
from kaji_nb.notebook.undo.change import OVER_BUDGET
from kaji_nb.notebook.undo.files import FileChange, digest
from kaji_nb.notebook.undo.watch import Mentions, TurnChanges, Watch
from kaji_nb.runtime.tools import ToolContext


class UndoHistory:
    """Collects the changes of the running step, and weighs those of all steps that still hold theirs."""

    def __init__(self, shell: Any, budget: Callable[[], int]) -> None:
        self._shell = shell
        self._budget = budget
        self._turn = TurnChanges()
        self._turns = WeakValueDictionary[int, TurnChanges]()
        self._ceiling = 0
        """No more bytes than these are kept."""

    @contextmanager
    def recording(self, turn: TurnChanges) -> Iterator[None]:
        """What changes inside goes to `turn`. Whatever changes afterwards is the user's doing."""
        self._turn = self._turns[id(turn)] = turn
        try:
            yield
        finally:
            self._turn = TurnChanges()
            for change in turn.variables:
                if not change.lost:
                    change.settle()

    @contextmanager
    def watching(self, context: ToolContext, named: Mentions) -> Iterator[None]:
        """Log the effects of the code that runs inside, however it ends."""
        watch = Watch(self._shell, named, self._budget())
        try:
            yield
        finally:
            effects = watch.finish(self._turn)
            self._grew()
            if words := effects.words():
                context._output.log(EffectsObserved, changes=words)

    def bind(self, name: str, value: object) -> None:
        """Set a variable as part of a turn."""
        watch = Watch(self._shell, Mentions(), self._budget())
        self._shell.user_ns[name] = value
        watch.finish(self._turn)
        self._grew()

    def wrote(self, context: ToolContext, change: FileChange) -> None:
        earlier = self._turn.changes.setdefault(change.path, change)
        if earlier is not change and isinstance(earlier, FileChange):
            # If somebody else wrote to it in between, no digest matches, and undo asks.
            earlier.after = change.after if earlier.after == digest(change.before) else None
        self._grew()

    def _grew(self) -> None:
        """Only near the budget are all turns weighed."""
        self._ceiling += _most([self._turn])
        if self._ceiling > self._budget():
            self._trim()
            self._ceiling = _most(self._turns.values())

    def _trim(self) -> None:
        """The newest turns have the first claim on the budget."""
        room, counted = self._budget(), set[int]()
        for turn in reversed(list(self._turns.values())):
            for change in sorted(turn.changes.values(), key=lambda change: change.created):
                weights = change.weights()
                size = sum(weight for key, weight in weights.items() if key not in counted)
                if size <= room:
                    room -= size
                    counted.update(weights)
                elif change.created:  # It can still be removed.
                    change.release()
                else:
                    change.lose(OVER_BUDGET)


def _most(turns: Iterable[TurnChanges]) -> int:
    changes = (change for turn in turns for change in turn.changes.values())
    return sum({key: weight for change in changes for key, weight in change.most().items()}.values())
