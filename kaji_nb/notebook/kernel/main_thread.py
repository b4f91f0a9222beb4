"""The cell's thread. While it waits for the turn, it runs all code that touches the user's objects."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from kaji_nb.runtime.cancellation import Cancellation

T = TypeVar("T")

TICK = 0.01


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class MainThread:
    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._has_signals = on_main_thread()
        self._interruptible = self._interrupted = self._signal_is_ours = False
        self.busy = self.stopped_by_user = False

    def stop(self) -> None:
        """Stop was pressed. Any thread may call this."""
        if self.stopped_by_user:  # The code may have caught the first one.
            self._interrupted = False
            self._interrupt()
        self._cancel()

    async def run(self, function: Callable[[], T]) -> T:
        """Have the cell's thread call `function`. Cancelling this interrupts it."""
        future: Future[T] = Future()
        self._jobs.put((function, future))
        result = asyncio.wrap_future(future)
        try:
            await asyncio.wait([result])
        except asyncio.CancelledError:
            if not future.cancel():
                self._interrupt()
                await asyncio.wait([result])  # So that its last output is kept.
                result.exception()
            raise
        return result.result()

    def serve(self, turn: Future[Any], between_jobs: Callable[[], None]) -> None:
        turn.add_done_callback(lambda _: self._jobs.put(None))
        while not turn.done():
            between_jobs()
            try:
                job = self._jobs.get(timeout=TICK)
            except Empty:
                continue
            if job:
                self._work(*job)

    @contextmanager
    def cancelling_on_interrupt(self) -> Iterator[None]:
        """An interrupt cancels the turn. Raised just anywhere, it could get lost in zmq or tear the card."""
        if not self._has_signals:
            yield
            return
        previous = signal.signal(signal.SIGINT, self._on_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._interrupted = False
        try:
            self._interruptible = True
            if self._cancellation.requested:
                raise KeyboardInterrupt
            yield
        finally:
            self._interruptible = False

    def _work(self, function: Callable[[], T], future: Future[T]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        self.busy = True
        try:
            future.set_result(function())
        except StopIteration as error:  # No asyncio future takes it, so the turn would wait for ever.
            wrapped = RuntimeError("StopIteration was raised")
            wrapped.__cause__ = error
            future.set_exception(wrapped)
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:
            future.set_exception(RuntimeError(f"{type(error).__name__} was raised"))
        finally:
            self.busy = False

    def _cancel(self) -> None:
        self.stopped_by_user = True
        self._cancellation.cancel()

    def _interrupt(self) -> None:
        if not (self._has_signals and self._interruptible) or self._interrupted:
            return
        self._signal_is_ours = True
        if hasattr(signal, "pthread_kill"):  # Only a real signal ends a sleep or a blocking read.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        else:
            signal.raise_signal(signal.SIGINT)  # On Windows, its C handler is what wakes a sleep.

    def _on_signal(self, *_: object) -> None:
        self._interrupted = self._interruptible  # Before the cancellation, which would send a second signal.
        if not self._signal_is_ours:  # Ours may be for one call alone, at its time limit.
            self._cancel()
        self._signal_is_ours = False
        if self._interruptible:
            raise KeyboardInterrupt
