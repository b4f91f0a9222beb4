"""The namespace before and after one call."""

from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from kaji_nb.notebook.undo.change import Change
from kaji_nb.notebook.undo.effects import difference, quoted, variable_words
from kaji_nb.notebook.undo.mentions import Mentions
from kaji_nb.notebook.undo.variables import UNBOUND, VariableChange
from kaji_nb.notebook.values.content import shape_of
from kaji_nb.notebook.values.copier import Outline
from kaji_nb.notebook.values.kinds import SCALARS, attempt, kind_of
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.notebook.values.snapshot import (
    MAX_EFFORT,
    NO_MEMORY,
    Allowance,
    Copy,
    Snapshot,
    Survey,
    is_handle,
    outline,
    weights_of,
)


@dataclass
class TurnChanges:
    """All that one turn changed."""

    changes: dict[object, Change] = field(default_factory=dict)
    """By a variable's name or a file's path."""
    uncopied: dict[str, str] = field(default_factory=dict)
    """Variables that the code used, and why what it did to them cannot be taken back."""
    altered: set[str] = field(default_factory=set)
    """Those of them that were seen to change."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The variables that its code read before it bound them, each with its `shape_of` at that time."""
    bound: set[str] = field(default_factory=set)
    not_repeated: set[object] = field(default_factory=set)
    """The keys of the changes that a replay does not make again, since it skips their calls."""

    @property
    def variables(self) -> list[VariableChange]:
        return [change for change in self.changes.values() if isinstance(change, VariableChange)]


