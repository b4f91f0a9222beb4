"""How many items may be under way: fewer as the server pushes back or the budget ends, none if all fail."""

import asyncio
import math
import time

import anyio

from kaji_nb.core.errors import KajiError
from kaji_nb.runtime.cancellation import Cancellation

SHORTEST_STREAK = 20


class Stop(Cancellation):
    """The first request starts nothing new, and waits a little for what is paid for. The second does not."""

    def __init__(self) -> None:
        super().__init__()
        self.at_once = Cancellation()

    def cancel(self) -> None:
        if self.requested:
            self.at_once.cancel()
        super().cancel()


class Throttle:
    """The limit halves on a refusal, and grows by one for each full round of answers."""

    def __init__(self, concurrency: int, budget: float | None) -> None:
        self.limit = self._most = float(concurrency)
        self._budget = budget
        self._spent = 0.0
        self.is_closed = False
        self._active = self._waiting = self._paid = 0
        self._halved = self._resume = -math.inf
        self._changed = asyncio.Event()

    @property
    def is_slowed(self) -> bool:
        return self.limit < self._most or time.monotonic() < self._resume

    @property
    def is_awaited(self) -> bool:
        """Whether any item is under way, or waits for room."""
        return self._active + self._waiting > 0

    async def enter(self) -> bool:
        """Wait for room. False once the budget is spent, or after `close`."""
        self._waiting += 1
        try:
            while not self.is_closed and (self._budget is None or self._spent < self._budget):
                if (pause := self._resume - time.monotonic()) > 0:
                    with anyio.move_on_after(pause):
                        await self._changed.wait()
                elif self._active < min(int(self.limit), self._affordable()):
                    self._active += 1
                    return True
                else:
                    await self._changed.wait()
            return False
        finally:
            self._waiting -= 1

    def leave(self, cost: float | None, answered: bool) -> None:
        self._active -= 1
        self._spent = round(self._spent + (cost or 0), 12)  # Ten cents must reach $0.10.
        self._paid += bool(answered or cost)
        if answered:
            self.limit = min(self._most, self.limit + 1 / self.limit)
        self._changed.set()
        self._changed.clear()

    def close(self) -> None:
        self.is_closed = True
        self._changed.set()

    def back_off(self, sent: float, delay: float) -> None:
        """A request that was sent at the time `sent` was refused, and none should go for `delay` seconds."""
        now = time.monotonic()
        self._resume = max(self._resume, now + delay)
        if sent > self._halved:  # One burst brings many refusals, and counts once.
            self.limit, self._halved = max(1.0, self.limit / 2), now

    def _affordable(self) -> float:
        """Going by the cost so far. The first item goes alone, to find that out."""
        if self._budget is None or (self._paid and not self._spent):
            return math.inf
        return (self._budget - self._spent) * self._paid / self._spent * (1 - 1e-9) if self._paid else 1


class FailureStreak:
    """Notices a doomed run by its failures: it never gets an answer, or the server has gone down."""

    def __init__(self, concurrency: int) -> None:
        # Slow failures gather until they fill every slot, so one round of them means nothing.
        self._limit = max(SHORTEST_STREAK, 2 * concurrency)
        self._length = 0
        self._has_worked = False

    def end(self) -> None:
        self._length, self._has_worked = 0, True

    def extend(self, error: KajiError) -> None:
        is_own = error.code in ("CONTEXT_WINDOW_OVERFLOW", "EVENT_PAYLOAD_TOO_LARGE")
        self._length += error.retryable or not (self._has_worked or is_own)
        if self._length >= self._limit:
            message = f"{self._limit} items in a row failed, so the rest were not asked. {error.message}"
            hint = f"{error.hint} If the cause lies in those items, call again to go on past them."
            raise KajiError(error.code, message, hint=hint.strip(), retryable=error.retryable)
