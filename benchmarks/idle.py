"""What the extension costs while nobody uses it, after it has been used. Linux only."""

import re
import time
from pathlib import Path
from statistics import median

from benchmarks import mock
from benchmarks.contenders import KAJI_MAGIC, Bench, bench
from benchmarks.report import Row, show

CELLS = 200
WATCH = 6
_ORDINARY_CELLS = (
    f"for _ in range({CELLS}): get_ipython().run_cell('total = sum(range(10))', store_history=True)"
)


def idle(url: str, rounds: int) -> list[Row]:
    with bench(KAJI_MAGIC, url) as live:
        pid = live.kernel.value("__import__('os').getpid()")
        # Some of ipykernel's own threads poll. The main one is watched, since a timer could be put on it.
        its_own = _wakeups(pid).keys() - {pid}
        added = []
        for _ in range(3 * rounds):
            live.run("%unload_ext kaji_nb")
            bare = live.time(_ORDINARY_CELLS)
            _use(live)
            added.append((live.time(_ORDINARY_CELLS) - bare) * 1e3 / CELLS)
        _use(live)
        time.sleep(1)
        before = _wakeups(pid)
        time.sleep(WATCH)
        woken = sum(n - before.get(id, 0) for id, n in _wakeups(pid).items() if id not in its_own)
    show("An ordinary cell, ms", {"without the extension": bare * 1e3 / CELLS, "added": median(added)})
    return [
        Row(f"An idle kernel, in {WATCH} s", woken, 0, "wake-ups"),
        Row("Added to an ordinary cell", median(added), 0.2, "ms"),
    ]


def _use(live: Bench) -> None:
    live.run(KAJI_MAGIC.load)
    live.ask(KAJI_MAGIC.ask, mock.prompt(3, "lines"), "The result is 3.")


def _wakeups(pid: int) -> dict[int, int]:
    """How often each thread has gone to sleep."""
    return {
        int(task.name): int(
            re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", (task / "status").read_text())[1]
        )
        for task in Path(f"/proc/{pid}/task").iterdir()
    }
