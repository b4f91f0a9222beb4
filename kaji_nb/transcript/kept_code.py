"""The code that a turn ran, as it is kept: in cells, in a script, or by `%kaji_history --code`."""

import ast
import re
import warnings
from dataclasses import dataclass
from textwrap import dedent

from kaji_nb.core.keys import MASK
from kaji_nb.core.text import clip, revealed
from kaji_nb.events.calls import LoggedCall, logged_calls
from kaji_nb.events.extensions import OutputDisplayed, QueryRan
from kaji_nb.events.models import ApprovalApproved, CallFailed, UserMessage
from kaji_nb.events.turn import Turn
from kaji_nb.transcript.blocks import look_of, pretty
from kaji_nb.transcript.kept_sql import query_code
from kaji_nb.transcript.outputs import ERROR

STOPPED_AT = "application/vnd.kaji.stopped-at+json"
"""In the bundle of a traceback: the line and the column at which the code failed."""
MAX_COMMENT = 2_000

_FRAME = re.compile(r'File "(?:<run_python \w+>|Cell In\[\d+\])", line (\d+), in (\S+)')
_MAGIC = re.compile(r"^([ \t]*)(?:[\w, ]+=[ \t]*)?(?:%(?=[A-Za-z])|!(?!=)).*", re.MULTILINE)
_BLOCKS = (ast.For, ast.AsyncFor, ast.While, ast.If, ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.Match)
_PARTWAY = "try:\n{}\nexcept (Exception, SystemExit):\n    pass  # What it had done before it failed stays."


@dataclass(frozen=True)
class KeptCall:
    """What stands for one call: its code, or a comment."""

    call: LoggedCall
    code: str
    is_comment: bool = False
    warning: str = ""
    """Why running `code` may not do what the call did."""


def kept_code(turn: Turn) -> list[KeptCall]:
    """Every statement that ran, in order and with the user's edits. A call that only looked is left out."""
    prompt = next((event for event in turn.events if isinstance(event, UserMessage)), None)
    if prompt and prompt.notes.writes_cells:  # Its work is in its cells, and its own code was taken back.
        return []
    calls = (call for call in logged_calls(turn.events) if not call.request.parent and _began(call))
    return [kept for kept in map(_kept, calls) if kept and (kept.code.strip() or kept.warning)]


def parsed(code: str) -> ast.Module | None:
    """With each magic and shell escape read as `pass`, so that all else keeps its position."""
    for source in (code, _MAGIC.sub(r"\1pass", code)):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def _began(call: LoggedCall) -> bool:
    failed = call.first(CallFailed)
    return call.status not in ("waiting", "rejected") and not (failed and failed.outcome == "not_started")


def _kept(call: LoggedCall) -> KeptCall | None:
    name = revealed(" ".join(call.request.tool_name.split()))
    if (ran := call.first(QueryRan)) and (code := query_code(call.arguments, ran)):
        return KeptCall(call, code)
    if not (argument := look_of(name).cell):
        # Only a tool that reads needs no approval.
        if look_of(name).only_looks or not call.first(ApprovalApproved):
            return None
        lines = [f"The tool {name} was called here:", *clip(pretty(call.arguments), MAX_COMMENT).split("\n")]
        comment = "\n".join(f"# {revealed(line)}" for line in lines)
        return KeptCall(call, comment, True, f"The call of {name} is kept only as a comment.")
    code = _as_run(str(call.arguments.get(argument, "")))
    if call.status != "completed":
        if (part := _part_that_ran(code, call)) is None:
            return KeptCall(call, "", warning="A call that stopped at an unknown point is left out.")
        code = part
    if MASK.removesuffix("]") in code:
        return KeptCall(call, code, warning="A secret is masked in its code. Put it back by hand.")
    return KeptCall(call, code, warning="Its code has invisible characters." * (revealed(code) != code))


def _as_run(code: str) -> str:
    """IPython drops the blank lines and the indentation that a cell begins with."""
    code = re.sub(r"\A(?:[ \t]*\n)+", "", re.sub("\r\n?", "\n", code)).rstrip("\n")
    return dedent(code) if code[:1].isspace() else code


def _part_that_ran(code: str, call: LoggedCall) -> str | None:
    """The statements before the one that failed, and that one too if it got partway. None, if unknown."""
    shown = [e.data for e in call.events if isinstance(e, OutputDisplayed) and ERROR in e.data]
    if not shown or call.first(CallFailed):
        return None
    frames = _FRAME.findall(str(shown[-1][ERROR]))
    match shown[-1].get(STOPPED_AT), [int(line) for line, name in frames if name == "<module>"]:
        case [int(line), int(column)], _:
            start, end = (line, column), (line, column)
        case _, [*_, int(line)]:  # An older record has only the traceback's line.
            start, end = (line, 0), (line, len(code.encode()))
        case _:
            return None if _compiles(code) else ""
    body = tree.body if (tree := parsed(code)) else []
    suspects = [each for each in body if _start(each) <= end and start <= _end(each)]
    if not suspects:
        return None
    lines = code.encode().split(b"\n")  # Columns count bytes.
    done = body[: body.index(suspects[0])]
    parts = [_before(lines, done[-1], suspects[0])] if done else []
    is_in_function = any(name != "<module>" and not name.startswith("<") for _, name in frames)
    if len(suspects) > 1 or isinstance(suspects[0], _BLOCKS) or is_in_function:
        parts.append(_PARTWAY.format(_indented(lines, suspects)))
    elif done and isinstance(done[-1], ast.Expr) and not ast.unparse(done[-1]).startswith("print("):
        return _text(lines, (1, 0), _end(done[-1])) + ";"  # As the last line, it would show its value.
    return "\n".join(parts)


def _before(lines: list[bytes], last: ast.stmt, failed: ast.stmt) -> str:
    """Up to the end of `last`, with the rest of its line unless `failed` is on it."""
    line, column = _end(last)
    return _text(lines, (1, 0), (line, column if line == failed.lineno else len(lines[line - 1])))


def _indented(lines: list[bytes], statements: list[ast.stmt]) -> str:
    """A line that begins within a string is part of its value."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    strings = (node for node in nodes if isinstance(node, ast.Constant | ast.JoinedStr))
    fixed = {number + 1 for node in strings for number in range(node.lineno, node.end_lineno or 0)}
    first, last = _start(statements[0]), _end(statements[-1])[0]
    block = isinstance(statements[-1], _BLOCKS)
    text = _text(lines, first, (last, len(lines[last - 1])) if block else _end(statements[-1]))
    numbered = enumerate(text.split("\n"), first[0])
    return "\n".join(line if number in fixed or not line else f"    {line}" for number, line in numbered)


def _text(lines: list[bytes], start: tuple[int, int], end: tuple[int, int]) -> str:
    part = [*lines[start[0] - 1 : end[0] - 1], lines[end[0] - 1][: end[1]]]
    return b"\n".join(part)[start[1] :].decode(errors="replace")


def _start(statement: ast.stmt) -> tuple[int, int]:
    decorators = getattr(statement, "decorator_list", ())
    return (decorators[0].lineno, 0) if decorators else (statement.lineno, statement.col_offset)


def _end(statement: ast.stmt) -> tuple[int, int]:
    return statement.end_lineno or 0, statement.end_col_offset or 0


def _compiles(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(parsed(code) or code, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
