"""What automatic context costs in a crowded kernel, and what watching cells adds to each."""

import contextlib
import gc
import io
import platform
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.context.gather import Told, gather
from kaji_nb.notebook.turn.prompt_context import MAX_CONTEXT

ROWS = 10_000_000
RUNS = 15


def crowd() -> dict[str, object]:
    random = np.random.default_rng(0)
    regions = pd.Series(["north", "south", "east", "west"])
    makers: list[Callable[[int], object]] = [
        lambda n: n,
        lambda n: n / 7,
        lambda n: f"label number {n}",
        lambda n: list(range(n)),
        lambda n: {f"key {k}": [k, str(k)] for k in range(50)},
        lambda n: random.random((100, 100)),
        lambda n: pd.Series(random.random(1_000)),
        lambda n: pd.DataFrame({"x": random.random(1_000), "y": range(1_000), "z": "text"}),
    ]
    tall = {
        "id": np.arange(ROWS),
        "price": random.random(ROWS),
        "region": regions.take(random.integers(4, size=ROWS)).array,
        "time": pd.date_range("2020-01-01", periods=ROWS, freq="s"),
    }
    return {
        "tall": pd.DataFrame(tall),
        "wide": pd.DataFrame(random.random((1_000, 5_000))).add_prefix("column_"),
        **{f"variable_{n}": makers[n % len(makers)](n) for n in range(1_000)},
    }


def milliseconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) * 1_000 / repeats


def gathering(context: partial, title: str, prompt: str) -> None:
    texts = []

    def gather() -> None:
        event = context(prompt)[0]
        texts.append(event.text if event else "")

    def run() -> tuple[float, float]:
        """Its time, and how much of that went to Python's garbage collector."""
        ticks: list[float] = []
        gc.callbacks.append(lambda phase, info: ticks.append(time.process_time()))
        total = milliseconds(gather)
        gc.callbacks.pop()
        return total, (sum(ticks[1::2]) - sum(ticks[::2])) * 1_000

    runs = [run() for _ in range(RUNS)]
    median, (slowest, collecting) = statistics.median(total for total, _ in runs), max(runs)
    figures = f"median {median:.0f} ms, slowest {slowest:.0f} ms ({collecting:.0f} collecting garbage)"
    print(f"{title}: {figures}, {len(texts[0]):,} characters")


def watching(shell: InteractiveShell) -> float:
    """The hooks alone, around one line of output. A whole cell's time varies by more than they take."""
    result = shell.run_cell("x = 1")

    def cell() -> None:
        shell.events.trigger("pre_run_cell", result.info)
        print("a line of output")
        shell.events.trigger("post_run_cell", result)

    with contextlib.redirect_stdout(io.StringIO()):
        return milliseconds(cell, 20_000)


def main() -> None:
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    activity = Activity(shell)
    activity.install()
    shell.user_ns.update(crowd())
    with contextlib.redirect_stdout(io.StringIO()):
        for source in ("tall.head()", "wide", "print(*range(5_000))", "tall['prize']") * 5:
            shell.run_cell(source, store_history=True)

    print(f"CPU time of {RUNS} runs; Python {platform.python_version()}, pandas {pd.__version__}")
    context = partial(gather, shell, activity, Told(), share="all", limit=MAX_CONTEXT)
    gathering(context, "First turn", "What do I have here?")
    gathering(context, "First turn, both frames in backticks", "Compare `tall` and `wide`.")
    context = partial(gather, shell, activity, context("")[1], share="all", limit=MAX_CONTEXT)
    gathering(context, "Later turn, nothing new", "And now?")

    watched = watching(shell)
    activity.uninstall()
    print(f"Added to each cell: {watched - watching(shell):.3f} ms")


if __name__ == "__main__":
    main()
