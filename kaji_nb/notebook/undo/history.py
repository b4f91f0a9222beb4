"""What each turn changed, kept within a budget so that it can be taken back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath
from typing import Any
from weakref import WeakValueDictionary

from kaji_nb.events.extensions import EffectsObserved, FileChanged
from kaji_nb.notebook.undo.effects import cannot_restore, file_words, quoted
from kaji_nb.notebook.undo.file_watch import UNSEEN, FileWatch
from kaji_nb.notebook.undo.files import FileChange, digest
from kaji_nb.notebook.undo.mentions import Mentions
from kaji_nb.notebook.undo.watch import TurnChanges, Watch, surveys
from kaji_nb.notebook.values.kinds import attempt
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.notebook.values.snapshot import NO_MEMORY, OVER_BUDGET, SMALL, Allowance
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
        outer, self._turn = self._turn, turn
        self._turns[id(turn)] = turn
        try:
            yield
        finally:
            self._turn = outer
            for change in turn.variables:
                if not change.lost:
                    change.settle()

    def warning(self, named: Mentions) -> str:
        """What there would be no room to copy, for the approval of code that names these variables."""
        used = {name: value for name, value in all_variables(self._shell).items() if name in named.used}
        found = surveys(used, Allowance(self._budget()))
        gaps = {name: each if isinstance(each, str) else each.gap for name, each in found.items()}
        skipped = [(quoted(name), gap) for name, gap in gaps.items() if gap]
        return " ".join(cannot_restore([], skipped)) if skipped else ""

    @contextmanager
    def watching(self, context: ToolContext | None, named: Mentions, replays: bool = True) -> Iterator[None]:
        """Note the effects of the code that runs inside, however it ends, and log them to `context`."""
        turn, allowance = self._turn, Allowance(self._budget())
        known = {change for change in turn.changes.values() if change.lost}, set(turn.altered)
        earlier, watch = set(turn.changes), Watch(self._shell, named, allowance, turn)
        files = attempt(FileWatch, self._paths(named), allowance, default=None)  # The folder may be gone.
        try:
            with files.listening() if files else nullcontext():
                yield
        finally:
            words, written = watch.finish(), list(files.finish()) if files else []
            for change in written:
                _add_file(turn, change)
            if not replays:
                turn.not_repeated |= turn.changes.keys() - earlier
            self._grew()
            lost = [(c.label, c.lost) for c in turn.changes.values() if c.lost and c not in known[0]]
            altered = turn.altered - known[1]
            lost += [(quoted(name), why) for name, why in turn.uncopied.items() if name in altered]
            unsure = [(quoted(name), why) for name, why in watch.skipped.items()]
            if context and (words or written or lost or unsure):
                seen = [(change.label, change.after is None) for change in written if change.lost != UNSEEN]
                not_kept = cannot_restore(lost, unsure)
                context._output.log(EffectsObserved, changes=words, files=file_words(seen), not_kept=not_kept)

    def bind(self, name: str, value: object) -> None:
        """Set a variable as part of a turn."""
        watch = Watch(self._shell, Mentions(), Allowance(0), self._turn)
        self._shell.user_ns[name] = value
        watch.finish()
        self._grew()

    def wrote(self, context: ToolContext, change: FileChange) -> None:
        _add_file(self._turn, change)
        self._grew()

    def found_written(self, event: FileChanged) -> None:
        """A replay skipped this write. The file can be removed if the write made it, and else only named."""
        if event.before != event.after:
            lost = "an earlier kernel changed it" if event.before else ""
            before = b"" if event.before else None
            change = FileChange(event.path, Path(event.path).resolve(), before, event.after, [], lost=lost)
            earlier = self._turn.changes.setdefault(change.path, change)
            if isinstance(earlier, FileChange):
                earlier.after = event.after

    def _paths(self, named: Mentions) -> set[str]:
        """If code only reads a file that changes meanwhile, that is somebody else's work, and must stay."""
        if not named.may_write:
            return set()
        values = (self._shell.user_ns.get(name) for name in named.used)
        return named.texts | {str(v) for v in values if type(v) is str or issubclass(type(v), PurePath)}

    def _grew(self) -> None:
        """Only near the limit are all turns weighed."""
        self._ceiling += _most([self._turn])
        room, reason = self._budget(), OVER_BUDGET
        if self._ceiling > SMALL:
            from kaji_nb.notebook.values.memory import free_memory

            room, reason = min((room, reason), (free_memory() // 2, NO_MEMORY))
        if self._ceiling > room:
            self._trim(room, reason)
            self._ceiling = _most(self._turns.values())

    def _trim(self, room: int, reason: str) -> None:
        """The newest turns have the first claim on the room."""
        counted = set[int]()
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
                    change.lose(reason)


def _add_file(turn: TurnChanges, change: FileChange) -> None:
    earlier = turn.changes.setdefault(change.path, change)
    if earlier is not change and isinstance(earlier, FileChange):
        # If somebody else wrote to it in between, nothing matches, and undo asks.
        is_ours = not change.lost and earlier.after == digest(change.before)
        earlier.after = change.after if is_ours else "changed meanwhile"
        if change.taken_away and not earlier.created:
            earlier.taken_away, earlier.moment = True, change.moment


def _most(turns: Iterable[TurnChanges]) -> int:
    changes = (change for turn in turns for change in turn.changes.values())
    return sum({key: weight for change in changes for key, weight in change.most().items()}.values())
