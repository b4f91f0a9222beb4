"""Our own JSON Lines: saved sessions, with an event on each line, and tapes, with a record on each."""

import json
import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from kaji_nb.core.decoding import json_encoding
from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.models import Event
from kaji_nb.events.parsing import parse_event
from kaji_nb.events.session import Session
from kaji_nb.formats.records import SESSION, TURN, VERSIONS, Key, Place, Record, format_of
from kaji_nb.formats.source import Warn

_START = '{"format":"kaji-nb/'
"""How each line of a tape begins."""
SYNC_INTERVAL = 1.0


def looks_like(head: str) -> bool:
    """The original kaji's logs count too: they are events without a header."""
    ours = re.search(r'(?<!\\)"format":\s*"kaji-nb/', head) or re.match(r'\s*\{\s*"events":.*"user\.', head)
    first = head.lstrip().partition("\n")[0]
    bare = re.search(r'"version":\s*"1\.0"', first) and '"session_id"' in first and '"type"' in first
    return bool(ours or bare)


def dump(session: Session) -> str:
    header = {"format": SESSION, "version": VERSIONS[SESSION], "session": session.id}
    return "".join(map(as_line, [header, *(event.to_json() for event in session.events)]))


class Journal:
    """A tape that is open for more lines. Each is one write, so no crash or other kernel can mix them."""

    def __init__(self, path: Path) -> None:
        self._file = file = path.open("ab+", buffering=0)
        self._synced, self._is_synced = -math.inf, True
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._encoding = json_encoding(file.read(8))
        newline = "\n".encode(self._encoding)
        file.seek(max(size - len(newline), 0))
        is_torn = size and file.read(len(newline)) != newline  # A device such as /dev/full has no end.
        self._gap = newline if is_torn else b""

    def write(self, entry: dict[str, Any]) -> None:
        """A written line outlives the process. Only a power cut needs a sync, so those are rationed."""
        text = as_line({"format": entry["format"], **entry})
        line, self._gap = self._gap + text.encode(self._encoding, "backslashreplace"), b""
        if self._file.write(line) < len(line):
            raise OSError("the disk is full")
        self._is_synced = time.monotonic() - self._synced > SYNC_INTERVAL
        if self._is_synced:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        with self._file:
            if not self._is_synced:
                os.fsync(self._file.fileno())


def append(path: Path, entry: dict[str, Any]) -> None:
    with closing(Journal(path)) as journal:
        journal.write(entry)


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


def as_line(value: dict[str, Any]) -> str:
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
