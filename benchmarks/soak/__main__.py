"""Drive one real kernel through many turns with seeded faults, and stop at the first broken requirement."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from benchmarks.report import machine
from benchmarks.soak.checks import Broken
from benchmarks.soak.driver import Soak, soaking
from benchmarks.soak.episodes import Episode, play, schedule

REPORT_EVERY = 250


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--turns", type=int, default=2_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(f"{machine()}, seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory() as folder, soaking(Path(folder), options.seed) as soak:
        try:
            run(soak, options.turns)
        except Broken as broken:
            sys.exit(f"BROKEN in turn {soak.turns} ({soak.episode}): {broken}")


def run(soak: Soak, turns: int, without: Collection[Episode] = ()) -> None:
    """Every episode but those `without` is played at least once, however few the `turns`."""
    began, played, due = time.monotonic(), Counter[str](), REPORT_EVERY
    print(f"ipykernel {soak.major}\n\n turns  events  log MB  memory MB  kernel CPU s")
    for episode in schedule(soak.random, lambda: soak.turns < turns, without):
        play(soak, episode)
        played[episode.__name__] += 1
        if soak.turns >= due and soak.turns < turns:
            due += REPORT_EVERY
            _weigh(soak)
    _weigh(soak)
    soak.check_whole_log()
    print("\nEpisodes:", _listed(played))
    print("Turns:", _listed(soak.endings))
    print("Calls:", _listed(soak.calls))
    print(f"At the start: {soak.baseline}\nAt the end:   {soak.census()}")
    print(f"Longest from a stop to the cell's end: {soak.slowest_stop:.2f} s")
    print(f"Every requirement held, in {time.monotonic() - began:.0f} s.")


def _weigh(soak: Soak) -> None:
    grown, cpu = soak.check_memory(), sum(soak.process.cpu_times()[:2])
    figures = f"{soak.turns:6,}{soak.log.count:8,}{soak.log.size / 1e6:8.1f}{grown / 1e6:+11.1f}{cpu:14.1f}"
    print(figures, flush=True)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.most_common())


if __name__ == "__main__":
    main()
