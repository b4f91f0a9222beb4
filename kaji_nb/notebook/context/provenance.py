"""Under `share="schema"`: which names of columns and variables may have been made from values.

A name is cleared if the user's own code brought it without reshaping anything, or if the model has it.
Any other is held back, for good, wherever it turns up.
"""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.context.code import Code
from kaji_nb.notebook.values.adapters.tables import column_name
from kaji_nb.notebook.values.kinds import adapter_of, attempt, kind_of, library_of
from kaji_nb.notebook.values.namespace import user_variables
from kaji_nb.notebook.values.summaries import in_a_line, in_full
from kaji_nb.notebook.values.text import listed

SEARCHED = 20_000, 50
"""The rows and columns of each frame in which a new column's name is looked for."""
FULL = 12_000
"""Characters of a fuller summary."""

_RESHAPES = re.compile(
    r"pivot\w*|unstack|crosstab|(get|to)_dummies|transpose|T|swapaxes|to_struct|partition_by|make_\w+class"
    r"|get_feature_names\w*|OneHotEncoder|\w+Vectorizer|\w+Binarizer|classes_|categories_?"
)
_MAKES_NAMES = re.compile(r"\b(globals|locals|vars|exec|user_ns|__dict__|setattr)\b")
_STRING = re.compile(r'''(?s)""".*?"""|\'\'\'.*?\'\'\'|"[^"\n]*"|'[^'\n]*'|#[^\n]*''')
_WRAPPING_MAGIC = re.compile(r"\A%%(time|capture|prun).*|^%time +", re.MULTILINE)
_WORD = re.compile(r"\w+")
_LIBRARIES_OWN = (
    "index level0 level1 count size len mean median sum min max std var variable value proportion"
)
_SAYS_ONLY_SIZE = (
    "scalar",
    "text",
    "dict",
    "items",
    "function",
    "class",
    "figure",
    "axes",
    "image",
    "iterator",
)


class Provenance:
    """`code` is all that has run, in order."""

    def __init__(self, shell: Any, code: Sequence[Code]) -> None:
        self._shell, self._code, self._followed = shell, code, 0
        self._suspects: set[str] = set()
        """Variables that a model's code, or a reshaping, had a part in."""
        self._cleared = {"", *_LIBRARIES_OWN.split()}
        self._held: set[str] = set()
        self._spelt: set[str] = set()
        """The identifiers in the code."""
        self._makes_names = False
        self._ids: dict[str, int] = {}
        self._said, self._said_words = "", set[str]()

    def review(self, said: str | None = None) -> None:
        """Catch up with the kernel. `said` is what the model has written or been sent."""
        if said is not None:
            self._said, self._said_words = said, set(_WORD.findall(said))
        for code in self._code[self._followed :]:
            self._follow(code)
        self._followed = len(self._code)
        variables = user_variables(self._shell)
        self._ids = {name: id(value) for name, value in variables.items()}
        tables = {name: value for name, value in variables.items() if _is_frame(value)}
        unsearched, values = list[Any](), set[str]()
        for name, table in tables.items():
            unsearched.append(table)
            if name not in self._suspects and (new := self._unknown(table)):
                while unsearched:
                    values.update(attempt(_texts, unsearched.pop(), default=set[str]()))
                found = {
                    label
                    for label in new
                    if {label, label.partition("_")[2], label.rpartition("_")[2]} & values
                }
                self._held.update(map(_key, new if 2 * len(found) > len(new) else found))
                self._cleared.update(set(map(_key, new)) - self._held)
        for name in self._suspects & tables.keys():
            self._held.update(map(_key, self._unknown(tables[name])))
            if all(map(self._may_show, _labels(tables[name]))):
                self._suspects.remove(name)

    def after_turn(self, code: str) -> None:
        """Whatever a model's calls may have made or changed is suspect, however they reached it."""
        used = set(_WORD.findall(code))
        for name, value in user_variables(self._shell).items():
            may_change = name in used and kind_of(value) not in ("module", "scalar", "text", "function")
            if may_change or _is_frame(value) or self._ids.get(name) != id(value):
                self._suspects.add(name)
            self._makes_names |= name not in self._ids and name not in used
        self.review()

    def may_name(self, variable: str) -> bool:
        return not self._makes_names or variable in self._spelt or self._is_said(variable)

    def is_cleared(self, frame: Any) -> bool:
        """All of its names may be shown."""
        adapter = adapter_of(frame)
        is_named = adapter is not None and _is_frame(frame) and not adapter.private_schema(frame)
        return is_named and all(map(self._may_show, _labels(frame)))

    def describe(
        self, name: str, value: Any, room: int, secrets: Secrets, *, fully: bool = False, prompt: str = ""
    ) -> str:
        """Its type, its size, and those of its names that are cleared."""
        if fully:
            line = in_full(name, value, room, secrets, values=False, prompt=prompt)
        else:
            line = in_a_line(name, value, room, secrets, values=False, private=True, prompt=prompt)
        kind = self._type_name(type(value)) if name in self._suspects else type(value).__name__
        if kind != type(value).__name__:
            return kind
        if _is_frame(value):
            return clip(attempt(self._frame, value, line, room, secrets, default=kind), room)
        words = _WORD.findall(line)
        if name not in self._suspects:
            self._said_words.update(words)
            if adapter_of(value):  # Such as a database, which stays clear after a model has only queried it.
                words += _WORD.findall(line if fully else in_full(name, value, FULL, secrets, values=False))
                self._cleared.update(map(_key, words))
        elif not (
            kind_of(value) in _SAYS_ONLY_SIZE or _is_plain_array(value) or all(map(self._may_show, words))
        ):
            return f"{kind}, with names that are held back"
        return line

    def _frame(self, frame: Any, line: str, room: int, secrets: Secrets) -> str:
        is_unnamed = (adapter := adapter_of(frame)) and adapter.private_schema(frame)
        if all(map(self._may_show, _axis_names(frame) if is_unnamed else _labels(frame))):
            return line
        columns = zip(frame.columns[:500], frame.dtypes, strict=False)
        shown = [
            f"{column_name(name)} ({_WORD.findall(str(dtype))[0]})"
            for name, dtype in columns
            if all(map(self._may_show, _parts(name)))
        ]
        start = f"{type(frame).__name__}, {len(frame):,} rows × {frame.shape[1]:,} columns"
        held = f"{counted(frame.shape[1] - len(shown), 'name')} held back, as they may be values"
        return secrets.mask(f"{start}: {listed(shown, len(shown), room - 120)}{'; ' * bool(shown)}{held}")

    def _type_name(self, cls: type) -> str:
        is_imported = vars(sys.modules.get(cls.__module__, sys)).get(cls.__name__) is cls
        is_known = cls.__module__ == "builtins" or (is_imported and cls.__module__ != "__main__")
        return cls.__name__ if is_known or cls.__name__ in self._spelt else "object"

    def _unknown(self, table: Any) -> set[str]:
        return {
            label
            for label in _labels(table)
            if (key := _key(label)) not in self._cleared and key not in self._held
        }

    def _may_show(self, label: str) -> bool:
        return _key(label) in self._cleared or self._is_said(label)

    def _is_said(self, label: str) -> bool:
        """A number may have been said for any reason."""
        words = _WORD.findall(label)
        has_letters = any(map(str.isalpha, label))
        return (
            has_letters and self._said_words.issuperset(words) and (words == [label] or label in self._said)
        )

    def _follow(self, code: Code) -> None:
        self._spelt.update(_WORD.findall(_STRING.sub("", code.source)))
        self._makes_names |= bool(_MAKES_NAMES.search(code.source))
        source = attempt(self._shell.transform_cell, _WRAPPING_MAGIC.sub("", code.source), default="")
        for statement in attempt(lambda: ast.parse(source).body, default=list[ast.stmt]()):
            nodes = list(ast.walk(statement))
            reads = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
            uses = reads.union(n.attr for n in nodes if isinstance(n, ast.Attribute))
            texts = " ".join(
                n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)
            )
            if in_sql := re.search(r"(?i)\b(pivot|crosstab) *[ (]", texts):  # It may make a table.
                self._suspects.update(n for n in reads if kind_of(self._shell.user_ns.get(n)) == "database")
            reshapes = in_sql or any(map(_RESHAPES.fullmatch, uses))
            if code.by_model or reshapes or reads & self._suspects:
                self._suspects.update(_targets(statement, nodes))
                self._cleared.update(map(_key, _written_columns(nodes)))
            elif code.has_succeeded and isinstance(statement, ast.Assign):
                self._suspects -= {target.id for target in statement.targets if isinstance(target, ast.Name)}


