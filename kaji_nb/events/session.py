"""The journal: a session is an append-only list of events, which any thread may add to or follow."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Literal, Self, TypeVar

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import holds_secret, redact
from kaji_nb.events.extensions import Usage
from kaji_nb.events.models import Event, ToolEvent, TurnFailed
from kaji_nb.events.turn import Turn, as_cards, total_cost, total_usage

E = TypeVar("E", bound=Event)
Ids = Callable[[str], str]
"""Makes a new id for a scope: `event`, `turn`, `tool_call`, `request` or `trace`."""


def random_id(scope: str) -> str:
    return os.urandom(6).hex()


class Session:
    """One conversation's events, in order."""

    def __init__(
        self,
        id: str = "default",
        *,
        max_events: int = 10_000,
        max_event_bytes: int = 1_048_576,
        clock: Callable[[], float] = time.time,
        ids: Ids = random_id,
    ) -> None:
        self.id = id
        self.max_events = max_events
        self.max_event_bytes = max_event_bytes
        self._clock = clock
        self._ids = ids
        self._events: list[Event] = []
        self._by_id: dict[str, Event] = {}
        self._turns: dict[str, Turn] = {}
        self._counted = 0
        self._lock = threading.RLock()
        self._waiters: list[asyncio.Future[None]] = []
        self._watchers: dict[str | None, Callable[[Event], None]] = {}

    @property
    def events(self) -> Sequence[Event]:
        return self._events[:]

    @property
    def turns(self) -> Sequence[Turn]:
        with self._lock:
            return list(self._turns.values())

    @property
    def usage(self) -> Usage | None:
        return total_usage(self.events)

    @property
    def cost(self) -> float | None:
        return total_cost(self.events)

    @property
    def last_sequence(self) -> int:
        return len(self._events)

    def turn(self, turn_id: str) -> Turn:
        return self._turns[turn_id]

    def to_frame(
        self,
        of: Literal["turns", "tool_calls", "events"] = "turns",
        *,
        library: Literal["pandas", "polars"] | None = None,
    ) -> Any:
        """A row for each turn, tool call or event: in pandas, or in polars if only that is installed."""
        from kaji_nb.events.frames import to_frame

        return to_frame(of, library, self.turns, self.events)

    def page(self, after: int = 0, limit: int = 1024) -> Sequence[Event]:
        """The events that follow sequence number `after`."""
        return self._events[after : after + limit]

    def append(self, draft: E, turn_id: str | None = None) -> E:
        """Store `draft`, and return it with its envelope filled in and any API key masked."""
        return self._store(draft, turn_id, self._ids, self._clock)

    def restore(self, draft: E) -> E:
        """Store an event of a log that is being read, so that each reading gives the same session.

        An event without a time takes that of the one before. Where the log has no times, all are 0.
        """
        last = self._events[-1].timestamp if self._events else 0.0
        return self._store(
            draft, None, lambda scope: f"{draft.turn_id or ''}.{len(self._events) + 1}", lambda: last
        )

    def _store(self, draft: E, turn_id: str | None, ids: Ids, clock: Callable[[], float]) -> E:
        if not (turn_id or draft.turn_id) and isinstance(draft, ToolEvent | TurnFailed):
            message = f"A {draft.type} event belongs to a turn"
            raise KajiError("EVENT_SCHEMA_INCOMPATIBLE", message, hint="Give its turn_id.", path="/turn_id")
        draft = self._checked(draft)
        with self._lock:
            event = _stamped(
                draft,
                id=draft.id or ids("event"),
                timestamp=draft.timestamp or clock(),
                session_id=self.id,
                turn_id=draft.turn_id or turn_id,
                sequence=len(self._events) + 1,
            )
            if stored := self._by_id.get(event.id):
                return self._repeated(event, stored)
            self._count(event)
            self._events.append(event)
            self._by_id[event.id] = event
            if event.turn_id:
                if event.turn_id not in self._turns:
                    self._turns[event.turn_id] = Turn(event.turn_id, self.id)
                self._turns[event.turn_id].events.append(event)
            if watcher := self._watchers.get(event.turn_id):
                watcher(event)
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            with suppress(RuntimeError):  # Its loop has closed.
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)
        return event

    def subscribe(self, *, after: int | None = None, max_lag: int = 1024) -> Subscription:
        """Follow the log with `async for`: from now, or from the event that follows `after`."""
        return Subscription(self, self.last_sequence if after is None else max(after, 0), max_lag)

    @contextmanager
    def _watched(self, turn_id: str, watcher: Callable[[Event], None]) -> Iterator[None]:
        """`watcher` runs inside each `append` to that turn, so it must only hand the event on."""
        self._watchers[turn_id] = watcher
        try:
            yield
        finally:
            del self._watchers[turn_id]

    def _clear(self) -> None:
        """For a store, which then reads the log anew."""
        with self._lock:
            self._events, self._by_id, self._turns, self._counted = [], {}, {}, 0

    def _checked(self, draft: E) -> E:
        try:
            text = draft.model_dump_json()
        except ValueError as error:
            raise KajiError("INVALID_DURABLE_VALUE", f"The event cannot be stored: {error}") from None
        if (size := len(text.encode())) > self.max_event_bytes:
            raise KajiError(
                "EVENT_PAYLOAD_TOO_LARGE",
                f"A {draft.type} event of {size:,} bytes is over the limit of {self.max_event_bytes:,}",
                hint="Send less, or raise the limit `event_bytes`.",
            )
        return draft.model_validate(redact(draft.to_json()), strict=False) if holds_secret(text) else draft

    def _count(self, event: Event) -> None:
        # How a stream is cut into fragments is a matter of timing, so they do not count.
        if event.fragment:
            return
        if self._counted >= self.max_events and not event.closing:
            raise KajiError(
                "EVENT_STORE_CAPACITY_EXCEEDED",
                f"Session {self.id!r} has reached its limit of {self.max_events:,} events",
                hint="Start a new session, or raise the limit `events`.",
            )
        self._counted += 1

    @staticmethod
    def _repeated(event: E, stored: Event) -> E:
        same = event.model_copy(update={"sequence": stored.sequence, "timestamp": stored.timestamp})
        if same != stored:
            raise KajiError("EVENT_ID_CONFLICT", f"A different event already has the id {event.id!r}")
        return same

    async def _grown_past(self, sequence: int) -> None:
        while True:
            with self._lock:
                if len(self._events) > sequence:
                    return
                waiter = asyncio.get_running_loop().create_future()
                self._waiters = [*(other for other in self._waiters if not other.done()), waiter]
            await waiter

    def __repr__(self) -> str:
        return f"<Session {self.id!r}: {len(self._turns)} turns, {len(self._events)} events>"

    def _repr_html_(self) -> str | None:
        return as_cards(self.turns)


