"""Our own JSON Lines: saved sessions, with an event on each line, and tapes, with a record on each."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.models import Event
from kaji_nb.events.parsing import parse_event
from kaji_nb.events.session import Session
from kaji_nb.formats.records import SESSION, TURN, VERSIONS, Key, Place, Record, format_of
from kaji_nb.formats.source import Warn

_START = '{"format":"kaji-nb/'
"""How each line of a tape begins."""
_WIDE = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


def looks_like(head: str) -> bool:
    """The original kaji's logs count too: they are events without a header."""
    ours = re.search(r'(?<!\\)"format":\s*"kaji-nb/', head) or re.match(r'\s*\{\s*"events":.*"user\.', head)
    first = head.lstrip().partition("\n")[0]
    bare = re.search(r'"version":\s*"1\.0"', first) and '"session_id"' in first and '"type"' in first
    return bool(ours or bare)


def dump(session: Session) -> str:
    header = {"format": SESSION, "version": VERSIONS[SESSION], "session": session.id}
    return "".join(map(_line, [header, *(event.to_json() for event in session.events)]))


def append(path: Path, entry: dict[str, Any]) -> None:
    """Add a line to a tape in one write, so that no crash or other kernel can mix it with others."""
    with path.open("ab+", buffering=0) as file:
        file.seek(0)
        encoding = _WIDE.get(file.read(2), "utf-8")
        line, newline = _line({"format": entry["format"], **entry}).encode(encoding), "\n".encode(encoding)
        if size := file.seek(0, os.SEEK_END):
            file.seek(max(size - len(newline), 0))
            line = line if file.read(len(newline)) == newline else newline + line
        if file.write(line) < len(line):
            raise OSError("the disk is full")
        os.fsync(file.fileno())


def entries(lines: Iterable[str], warn: Warn) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's object, with its number. A torn line is what a crash leaves, and costs only itself."""
    damaged, begun = 0, False
    for number, raw in enumerate(lines, 1):
        if not (line := raw.strip().removeprefix("\ufeff")):
            continue
        if damaged:
            raise _damage(damaged, "it is not a JSON object")
        if (entry := _parsed(line)) is None:
            if is_torn(line):
                warn(f"Line {number} was cut off while it was written, and is left out.")
                entry = _parsed(line[max(line.rfind(_START), 0) :])  # Another kernel may have gone on there.
            elif begun or number > 3:  # A title may stand ahead of the first.
                damaged = number
        if entry is not None:
            begun = True
            yield number, entry
    if damaged:
        warn(f"The last line, {damaged}, is cut off. All before it was read.")


def is_torn(line: str) -> bool:
    return _START.startswith(line) or _START in line


def contents(lines: Iterable[str], warn: Warn) -> Iterator[Event | Record | dict[str, Any]]:
    """Events, records, and the entries of `map`."""
    for number, entry in entries(lines, warn):
        kind = format_of(entry)
        try:
            if kind != SESSION:
                yield parse_event(entry) if kind is None else Record.read(entry) if kind == TURN else entry
        except KajiError as error:
            raise _damage(number, error.message) from None


def read(lines: Iterable[str], warn: Warn) -> Iterator[Event]:
    records: dict[str, Record] = {}  # One that is signed later is written again.
    logged = set()
    for item in contents(lines, warn):
        if isinstance(item, Event):
            logged.add(item.turn_id)
            yield item
        elif isinstance(item, Record) and item.id not in logged:
            records[item.id] = item
    latest: dict[tuple[Key, Place], str] = {}
    for record in records.values():
        if replaced := latest.get((record.key, record.place)):
            yield TurnsWithdrawn(session_id=record.key.session, turn_ids=(replaced,), reason="rerun")
        latest[record.key, record.place] = record.id
        yield from record.turn.events


def _line(value: dict[str, Any]) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    # Some readers break lines at these too.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def _parsed(line: str) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _damage(number: int, reason: str) -> KajiError:
    return KajiError("INVALID_LOG", f"Line {number} is damaged: {reason}", hint="Mend or delete that line.")
