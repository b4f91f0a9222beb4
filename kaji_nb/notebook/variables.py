"""The user's variables as the model hears of them: names, types and shapes, and no values."""

from itertools import islice
from types import ModuleType
from typing import Any

from kaji_nb.runtime.tools import Tool

MAX_COLUMNS = 40


def describe_variables(shell: Any, limit: int) -> str:
    hidden = shell.user_ns_hidden
    names = [
        name
        for name, value in list(shell.user_ns.items())
        if not name.startswith("_")
        and not (name in hidden and hidden[name] is value)
        and type(value) is not Tool
    ]
    lines: list[str] = []
    for name in reversed(names):  # If some must go, the newest stay.
        line = f"- {name}: {describe(shell.user_ns[name])}"[: limit // 2]
        if (limit := limit - len(line)) < 80:
            lines.append(f"({len(names) - len(lines):,} older variables left out)")
            break
        lines.append(line)
    return "<notebook>\nVariables:\n{}\n</notebook>".format("\n".join(reversed(lines))) if lines else ""


def describe(value: Any) -> str:
    """Only types that are known to answer cheaply are asked anything."""
    kind = type(value)
    library = next(
        (
            c.__module__.partition(".")[0]
            for c in kind.__mro__
            if c.__name__ in ("DataFrame", "Series", "ndarray")
        ),
        "",
    )
    if issubclass(kind, ModuleType):
        return f"module {value.__name__}"
    if kind in (list, tuple, dict, set, frozenset, str, bytes):
        return f"{kind.__name__}, length {len(value):,}"
    if library not in ("pandas", "polars", "numpy"):
        return kind.__name__
    if library == "numpy" or len(value.shape) == 1:
        return f"{kind.__name__}, shape {value.shape}, {value.dtype}"
    rows, width = value.shape
    columns = [
        f"{str(name)[:60]} ({dtype})"
        for name, dtype in islice(zip(value.columns, value.dtypes, strict=True), MAX_COLUMNS)
    ]
    more = [f"and {width - MAX_COLUMNS:,} more"] if width > MAX_COLUMNS else []
    flavour = "polars " if library == "polars" else ""
    return f"{flavour}{kind.__name__}, {rows:,} rows × {width:,} columns: {', '.join(columns + more)}"
