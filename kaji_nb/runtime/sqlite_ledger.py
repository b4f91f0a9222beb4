"""A ledger in a file, which outlives the process and can be shared between processes."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.runtime.ledger import Claim, Settlement, conflict, repeat_kind

APPLICATION_ID = int.from_bytes(b"kaji")
FORMAT = 1
POLL_INTERVAL = 0.05

_TABLE = """CREATE TABLE claims (
    key TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, execution_id TEXT NOT NULL, settlement TEXT
)"""


class SQLiteLedger:
    """Keeps every outcome in the file at `path`, which is created if need be.

    While an action runs, its owner holds a lock on an empty file beside the ledger. The system frees the
    lock when a process dies, and that is how a claim left by a crash is told from one that is running.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise usage("A SQLiteLedger needs a file", "Give it a path.")
        self.path = Path(path).expanduser().resolve()
        self._held: dict[str, sqlite3.Connection] = {}
        with self._transaction(create=True):
            pass

    def claim(self, key: str, fingerprint: str, execution_id: str) -> Claim:
        lock = None
        try:
            with self._transaction() as db:
                query = "SELECT fingerprint, execution_id FROM claims WHERE key = ?"
                if row := db.execute(query, [key]).fetchone():
                    if row[0] != fingerprint:
                        raise conflict(key)
                    return Claim(repeat_kind(self._read(db, key)), row[1], partial(self._wait, key))
                db.execute("INSERT INTO claims VALUES (?, ?, ?, NULL)", [key, fingerprint, execution_id])
                lock = self._lock(key)
        except BaseException:
            if lock:
                self._unlock(key, lock)
            raise
        self._held[key] = lock
        return Claim("owner", execution_id, partial(self._wait, key))

    def settle(self, key: str, settlement: Settlement) -> None:
        try:
            with self._transaction() as db:
                self._write(db, key, settlement)
        finally:  # If the write failed, the claim now reads as left by a crash.
            self._unlock(key, self._held.pop(key))

    async def _wait(self, key: str) -> Settlement:
        while True:
            with self._transaction() as db:
                if settlement := self._read(db, key):
                    return settlement
            await anyio.sleep(POLL_INTERVAL)

    def _read(self, db: sqlite3.Connection, key: str) -> Settlement | None:
        """None while the owner runs. It cannot settle during our transaction, so a free lock is a crash."""
        (stored,) = db.execute("SELECT settlement FROM claims WHERE key = ?", [key]).fetchone()
        if stored is not None:
            return Settlement(**json.loads(stored))
        try:
            self._unlock(key, self._lock(key))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return None
            raise
        message = "An earlier run claimed this key, and ended without recording an outcome"
        hint = "Check whether it took effect. To run it again, use a new key."
        lost = Settlement.failure(KajiError("TOOL_EXECUTION_FAILED", message, hint=hint, outcome="unknown"))
        self._write(db, key, lost)
        return lost

    def _write(self, db: sqlite3.Connection, key: str, settlement: Settlement) -> None:
        update = "UPDATE claims SET settlement = ? WHERE key = ? AND settlement IS NULL"
        if not db.execute(update, [json.dumps(asdict(settlement)), key]).rowcount:
            raise self._unusable("the claim is no longer open", "Leave its files alone while actions run.")

    def _lock(self, key: str) -> sqlite3.Connection:
        """SQLite's own locking works on every platform, and between the threads of one process too."""
        lock = sqlite3.connect(self._lock_path(key), timeout=0, isolation_level=None, check_same_thread=False)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except BaseException:
            lock.close()
            raise
        return lock

    def _unlock(self, key: str, lock: sqlite3.Connection) -> None:
        lock.close()
        with suppress(OSError):
            self._lock_path(key).unlink()

    def _lock_path(self, key: str) -> Path:
        return self.path.with_name(f"{self.path.name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.lock")

    @contextmanager
    def _transaction(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        # A file that has gone is never made anew: an empty ledger would let every action run again.
        uri = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE")
                self._check_format(db, create)
                yield db
                db.execute("COMMIT")
        except sqlite3.Error as error:
            hint = "Check that it is a ledger, in a folder that exists and can be written to."
            raise self._unusable(str(error), hint) from error

    def _check_format(self, db: sqlite3.Connection, create: bool) -> None:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if create and not application and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute(_TABLE)
        elif application != APPLICATION_ID:
            raise self._unusable("it is another kind of database", "Give the ledger a file of its own.")
        elif version > FORMAT:
            cause = f"it has format {version}, and this release reads format {FORMAT}"
            raise self._unusable(cause, "Upgrade kaji-nb.")

    def _unusable(self, cause: str, hint: str) -> KajiError:
        return KajiError("LEDGER_UNAVAILABLE", f"The ledger {self.path} cannot be used: {cause}", hint=hint)

    def __repr__(self) -> str:
        return f"SQLiteLedger({str(self.path)!r})"
