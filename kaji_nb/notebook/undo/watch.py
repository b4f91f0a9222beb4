"""The namespace before and after one call."""

import ast
import dis
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from kaji_nb.notebook.undo.change import OVER_BUDGET, Change
from kaji_nb.notebook.undo.effects import Effects, difference, quoted
from kaji_nb.notebook.undo.variables import UNBOUND, VariableChange
from kaji_nb.notebook.values.kinds import SCALARS
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.notebook.values.snapshot import Copy, Snapshot, TooLarge, Weights, is_handle, outline, survey


@dataclass
class Mentions:
    """The variables that a piece of code names."""

    used: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)


@dataclass
class TurnChanges:
    """All that one turn changed."""

    changes: dict[object, Change] = field(default_factory=dict)
    """By a variable's name or a file's path."""
    uncopied: dict[str, str] = field(default_factory=dict)
    """Variables that the code used, and why what it did to them cannot be taken back."""
    altered: set[str] = field(default_factory=set)
    """Those of them that were seen to change."""

    @property
    def variables(self) -> list[VariableChange]:
        return [change for change in self.changes.values() if isinstance(change, VariableChange)]


class Watch:
    """Sees every assignment and `del`. Changes in place it sees only in the variables that are `named`."""

    def __init__(self, shell: Any, named: Mentions, budget: int) -> None:
        self._shell = shell
        self._budget = budget
        self._imported = named.imported
        self._before = all_variables(shell)
        self._outlines = {
            name: outline(self._before[name]) for name in sorted(named.used) if name in self._before
        }
        self._snapshots: dict[int, Snapshot] = {}
        self._uncopied: dict[str, str] = {}
        for name in self._outlines:
            if id(value := self._before[name]) not in self._snapshots:
                try:
                    snapshot = self._snapshots[id(value)] = Snapshot(value, budget)
                except Exception as error:
                    self._uncopied[name] = _reason(error)
                    continue
                budget -= snapshot.size if snapshot.copies else 0
            if uncopyable := self._snapshots[id(value)].uncopyable:
                self._uncopied[name] = f"{type(uncopyable[0][0]).__name__} objects cannot be copied safely"

    def finish(self, turn: TurnChanges) -> Effects:
        """Add what has changed to `turn`."""
        for name, reason in self._uncopied.items():
            earlier = turn.changes.get(name)
            if not isinstance(earlier, VariableChange) or earlier.before is self._before[name]:
                turn.uncopied[name] = reason
        after, effects = all_variables(self._shell), Effects()
        earliest = {id(copy.original): copy for change in turn.variables for copy in change.copies}
        for name in sorted(self._before.keys() | after.keys()):
            old, new = self._before.get(name, UNBOUND), after.get(name, UNBOUND)
            if old is new and name not in self._outlines:
                continue
            if old is UNBOUND and (name in self._imported or _is_imported(new)):
                continue  # The user may import the same, and we could not tell.
            copies, uncopyable = snapshot.changed() if (snapshot := self._snapshot(name)) else ([], False)
            self._describe(effects, name, new, in_place=bool(copies or uncopyable))
            if uncopyable or (old is new and not copies and name in effects.changed):
                turn.altered.add(name)
            if copies or old is not new:
                self._record(turn, name, [earliest.setdefault(id(copy.original), copy) for copy in copies])
        return effects

    def _snapshot(self, name: str) -> Snapshot | None:
        return self._snapshots.get(id(self._before[name])) if name in self._outlines else None

    def _describe(self, effects: Effects, name: str, new: Any, in_place: bool) -> None:
        old, snapshot = self._before.get(name, UNBOUND), self._snapshot(name)
        if old is UNBOUND:
            effects.new[name] = outline(new)
        elif new is UNBOUND:
            effects.deleted.append(name)
        elif old is not new:
            if not (type(old) is type(new) and type(new) in SCALARS and old == new):
                effects.changed[name] = self._difference(name, new) or "replaced"
        elif in_place:
            effects.changed[name] = self._difference(name, new) or "changed"
        elif not snapshot and (words := self._difference(name, new)):
            effects.changed[name] = words

    def _difference(self, name: str, new: Any) -> str:
        snapshot, columns = self._snapshot(name), []
        if snapshot and snapshot.copies and type(new) is type(self._before[name]):
            with suppress(Exception):
                root = snapshot.copies[0]
                columns = root.copier.changed_columns(new, root.contents) if root.copier.takes(new) else []
        return difference(self._outlines.get(name) or outline(self._before[name]), outline(new), columns)

    def _record(self, turn: TurnChanges, name: str, copies: list[Copy]) -> None:
        change = turn.changes.get(name)
        try:
            if not isinstance(change, VariableChange):
                old = self._before.get(name, UNBOUND)
                change = turn.changes[name] = VariableChange(quoted(name), self._shell.user_ns, name, old)
                if is_handle(old):  # Holding on to it would keep it open.
                    change.lose("connections and handles are not kept")
                elif old is not UNBOUND:
                    change.before_weights = self._weigh([old])
            held = set(map(id, change.copies))
            if not change.lost and (copies := [copy for copy in copies if id(copy) not in held]):
                change.copy_weights |= self._weigh([copy.contents for copy in copies])
                change.copies += copies
                change.moment = max(copy.moment for copy in change.copies)
        except Exception as error:
            if not turn.changes[name].created:  # A new variable needs no copy to be removed.
                turn.changes[name].lose(_reason(error))

    def _weigh(self, values: list[Any]) -> Weights:
        weights = survey(values, max(2 * self._budget, 2**20))[2]
        # Many small objects count as one, so that adding up all turns stays quick.
        return weights if len(weights) <= 1_000 else {id(values[0]): sum(weights.values())}


def named_in_code(shell: Any, code: str) -> Mentions:
    try:
        tree = ast.parse(shell.transform_cell(code))
    except Exception:  # Running it will say what is wrong.
        return Mentions()
    names, imported = set[str](), set[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name):
                names.add(name)
            case ast.alias():
                imported.add(node.asname or node.name)
            case ast.Call(func=ast.Attribute(attr="run_line_magic" | "run_cell_magic"), args=[_, *texts]):
                for text in texts:  # `%time df.pop("a")` holds its code in a string.
                    names.update(re.findall(r"(?<![.\w])\w+", str(getattr(text, "value", ""))))
    return Mentions(names, imported)


def named_in_function(shell: Any, function: Callable[..., Any]) -> Mentions:
    """The globals that it uses, and the variables that it is bound to."""
    bound: list[Any] = []
    while isinstance(function, partial):
        bound += [*function.args, *function.keywords.values()]
        function = function.func
    bound += [function.__self__] if inspect.ismethod(function) else []
    function = inspect.unwrap(function)
    names = {name for name, value in all_variables(shell).items() if any(value is each for each in bound)}
    if getattr(function, "__globals__", None) is shell.user_global_ns:
        names.update(_globals(function.__code__))
    return Mentions(names)


def _globals(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith("_GLOBAL"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals(instruction.argval)


def _is_imported(value: Any) -> bool:
    if issubclass(type(value), type | FunctionType | BuiltinFunctionType):
        return getattr(value, "__module__", None) not in ("__main__", None)
    return issubclass(type(value), ModuleType)


def _reason(error: Exception) -> str:
    if isinstance(error, TooLarge | MemoryError):
        return str(error) or OVER_BUDGET
    return f"copying it failed ({type(error).__name__})"
