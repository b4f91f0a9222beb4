"""What in a cell's source is kaji-nb's: prompts, commands, imports and decorators. Nothing is run."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.config.lines import parse_command, parse_turn, prompt_cell
from kaji_nb.notebook.config.options import COMMANDS
from kaji_nb.transcript.kept_code import parsed

_PACKAGE = "kaji_nb"
_MAGIC = re.compile(r"\s*%%?(kaji\w*|(?:re|un)?load_ext(?=\s+kaji_nb\b))(.*)")
_SETTING = re.compile(r"\s*%config\s+Kaji\b")
_MENTION = re.compile(r"^[ \t]*(%%?kaji\w*)|\bkaji_nb\b\.?(\w*)", re.MULTILINE)
_SILENT = ("load_ext", "reload_ext", "unload_ext", "kaji_tape")
_DECORATORS = ("tool", "summarizer")


@dataclass
class Prompt:
    text: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Command:
    """One of our magics, other than a prompt that stands by itself."""

    name: str
    session: str | None = None
    words: list[str] = field(default_factory=list)

    @property
    def prints(self) -> bool:
        return self.name not in _SILENT


class Names:
    """What a notebook's imports call kaji-nb and its parts."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.parts = {_PACKAGE: ""}
        """By each name, the part that it stands for, or nothing for the package."""
        for tree in (parsed(source) for source in sources if _PACKAGE in source):
            for statement, alias in _imports(tree):
                is_part = isinstance(statement, ast.ImportFrom)
                if alias.name == "*":
                    self.parts |= {name: name for name in __import__(_PACKAGE).__all__}
                self.parts[_bound(alias)] = alias.name if is_part else ""

    def part(self, node: ast.AST) -> str | None:
        match node:
            case ast.Attribute(ast.Name(name), attribute) if self.parts.get(name) == "":
                return attribute
            case ast.Name(name):
                return self.parts.get(name)
        return None

    def used_in(self, source: str) -> set[str]:
        """The parts that it needs, not counting its imports and decorators."""
        if not self.may_be_in(source):
            return set()
        if not (tree := parsed(source)):
            return {magic or part or _PACKAGE for magic, part in _MENTION.findall(source)}
        used = set(map(self.part, _nodes(tree, without=self.decorators(tree)))) - {None}
        return {name for name in used if name} or ({_PACKAGE} if used else set())

    def decorators(self, tree: ast.Module) -> list[ast.expr]:
        """Those that leave a function as it is, for all but a model."""
        found = (each for node in ast.walk(tree) for each in getattr(node, "decorator_list", ()))
        return [each for each in found if self.part(getattr(each, "func", each)) in _DECORATORS]

    def may_be_in(self, source: str) -> bool:
        return "kaji" in source.lower() or any(name in source for name in self.parts)


def parts_of(source: str, names: Names) -> list[str | Prompt | Command] | None:
    """The cell's own code, its prompts and its commands, in their order. None, if it is all its own."""
    if whole := prompt_cell(source):
        return [_prompt(*whole)]
    if source.lstrip().startswith("%%kaji"):
        return [Command("kaji_mcp")]
    if not (names.may_be_in(source) and (tree := parsed(source))):
        return None
    lines: list[str | None] = list(source.split("\n"))
    found: dict[int, Prompt | Command] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Pass) and (magic := _MAGIC.match(lines[node.lineno - 1] or "")):
            found[node.lineno] = _magic(magic[1], magic[2], is_nested=node.col_offset > 0)
            _replace(lines, node, _placeholder(lines, node))
    for statement in tree.body:
        if (prompt := _asked(statement, names)) and _is_alone(statement, tree):
            found[statement.lineno] = prompt
            _replace(lines, statement, None)
    return list(_split(lines, found)) if found else None


