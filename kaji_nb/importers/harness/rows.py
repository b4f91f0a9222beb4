"""A log's text as JSON rows: one to a line, or spread over lines as in a desktop trace."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import jiter

from kaji_nb.formats import limits
from kaji_nb.formats.source import Warn

Row = dict[str, Any]

# A line with the remains of a header is no title.
_START = re.compile(r'\s*(?:\{\s*$|\[\s*(?:\{|$)|(?P<line>\{\s*"|\S.{0,200}"createdAt":))')
_FIRST_TYPE = re.compile(r'[\s\[]*\{\s*"type"\s*:\s*"([^"]*)"')
_EVENT_TYPE = re.compile(
    r"session|[a-z-]+-chunks|(agent|approval|assistant|command|compact|compaction|context|developer|goal|hook"
    r"|llm|permission|plan|request|sandbox|session|steering|step|subagent|system|todo|tool|turn|user)/[a-z/-]+"
)
_EVENT_LINE = re.compile(
    rf'^ {{0,8}}(?:\{{ ?)?"type": ?"(?!session")(?:{_EVENT_TYPE.pattern})"', re.MULTILINE
)
_TURN_END = re.compile(r'"type"\s*:\s*"turn\\?/end"')
_BETWEEN = re.compile(r"[\s,\[\]`]*")
# JavaScript writes half a surrogate pair where a chunk ends inside an emoji.
_HALF_PAIR = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def looks_like(head: str) -> bool:
    """It opens with a header, or has events of the kinds that the Harness writes."""
    _, lines = _after_title(head.split("\n"))
    text = "\n".join(lines)
    try:
        first = jiter.from_json(_whole_pairs(text).encode(), partial_mode=True)
    except ValueError:
        first = {"type": match[1]} if (match := _FIRST_TYPE.match(text)) else None
    rows = [row for row in (first if isinstance(first, list) else [first]) if isinstance(row, dict)]
    if rows and rows[0].get("type") == "session":
        # Other agents' logs open with such a header too, but date it by `timestamp`.
        return "timestamp" not in rows[0] or "createdAt" in rows[0]
    is_known = any("_mock" in row or _EVENT_TYPE.fullmatch(str(row.get("type"))) for row in rows)
    return is_known or bool(_EVENT_LINE.search(text))


def read_rows(lines: Iterable[str], warn: Warn) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of the line where it starts."""
    start, rest = _after_title(lines)
    first = next(rest, "")
    match = _START.match(first)
    reader = _by_line if match and match["line"] else _spread
    return reader(chain([first], rest), start, warn)


def parse(text: str) -> Any:
    limits.check_json(text)
    try:
        return jiter.from_json(text.encode(), cache_mode="keys")
    except ValueError:
        return jiter.from_json(_whole_pairs(text).encode())


def _after_title(lines: Iterable[str]) -> tuple[int, Iterator[str]]:
    rest = iter(lines)
    for number, line in enumerate(rest, 1):
        if _START.match(line):
            return number, chain([line], rest)
    return 1, rest


def _by_line(lines: Iterator[str], start: int, warn: Warn) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, start):
        if line.isspace() or line.startswith("```"):  # It may have been pasted from Markdown.
            continue
        try:
            row = _row(line, number)
        except ValueError as error:
            return _stop(number, error, lines, warn)
        if row:
            yield number, row


def _spread(lines: Iterator[str], number: int, warn: Warn) -> Iterator[tuple[int, Row]]:
    text, decoder, counted, end = limits.joined(lines), json.JSONDecoder(), 0, 0
    while (start := _BETWEEN.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, start), start
        limits.check_json(text, start)
        try:
            end = decoder.raw_decode(text, start)[1]
            row = _row(text[start:end], number)
        except json.JSONDecodeError as error:
            number += text.count("\n", start, error.pos)
            return _stop(number, ValueError(error.msg.removesuffix(" at")), [text[error.pos :]], warn)
        except ValueError as error:
            return _stop(number, error, [text[max(start, end) :]], warn)
        if row:
            yield number, row


def _row(text: str, number: int) -> Row | None:
    try:
        row = parse(text)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise limits.over_limit(f"{limits.MAX_NESTING} levels of nesting, at line {number:,}") from None
        raise ValueError(re.sub(r" at line \d+ column \d+$", "", str(error))) from None
    if isinstance(row, dict) and isinstance(row.get("type"), str):
        return row
    if isinstance(row, dict) and any(key.startswith("_") for key in row):  # A trace's remark on itself.
        return None
    raise ValueError("it is not an event with a type")


def _stop(number: int, error: ValueError, rest: Iterable[str], warn: Warn) -> None:
    """A crash can tear only what follows the last finished turn. Damage before that is corruption."""
    following = 0
    for text in rest:
        if _TURN_END.search(text):
            raise limits.damaged(f"The log is damaged at line {number:,}: {error}")
        following += not text.isspace()
    state = f"damaged ({error})" if following else "torn"
    warn(f"The log breaks off: line {number:,} is {state}. What comes before it was loaded.")


def _whole_pairs(text: str) -> str:
    return _HALF_PAIR.sub(lambda match: match[1] or "\ufffd", text)
