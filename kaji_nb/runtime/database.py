"""A SQLite file of ours that processes share, and locks that tell a live owner from a dead one."""

import hashlib
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from kaji_nb.core.errors import Code, KajiError, usage

POLL_INTERVAL = 0.02
PATIENCE = 5
"""Seconds to wait for a file that another program holds, where no caller has said how long."""


@dataclass(frozen=True)
class Layout:
    """What tells one kind of file from another, and what a new one holds."""

    noun: str
    error_code: Code
    application_id: int
    version: int
    table: str


class Database:
    """Nothing here waits but the constructor. A busy file raises an error that is `retryable`."""

    def __init__(self, path: str | os.PathLike[str], layout: Layout, mode: int = 0o666) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise usage(f"A {layout.noun} needs a file", "Give it a path.")
        self.path, self._layout = Path(path).expanduser().resolve(), layout
        with self.explained(), suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, mode))
        when_free(self._set_up)

    def connect(self) -> sqlite3.Connection:
        # A file that has gone is never made anew: an empty one would let every action run again.
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)

    def check_format(self, db: sqlite3.Connection) -> None:
        layout = self._layout
        if db.execute("PRAGMA application_id").fetchone()[0] != layout.application_id:
            raise self.unusable(
                "it is another kind of database", f"Give the {layout.noun} a file of its own."
            )
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > layout.version:
            cause = f"it has format {version}, and this release reads format {layout.version}"
            raise self.unusable(cause, "Upgrade kaji-nb.")

    def try_lock(self, name: str) -> "FileLock | None":
        """None while someone else, in any process or thread, holds the lock of this name."""
        digest = hashlib.sha256(name.encode()).hexdigest()[:24]
        with self.explained():
            return FileLock.acquire(self.path.with_name(f"{self.path.name}-{digest}.lock"))

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if _is_busy(error):
                hint = "Close it there. It is safe to try again."
                raise self.unusable("another program holds it", hint, retryable=True) from error
            hint = f"Check that it is a {self._layout.noun}, in a folder that exists and can be written to."
            raise self.unusable(getattr(error, "strerror", None) or str(error), hint) from error

    def unusable(self, cause: str, hint: str, retryable: bool = False) -> KajiError:
        message = f"The {self._layout.noun} {self.path} cannot be used: {cause}"
        return KajiError(self._layout.error_code, message, hint=hint, retryable=retryable)

    def _set_up(self) -> None:
        with self.explained(), closing(self.connect()) as db:
            if _is_blank(db):
                db.execute("BEGIN IMMEDIATE")
                if _is_blank(db):  # Another process may have come first.
                    db.execute(f"PRAGMA application_id = {self._layout.application_id}")
                    db.execute(f"PRAGMA user_version = {self._layout.version}")
                    db.execute(self._layout.table)
                db.execute("COMMIT")
            self.check_format(db)
            db.execute("PRAGMA journal_mode = WAL")  # Then no reader holds up a writer.


def when_free(attempt: Callable[[], object]) -> None:
    """Block while the file is busy, as it is for a moment whenever another worker writes."""
    for pause in _pauses(attempt):
        time.sleep(pause)


async def when_free_async(attempt: Callable[[], object]) -> None:
    for pause in _pauses(attempt):
        await anyio.sleep(pause)


def _pauses(attempt: Callable[[], object]) -> Iterator[float]:
    give_up, pause = time.monotonic() + PATIENCE, 0.0005
    while True:
        try:
            attempt()
            return
        except KajiError as error:
            if not error.retryable or time.monotonic() > give_up:
                raise
        yield (pause := min(2 * pause, POLL_INTERVAL))


def _is_blank(db: sqlite3.Connection) -> bool:
    query = "SELECT application_id + (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
    return not db.execute(query).fetchone()[0]


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


@dataclass
class FileLock:
    """The system frees it when its process dies, and reading its file does not.

    `filelock` would leave a file behind for each key and session.
    """

    path: Path
    descriptor: int

    @classmethod
    def acquire(cls, path: Path) -> "FileLock | None":
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                _lock(descriptor)
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return cls(path, descriptor)
            except FileNotFoundError:  # Its last owner has just removed it.
                pass
            except OSError as error:
                os.close(descriptor)
                if isinstance(error, BlockingIOError | PermissionError):
                    return None
                raise
            os.close(descriptor)

    def release(self) -> None:
        with suppress(OSError):
            if os.path.samestat(os.fstat(self.descriptor), self.path.stat()):
                self.path.unlink()
        os.close(self.descriptor)
        if sys.platform == "win32":  # There, only a file that nobody has open can be removed.
            with suppress(OSError):
                self.path.unlink()


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
