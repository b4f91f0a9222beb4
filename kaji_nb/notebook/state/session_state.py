"""All that a notebook keeps of one session: its log, and a step for each run of a cell that added to it."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from itertools import dropwhile
from typing import Literal

from kaji_nb.events.extensions import TurnEnded, TurnsWithdrawn
from kaji_nb.events.models import UserMessage
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import can_replay, origin
from kaji_nb.notebook.context.gather import Told
from kaji_nb.notebook.context.request import RequestSnapshot
from kaji_nb.notebook.undo.change import Change
from kaji_nb.notebook.undo.watch import TurnChanges
from kaji_nb.runtime.limits import Budget

REMEMBERED_TURNS = 10
"""Further back than this, an undo makes the next turn describe the whole kernel again."""


@dataclass(eq=False)
class Step:
    """One run of a cell that changed a session: a turn, or a command such as `%kaji_undo`."""

    cell_id: str
    run: int
    """Tells one execution of a cell from the next."""
    command: str = ""
    source: str = ""
    changes: TurnChanges = field(default_factory=TurnChanges)
    turn_ids: list[str] = field(default_factory=list)
    """Those that it added, and that are still in the conversation."""
    undone_ids: list[str] = field(default_factory=list)
    """Those that it added, and that were undone."""
    told: Told | None = None
    """What the model knew of the kernel after it, if it can be trusted to remember."""
    request: RequestSnapshot | None = None
    writes_cells: bool = False
    """Its work is in cells of their own, which Run All runs whatever becomes of this one."""
    is_copied: bool = False
    """Its code was put in a new cell, and the user was told to delete one of the two."""
    is_recorded: bool = False
    """Its cell has a record that does what this turn did."""
    edits: list[tuple[float, float]] = field(default_factory=list)
    """When its cell held another prompt."""
    undone: set[str] = field(default_factory=set)
    """The turns that it took out of the conversation, by their origins."""
    spared: dict[str, list[Change]] = field(default_factory=dict)
    """For each of them, what was left alone because nobody could be asked. `--force` finishes that."""
    once_changed: set[str] = field(default_factory=set)
    """The variables that it changed before it was undone, which cells in between may have read."""
    undone_in: int = 0
    """The run in which it was undone."""
    is_cell_gone: bool = False
    """The user has been told that its cell is deleted, or holds other code."""

    @property
    def names(self) -> set[str]:
        """The variables that it changed."""
        return {change.name for change in self.changes.variables} | self.changes.altered | self.once_changed


class SessionState:
    """A reset drops all of this but the steps' changes, which a cell that runs again still takes back."""

    def __init__(self, log: Session) -> None:
        self.log = log
        self.lineage = Lineage(log)
        self._origin = cache(lambda turn_id: origin(log.turn(turn_id)))
        self._have_run: set[str] = set()
        """The origins of the turns that cells have run."""
        self.steps: list[Step] = []
        """The last run of each cell, oldest first."""
        self.always: set[str] = set()
        """The tools that Always allow has covered."""
        self.may_leave: dict[str, bool] = {}
        """For turns with a model on this machine, by their origins: the user's word on sending them away."""
        self.running_under: Budget | None = None
        """The budget of the turn that is under way."""

    def step_of(self, turn_id: str) -> Step:
        return next((step for step in reversed(self.steps) if turn_id in step.turn_ids), None) or Step("", 0)

    def origins(self, turn_ids: Collection[str]) -> set[str]:
        return set(map(self._origin, turn_ids))

    def drop_earlier_run(self, turn: Turn) -> bool:
        """Without cell ids, only a replay of the same record shows that a cell has run again."""
        if (wanted := origin(turn)) not in self._have_run:
            return False
        steps = (step for step in self.steps if step.request and not step.cell_id)
        old = [step for step in steps if wanted in map(self._origin, step.turn_ids + step.undone_ids)]
        for step in old:
            self.withdraw(step.turn_ids, "rerun")
            self.steps.remove(step)
        return bool(old)

    def told(self, without: Collection[Step] = ()) -> Told:
        """Each turn tells only what is new, so all is lost with any but the last ones."""
        talks = [step for step in self.steps if step.turn_ids]
        leaving = [step for step in without if step in talks]
        kept = talks[: len(talks) - len(leaving)]
        return (kept and not set(kept) & set(leaving) and kept[-1].told) or Told()

    def note_turn(self, step: Step, turn: Turn, request: RequestSnapshot) -> None:
        """Most turns have the same request, and share it."""
        step.turn_ids = [turn.id]
        self._have_run.add(origin(turn))
        last = next((each.request for each in reversed(self.steps) if each.request), None)
        step.request = last if last == request else request

    def note_told(self, step: Step, told: Told | None) -> None:
        step.told = told
        for old in [each for each in self.steps if each.told][:-REMEMBERED_TURNS]:
            old.told = None

    def withdraw(self, turn_ids: Collection[str], reason: Literal["undo", "rerun"]) -> None:
        """Take turns out of the conversation."""
        if not (leaving := set(turn_ids)):
            return
        self.log.append(TurnsWithdrawn(turn_ids=tuple(turn_ids), reason=reason))
        for step in dropwhile(lambda step: leaving.isdisjoint(step.turn_ids), self.steps):
            step.undone_ids += [id for id in step.turn_ids if id in leaving]
            step.told, step.turn_ids = None, [id for id in step.turn_ids if id not in leaving]


class Lineage:
    """Which turns of a log still stand, and one digest for the conversation that they make up."""

    def __init__(self, log: Session) -> None:
        self._log = log
        self._position = 0
        self._standing: dict[str, UserMessage] = {}
        self._digests: dict[str, str] = {}

    @property
    def turns(self) -> list[Turn]:
        self._catch_up()
        return [self._log.turn(id) for id in self._standing]

    @property
    def digest(self) -> str:
        """The same after a replay as when it was recorded. Turns that never replay do not count."""
        self._catch_up()
        return next(reversed(self._digests.values()), "")

    def _catch_up(self) -> None:
        while events := self._log.page(self._position):
            self._position += len(events)
            for event in events:
                match event:
                    case _ if event.parent:
                        pass
                    case UserMessage(turn_id=str(id)):
                        self._standing.setdefault(id, event)
                    case TurnEnded(turn_id=str(id)) if id in self._standing and can_replay(
                        self._log.turn(id)
                    ):
                        notes = self._standing[id].notes
                        chain = f"{notes.after} {notes.replayed or id}"
                        self._digests[id] = hashlib.sha256(chain.encode()).hexdigest()[:12]
                    case TurnsWithdrawn():
                        for id in event.turn_ids:
                            self._standing.pop(id, None)
                            self._digests.pop(id, None)
