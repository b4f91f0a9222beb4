"""A ledger in a file, which outlives the process and can be shared between processes."""

import json
import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Self

import anyio

from kaji_nb.core.errors import KajiError
from kaji_nb.core.files import data_folder
from kaji_nb.runtime.database import POLL_INTERVAL, Database, FileLock, Layout
from kaji_nb.runtime.ledger import Claim, Settlement, conflict, repeat_kind

LAYOUT = Layout(
    "ledger",
    "LEDGER_UNAVAILABLE",
    application_id=int.from_bytes(b"kaji"),
    version=1,
    table="""CREATE TABLE claims (
    key TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, execution_id TEXT NOT NULL, settlement TEXT
)""",
)
EXIT_DELAY = 30
"""Seconds for which an outcome that is still unrecorded holds up the end of the process."""


class SQLiteLedger:
    """Keeps every outcome in the file at `path`, which is created if need be.

    While an action runs, its owner holds a lock on an empty file beside the ledger. The system frees the
    lock when a process dies, and that is how a claim left by a crash is told from one that is running.
    """

    def __init__(self, path: str | os.PathLike[str], *, _mode: int = 0o666) -> None:
        self._database = Database(path, LAYOUT, _mode)
        self.path = self._database.path
        self._held: dict[str, FileLock] = {}

    @classmethod
    def default(cls) -> Self:
        """This user's own, which nobody else can read."""
        folder = data_folder()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            message = f"The default ledger cannot be made in {folder}: {error.strerror}"
            hint = "Pass `ledger=`, or set KAJI_DATA_DIR to a folder that you can write to."
            raise KajiError("LEDGER_UNAVAILABLE", message, hint=hint) from None
        return cls(folder / "ledger.db", _mode=0o600)

    def claim(self, key: str, fingerprint: str, execution_id: str) -> Claim:
        query = "SELECT fingerprint, execution_id FROM claims WHERE key = ?"
        with self._connection() as db, ExitStack() as on_failure:
            if not (row := db.execute(query, [key]).fetchone()):
                db.execute("BEGIN IMMEDIATE")
                row = db.execute(query, [key]).fetchone()
            if row:
                if row[0] != fingerprint:
                    raise conflict(key)
                return Claim(repeat_kind(self._read(db, key)), row[1], partial(self._wait, key))
            if not (lock := self._database.try_lock(key)):
                raise self._database.unusable("another program holds this key", "Try again.", retryable=True)
            on_failure.callback(lock.release)
            db.execute("INSERT INTO claims VALUES (?, ?, ?, NULL)", [key, fingerprint, execution_id])
            db.execute("COMMIT")
            on_failure.pop_all()
        self._held[key] = lock
        return Claim("owner", execution_id, partial(self._wait, key))

    def settle(self, key: str, settlement: Settlement) -> Future[None] | None:
        if self._try_to_settle(key, settlement):
            return None
        recorded: Future[None] = Future()
        recorded.set_running_or_notify_cancel()  # Whoever stops waiting does not stop the write.
        threading.Thread(target=self._persist, args=(key, settlement, recorded), daemon=False).start()
        return recorded

    def _try_to_settle(self, key: str, settlement: Settlement, is_last: bool = False) -> bool:
        """False while the file is busy. After any other failure, the claim reads as left by a crash."""
        try:
            with self._connection() as db:
                update = "UPDATE claims SET settlement = ? WHERE key = ?"
                if not db.execute(update, [json.dumps(vars(settlement)), key]).rowcount:
                    raise self._database.unusable("the claim has gone", "Leave it alone while actions run.")
        except BaseException as error:
            if isinstance(error, KajiError) and error.retryable and not is_last:
                return False
            self._held.pop(key).release()
            raise
        self._held.pop(key).release()
        return True

    def _persist(self, key: str, settlement: Settlement, recorded: Future[None]) -> None:
        give_up = math.inf
        try:
            while not self._try_to_settle(key, settlement, is_last=time.monotonic() > give_up):
                if not threading.main_thread().is_alive():
                    give_up = min(give_up, time.monotonic() + EXIT_DELAY)
                time.sleep(POLL_INTERVAL)
        except Exception as error:
            recorded.set_exception(error)
        else:
            recorded.set_result(None)

    async def _wait(self, key: str) -> Settlement:
        while True:
            try:
                with self._connection() as db:
                    if settlement := self._read(db, key):
                        return settlement
            except KajiError as error:
                if not error.retryable:
                    raise
            await anyio.sleep(2 * POLL_INTERVAL)

    def _read(self, db: sqlite3.Connection, key: str) -> Settlement | None:
        """None while the owner runs. A crash is presumed and never stored, so that the truth can follow."""
        query = "SELECT settlement FROM claims WHERE key = ?"
        if (stored := db.execute(query, [key]).fetchone()[0]) is None:
            if not (lock := self._database.try_lock(key)):
                return None
            lock.release()
            stored = db.execute(query, [key]).fetchone()[0]  # The owner may have ended just now.
        if stored is not None:
            return Settlement(**json.loads(stored))
        message = "An earlier run claimed this key, and ended without recording an outcome"
        hint = "Check whether it took effect. To run it again, use a new key."
        return Settlement.failure(KajiError("TOOL_EXECUTION_FAILED", message, hint=hint, outcome="unknown"))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._database.explained(), closing(self._database.connect()) as db:
            self._database.check_format(db)
            yield db

    def __repr__(self) -> str:
        return f"SQLiteLedger({str(self.path)!r})"
