"""Out of habit, a small model answers a mere question with `df = df[...]` or `df['a'] = ...`.

Such code is turned to a copy. If a grammar forbids those lines, it writes worse ones, such as `+= 0.5`.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

_TABLE = re.compile(r"^- (\w+): (polars )?\w*DataFrame\b", re.MULTILINE)
_ENQUIRY = re.compile(
    r"\?|^[\W\d]*(?:calculate|check|compare|compute|count|describe|determine|draw|examine|find|identify|list|perform"
    r"|plot|show|summari[sz]e|test)\b",
    re.IGNORECASE,
)
_CHANGE = re.compile(
    r"\b(?:add|append|assign|change|clean|convert|create|dedup\w*|delete|drop|fill|filter|fix|impute|join|keep"
    r"|load|make(?! sure)|merge|normali[sz]e|overwrite|reload|remove|rename|reorder|replace|reset|scale"
    r"|(?<!data )set|sort|standardi[sz]e|update)\b",
    re.IGNORECASE,
)


def tables_to_spare(prompt: str) -> dict[str, str]:
    """Each with the method that copies it. None, unless the prompt is a question and names no change."""
    context, _, question = prompt.rpartition("</notebook>")
    if _CHANGE.search(question) or not _ENQUIRY.search(question):
        return {}
    return {name: "clone" if is_polars else "copy" for name, is_polars in _TABLE.findall(context)}


def on_copies(code: str, tables: Mapping[str, str], *, is_whole: bool = True) -> str:
    """It has `_df` from the statement that would change `df`. Of a part, it gives only what is settled."""
    lines = code.encode().split(b"\n")
    statements = statements_of(lines if is_whole else lines[:-1])
    if not is_whole:  # The last statement may go on.
        lines = lines[: statements.pop().lineno - 1] if statements else []
    copied: dict[str, ast.stmt] = {}
    names: list[ast.Name] = []
    for statement in statements:
        for name in sorted(tables.keys() & _changed(statement)):
            copied.setdefault(name, statement)
        names += (node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id in copied)
    for node in sorted(names, key=lambda node: -node.col_offset):
        if node.lineno <= len(lines):
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = line[: node.col_offset] + b"_" + line[node.col_offset :]
    for name, statement in copied.items():
        at = statement.lineno - 1
        has_copy = any(line.startswith(f"_{name} = ".encode()) for line in lines[:at])
        if at < len(lines) and not (has_copy or _starts_afresh(statement, name)):
            lines[at] = f"_{name} = {name}.{tables[name]}()\n".encode() + lines[at]
    return b"\n".join(lines).decode()


def statements_of(lines: list[bytes]) -> list[ast.stmt]:
    """Those of the longest start that is Python."""
    for end in range(len(lines), 0, -1):
        with suppress(SyntaxError, ValueError):
            return ast.parse(b"\n".join(lines[:end])).body
    return []


def _starts_afresh(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.Assign([ast.Name()], value):
            return not any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(value))
    return False


def _changed(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        is_in_place = isinstance(node, ast.Call) and any(each.arg == "inplace" for each in node.keywords)
        if is_in_place or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            root = node.func if isinstance(node, ast.Call) else node
            while isinstance(root, ast.Attribute | ast.Subscript):
                root = root.value
            if isinstance(root, ast.Name):
                yield root.id
