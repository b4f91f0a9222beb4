"""What undo's snapshot adds to a call that only looks at a large variable, and what a digest of it takes."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import make_dataclass
from functools import partial

import numpy as np
import pandas as pd
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from benchmarks.report import Row
from kaji_nb.notebook.undo.history import UndoHistory
from kaji_nb.notebook.undo.mentions import named_in_code
from kaji_nb.notebook.undo.watch import TurnChanges
from kaji_nb.notebook.values.content import content_digest

Point = make_dataclass("Point", ["x", "y"])
VALUES: dict[str, Callable[[], object]] = {
    "150,000 dicts of one key": lambda: [{"id": n} for n in range(150_000)],
    "150,000 dicts of six keys": lambda: [dict.fromkeys("abcdef", n) for n in range(150_000)],
    "150,000 dataclasses": lambda: [Point(n, n) for n in range(150_000)],
    "a dict of a million keys": lambda: dict.fromkeys(range(10**6), 0),
    "a list of 3,700,000 numbers": lambda: list(range(3_700_000)),
    "a million lists, which are skipped": lambda: [[n] for n in range(10**6)],
    "500 small frames": lambda: [pd.DataFrame({"a": [n], "b": "text"}) for n in range(500)],
    "a frame of 100 MB": lambda: pd.DataFrame(np.ones((10**6, 11))).assign(label="text"),
}


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def main() -> None:
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    history = UndoHistory(shell, lambda: 2**30)

    def call() -> None:
        with history.recording(TurnChanges()), history.watching(None, named_in_code(shell, "len(value)")):
            pass

    rows = []
    for name, make in VALUES.items():
        value = shell.user_ns["value"] = make()
        rows.append(Row(f"Snapshot, {name}", seconds(call), 0.3, "s"))
        rows.append(Row(f"Digest, {name}", 1_000 * seconds(partial(content_digest, value)), 50, "ms"))
    print("CPU time, median of 3", *rows, sep="\n")
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