def _stamped(draft: E, **envelope: object) -> E:
    """A copy. Events of a kind share their field names and their set of given fields, to save memory."""
    names, given = _shared(type(draft), frozenset((*draft.model_fields_set, *envelope)))
    values = names.copy()
    values.update(vars(draft), **envelope)
    event = object.__new__(type(draft))
    event.__setstate__(draft.__getstate__() | {"__dict__": values, "__pydantic_fields_set__": given})
    return event


@lru_cache(maxsize=1024)
def _shared(kind: type[Event], given: frozenset[str]) -> tuple[dict[str, Any], set[str]]:
    # A plain object's dictionary shares its keys with each copy. CPython leaves spare room in the first 30.
    plain_class = type("Plain", (), {})
    for _ in range(30):
        plain = plain_class()
        for name in kind.model_fields:
            setattr(plain, name, None)
    return vars(plain), set(given)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Subscription:
    """A cursor into the log. The writer never runs a reader's code, so no reader can stall a turn."""

    def __init__(self, session: Session, after: int, max_lag: int) -> None:
        self._session = session
        self._max_lag = max_lag
        self._backlog = session.last_sequence
        self.position = after

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await self._session._grown_past(self.position)
        if self._session.last_sequence - max(self.position, self._backlog) > self._max_lag:
            raise KajiError(
                "EVENT_BUFFER_OVERFLOW",
                f"The subscriber fell more than {self._max_lag:,} events behind",
                hint=f"Nothing is lost: go on with subscribe(after={self.position}).",
                retryable=True,
            )
        self.position += 1
        return self._session.page(self.position - 1, 1)[0]
