"""One blocking piece of work in a cell: it runs on the private loop, and is shown and steered from here."""

import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, ClassVar, TypeVar

from anyio import CapacityLimiter, to_thread
from IPython.core.displaypub import CapturingDisplayPublisher

from kaji_nb.core.collector import collector_paused
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.events.session import Session
from kaji_nb.notebook.display.views.base import Panel, Seal, View, ViewContext
from kaji_nb.notebook.display.views.terminal import TerminalView
from kaji_nb.notebook.display.views.updating import UpdatingView
from kaji_nb.notebook.document import file
from kaji_nb.notebook.kernel.main_thread import MainThread, on_main_thread
from kaji_nb.notebook.kernel.pump import can_pump, cell_request, is_in_output_widget
from kaji_nb.notebook.kernel.question_queue import Grants, QuestionQueue, current_questions
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation

T = TypeVar("T")

FRAME = 0.025
"""Seconds between drawings. A Jupyter server drops messages past 1,000 a second."""
PANEL_FRAME = 0.1
"""A panel shows counts, not a stream, and is drawn whole each time."""


class Stopped(KeyboardInterrupt):
    """Like any interrupt, it gets past `except Exception` and ends Run All."""

    def __str__(self) -> str:
        return "Stopped. What was done so far is kept."

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def front_end(shell: Any) -> type[View]:
    kernel = getattr(shell, "kernel", None)
    if not on_main_thread():
        return View
    if kernel is None or (file.command and file.command.in_terminal):
        return TerminalView
    request = cell_request(kernel)
    # A question that nobody can see would wait for ever.
    is_unseen = request.is_callback and not is_in_output_widget(request)
    if not request.allows_input or is_unseen or isinstance(shell.display_pub, CapturingDisplayPublisher):
        return View
    if not can_pump(kernel):
        return UpdatingView
    with collector_paused():
        from kaji_nb.notebook.display.views.card import CardView

    return CardView


class ForegroundRunner:
    """Runs one piece of work while the cell blocks, with a view that shows it and can stop it."""

    _taken: ClassVar[threading.Lock] = threading.Lock()

    def __init__(
        self,
        shell: Any,
        session: Session,
        grants: Grants,
        cancellation: Cancellation | None = None,
        panel: Panel | None = None,
    ) -> None:
        self.shell = shell
        self.cancellation = cancellation or Cancellation()
        self.questions = QuestionQueue(grants)
        self.main = MainThread(self.cancellation)
        self.view = front_end(shell)(
            ViewContext(shell, session, self.questions, self.main, self.cancellation, panel)
        )

    @classmethod
    def is_free(cls) -> bool:
        return on_main_thread() and not cls._taken.locked()

    @classmethod
    def refuse_if_busy(cls) -> None:
        if cls._taken.locked():
            raise _busy()

    def run(self, work: Callable[[], Awaitable[T]], seal: Seal = lambda transcript: {}) -> T:
        """Block until `work` is done, and leave its static card in the cell."""
        with self.main.cancelling_on_interrupt(), ExitStack() as exits:  # Else one could leave the lock held.
            if not self._taken.acquire(blocking=False):
                raise _busy()
            exits.callback(self._taken.release)
            exits.callback(self.view.release)
            self.view.open()
            with self._drawing():
                future = portal.start(partial(self._with_questions, work))
                try:
                    self.main.serve(future, self.view.on_idle)
                finally:
                    if not future.done():
                        self.cancellation.cancel()
            self.view.error = Stopped() if self.main.stopped_by_user else future.exception()
            with self.view.lock:
                self.view.close(seal)
        if self.main.stopped_by_user:
            raise Stopped
        return future.result()

    async def _with_questions(self, work: Callable[[], Awaitable[T]]) -> T:
        current_questions.set(self.questions)
        return await work()

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        done = threading.Event()
        failures: list[Exception] = []

        def draw() -> None:
            frame, spent = PANEL_FRAME if self.view.context.panel else FRAME, 0.0
            try:
                while not done.wait(max(frame, 3 * spent)):  # A heavy card is drawn less often.
                    began = time.thread_time()
                    with self.view.lock:
                        self.view.draw()
                    spent = time.thread_time() - began
            except Exception as error:  # Nothing may go on unseen, or wait on a question that is not shown.
                failures.append(error)
                self.cancellation.cancel()

        # The context tells ipykernel which cell the thread's output belongs to.
        in_cell = contextvars.copy_context().run
        # A pooled thread, since ipykernel opens a socket for each new one, and closes it seconds later.
        drawing = portal.start(lambda: to_thread.run_sync(in_cell, draw, limiter=CapacityLimiter(1)))
        try:
            yield
        finally:
            done.set()
            drawing.result()
        if failures:
            raise failures[0]


def _busy() -> KajiError:
    hint = "A kernel runs one turn at a time. Inside a tool or a thread, use kaji_nb.Agent."
    return usage("Another turn is running", hint)
