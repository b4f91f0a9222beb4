"""The idempotency ledger: an action is claimed under a key before it runs, so it runs at most once."""

import asyncio
import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self, runtime_checkable

from kaji_nb.core.errors import Code, KajiError, Outcome
from kaji_nb.core.text import cut_middle, well_formed
from kaji_nb.events.canonical import exact_json
from kaji_nb.events.models import CallNotes, brief


@dataclass(frozen=True, kw_only=True)
class Settlement:
    """How a call ended: with a result, or with an error and its outcome."""

    result: Any = None
    error: str = ""
    error_code: Code | None = None
    error_path: str | None = None
    retryable: bool = False
    outcome: Outcome | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def notes(self) -> CallNotes:
        return CallNotes.read(self.metadata)

    @classmethod
    def failure(cls, error: KajiError, detail: str = "") -> Self:
        """The model reads the error and its `feedback`. `detail` is for the user alone."""
        message = brief(error.message)
        feedback = error.hint if message == error.message else str(error)
        notes = {"feedback": feedback, "detail": detail}
        return cls(
            error=message,
            error_code=error.code,
            error_path=error.path and brief(error.path),
            retryable=error.retryable,
            outcome=error.outcome or "not_started",
            metadata={key: cut_middle(well_formed(text), 10_000) for key, text in notes.items() if text},
        )


@dataclass(frozen=True)
class Claim:
    """The ledger's answer to a call that asks for a key."""

    kind: Literal["owner", "waiter", "completed", "unknown"]
    """Only the owner runs the action, and must settle it."""
    execution_id: str
    """The owner's."""
    settlement: Callable[[], Awaitable[Settlement]]


@runtime_checkable
class Ledger(Protocol):
    """Neither method awaits, so no cancellation can fall between a claim and the duty to settle it."""

    def claim(self, key: str, fingerprint: str, execution_id: str) -> Claim:
        """Atomic. A key that is held under another fingerprint raises IDEMPOTENCY_CONFLICT.

        A ledger that is busy raises a LEDGER_UNAVAILABLE that is `retryable`.
        """

    def settle(self, key: str, settlement: Settlement) -> Future[None] | None:
        """A ledger that is busy goes on trying, and returns the future of that."""


def fingerprint(tool_name: str, arguments: dict[str, Any], principal: str) -> str:
    return hashlib.sha256(exact_json([tool_name, arguments, principal]).encode()).hexdigest()


def call_key(session_id: str, tool_call_id: str) -> str:
    return f"{session_id}:{tool_call_id}"


def repeat_kind(settlement: Settlement | None) -> Literal["waiter", "completed", "unknown"]:
    return "waiter" if settlement is None else "unknown" if settlement.outcome == "unknown" else "completed"


def conflict(key: str) -> KajiError:
    return KajiError(
        "IDEMPOTENCY_CONFLICT",
        f"The key {key!r} was already used with another tool, principal or arguments",
        hint="A different action needs a key of its own.",
        outcome="not_started",
    )


@dataclass
class _Entry:
    fingerprint: str
    execution_id: str
    settlement: Settlement | None = None
    waiters: list[Future[None]] = field(default_factory=list)


class MemoryLedger:
    """Keeps every outcome for as long as it lives. Any thread and any event loop may share one."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.RLock()

    def claim(self, key: str, fingerprint: str, execution_id: str) -> Claim:
        with self._lock:
            new = _Entry(fingerprint, execution_id)
            entry = self._entries.setdefault(key, new)
            if entry.fingerprint != fingerprint:
                raise conflict(key)
            kind = repeat_kind(entry.settlement)
            return Claim("owner" if entry is new else kind, entry.execution_id, lambda: self._wait(entry))

    def settle(self, key: str, settlement: Settlement) -> None:
        with self._lock:
            entry = self._entries[key]
            entry.settlement = settlement
            while entry.waiters:
                if (waiter := entry.waiters.pop()).set_running_or_notify_cancel():
                    waiter.set_result(None)

    async def _wait(self, entry: _Entry) -> Settlement:
        while True:
            with self._lock:
                if entry.settlement is not None:
                    return entry.settlement
                waiter: Future[None] = Future()
                entry.waiters.append(waiter)
            await asyncio.wrap_future(waiter)


class CallLedger(MemoryLedger):
    """For the calls of one turn: bounded, and a known failure frees its key.

    Completed entries expire, or make room for new ones. Running and unknown ones never do.
    """

    def __init__(
        self, capacity: int = 10_000, lifetime: float = 86_400, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._capacity = capacity
        self._lifetime = lifetime
        self._clock = clock
        self._expiry: OrderedDict[str, float] = OrderedDict()
        """Of the completed entries, least recently used first."""

    def claim(self, key: str, fingerprint: str, execution_id: str) -> Claim:
        with self._lock:
            if key in self._expiry:
                self._expiry.move_to_end(key)
                if self._expiry[key] <= self._clock():
                    self._drop(key)
            if key not in self._entries and len(self._entries) >= self._capacity:
                self._make_room()
            return super().claim(key, fingerprint, execution_id)

    def settle(self, key: str, settlement: Settlement) -> None:
        with self._lock:
            super().settle(key, settlement)
            if settlement.outcome is None:
                self._expiry[key] = self._clock() + self._lifetime
            elif settlement.outcome != "unknown":
                self._drop(key)

    def _make_room(self) -> None:
        if not self._expiry:
            raise KajiError(
                "IDEMPOTENCY_CAPACITY_EXCEEDED",
                f"The ledger is full of {self._capacity:,} calls that are running or of unknown outcome",
                retryable=True,
                outcome="not_started",
            )
        self._drop(next(iter(self._expiry)))

    def _drop(self, key: str) -> None:
        del self._entries[key]
        self._expiry.pop(key, None)
