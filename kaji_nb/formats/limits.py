"""How much of a log we take. Each limit is far above real use."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kaji_nb.core.errors import KajiError

MAX_BYTES = 512 * 2**20
"""After decompression, with all subagents."""
MAX_MEMORY = 800 * 2**20
"""That loading may take. What a megabyte of log needs depends on its shape, so it is measured."""
MAX_LINE = 48 * 2**20
"""Characters."""
MAX_LINES = 10_000_000
MAX_EVENTS = 4_000_000
MAX_NESTING = 200
"""Of JSON. It is jiter's own limit."""
MAX_FILES = 10_000
"""In a folder or ZIP."""
MAX_DELEGATION = 16
"""Calls within calls, and subagents within subagents."""

_BYTES_PER_CHARACTER = 16
_BYTES_PER_TOKEN = 200
"""The most that parsing takes, with the copies on the way to an event."""
_SMALL = 65_536
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{},]')
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}
_ceiling = ContextVar[int | None]("ceiling", default=None)


@contextmanager
def bounded_memory() -> Iterator[None]:
    """Inside, the checks below hold."""
    token = _ceiling.set(_resident() + MAX_MEMORY)
    try:
        yield
    finally:
        _ceiling.reset(token)


def check_memory(more: int = 0) -> None:
    if (ceiling := _ceiling.get()) and _resident() + more > ceiling:
        raise over_limit(f"{MAX_MEMORY >> 20:,} MB of memory")


def check_json(text: str, start: int = 0, bytes_per_character: int = _BYTES_PER_CHARACTER) -> None:
    """Refuse the value that starts here before it is parsed, if there is no room for it."""
    if len(text) - start < _SMALL or not _ceiling.get():
        return
    count, depth, end = 0, 0, start
    for token in _TOKEN.finditer(text, start):
        count, depth, end = count + 1, depth + _DEPTH.get(text[token.start()], 0), token.end()
        if depth <= 0 or count * _BYTES_PER_TOKEN > MAX_MEMORY:
            break
    if end - start >= _SMALL:
        check_memory(count * _BYTES_PER_TOKEN + (end - start) * bytes_per_character)


def joined(lines: Iterable[str]) -> str:
    """One character outside ASCII can make all of a text four times as large."""
    parts = list(lines)
    check_memory(sum(map(len, parts)) * (1 if all(map(str.isascii, parts)) else 4))
    return "".join(parts)


def over_limit(what: str, hint: str = "Split it, or load a part of it.") -> KajiError:
    return KajiError("INVALID_LOG", f"It is over the limit of {what}", hint=hint)


def damaged(what: str) -> KajiError:
    return KajiError("INVALID_LOG", what, hint="Mend or delete that part, or fetch the file again.")


def _resident() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)
