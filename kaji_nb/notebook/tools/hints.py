"""What a small model needs after its code has run: the values that it forgot to print, and how to mend it."""

import ast
import re
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from kaji_nb.notebook.values.adapters.tables import Table
from kaji_nb.notebook.values.kinds import adapter_of, attempt, kind_of
from kaji_nb.notebook.values.namespace import find_secrets, is_secret, user_variables
from kaji_nb.notebook.values.summaries import named_preview
from kaji_nb.notebook.values.text import fitting
from kaji_nb.runtime.guidance import guided

MAX_ITEMS = 12
MAX_VALUES = 700
"""Characters."""

_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "pl": "import polars as pl",
    "plt": "import matplotlib.pyplot as plt",
    "sns": "import seaborn as sns",
    "stats": "from scipy import stats",
}
_CHANGES = ("astype", "bfill", "ffill", "fillna", "interpolate", "rename", "replace")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.For, ast.While)
_PLOT_OF_A_COLUMN = re.compile(r"\b((\w+)\['[^'\n]+'\](?:\.dropna\(\))?\.plot)(?:\.\w+)?\(x=")
_NAN = re.compile(r"(?:^|= |: |\()nan\b(?!')", re.MULTILINE)


def hint_for(shell: Any, code: str, error: BaseException) -> str:
    return attempt(lambda: _Run(shell, code).hint_for(error), default="") or "That failed."


def with_values(shell: Any, code: str, output: str) -> str:
    """A finding that is no number calls for another try, if missing values may be its cause."""
    run = _Run(shell, code)
    values = attempt(run.values, default="")
    hint = attempt(run.about_lost_change, default="")
    hint = hint or (attempt(run.about_gaps, default="") if _NAN.search(f"{output}\n{values}") else "")
    return guided(output.rstrip("\n"), values, hint) if values or hint else output


class _Run:
    """Code that has run, and the tables and columns that it names."""

    def __init__(self, shell: Any, code: str) -> None:
        self._shell, self._source = shell, shell.transform_cell(code)
        self._tree = ast.parse(self._source)
        self._variables = user_variables(shell)
        nodes = list(ast.walk(self._tree))
        self._texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        self._names = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))
        self._all_tables = {n: v for n, v in self._variables.items() if kind_of(v) == "table"}
        self._tables = {name: table for name, table in self._all_tables.items() if name in self._names}

    def values(self) -> str:
        secrets, printed = find_secrets(self._shell), set(_printed(self._tree))
        lines = [
            f"{name} = {named_preview(name, plain, MAX_VALUES // 2, secrets)}"
            for name in dict.fromkeys(_assigned(self._tree))
            if name in self._variables
            and name not in printed
            and not is_secret(name, value := self._variables[name], secrets)
            and (plain := attempt(_plain, value, default=None)) is not None
        ]
        return "\n".join(fitting(lines[::-1], MAX_VALUES)[::-1])  # The last ones are the findings.

    def hint_for(self, error: BaseException) -> str:
        if isinstance(error, NameError) and error.name:
            return self._about_name(error.name)
        if isinstance(error, ValueError) and (hint := self._about_plot()):
            return hint
        if isinstance(error, ImportError):
            return "That is not installed. Do without it."
        if isinstance(error, FileNotFoundError) and self._all_tables:
            return self._about_file(str(error.filename))
        unknown = [error.name] if isinstance(error, AttributeError) and kind_of(error.obj) == "table" else []
        if not isinstance(error, TypeError | ValueError):
            unknown += [text for text in self._texts if re.search(f"['\"]{re.escape(text)}['\"]", str(error))]
        about_columns = " ".join(filter(None, map(self._about_column, dict.fromkeys(unknown))))
        if about_columns or not isinstance(error, TypeError | ValueError):
            return about_columns
        return " ".join(filter(None, (self._about_text(), self.about_gaps())))

    def about_lost_change(self) -> str:
        """A bare `df['a'].fillna(0)` changes nothing, and since pandas 3 not even with `inplace`."""
        for statement in self._tree.body:
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(target, method), args, keywords) as call) if (
                    method in _CHANGES
                ):
                    table = target.value if isinstance(target, ast.Subscript) else target
                    rest = [keyword for keyword in keywords if keyword.arg != "inplace"]
                    is_ours = isinstance(table, ast.Name) and hasattr(self._tables.get(table.id), "iloc")
                    if is_ours and (table is not target or rest == keywords):
                        new = f"{ast.unparse(target)} = {ast.unparse(ast.Call(call.func, args, rest))}"
                        old = ast.get_source_segment(self._source, call)
                        return f"That changed nothing. Write `{new}`, not `{old}`."
        return ""

    def about_gaps(self) -> str:
        names = [name for name, column in self._columns().items() if _has_gaps(column)]
        return f"Values are missing in {names}: leave out those rows first." if names else ""

    def _about_text(self) -> str:
        names = [
            name for name, column in self._columns().items() if re.match("(?i)str|obj", str(column.dtype))
        ]
        return f"The values in {names} are text." if names else ""

    def _about_file(self, path: str) -> str:
        """A prompt often names the file from which a table was read. The columns tell which table."""
        homes = [n for n, table in self._all_tables.items() if any(t in table.columns for t in self._texts)]
        reads = [
            ast.get_source_segment(self._source, node)
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Call) and node.args and getattr(node.args[0], "value", None) == path
        ]
        if len(homes) == len(reads) == 1 and hasattr(self._all_tables[homes[0]], "iloc"):
            return f"There is no such file. Write `{homes[0]}.copy()`, not `{reads[0]}`."
        return f"Read no file. The data is in {_some(self._all_tables)}."

    def _about_plot(self) -> str:
        """Only a table can plot one column against another."""
        found = _PLOT_OF_A_COLUMN.search(self._source)
        return f"Write `{found[2]}.plot`, not `{found[1]}`." if found else ""

    def _about_name(self, name: str) -> str:
        if name in _IMPORTS:
            absent = [each for each in self._names if each in _IMPORTS and each not in self._shell.user_ns]
            return " ".join(f"Begin with `{_IMPORTS[each]}`." for each in absent)
        if name in sys.stdlib_module_names or name in sys.modules:
            return f"Begin with `import {name}`."
        if close := get_close_matches(name, self._variables, 1, 0.8):
            return f"Did you mean `{close[0]}`?"
        return f"Import or define `{name}` first." + f" The data is in {_some(self._all_tables)}." * bool(
            self._all_tables
        )

    def _about_column(self, wanted: str | None) -> str:
        homes = {c: name for name, table in self._tables.items() for c in table.columns if isinstance(c, str)}
        if not wanted or not homes:
            return ""
        if wanted in homes:
            home = homes[wanted]
            order = f" Group first: {home}.groupby({wanted!r})[...]" * ("].groupby(" in self._source)
            return f"{wanted!r} is a column of `{home}`.{order}"
        names = {column.strip().lower(): column for column in homes}
        if wanted.strip().lower() in names:  # The others would fail one by one.
            unknown = (text for text in dict.fromkeys([wanted, *self._keys()]) if text not in homes)
            pairs = ((text, names.get(text.strip().lower())) for text in unknown)
            return " ".join(f"Write `{same!r}`, not `{text!r}`." for text, same in pairs if same)
        close = get_close_matches(wanted.strip().lower(), names, 1, 0.5)
        return f"Write {names[close[0]]!r}, not {wanted!r}." if close else f"There is no column {wanted!r}."

    def _keys(self) -> Iterator[str]:
        for node in ast.walk(self._tree):
            match node:
                case ast.Subscript(ast.Name(), ast.Constant(str(key))):
                    yield key

    def _columns(self) -> dict[str, Any]:
        tables = [table for table in self._tables.values() if isinstance(adapter_of(table), Table)]
        return {text: table[text] for table in tables for text in self._texts if text in table.columns}