def _targets(statement: ast.stmt, nodes: list[ast.AST]) -> Iterator[str]:
    """The variables that it binds, or gives names that it does not spell out."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
        return
    for node in nodes:
        match node:
            case ast.Subscript(slice=ast.Constant()):
                pass
            case ast.Name(name, ast.Store()) | ast.Attribute(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Subscript(ast.Name(name) | ast.Attribute(ast.Name(name)), _, ast.Store()):
                yield name


def _written_columns(nodes: list[ast.AST]) -> Iterator[str]:
    """As in `df["total"] = …` and `df.assign(total=…)`. Any other string may be a value."""
    for node in nodes:
        match node:
            case ast.Subscript(_, ast.Constant(str(name)), ast.Store()) | ast.keyword(str(name)):
                yield name


def _key(label: str) -> str:
    """The same after the usual tidying of names, and after a merge."""
    return re.sub(r"_(x|y|right)$|[\W_]", "", label.lower()) or label


def _is_frame(value: Any) -> bool:
    return kind_of(value) == "table" and library_of(value) in ("pandas", "polars")


def _is_plain_array(value: Any) -> bool:
    is_array = kind_of(value) in ("series", "array") and library_of(value) in ("pandas", "polars", "numpy")
    names = _axis_names(value) if is_array else []
    return is_array and not names and not _has_fields(value.dtype)


def _has_fields(dtype: object) -> bool:
    return bool(re.search(r"(?i)struct|\('", str(dtype))) and "categories" not in str(dtype)[:20]


def _labels(frame: Any) -> set[str]:
    columns = frame.columns
    is_numbering = type(columns).__name__ == "RangeIndex" and (columns.start, columns.step) == (0, 1)
    names = [] if is_numbering else [part for name in columns for part in _parts(name)]
    nested = filter(_has_fields, {id(dtype): dtype for dtype in frame.dtypes}.values())
    return {*names, *_axis_names(frame), *map(str, nested)}


def _axis_names(table: Any) -> list[str]:
    axes = getattr(table, "axes", [table]) if library_of(table) == "pandas" else ()
    return [part for axis in axes for name in axis.names if name is not None for part in _parts(name)]


def _parts(name: object) -> list[str]:
    return list(map(str, name)) if isinstance(name, tuple) else [str(name)]


def _texts(frame: Any) -> set[str]:
    head, found = frame.head(SEARCHED[0]), set[str]()
    columns = head.get_columns() if library_of(frame) == "polars" else (column for _, column in head.items())
    worded = (
        column for column in columns if str(column.dtype).lower().startswith(("obj", "str", "cat", "enum"))
    )
    for _, column in zip(range(SEARCHED[1]), worded, strict=False):
        found.update(item for item in attempt(column.unique, default=list[Any]()) if type(item) is str)
    return found
