"""Sessions in a SQLite file. They outlive the process, and processes on one machine share them."""

import json
import os
import sqlite3
import threading
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import cast

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.events.extensions import TurnEnded
from kaji_nb.events.models import CallFailed, CallStarted
from kaji_nb.events.parsing import parse_event
from kaji_nb.events.session import Session
from kaji_nb.runtime.database import POLL_INTERVAL, Database, Layout, when_free, when_free_async
from kaji_nb.runtime.history import History
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.sessions import Conversation, Sessions

LAYOUT = Layout(
    "store",
    "STORE_UNAVAILABLE",
    application_id=int.from_bytes(b"kajs"),
    version=1,
    # A row holds a JSON list of the events that follow sequence number `after`, up to the one with `last_id`.
    table="""CREATE TABLE events (
    session TEXT NOT NULL, after INTEGER NOT NULL, last_id TEXT NOT NULL, events TEXT NOT NULL,
    PRIMARY KEY (session, after)
)""",
)
IN_MEMORY = 64
"""How many idle sessions stay loaded, for their next turn."""


class Store(Database):
    """The file, with one connection for each process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, LAYOUT, 0o600)
        self._connections: dict[int, sqlite3.Connection] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._connections)

    def execute(self, statement: str, *values: object) -> list[tuple[str, ...]]:
        with self._lock, self.explained():
            if not (db := self._connections.get(os.getpid())):
                db = self._connections[os.getpid()] = self.connect()
                db.execute("PRAGMA synchronous = NORMAL")
                db.execute("PRAGMA secure_delete = ON")
            return db.execute(statement, values).fetchall()


def _close(connections: dict[int, sqlite3.Connection]) -> None:
    if db := connections.pop(os.getpid(), None):
        db.close()


class StoredLog(Session):
    saved = 0
    """The sequence number up to which memory and file agree."""


class StoredConversation(Conversation):
    """A turn holds it against all processes, and first reads what they have added."""

    session: StoredLog

    def __init__(self, session: StoredLog, store: Store) -> None:
        super().__init__(session)
        self._store = store
        self._lock = threading.RLock()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        async with self.lease:
            while not (lock := self._store.try_lock(self.session.id)):
                await anyio.sleep(POLL_INTERVAL)
            try:
                await when_free_async(self._load)
                self._end_open_turns()
                try:
                    yield
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._save_last_turn()
            finally:
                lock.release()

    async def save(self) -> None:
        await when_free_async(self._save)

    async def _save_last_turn(self) -> None:
        try:
            await self.save()
        except KajiError as error:
            error.turn = next(reversed(self.session.turns), None)  # Its answer was paid for.
            raise

    def refresh(self) -> None:
        """For a reader, who does not wait for a turn that is running."""
        with self._unless_held() as is_idle:
            self._load()
            if is_idle:
                self._end_open_turns()
                self._save()

    def delete(self) -> None:
        with self._unless_held() as is_idle:
            if not is_idle:
                raise usage(f"Session {self.session.id!r} is in a turn", "Forget it once the turn has ended.")
            self._store.execute("DELETE FROM events WHERE session = ?", self.session.id)
            self._clear()

    @contextmanager
    def _unless_held(self) -> Iterator[bool]:
        lock = self._store.try_lock(self.session.id)
        try:
            yield lock is not None
        finally:
            if lock:
                lock.release()

    def _save(self) -> None:
        with self._lock:
            if events := self.session.page(self.session.saved, self.session.last_sequence):
                text = json.dumps([event.to_json() for event in events], separators=(",", ":"))
                row = (self.session.id, self.session.saved, events[-1].id, text)
                self._store.execute("INSERT INTO events VALUES (?, ?, ?, ?)", *row)
                self.session.saved += len(events)

    def _load(self) -> None:
        with self._lock:
            name = self.session.id
            query = "SELECT last_id FROM events WHERE session = ? AND after < ? ORDER BY after DESC LIMIT 1"
            ours = (
                [(event.id,) for event in self.session.page(self.session.saved - 1, 1)]
                if self.session.saved
                else []
            )
            if (
                ours and self._store.execute(query, name, self.session.saved) != ours
            ):  # It was forgotten elsewhere.
                self._clear()
            query = "SELECT events FROM events WHERE session = ? AND after >= ? ORDER BY after"
            rows = self._store.execute(query, name, self.session.saved)
            if (
                rows and self.session.last_sequence > self.session.saved
            ):  # What we could not save has been overtaken.
                self._clear()
                rows = self._store.execute(query, name, 0)
            for (text,) in rows:
                self._restore(text)

    def _restore(self, text: str) -> None:
        try:
            for event in map(parse_event, json.loads(text)):
                if event.sequence != self.session.saved + 1:
                    raise ValueError("events are missing")
                self.session.restore(event)
                self.session.saved += 1
        except (KajiError, TypeError, ValueError) as error:
            self._clear()
            cause = f"session {self.session.id!r} cannot be read: {error}"
            raise self._store.unusable(cause, "Restore the file, or forget that session.") from None

    def _clear(self) -> None:
        self.session._clear()
        self.session.saved, self._history = 0, History()

    def _end_open_turns(self) -> None:
        """Nobody else holds the session, so a turn that has not ended was cut off by a crash."""
        for turn in self.session.turns:
            if any(isinstance(event, TurnEnded) for event in reversed(turn.events)):
                continue
            for call in (call for call in turn.tool_calls if call.status == "waiting"):
                began = call.first(CallStarted)
                failed = CallFailed(
                    tool_name=call.name,
                    tool_call_id=call.request.tool_call_id,
                    error="The process ended before the call did",
                    error_code="TOOL_EXECUTION_FAILED" if began else "TOOL_CANCELLED",
                    retryable=not began,
                    outcome="unknown" if began else "not_started",
                    metadata={"feedback": "It may have taken effect." if began else "It did not run."},
                )
                self.session.append(failed, turn.id)
            self.session.append(TurnEnded(status="interrupted"), turn.id)


class StoredSessions(Sessions):
    """A session stays in memory while a turn or a reader holds it, or while it is among the latest."""

    def __init__(self, path: str | os.PathLike[str], limits: Limits) -> None:
        super().__init__()
        self._limits = limits
        self._store = Store(path)
        self._conversations = weakref.WeakValueDictionary[str, StoredConversation]()
        self._logs = weakref.WeakValueDictionary[str, StoredLog]()
        self._latest = OrderedDict[str, Conversation]()

    def read(self, id: str, limits: Limits) -> Session:
        conversation = cast(StoredConversation, self.open(id, limits))
        when_free(conversation.refresh)
        return conversation.session

    def forget(self, id: str) -> None:
        when_free(cast(StoredConversation, self.open(id, self._limits)).delete)

    def _find(self, id: str, limits: Limits) -> Conversation:
        if not (conversation := self._conversations.get(id)):
            log = self._logs.setdefault(id, StoredLog(id))
            conversation = self._conversations[id] = StoredConversation(log, self._store)
        self._latest[id] = conversation
        self._latest.move_to_end(id)
        if len(self._latest) > IN_MEMORY:
            self._latest.popitem(last=False)
        return conversation
