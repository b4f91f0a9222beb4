"""Where in a `.jsonl` tape each item is, so that a call reads only its own lines and what is new."""

import os
import threading
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

from kaji_nb.batch.entries import Entry, task_of
from kaji_nb.core.files import reading
from kaji_nb.formats import jsonl
from kaji_nb.formats.records import MAP, format_of
from kaji_nb.formats.source import Warn

_OFFSET_BITS = 36
_BUCKET_BITS = 16
_DAMAGED = ""
"""The key of the entries that cannot be read, which every call of their task is to hear of."""


def entries_of(path: Path, task_id: str, keys: Collection[str], warn: Warn) -> Iterator[Entry]:
    """Oldest first: all that hold one of `keys`, and rarely another."""
    if not path.is_file():
        return
    with reading(path) as file:
        tape, index = jsonl.TapeText(file), _index_of(path)
        with index.lock:
            index.update(file, tape)
            offsets = sorted({offset for key in (*keys, _DAMAGED) for offset in index.find(task_id, key)})
            for warning in index.warnings:
                warn(warning)
        for offset in offsets:
            if entry := jsonl.entry_in(tape.line_at(offset)):
                yield entry


class _Index:
    """Eight bytes for each item: a part of its hash, and the offset of its line."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._buckets: defaultdict[int, array[int]] = defaultdict(partial(array, "Q"))
        self._state, self._tail = (0, 0, 0), b""
        self._end, self._lines, self._is_clean = 0, 0, True
        self.warnings: list[str] = []

    def update(self, file: BinaryIO, tape: jsonl.TapeText) -> None:
        """Read what was appended. A file that was changed in any other way is read anew."""
        status = os.fstat(file.fileno())
        state = status.st_ino, status.st_size, status.st_mtime_ns
        if state == self._state:
            return
        has_grown = state[0] == self._state[0] and state[1] > self._state[1]
        if not (has_grown and self._is_clean and self._last_bytes(file) == self._tail):
            self._clear()
        try:
            self._read(tape)
        except BaseException:
            self._clear()
            raise
        self._state, self._tail = state, self._last_bytes(file)

    def find(self, task_id: str, key: str) -> list[int]:
        bucket, check = _hashed(task_id, key)
        slots = self._buckets.get(bucket, ())
        return [slot & (2**_OFFSET_BITS - 1) for slot in slots if slot >> _OFFSET_BITS == check]

    def _read(self, tape: jsonl.TapeText) -> None:
        start = self._end

        def lines() -> Iterator[str]:
            nonlocal start
            for line in tape.lines(self._end):
                start, self._end, self._lines = self._end, tape.position, self._lines + 1
                self._is_clean = line.endswith(("\n", "\r"))  # Else its writer may yet finish it.
                yield line

        for _, entry in jsonl.entries(lines(), self.warnings.append, self._lines + 1):
            if format_of(entry) == MAP:
                task_id = task_of(entry)
                for key in _keys(entry):
                    bucket, check = _hashed(task_id, key)
                    self._buckets[bucket].append(check << _OFFSET_BITS | start)

    def _last_bytes(self, file: BinaryIO) -> bytes:
        return file.read(self._end - file.seek(max(self._end - 256, 0)))


@lru_cache(maxsize=8)
def _index_of(path: Path) -> _Index:
    return _Index()


def _hashed(task_id: str, key: str) -> tuple[int, int]:
    hashed = hash(task_id + key)
    return hashed & (2**_BUCKET_BITS - 1), hashed >> _BUCKET_BITS & (2 ** (64 - _OFFSET_BITS) - 1)


def _keys(entry: Entry) -> list[str]:
    try:
        if "seal" in entry:  # It serves only the call that has all its items.
            return [entry["seal"] + ""]
        rows = [row for rows in entry.get("answers", {}).values() for row in rows] + entry.get("errors", [])
        return [key for row in rows for key in row[0].split()] + list(entry.get("budgets", {}).keys())
    except (AttributeError, LookupError, TypeError):
        return [_DAMAGED]
