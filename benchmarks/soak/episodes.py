"""What happens to the kernel: the faults, and the everyday work between them."""

from collections.abc import Callable, Collection, Iterator
from random import Random

from benchmarks.soak import everyday, faults, promises
from benchmarks.soak.checks import Broken
from benchmarks.soak.driver import Soak

Episode = Callable[[Soak], None]

FAULTS: dict[Episode, int] = {
    faults.random_interrupt: 40,
    faults.random_stop: 12,
    faults.interrupted_replay: 8,
    faults.dropped_stream: 8,
    faults.stalled_stream: 8,
    faults.status_429: 6,
    faults.status_500: 6,
    faults.raising_tool: 10,
    faults.hanging_tool: 14,
    faults.double_click: 8,
    faults.late_click: 8,
    faults.flood: 2,
    promises.interrupted_undo: 4,
    promises.command_in_turn: 4,
    promises.stopped_map: 3,
}
EVERYDAY: dict[Episode, int] = {
    everyday.chat: 8,
    everyday.replay: 10,
    everyday.rerun: 8,
    everyday.undo: 8,
    everyday.headless: 2,
    promises.undo_under_run_all: 3,
    promises.deleted_cell: 3,
    promises.stale_into: 3,
    promises.cut_into: 3,
    promises.cleared_output: 3,
    promises.printed_secret: 3,
}
"""With how often each comes."""


def schedule(random: Random, goes_on: Callable[[], bool], without: Collection[Episode]) -> Iterator[Episode]:
    weights = {episode: weight for episode, weight in (FAULTS | EVERYDAY).items() if episode not in without}
    yield from random.sample(list(weights), len(weights))
    while goes_on():
        yield from random.choices(list(weights), list(weights.values()))


def play(soak: Soak, episode: Episode) -> None:
    soak.episode = episode.__name__
    episode(soak)
    if episode in FAULTS:
        soak.check_leaks()
        try:
            everyday.work(soak)
        except Broken as broken:
            raise Broken(f"next turn: {broken}") from None
