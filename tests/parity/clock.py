"""An event loop on which time moves only when it is told to."""

import asyncio
import functools
import time


class ManualLoop(asyncio.SelectorEventLoop):
    now = 1000.0

    def time(self):
        return self.now


def run(coroutine):
    with asyncio.Runner(loop_factory=ManualLoop) as runner:
        return runner.run(coroutine)


def manual_time(test):
    """Run an async test on a `ManualLoop`."""

    @functools.wraps(test)
    def blocking(*args, **kwargs):
        return run(test(*args, **kwargs))

    return blocking


def advance(seconds):
    asyncio.get_running_loop().now += seconds


async def until(condition):
    give_up = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < give_up, "the condition never came true"
        await asyncio.sleep(0)


async def idle():
    """Let every task go as far as it can without time passing."""
    for _ in range(50):
        await asyncio.sleep(0)