def _some(tables: dict[str, Any]) -> str:
    return ", ".join(f"`{name}`" for name in list(tables)[:5])


def _has_gaps(column: Any) -> bool:
    return bool(column.hasnans if hasattr(column, "hasnans") else column.null_count())


def _assigned(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, (*_SCOPES, ast.comprehension)):
            yield from _assigned(child)


def _printed(tree: ast.Module) -> Iterator[str]:
    """Names that a `print` or the last line shows whole."""
    shown = [last.value for last in tree.body[-1:] if isinstance(last, ast.Expr)]
    while shown := [part for node in shown for part in _parts(node)]:
        yield from (node.id for node in shown if isinstance(node, ast.Name))
        shown = [node for node in shown if not isinstance(node, ast.Name)]


def _parts(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Name():
            return [node]
        case (
            ast.Call(func=ast.Name("print"), args=parts) | ast.Tuple(elts=parts) | ast.JoinedStr(values=parts)
        ):
            return parts
        case ast.FormattedValue(value=part):
            return [part]
    return []


def _plain(value: Any) -> Any:
    """`value` as a few numbers or words, or else None."""
    match kind_of(value):
        case "scalar" if isinstance(value, float):
            return round(float(value), 6) if abs(value) >= 0.01 else float(f"{value:.4g}")
        case "scalar":
            return value
        case "text":
            return value if len(value) <= 100 else None
        case "dict" | "series" if len(value) <= MAX_ITEMS and hasattr(value, "items"):
            return {key: _plain(item) for key, item in value.items()}
        case "items" | "series" | "array" if len(value) <= MAX_ITEMS:
            items = [_plain(item) for item in value]
            if fields := getattr(value, "_fields", None):
                return dict(zip(fields, items, strict=False))
            return None if any(item is None for item in items) else items
        case "table" if value.size <= MAX_ITEMS and value.shape[1] <= MAX_ITEMS // 2:
            return _plain(value.to_dict())
    return None