def surveys(variables: dict[str, Any], allowance: Allowance) -> dict[str, Survey | str]:
    """What there is room to copy of each variable, or why it cannot be read. Aliases share a survey."""
    found: dict[int, Survey | str] = {}
    for name in sorted(variables):
        if id(value := variables[name]) not in found:
            allowance.effort = max(allowance.effort, MAX_EFFORT // 100)  # A large one leaves some for it.
            try:
                found[id(value)] = Survey([value], allowance)
            except Exception as error:
                found[id(value)] = _reason(error)
    return {name: found[id(variables[name])] for name in sorted(variables)}


class Watch:
    """Sees every assignment and `del`. Changes in place it sees only in the variables that are `named`."""

    def __init__(self, shell: Any, named: Mentions, allowance: Allowance, turn: TurnChanges) -> None:
        self._shell, self._turn, self._imported = shell, turn, named.imported
        self._before = all_variables(shell)
        for name in sorted((named.read & self._before.keys()) - turn.bound - turn.changes.keys()):
            turn.inputs.setdefault(name, shape_of(self._before[name]))
        turn.bound |= named.bound
        used = {name: self._before[name] for name in named.used if name in self._before}
        self._outlines = {name: outline(value) for name, value in used.items()}
        self.skipped: dict[str, str] = {}
        """Variables for which there was no room or time, and why."""
        self._uncopied: dict[str, str] = {}
        self._snapshots: dict[str, Snapshot] = {}
        self._take_snapshots(used, allowance)
        for name in named.resized & self._snapshots.keys():
            self._let_go_of(name)

    def _take_snapshots(self, used: dict[str, Any], allowance: Allowance) -> None:
        taken: dict[Survey, Snapshot] = {}
        for name, survey in surveys(used, allowance).items():
            try:
                if isinstance(survey, Survey):
                    self._snapshots[name] = taken[survey] = taken.get(survey) or Snapshot(survey)
            except Exception as error:
                survey = _reason(error)
            if reason := survey if isinstance(survey, str) else survey.gap:
                self.skipped[name] = self._uncopied[name] = reason
            elif isinstance(survey, Survey) and survey.uncopyable:
                self._uncopied[name] = (
                    f"{type(survey.uncopyable[0]).__name__} objects cannot be copied safely"
                )

    def _let_go_of(self, name: str) -> None:
        """numpy refuses to resize an array that anybody else holds, so its copy stands in for it."""
        if kind_of(self._before[name]) == "array" and (copies := self._snapshots[name].copies):
            self._before[name] = copies[0].contents
            del self._snapshots[name]

    def finish(self) -> tuple[str, ...]:
        """Add what has changed to the turn, and say it in words."""
        turn, after = self._turn, all_variables(self._shell)
        for name, reason in self._uncopied.items():
            earlier = turn.changes.get(name)
            if not isinstance(earlier, VariableChange) or earlier.before is self._before[name]:
                turn.uncopied[name] = reason
        changed, made, deleted = dict[str, str](), dict[str, Outline](), list[str]()
        earliest = {id(copy.original): copy for change in turn.variables for copy in change.copies}
        for name in sorted(self._before.keys() | after.keys()):
            old, new = self._before.get(name, UNBOUND), after.get(name, UNBOUND)
            if old is new and name not in self._outlines:
                continue
            if old is UNBOUND and (name in self._imported or _is_imported(new)):
                continue  # The user may import the same, and we could not tell.
            copies, is_altered = self._changed_in_place(name)
            if old is UNBOUND:
                made[name] = outline(new)
            elif new is UNBOUND:
                deleted.append(name)
            elif words := self._describe(name, new, in_place=bool(copies) or is_altered):
                changed[name] = words
            if is_altered or (old is new and not copies and name in changed):
                turn.altered.add(name)
            if copies or old is not new:
                self._record(name, [earliest.setdefault(id(copy.original), copy) for copy in copies])
        return variable_words(changed, made, deleted) if changed or made or deleted else ()

    def _changed_in_place(self, name: str) -> tuple[list[Copy], bool]:
        try:
            return self._snapshots[name].changed if name in self._snapshots else ([], False)
        except Exception as error:
            self.skipped[name] = self._turn.uncopied[name] = _reason(error)
            return [], False

    def _describe(self, name: str, new: Any, in_place: bool) -> str:
        old = self._before[name]
        if type(old) is type(new) and type(new) in SCALARS and old == new:
            return ""
        if old is new and not in_place and name not in self.skipped:
            return ""
        columns: list[str] = []
        for root in self._snapshots[name].copies[:1] if name in self._snapshots else ():
            if root.original is old and type(new) is type(old):
                columns = attempt(root.copier.changed_columns, new, root.contents, default=columns)
        words = difference(self._outlines.get(name) or outline(old), outline(new), columns)
        return words or ("replaced" if old is not new else "changed" if in_place else "")

    def _record(self, name: str, copies: list[Copy]) -> None:
        changes = self._turn.changes
        change = changes.get(name)
        try:
            if not isinstance(change, VariableChange):
                old = self._before.get(name, UNBOUND)
                change = changes[name] = VariableChange(quoted(name), self._shell.user_ns, name, old)
                if is_handle(old):  # Holding on to it would keep it open.
                    change.lose("connections and handles are not kept")
                elif old is not UNBOUND:
                    change.before_weights = weights_of([old])
            held = set(map(id, change.copies))
            if not change.lost and (copies := [copy for copy in copies if id(copy) not in held]):
                step = len(copies) // 1_000 + 1
                weights = weights_of([copy.contents for copy in copies[::step]])
                change.copy_weights |= {key: weight * step for key, weight in weights.items()}
                change.copies += copies
                change.moment = max(copy.moment for copy in change.copies)
        except Exception as error:
            if not changes[name].created:  # A new variable needs no copy to be removed.
                changes[name].lose(_reason(error))


def _is_imported(value: Any) -> bool:
    if issubclass(type(value), type | FunctionType | BuiltinFunctionType):
        return getattr(value, "__module__", None) not in ("__main__", None)
    return issubclass(type(value), ModuleType)


def _reason(error: Exception) -> str:
    return NO_MEMORY if isinstance(error, MemoryError) else f"copying it failed ({type(error).__name__})"
