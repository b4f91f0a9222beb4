"""Which variables are the user's, and which of them a piece of code names."""

import ast
import dis
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

_IPYTHONS = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")


def variables(shell: Any) -> dict[str, Any]:
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if isinstance(name, str)
        and not (name in hidden and hidden[name] is value)
        and not (name.startswith("_") and _IPYTHONS.fullmatch(name))
    }


def is_imported(value: Any) -> bool:
    if issubclass(type(value), type | FunctionType | BuiltinFunctionType):
        return getattr(value, "__module__", None) not in ("__main__", None)
    return issubclass(type(value), ModuleType)


@dataclass
class Mentions:
    used: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)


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
    names = {name for name, value in variables(shell).items() if any(value is each for each in bound)}
    if getattr(function, "__globals__", None) is shell.user_global_ns:
        names.update(_globals(function.__code__))
    return Mentions(names)


def _globals(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith("_GLOBAL"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _globals(instruction.argval)
