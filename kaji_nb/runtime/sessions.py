"""The sessions of one agent, and the scope of a turn that runs in one."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from kaji_nb.core.errors import Code, KajiError, Phase, usage
from kaji_nb.core.text import well_formed
from kaji_nb.events.models import CallRequested, Event
from kaji_nb.events.session import Ids, Session, random_id
from kaji_nb.events.turn import Turn
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.history import History
from kaji_nb.runtime.ledger import CallLedger, call_key
from kaji_nb.runtime.limits import Limits, shortest
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.telemetry import PROVIDER_VARIABLES, Measurement, Work, measure

E = TypeVar("E", bound=Event)


@dataclass
class TurnScope:
    """What every part of one turn shares: its log, who asks, and when it must stop."""

    session: Session
    turn_id: str
    principal: str
    request_id: str
    trace_id: str
    limits: Limits
    cancellation: Cancellation
    deadline: float
    phase: Phase = "queue"
    timeout_code: Code = "TURN_TIMEOUT"
    """What open calls end with when the deadline passes."""

    @property
    def timed_out(self) -> bool:
        """If the caller cancels just as time runs out, the caller wins."""
        return not self.cancellation.requested and anyio.current_time() >= self.deadline

    @property
    def turn(self) -> Turn:
        return self.session.turn(self.turn_id)

    def emit(self, event: E) -> E:
        return self.session.append(event, self.turn_id)

    def measure(self, work: Work, attributes: dict[str, str]) -> AbstractContextManager[Measurement]:
        """Whoever sets up OpenTelemetry has imported it, or named it in the environment."""
        if not ("opentelemetry" in sys.modules or any(name in os.environ for name in PROVIDER_VARIABLES)):
            return nullcontext(Measurement())
        ids = {"session.id": self.session.id, "turn.id": self.turn_id, "request.id": self.request_id}
        return measure(work, {**ids, "trace.id": self.trace_id, **attributes})

    async def checkpoint(self) -> None:
        """Start nothing new once a stop is on its way, even if the loop has not yet delivered it."""
        if self.cancellation.requested or self.timed_out:
            await anyio.sleep_forever()
        await anyio.lowlevel.checkpoint_if_cancelled()


@dataclass
class Conversation:
    """A session's log, and its history as the model sees it."""

    session: Session
    lease: SharedSemaphore = field(default_factory=lambda: SharedSemaphore(1))
    """Held for the length of a turn."""
    _history: History = field(default_factory=History)

    def history(self) -> History:
        while events := self.session.page(self._history.sequence):
            for event in events:
                self._history.apply(event)
        return self._history


class Sessions:
    """The conversations of one agent, by name, and the ledger of their calls."""

    def __init__(self, new_session: Callable[[str], Session] = Session, ids: Ids = random_id) -> None:
        self.ids = ids
        self.ledger = CallLedger()
        self._new_session = new_session
        self._open: dict[str, Conversation] = {}
        self._lock = threading.Lock()

    def open(self, id: str, limits: Limits) -> Conversation:
        if not isinstance(id, str) or not id.strip() or well_formed(id) != id:
            raise usage(f"A session cannot be named {id!r}", "Give a string.")
        with self._lock:
            if id not in self._open:
                if len(self._open) >= limits.sessions:
                    raise KajiError(
                        "EVENT_STORE_CAPACITY_EXCEEDED",
                        f"There are already {limits.sessions:,} sessions",
                        hint="Forget some, or raise the limit `sessions`.",
                    )
                self._open[id] = Conversation(self._new_session(id))
            session = self._open[id].session
            session.max_events, session.max_event_bytes = limits.events, limits.event_bytes
            return self._open[id]

    def new_scope(
        self, id: str, principal: str, limits: Limits, cancellation: Cancellation, timeout: float | None
    ) -> TurnScope:
        """For a turn whose time starts now."""
        timeout = shortest(limits.turn_timeout, timeout)
        deadline = math.inf if timeout is None else anyio.current_time() + timeout
        session = self.open(id, limits).session
        turn, request, trace = map(self.ids, ("turn", "request", "trace"))
        return TurnScope(session, turn, principal, request, trace, limits, cancellation, deadline)

    def forget(self, id: str) -> None:
        if conversation := self._open.pop(id, None):
            calls = (event for event in conversation.session.events if isinstance(event, CallRequested))
            self.ledger.purge(call_key(id, call.tool_call_id) for call in calls)

    def __iter__(self) -> Iterator[Session]:
        return iter([conversation.session for conversation in list(self._open.values())])
