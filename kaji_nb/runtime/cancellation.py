"""Stopping work: on request, and when it will not listen."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import anyio

T = TypeVar("T")


class Cancellation:
    """Pass one to a turn, and stop the turn or one of its calls from any thread or signal handler."""

    def __init__(self) -> None:
        self.requested = False
        self._scopes: dict[anyio.CancelScope, asyncio.AbstractEventLoop] = {}
        self._calls: dict[str, Cancellation] = {}

    def cancel(self) -> None:
        self.requested = True
        for scope, loop in list(self._scopes.items()):
            with suppress(RuntimeError):  # Its loop has closed.
                loop.call_soon_threadsafe(scope.cancel)

    def call(self, tool_call_id: str) -> Cancellation:
        """The cancellation of one call alone. The turn goes on without it."""
        return self._calls.setdefault(tool_call_id, Cancellation())

    @contextmanager
    def scope(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._scopes[scope] = asyncio.get_running_loop()
            try:
                if self.requested:
                    scope.cancel()
                yield scope
            finally:
                del self._scopes[scope]


_abandoned: set[asyncio.Task[Any]] = set()


async def invoke(function: Callable[[], T | Awaitable[T]]) -> T:
    """Call foreign code, sync or async. Sync code may block, so it gets a thread."""
    if inspect.iscoroutinefunction(function):
        return cast(T, await function())
    unshared = anyio.CapacityLimiter(1)  # With anyio's own, 40 waiting callers would starve all others.
    result = await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=unshared)
    return cast(T, await result if inspect.isawaitable(result) else result)


async def supervised(
    work: Coroutine[Any, Any, T], grace: float, on_abandon: Callable[[], None] | None = None
) -> T:
    """Await foreign code. Once cancelled it has `grace` seconds to unwind, and is then left behind."""
    task = asyncio.ensure_future(_contained(work))
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        _abandoned.add(task)  # The loop holds tasks weakly.
        task.add_done_callback(lambda _: _forget(task, work))
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task], timeout=grace)
        if on_abandon and not task.done():
            on_abandon()
        raise
    if task.cancelled():
        raise RuntimeError("CancelledError was raised, though nothing had been cancelled")
    if isinstance(error := task.exception(), GeneratorExit):  # Within the task, it may have meant `close()`.
        raise RuntimeError("GeneratorExit was raised") from error
    return task.result()


async def _contained(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except (Exception, asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:  # Out of a task, SystemExit and its kin would stop the whole loop.
        raise RuntimeError(f"{type(error).__name__} was raised") from error


def _forget(task: asyncio.Task[Any], work: Coroutine[Any, Any, Any]) -> None:
    _abandoned.discard(task)
    work.close()  # It may never have started.
    if not task.cancelled():
        task.exception()
