"""What every part of one turn shares."""

import math
from dataclasses import dataclass
from typing import TypeVar

import anyio

from kaji_nb.core.errors import Code, Phase
from kaji_nb.events.models import Event
from kaji_nb.events.session import Session
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.limits import Limits, shortest

E = TypeVar("E", bound=Event)

_CONTRACT_METADATA = ("catalog_name",)


@dataclass
class TurnScope:
    session: Session
    turn_id: str
    principal: str
    request_id: str
    trace_id: str
    limits: Limits
    cancellation: Cancellation
    deadline: float = math.inf
    extensions: bool = True
    phase: Phase = "queue"
    timeout_code: Code = "TURN_TIMEOUT"
    """What open calls end with when the deadline passes."""

    @property
    def timed_out(self) -> bool:
        """If the caller cancels just as time runs out, the caller wins."""
        return not self.cancellation.requested and anyio.current_time() >= self.deadline

    def emit(self, event: E) -> E:
        """Log `event`. This is the one place where turning extensions off has any effect."""
        if not self.extensions:
            if event.extension:
                return event
            kept = {key: event.metadata[key] for key in _CONTRACT_METADATA if key in event.metadata}
            event = event.model_copy(update={"metadata": kept})
        return self.session.append(event, self.turn_id)

    async def checkpoint(self) -> None:
        """Start nothing new once a stop is on its way, even if the loop has not yet delivered it."""
        if self.cancellation.requested or self.timed_out:
            await anyio.sleep_forever()
        await anyio.lowlevel.checkpoint_if_cancelled()


def deadline_after(*timeouts: float | None) -> float:
    timeout = shortest(*timeouts)
    return math.inf if timeout is None else anyio.current_time() + timeout
