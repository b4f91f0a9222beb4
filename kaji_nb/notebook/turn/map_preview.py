"""What the calls of `map` in a model's code would cost, for its approval. None of the code runs."""

import ast
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kaji_nb.batch.caller import Caller, tape_path
from kaji_nb.batch.estimate import estimate
from kaji_nb.batch.items import items_of
from kaji_nb.batch.job import Job
from kaji_nb.core.errors import KajiError

UNKNOWN = "kaji_nb.map asks a model about each item. What that costs cannot be known before this code runs."
_TABLES = [(library, name) for library in ("pandas", "polars") for name in ("Series", "DataFrame")]
_SELECTIONS = ("head", "tail", "dropna", "drop_nulls", "drop_duplicates", "unique", "tolist", "to_list")
"""Methods of a table that change nothing, if they are given no keywords."""
_PLAIN = (str, int, float, bool, slice, type(None))
_MODULES = ("kaji_nb", "typing")
_TYPES = {kind.__name__: kind for kind in (str, int, float, bool)}
_NO_COST = ("concurrency", "errors", "progress")


class _Unknown(Exception):
    """Only running the code would tell."""


def cost_note(code: str, namespace: dict[str, Any], caller: Caller) -> str:
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError):  # It may hold a magic.
        return UNKNOWN if "kaji_nb.map(" in code else ""
    scope, notes = _Scope(namespace), []
    for statement in statements:
        for call, is_once in _calls(statement):
            if scope.is_map(call.func):
                notes.append(_note(call, scope, caller) if is_once else UNKNOWN)
        scope.step_over(statement)
    return " ".join(filter(None, notes))


def _calls(node: ast.AST, is_once: bool = True) -> Iterator[tuple[ast.Call, bool]]:
    """With whether each surely runs once, as one in a loop or a function need not."""
    if isinstance(node, ast.Call):
        yield node, is_once
    repeats = hasattr(node, "body") or hasattr(node, "generators") or isinstance(node, ast.Match)
    for child in ast.iter_child_nodes(node):
        yield from _calls(child, is_once and not repeats)


def _note(call: ast.Call, scope: "_Scope", caller: Caller) -> str:
    nodes = dict(zip(("values", "prompt"), call.args, strict=False)) | {
        k.arg or "": k.value for k in call.keywords
    }
    given: dict[str, Any] = {}
    try:
        for name, node in nodes.items():
            try:
                given[name] = scope.value(node)
            except _Unknown:
                if name not in ("type", *_NO_COST):
                    raise
        if given.pop("dry_run", False):
            return ""
        if not all(_can_reread(given.get(name, ())) for name in ("values", "examples")):
            return UNKNOWN
        # Without its type, a call's earlier answers cannot be found.
        given["live"] = given.get("live") or ("type" in nodes and "type" not in given)
        own = {
            name: given.pop(name) for name in ("type", "examples", "agent", "budget", "live") if name in given
        }
        values, prompt, tape = given.pop("values"), given.pop("prompt", ""), given.pop("tape", None)
        task = caller.task(
            prompt, {name: value for name, value in given.items() if name not in _NO_COST}, **own
        )
        caller.recall(job := Job(task, items_of(values), is_trial=True), tape_path(tape))
        return f"kaji_nb.map: {estimate(job).summary}"
    except (_Unknown, KajiError, LookupError, TypeError):
        return UNKNOWN


class _Scope:
    """The values of simple expressions: names, literals, and columns and slices of tables."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._names = dict(namespace)

    def is_map(self, node: ast.expr) -> bool:
        if ast.unparse(node) == "kaji_nb.map":
            return True
        with suppress(_Unknown):
            return self.value(node) is sys.modules["kaji_nb"].map
        return False

    def step_over(self, statement: ast.stmt) -> None:
        """Follow what it binds. Whatever it might change otherwise is unknown from here on."""
        known: dict[str, Any] = {}
        with suppress(_Unknown, AttributeError):
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self._names[name] = self.value(value)
                    return
                case ast.Import(names):
                    known = {a.asname or a.name: sys.modules[a.name] for a in names if a.name in _MODULES}
                case ast.ImportFrom(str(module), names) if module in _MODULES:
                    known = {a.asname or a.name: getattr(sys.modules[module], a.name) for a in names}
        for node in ast.walk(statement):
            match node:
                case ast.Name(name, ast.Store() | ast.Del()) | ast.ClassDef(name) | ast.FunctionDef(name):
                    self._names.pop(name, None)
                case ast.Subscript(ast.Name(name), _, ast.Store()) if not self._adds_a_column(node):
                    self._names.pop(name, None)
                case ast.Call(ast.Attribute(ast.Name(name)), _, keywords):
                    if any(k.arg == "inplace" for k in keywords) or type(self._names.get(name)) in (
                        list,
                        dict,
                    ):
                        self._names.pop(name, None)
        self._names |= known

    def value(self, node: ast.expr | None) -> Any:
        try:
            return self._value(node)
        except Exception:  # Such as a column that is not there.
            raise _Unknown from None

    def _value(self, node: ast.expr | None) -> Any:
        value = self._value
        match node:
            case None:
                return None
            case ast.Name(name):
                return self._names[name] if name in self._names else _TYPES[name]
            case ast.List(items):
                return [value(item) for item in items]
            case ast.Tuple(items):
                return tuple(value(item) for item in items)
            case ast.Slice(lower, upper, step):
                return slice(value(lower), value(upper), value(step))
            case ast.Subscript(owner, key):
                held, at = value(owner), value(key)
                if _is_plain(at) and (held is typing.Literal or _can_reread(held)):
                    return held[at]
            case ast.Attribute(owner, name):
                held = value(owner)
                if any(held is sys.modules[module] for module in _MODULES):
                    return getattr(held, name)
                if _is_table(held) and not hasattr(type(held), name):
                    return held[name]
            case ast.Call(ast.Attribute(owner, name), arguments, []) if name in _SELECTIONS:
                if _is_table(held := value(owner)):
                    return getattr(held, name)(*map(ast.literal_eval, arguments))
            case _:
                return ast.literal_eval(node)
        raise _Unknown

    def _adds_a_column(self, target: ast.Subscript) -> bool:
        with suppress(_Unknown):
            held, name = self.value(target.value), self.value(target.slice)
            return _is_table(held) and isinstance(name, str) and name not in getattr(held, "columns", [name])
        return False


def _is_table(value: object) -> bool:
    """Of exactly such a type, since a subclass may run the user's code."""
    return any(type(value) is getattr(sys.modules.get(library), name, None) for library, name in _TABLES)


def _can_reread(value: object) -> bool:
    """An iterator would be used up."""
    is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return type(value) in (list, tuple, dict, range) or is_array or _is_table(value)


def _is_plain(key: object) -> bool:
    return all(map(_is_plain, key)) if isinstance(key, list | tuple) else type(key) in _PLAIN
