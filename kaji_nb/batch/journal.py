"""A `.jsonl` tape that gets each item the moment that it is finished."""

import codecs
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from kaji_nb.batch.entries import Entry
from kaji_nb.core.errors import usage
from kaji_nb.formats import jsonl

SYNC_INTERVAL = 1.0


class Journal:
    """A written line outlives the process. Only a crash of the machine needs a sync, so that is rationed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: FileIO | None = None
        self._synced: float | None = None
        self._is_utf16 = False

    def open(self) -> None:
        """Call this before any money is spent."""
        if self._file is None:
            with self._explaining():
                self._file = self.path.open("ab+", buffering=0)
                self._file.seek(0)
                self._is_utf16 = self._file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

    def write(self, entry: Entry) -> None:
        self.open()
        assert self._file
        with self._explaining():
            if self._synced is None or self._is_utf16:
                jsonl.append(self.path, entry)  # It keeps the encoding, and mends a line that a crash tore.
                self._synced = time.monotonic()
                return
            line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
            if self._file.write(line) < len(line):
                raise OSError("the disk is full")
            if time.monotonic() - self._synced > SYNC_INTERVAL:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with self._explaining(), file:
                os.fsync(file.fileno())

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            hint = "Mend that or name another tape, and call again: finished items are kept in memory."
            raise usage(f"{self.path} cannot be written: {error.strerror or error}", hint) from None