def drop_unused(cells: list[dict[str, Any]], names: Names, is_needed: bool) -> Iterator[dict[str, Any]]:
    """Imports and, unless kaji-nb `is_needed`, its decorators and settings. Gives the cells left empty."""
    trees = [(cell, parsed(cell["source"])) for cell in cells if names.may_be_in(cell["source"])]
    used = {node.id for _, tree in trees if tree for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used |= {name for cell, tree in trees if not tree for name in names.parts if name in cell["source"]}
    for cell, tree in ((cell, tree) for cell, tree in trees if tree):
        lines: list[str | None] = list(cell["source"].split("\n"))
        for statement, alias in list(_imports(tree)):
            if not (is_needed and (alias.name == "*" or _bound(alias) in used)):
                statement.names.remove(alias)
                _drop_import(lines, statement, tree)
        for decorator in () if is_needed else names.decorators(tree):
            _replace(lines, decorator, None)
        for node in () if is_needed else ast.walk(tree):
            if isinstance(node, ast.Pass) and _SETTING.match(lines[node.lineno - 1] or ""):
                _replace(lines, node, _placeholder(lines, node))
        if lines != cell["source"].split("\n"):
            cell["source"] = _joined(lines)
            if not cell["source"]:
                yield cell


def _nodes(tree: ast.Module, without: list[ast.expr]) -> set[ast.AST]:
    return set(ast.walk(tree)).difference(*map(ast.walk, without))


def _prompt(line: str, body: str | None) -> Prompt:
    try:
        options, text = parse_turn(line, body)
    except KajiError:
        return Prompt(f"{line}\n{body or ''}".strip())
    return Prompt(text, options)


def _magic(name: str, line: str, is_nested: bool) -> Prompt | Command:
    if line.startswith("?"):
        return Command("help")
    if name == "kaji" and not is_nested:
        return _prompt(line.strip(), None)
    with suppress(KajiError):
        if name in COMMANDS:
            options, words = parse_command(name, line.strip())
            return Command(name, options.get("session"), words)
    return Command("help" if name in COMMANDS else name)


def _asked(statement: ast.stmt, names: Names) -> Prompt | None:
    """`ask(…)` by itself, or `name = ask(…).value`."""
    match statement:
        case ast.Expr(ast.Call() as call):
            options = {}
        case ast.Assign([ast.Name(into)], ast.Attribute(ast.Call() as call, "value")):
            options = {"into": into}
        case _:
            return None
    if names.part(call.func) != "ask":
        return None
    given = {keyword.arg: keyword.value for keyword in call.keywords} | dict(
        zip(["prompt"], call.args, strict=False)
    )
    literal = {str(name): node.value for name, node in given.items() if isinstance(node, ast.Constant)}
    if None in given or ("into" in given and ("into" not in literal or options)):
        return None
    return Prompt(str(literal.get("prompt", "")), literal | options)


def _split(lines: list[str | None], found: dict[int, Prompt | Command]) -> Iterator[str | Prompt | Command]:
    """Code is parted only where a turn or an undo stands within it."""
    start = 0
    for number, part in sorted(found.items()):
        is_nested = lines[number - 1] is not None
        if isinstance(part, Prompt) or (part.name == "kaji_undo" and not is_nested):
            yield from filter(None, [_joined(lines[start:number])])
            start = number
        yield part
    yield from filter(None, [_joined(lines[start:])])


def _imports(tree: ast.Module | None) -> Iterator[tuple[ast.Import | ast.ImportFrom, ast.alias]]:
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if (getattr(node, "module", None) or alias.name).partition(".")[0] == _PACKAGE:
                    yield node, alias


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _drop_import(lines: list[str | None], statement: ast.stmt, tree: ast.Module) -> None:
    """`statement` has lost a name. One that shares its line is rewritten with its neighbours."""
    mates = [s for s in tree.body if s.lineno == statement.lineno] if statement in tree.body else [statement]
    text = "; ".join(ast.unparse(each) for each in mates if getattr(each, "names", True))
    indent = " " * mates[0].col_offset
    _replace(lines, mates[-1], indent + (text or "pass") if text or indent else None)


def _is_alone(statement: ast.stmt, tree: ast.Module) -> bool:
    return statement.col_offset == 0 and not any(
        other.lineno == statement.end_lineno for other in tree.body if other is not statement
    )


def _placeholder(lines: list[str | None], node: ast.stmt) -> str | None:
    """A block must not be left empty."""
    return f"{(lines[node.lineno - 1] or '')[: node.col_offset]}pass" if node.col_offset else None


def _replace(lines: list[str | None], node: ast.stmt | ast.expr, text: str | None) -> None:
    end = node.end_lineno or node.lineno
    lines[node.lineno - 1 : end] = [text, *[None] * (end - node.lineno)]


def _joined(lines: list[str | None]) -> str:
    return "\n".join(line for line in lines if line is not None).strip("\n").rstrip()
