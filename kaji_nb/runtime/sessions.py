"""The sessions of one agent, and the scope of a turn that runs in one."""

import logging
import math
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeVar

import anyio

from kaji_nb.core.errors import Code, KajiError, Phase, usage
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import well_formed
from kaji_nb.events.models import Event
from kaji_nb.events.session import Ids, Session, random_id
from kaji_nb.events.turn import Turn
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.gate import Gate
from kaji_nb.runtime.history import History
from kaji_nb.runtime.limits import Limits, shortest
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.telemetry import PROVIDER_VARIABLES, Measurement, Work, measure

E = TypeVar("E", bound=Event)

_OUR_FRAMES = ("kaji_nb.", "anyio.", "asyncio.", "concurrent.")
_logger = logging.getLogger("kaji_nb")


class RunningCall(Protocol):
    tool_is_parallel_safe: bool
    holds_thread: bool


@dataclass
class Conversation:
    """A session's log, and its history as the model sees it."""

    session: Session
    lease: SharedSemaphore = field(default_factory=lambda: SharedSemaphore(1))
    """Held for the length of a turn."""
    abandoned: list[RunningCall] = field(default_factory=list)
    """Calls that nobody waits for, whose threads may still run."""
    _history: History = field(default_factory=History)

    def held(self) -> AbstractAsyncContextManager[None]:
        return self.lease

    async def save(self) -> None:
        """Make the log so far outlast a crash, if it is stored at all."""

    def leave_out(self, turn_ids: set[str]) -> bool:
        """Hide these turns from the next requests, and no others. Tells whether that is a change."""
        if is_change := turn_ids != self._history.left_out:
            self._history = History(left_out=turn_ids)
        return is_change

    def history(self) -> History:
        while events := self.session.page(self._history.sequence):
            for event in events:
                self._history.apply(event)
        return self._history


@dataclass
class TurnScope:
    """What every part of one turn shares: its log, who asks, and when it must stop."""

    conversation: Conversation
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
    deps: object = None
    logs_crashes: bool = False

    @property
    def timed_out(self) -> bool:
        """If the caller cancels just as time runs out, the caller wins."""
        return not self.cancellation.requested and anyio.current_time() >= self.deadline

    @property
    def turn(self) -> Turn:
        return self.session.turn(self.turn_id)

    @cached_property
    def gate(self) -> Gate:
        return Gate(self.session, self.turn_id)

    def emit(self, event: E) -> E:
        return self.session.append(self.gate.masked(event), self.turn_id)

    def crashed(self, what: str, error: Exception) -> str:
        """Report that the user's code raised. Returns the traceback from their own frames on."""
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        text = Secrets().refresh().mask(text, code=True)
        if self.logs_crashes and _logger.isEnabledFor(logging.ERROR):
            details, failure = (what, self.session.id, self.request_id), (type(error), error, frames)
            message = "%s raised (session %r, request %r)"
            record = _logger.makeRecord(_logger.name, logging.ERROR, __file__, 0, message, details, failure)
            record.exc_text = text.rstrip()  # Formatters print this, which holds no key.
            _logger.handle(record)
        return text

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


class Sessions:
    """The conversations of one agent, by name."""

    def __init__(self, new_session: Callable[[str], Session] = Session, ids: Ids = random_id) -> None:
        self.ids = ids
        self._new_session = new_session
        self._open: dict[str, Conversation] = {}
        self._lock = threading.Lock()

    def open(self, id: str, limits: Limits) -> Conversation:
        if not isinstance(id, str) or not id.strip() or well_formed(id) != id:
            raise usage(f"A session cannot be named {id!r}", "Give a string.")
        with self._lock:
            conversation = self._find(id, limits)
        conversation.session.max_events = limits.events
        conversation.session.max_event_bytes = limits.event_bytes
        return conversation

    def read(self, id: str, limits: Limits) -> Session:
        return self.open(id, limits).session

    def _find(self, id: str, limits: Limits) -> Conversation:
        if id not in self._open:
            if len(self._open) >= limits.sessions:
                raise KajiError(
                    "EVENT_STORE_CAPACITY_EXCEEDED",
                    f"There are already {limits.sessions:,} sessions",
                    hint="Forget some, raise the limit `sessions`, or give the agent a `store`.",
                )
            self._open[id] = Conversation(self._new_session(id))
        return self._open[id]

    def new_scope(
        self, id: str, principal: str, limits: Limits, cancellation: Cancellation, timeout: float | None
    ) -> TurnScope:
        """For a turn whose time starts now."""
        timeout = shortest(limits.turn_timeout, timeout)
        deadline = math.inf if timeout is None else anyio.current_time() + timeout
        conversation = self.open(id, limits)
        turn, request, trace = map(self.ids, ("turn", "request", "trace"))
        return TurnScope(
            conversation,
            conversation.session,
            turn,
            principal,
            request,
            trace,
            limits,
            cancellation,
            deadline,
        )

    def forget(self, id: str) -> None:
        self._open.pop(id, None)

    def __iter__(self) -> Iterator[Session]:
        return iter([conversation.session for conversation in list(self._open.values())])
