"""A first-come, first-served semaphore that is not tied to one event loop.

One agent may be awaited on the kernel's loop and run on the portal's, which anyio's own cannot span.
"""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            ticket: Future[None] = Future()
            self._queue.append(ticket)
        try:
            await asyncio.wrap_future(ticket)
        except BaseException:
            if not ticket.cancel():  # The slot was handed over just as the wait ended.
                self._release()
            raise

    async def __aexit__(self, *exception: object) -> None:
        self._release()

    def _release(self) -> None:
        with self._lock:
            while self._queue:
                ticket = self._queue.popleft()
                if ticket.set_running_or_notify_cancel():
                    ticket.set_result(None)
                    return
            self._free += 1
