"""Our own JSON Lines: saved sessions, with an event on each line, and tapes, with a record on each."""

import io
import json
import math
import os
import re
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from kaji_nb.core.decoding import json_encoding
from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.models import Event
from kaji_nb.events.parsing import parse_event
from kaji_nb.events.session import Session
from kaji_nb.formats import limits
from kaji_nb.formats.records import SESSION, TURN, VERSIONS, Key, Place, Record, format_of
from kaji_nb.formats.source import HEAD, Warn

_START = '{"format":"kaji-nb/'
"""How each line of a tape begins."""
SYNC_INTERVAL = 1.0
_TAIL = 16_384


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
        self._encoding = json_encoding(file.read(min(size, 4)))
        start = file.seek(max(size - _TAIL, 0) // 4 * 4)
        # By its size, as a device such as /dev/full has no end.
        self._gap = _gap_after(file.read(max(size - start, 0)), self._encoding)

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


def entries(lines: Iterable[str], warn: Warn, first: int = 1) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's object, with its number. A torn line is what a crash leaves, and costs only itself."""
    damaged, begun = 0, first > 1
    for number, raw in enumerate(lines, first):
        if not (line := raw.strip().removeprefix("\ufeff")):
            continue
        if damaged and line != _START:
            raise _damage(damaged, "it is not a JSON object")
        if (entry := _parsed(line)) is None:
            if is_torn(line) or "\0" in line:  # A power cut leaves zeros.
                warn(f"Line {damaged or number} was cut off while it was written, and is left out.")
                damaged = 0
                entry = entry_in(line)
            elif begun or number > 3:  # A title may stand ahead of the first.
                damaged = number
        if entry is not None:
            begun = True
            yield number, entry
    if damaged:
        warn(f"The last line, {damaged}, is cut off. All before it was read.")


class TapeText:
    """A tape's file, read by lines from any place in it. `position` is in bytes, behind the last line."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.position = file, 0
        head = file.read(HEAD)
        self._encoding = json_encoding(head[:4])
        # Neither changes the number of bytes.
        self._errors = "surrogateescape" if self._encoding == "utf-8" else "replace"
        text = head.decode(self._encoding, "replace").strip("\ufeff\0 \t\r\n")
        if text and not looks_like(text) and not is_torn(text):
            hint = "Name a new file, or one that %kaji_tape or %kaji_save wrote."
            raise KajiError("INVALID_LOG", "The file holds something other than kaji-nb's records", hint=hint)

    def lines(self, start: int = 0) -> Generator[str]:
        self.position = self._file.seek(start)
        text = io.TextIOWrapper(self._file, self._encoding, self._errors, newline="")
        try:
            for line in text:
                data = line.encode(self._encoding, self._errors)
                self.position += len(data)
                yield line if line.isascii() else data.decode(self._encoding, "replace")
        finally:
            if not self._file.closed:
                text.detach()

    def line_at(self, start: int) -> str:
        with closing(self.lines(start)) as lines:
            return next(lines, "")


def entry_in(line: str) -> dict[str, Any] | None:
    """Another kernel may have gone on in a torn line."""
    line = line.strip().removeprefix("\ufeff")
    return _parsed(line) or _parsed(line[max(line.rfind(_START), 0) :])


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


def _gap_after(tail: bytes, encoding: str) -> bytes:
    """What must come before the next line, so that a last line that was tolerated stays so."""
    text = tail.decode(encoding, "replace").removeprefix("\ufeff")
    gap = "\n" if text and text[-1] not in "\r\n" else ""
    last = re.split("[\r\n]", text.rstrip())[-1].strip()
    if last and not is_torn(last) and _parsed(last) is None:
        is_start_unseen = len(tail) >= _TAIL and last == text.strip() and last.endswith("}")
        gap += "" if is_start_unseen else f"{_START}\n"  # A torn line vouches for the one before it.
    return b"\0" * (-len(tail) % len("\n".encode(encoding))) + gap.encode(encoding)


def _parsed(line: str) -> dict[str, Any] | None:
    limits.check_json(line)
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _damage(number: int, reason: str) -> KajiError:
    return KajiError("INVALID_LOG", f"Line {number} is damaged: {reason}", hint="Mend or delete that line.")
