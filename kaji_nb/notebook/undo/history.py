"""What each turn changed, kept within a budget so that it can be taken back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kaji_nb.events.extensions import EffectsObserved
from kaji_nb.notebook.undo.change import OVER_BUDGET, Change
from kaji_nb.notebook.undo.files import FileChange, digest
from kaji_nb.notebook.undo.watch import Mentions, TurnChanges, Watch
from kaji_nb.runtime.tools import ToolContext


@dataclass
class Spared:
    """What undo left alone because nobody could be asked. `--force` finishes it, until the next turn."""

    turn_count: int
    changes: list[Change]


class UndoHistory:
    def __init__(self, shell: Any, budget: Callable[[], int]) -> None:
        self._shell = shell
        self._budget = budget
        self._turns: dict[tuple[str, str], TurnChanges] = {}
        self._ceiling = 0
        """No more bytes than these are kept."""
        self.spared: dict[str, Spared] = {}

    @contextmanager
    def watching(self, context: ToolContext, named: Mentions) -> Iterator[None]:
        """Log the effects of the code that runs inside, however it ends."""
        watch = Watch(self._shell, named, self._budget())
        try:
            yield
        finally:
            effects = watch.finish(turn := self._turn(context.session_id, context.turn_id))
            self._grew(turn)
            if words := effects.words():
                context._output.log(EffectsObserved, changes=words)

    def bind(self, session_id: str, turn_id: str, name: str, value: object) -> None:
        """Set a variable as part of a turn."""
        watch = Watch(self._shell, Mentions(), self._budget())
        self._shell.user_ns[name] = value
        watch.finish(turn := self._turn(session_id, turn_id))
        self._grew(turn)
        self.settle(session_id, turn_id, name)

    def settle(self, session_id: str, turn_id: str, name: str | None = None) -> None:
        """The turn is over, so whatever changes from now on is the user's doing."""
        turn = self.peek(session_id, turn_id)
        for change in turn.variables if turn else ():
            if not change.lost and name in (None, change.name):
                change.settle()

    def wrote(self, context: ToolContext, change: FileChange) -> None:
        turn = self._turn(context.session_id, context.turn_id)
        earlier = turn.changes.setdefault(change.path, change)
        if earlier is not change and isinstance(earlier, FileChange):
            # If somebody else wrote to it in between, no digest matches, and undo asks.
            earlier.after = change.after if earlier.after == digest(change.before) else None
        self._grew(turn)

    def peek(self, session_id: str, turn_id: str) -> TurnChanges | None:
        return self._turns.get((session_id, turn_id))

    def drop(self, session_id: str, turn_id: str) -> None:
        self._turns.pop((session_id, turn_id), None)

    def forget(self, session_id: str) -> None:
        self._turns = {key: turn for key, turn in self._turns.items() if key[0] != session_id}
        self.spared.pop(session_id, None)

    def _turn(self, session_id: str, turn_id: str) -> TurnChanges:
        self.spared.pop(session_id, None)
        return self._turns.setdefault((session_id, turn_id), TurnChanges())

    def _grew(self, turn: TurnChanges) -> None:
        """Only near the budget are all turns weighed."""
        self._ceiling += _most([turn])
        if self._ceiling > self._budget():
            self._trim()
            self._ceiling = _most(self._turns.values())

    def _trim(self) -> None:
        """The newest turns have the first claim on the budget."""
        room, counted = self._budget(), set[int]()
        for turn in reversed(self._turns.values()):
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
