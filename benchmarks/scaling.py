"""Ten times the work through the live card, streamed for ten times as long, so that it is drawn as often."""

import json
from collections.abc import Callable
from statistics import median

from benchmarks import mock
from benchmarks.contenders import KAJI_AGENT, KAJI_MAGIC, Bench, bench
from benchmarks.report import Row, show

MILLISECONDS = 400
# What grows: the mock's word for it, the smaller count, and what the answer must hold.
WORKLOADS: dict[str, tuple[str, int, Callable[[int], str]]] = {
    "deltas": ("deltas", 5_000, mock.words),
    "deltas of one code block": ("code", 1_000, mock.code),
    "deltas of one table": ("table", 1_000, mock.table),
    "deltas of one paragraph": ("paragraph", 1_000, mock.paragraph),
    "argument fragments": ("fragments", 1_200, "The result is {}.".format),
    "Markdown blocks": ("blocks", 200, mock.blocks),
    "printed lines": ("lines", 20_000, "The result is {}.".format),
    "events": ("steps", 20, lambda count: f"The result is {2 * count}."),
}
_UNPACED = ("lines", "steps")


def scaling(url: str, rounds: int) -> list[Row]:
    rows = []
    with bench(KAJI_MAGIC, url) as live:
        live.run(f"{KAJI_MAGIC.load}\n%config Kaji.max_steps = 1000\nimport kaji_nb\n{KAJI_AGENT.equip}")
        for name, workload in WORKLOADS.items():
            _turn(live, *workload, 1)
            runs = [[_turn(live, *workload, factor) for factor in (1, 10)] for _ in range(rounds)]
            small, large = (
                [median(each) for each in zip(*side, strict=True)] for side in zip(*runs, strict=True)
            )
            small.append(_peak(live, workload, 1))
            large.append(_peak(live, workload, 10))
            figures, count = {}, workload[1]
            for (what, unit), few, many in zip(_MEASURES, small, large, strict=True):
                figures |= {f"{what} for {count:,}, {unit}": few, f"{what} for {10 * count:,}, {unit}": many}
                rows.append(Row(f"Ten times the {name}: {what}", many / few, 12))
            show(f"More {name}", figures)
    return rows


_MEASURES = (("time", "ms"), ("bytes sent", "kB"), ("memory", "kB"))


def _turn(live: Bench, kind: str, count: int, expected: Callable[[int], str], factor: int) -> list[float]:
    prompt = mock.prompt(factor * count, kind, 0 if kind in _UNPACED else factor * MILLISECONDS)
    seconds = live.ask(KAJI_MAGIC.ask, prompt, expected(factor * count))
    return [seconds * 1e3, sum(len(json.dumps(message["content"])) for message in live.cell.messages) / 1e3]


def _peak(live: Bench, workload: tuple[str, int, Callable[[int], str]], factor: int) -> float:
    """In a run of its own, since tracing is slow."""
    live.run("import tracemalloc; tracemalloc.start()")
    _turn(live, *workload, factor)
    peak = live.kernel.value("tracemalloc.get_traced_memory()[1]")
    live.run("tracemalloc.stop()")
    return peak / 1e3
