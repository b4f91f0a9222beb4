"""What runs in the kernel: the user's own tools, and what the driver looks through."""

import asyncio
import faulthandler
import gc
import hashlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ipywidgets
from IPython import get_ipython

import kaji_nb

__all__ = ["awaited", "begin", "blocking", "interrupted_when", "linger", "ran"]

_stacks = Path("stacks.txt").open("w")  # noqa: SIM115
faulthandler.register(signal.SIGUSR1, _stacks)


def ran(mark: str) -> None:
    """Every call leaves its mark in a file, which neither the log nor an undo has a say in."""
    with Path(os.environ["SOAK_MARKS"]).open("a") as file:
        file.write(f"{mark}\n")


@kaji_nb.tool(risk="write")
def blocking(mark: str, code: str) -> None:
    """Run code on the cell's thread."""
    ran(mark)
    exec(code)


@kaji_nb.tool(risk="write")
async def awaited(mark: str, code: str) -> None:
    """Run code on the private loop, and then wait for ever."""
    ran(mark)
    exec(code)
    await asyncio.Event().wait()


def begin() -> None:
    Path("begun").mkdir()  # An interrupt could leave a file open.


def linger() -> None:
    """Only an interrupt ends this, so one that got lost shows as a hang."""
    while True:
        time.sleep(0.01)


@contextmanager
def interrupted_when(condition: Callable[[], object]) -> Iterator[None]:
    """The condition is tried at every call and return, since what it waits for lasts microseconds."""

    def watch(*_: object) -> None:
        if condition():
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def events(after: int) -> list[str]:
    return [event.model_dump_json() for event in kaji_nb.session().events[after:]]


def digest() -> str:
    return hashlib.sha256("".join(events(0)).encode()).hexdigest()


def threads() -> list[str]:
    return sorted(thread.name for thread in threading.enumerate())


def comms() -> int:
    """Open comms, and widgets that are held without one."""
    return len(get_ipython().kernel.comm_manager.comms.keys() | ipywidgets.widgets.widget._instances.keys())


def collect() -> int:
    return gc.collect()


def tell(value: object) -> None:
    Path("told.json").write_text(json.dumps(value))
