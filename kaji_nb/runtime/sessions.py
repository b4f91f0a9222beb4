"""The sessions of one agent, each with its queue of turns and its history."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import well_formed
from kaji_nb.events.models import CallRequested
from kaji_nb.events.session import Ids, Session, random_id
from kaji_nb.runtime.history import History
from kaji_nb.runtime.ledger import CallLedger, call_key
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.slots import Slots


@dataclass
class Conversation:
    session: Session
    lease: Slots = field(default_factory=lambda: Slots(1))
    """Held for the length of a turn."""
    _history: History = field(default_factory=History)

    def history(self) -> History:
        while events := self.session.page(self._history.sequence):
            for event in events:
                self._history.apply(event)
        return self._history


class Sessions:
    def __init__(
        self, clock: Callable[[], float] = time.time, ids: Ids = random_id, ledger: CallLedger | None = None
    ) -> None:
        self.ids = ids
        self.ledger = ledger or CallLedger()
        self._clock = clock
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
                self._open[id] = Conversation(Session(id, clock=self._clock, ids=self.ids))
            session = self._open[id].session
            session.max_events, session.max_event_bytes = limits.events, limits.event_bytes
            return self._open[id]

    def forget(self, id: str) -> None:
        if conversation := self._open.pop(id, None):
            calls = (event for event in conversation.session.events if isinstance(event, CallRequested))
            self.ledger.purge(call_key(id, call.tool_call_id) for call in calls)

    def __iter__(self) -> Iterator[Session]:
        return iter([conversation.session for conversation in list(self._open.values())])
