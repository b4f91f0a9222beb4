"""The private event loop behind every blocking entry point, and waiting in turn across loops."""

import asyncio
import atexit
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from kaji_nb.core.errors import usage
from kaji_nb.runtime.cancellation import Cancellation

T = TypeVar("T")

THREAD_NAME = "kaji-loop"
_lock = threading.Lock()
_stack = ExitStack()
_portal: BlockingPortal | None = None
_inherited: list[ExitStack] = []
"""Kept, because collecting one would wait for a thread that is not there."""


def start(work: Callable[[], Awaitable[T]]) -> Future[T]:
    global _portal
    if threading.current_thread().name == THREAD_NAME:
        raise usage(
            "A blocking call from an async tool would wait for ever",
            "Use `await agent.turn(...)` or `await kaji_nb.execute_async(...)` here.",
        )
    with _lock:
        if _portal is None:
            _portal = _stack.enter_context(start_blocking_portal(name=THREAD_NAME))
        return _portal.start_task_soon(work)


def run(work: Callable[[], Awaitable[T]], cancellation: Cancellation) -> T:
    """Block until `work` is done. An interrupt cancels it, and is raised once the log is in order."""
    future = start(work)
    try:
        return future.result()
    except KeyboardInterrupt:
        cancellation.cancel()
        wait([future])
        raise


@atexit.register
def stop() -> None:
    """End the loop's thread. The next blocking call starts a new one."""
    global _portal
    with _lock:
        if _portal is not None:
            _portal.call(_portal.stop, True)
            _portal = None
            _stack.close()


def _forget_after_fork() -> None:
    """A child has the parent's portal, but not its thread."""
    global _lock, _portal
    _lock, _portal = threading.Lock(), None
    _inherited.append(_stack.pop_all())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


class SharedSemaphore:
    """First come, first served, across the private loop and the caller's. anyio's cannot span two."""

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
