"""The variables that a piece of code names, itself or through the notebook's own functions."""

import ast
import dis
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from kaji_nb.notebook.values.kinds import attempt, entries, kind_of, stored
from kaji_nb.notebook.values.namespace import all_variables

MAX_FOLLOWED = 2_000

_WRITER = re.compile(
    r"write|save|sink|dump|export|to_(parquet|feather|orc|hdf|netcdf|file|raster)"
    r"|^(run|call|check_call|system|execute|sql|connect|File)$"
)
_MAGICS = {"run_line_magic", "run_cell_magic"}


@dataclass
class Mentions:
    """The names and texts in a piece of code."""

    used: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    """Those that it reads before it binds them."""
    bound: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    resized: set[str] = field(default_factory=set)
    """Those on which it calls `resize`."""
    texts: set[str] = field(default_factory=set)
    """Its string literals, which may name files."""
    may_write: bool = False
    """It calls something that could have a compiled library or another program write a file."""


def named_in_code(shell: Any, code: str) -> Mentions:
    try:
        with warnings.catch_warnings(action="ignore"):  # Running it will say what is wrong.
            compiled = compile(shell.transform_cell(code), "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except Exception:
        return Mentions()
    _read(compiled, found := Mentions())
    return _follow(shell, found, [])


def named_in_function(shell: Any, function: Callable[..., Any]) -> Mentions:
    """The globals that it uses, and the variables that it is bound to."""
    bound: list[Any] = []
    while isinstance(function, partial):
        bound += [*function.args, *function.keywords.values()]
        function = function.func
    bound += [function.__self__] if isinstance(function, MethodType) else []
    names = {name for name, value in all_variables(shell).items() if any(value is each for each in bound)}
    return _follow(shell, Mentions(names, set(names)), [function])


def _read(code: CodeType, found: Mentions) -> None:
    """Instructions come in the order in which they run, and tell a global from a local."""
    later, previous = [], None
    found.may_write |= any(map(_WRITER.search, code.co_names))
    for step in dis.get_instructions(code):
        verb, _, scope = step.opname.partition("_")
        if scope in ("NAME", "GLOBAL") and verb in ("LOAD", "STORE", "DELETE"):
            found.used.add(name := step.argval)
            if verb != "LOAD":
                found.bound.add(name)
            elif name not in found.bound:
                found.read.add(name)
            if previous and previous.opname.startswith("IMPORT_"):
                found.imported.add(name)
        elif isinstance(step.argval, CodeType):
            # A function's body runs when it is called. A comprehension's or a lambda's mostly runs at once.
            later.append(step.argval) if step.argval.co_name.isidentifier() else _read(step.argval, found)
        elif step.opname == "LOAD_CONST":
            texts = step.argval if type(step.argval) in (tuple, frozenset) else [step.argval]
            found.texts.update(texts := [text for text in texts if type(text) is str])
            if _MAGICS.intersection(code.co_names):  # `%time df.pop("a")` holds its code in a string.
                found.used.update(words := set(re.findall(r"(?<![.\w])\w+", " ".join(texts))))
                found.read.update(words - found.bound)
        elif step.argval == "resize" and previous and previous.opname.endswith(("_NAME", "_GLOBAL")):
            found.resized.add(previous.argval)
        previous = previous if step.opname == "EXTENDED_ARG" else step
    for body in later:
        _read(body, found)


def _follow(shell: Any, found: Mentions, pending: list[Any]) -> Mentions:
    """Add what the functions and methods name that these names lead to."""
    looked_up, seen = set[str](), dict[int, Any]()
    while len(seen) < MAX_FOLLOWED:
        names = sorted(found.used - looked_up) if not pending else []
        looked_up.update(names)
        pending += [shell.user_ns[name] for name in names if name in shell.user_ns]
        if not pending:
            break
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            if type(value) is FunctionType and value.__globals__ is shell.user_global_ns:
                _read(value.__code__, found)
            pending += attempt(list, _callables_in(value), default=list[Any]())
    return found


def _callables_in(value: Any) -> Iterator[Any]:
    cls, kind = type(value), kind_of(value)
    if cls is FunctionType:  # A decorator keeps the function in its closure.
        yield from filter(callable, (cell.cell_contents for cell in value.__closure__ or ()))
    elif cls in (MethodType, staticmethod, classmethod):
        yield value.__func__
    elif cls is partial:
        yield value.func
    elif cls is property:
        yield from (value.fget, value.fset)
    elif kind == "class":
        yield from (m for base in value.__mro__ if base.__module__ == "__main__" for m in vars(base).values())
    elif kind in ("dict", "items"):
        items = islice(entries(value), 100)
        yield from filter(callable, (item for _, item in items) if kind == "dict" else items)
    elif kind in ("object", "function", "iterator", "tool"):
        yield from (cls, *filter(callable, stored(value, 100).values()))
