"""Top-level `await` on the main thread, where the kernel's own loop stands still during the cell."""

import asyncio
import re
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

OTHER_LOOP = (
    "It awaited something that was opened in a cell, and so belongs to the kernel's event loop, which stands "
    "still during a turn. Open the connection or client in the code that awaits it, or use a synchronous "
    "one, or give the tool to an Agent and `await agent.turn(…)` in a cell."
)


def is_other_loop(error: BaseException) -> bool:
    """asyncio has no class for this error."""
    return isinstance(error, RuntimeError | ValueError) and bool(
        re.search("a different (event )?loop", str(error))
    )


class Awaiter:
    """A second loop, kept between calls so that the clients and tasks made on it stay usable."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        self._loop = self._loop or asyncio.new_event_loop()
        with _kernel_loop_set_aside():
            task = self._loop.create_task(work)
            try:
                return self._loop.run_until_complete(task)
            finally:
                if task.cancel():  # It was interrupted, and must not go on during a later call.
                    with suppress(asyncio.CancelledError):
                        self._loop.run_until_complete(task)

    def close(self) -> None:
        if self._loop:
            self._loop.close()
            self._loop = None


@contextmanager
def _kernel_loop_set_aside() -> Iterator[None]:
    """By asyncio's hooks for loop authors. Unlike nest_asyncio, it patches nothing and runs no cell."""
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    if loop and task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if loop and task:
            asyncio._enter_task(loop, task)
