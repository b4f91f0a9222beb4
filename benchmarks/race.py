"""kaji-nb against its peers. They take turns, so that a busy moment of the machine falls on all alike."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks import mock
from benchmarks.contenders import (
    BARE_SDK,
    KAJI_AGENT,
    KAJI_MAGIC,
    MAGICS,
    RUNTIMES,
    SDK_TRANSPORT,
    Contender,
    bench,
)
from benchmarks.report import Row, show

DELTAS = 20_000
STEPS = 20


def startup(url: str, rounds: int) -> list[Row]:
    loads, totals = defaultdict(list), defaultdict(list)
    for round in range(3 * rounds):  # A start is short and noisy. The magics are too far off to need so many.
        for contender in (*(() if round % 3 else MAGICS), *RUNTIMES, KAJI_MAGIC, BARE_SDK):
            with bench(contender, url) as fresh:
                load = fresh.time(contender.load)
                first = fresh.ask(
                    contender.ask_whole or contender.ask, mock.prompt(5, "deltas"), mock.words(5)
                )
            loads[contender.name].append(load * 1e3)
            totals[contender.name].append((load + first) * 1e3)
    load, total = _medians("Load, ms", loads), _medians("Load and first answer, ms", totals)
    return [
        Row("%load_ext, to the fastest jupyter-ai magic", load["%%kaji"] / _fastest(load, MAGICS), 0.03),
        Row(
            "Load and first answer, to the fastest runtime", total["%%kaji"] / _fastest(total, RUNTIMES), 0.9
        ),
    ]


def deltas(url: str, rounds: int) -> list[Row]:
    ways = {each.name: (each, each.ask) for each in (KAJI_AGENT, KAJI_MAGIC, *RUNTIMES, BARE_SDK)}
    times = _warm_race(url, rounds, ways, mock.prompt(DELTAS, "deltas"), mock.words(DELTAS))
    cost = _medians("A streamed delta, µs", {n: [t * 1e6 / DELTAS for t in ts] for n, ts in times.items()})
    fastest = _fastest(cost, RUNTIMES)
    return [
        Row("A delta through Agent, to the fastest runtime", cost[KAJI_AGENT.name] / fastest, 0.3),
        Row("A delta through Agent, to the bare SDK", cost[KAJI_AGENT.name] / cost[BARE_SDK.name], 1),
        Row("A delta through the live card, to the fastest runtime", cost[KAJI_MAGIC.name] / fastest, 0.5),
    ]


def steps(url: str, rounds: int) -> list[Row]:
    contenders = (KAJI_AGENT, *RUNTIMES)
    ways = {f"{each.name}, streamed": (each, each.ask) for each in contenders}
    ways |= {f"{each.name}, not streamed": (each, each.ask_whole) for each in contenders}
    ways["the SDK as a transport alone, streamed"] = (SDK_TRANSPORT, SDK_TRANSPORT.ask)
    times = _warm_race(url, 3 * rounds, ways, mock.prompt(STEPS, "steps"), f"The result is {2 * STEPS}.")
    cost = _medians(f"{STEPS} tool steps, ms", {n: [t * 1e3 for t in ts] for n, ts in times.items()})
    return [
        Row(
            f"{STEPS} steps through Agent, to the fastest runtime, both {way}",
            cost[f"{KAJI_AGENT.name}, {way}"] / min(cost[f"{each.name}, {way}"] for each in RUNTIMES),
            0.25,
        )
        for way in ("streamed", "not streamed")
    ]


def _warm_race(
    url: str, rounds: int, ways: dict[str, tuple[Contender, str]], prompt: str, expected: str
) -> dict[str, list[float]]:
    times = defaultdict(list)
    with ExitStack() as stack:
        benches = {}
        for contender, ask in ways.values():
            if contender not in benches:
                benches[contender] = stack.enter_context(bench(contender, url))
                benches[contender].run(f"{contender.load}\n{contender.equip}")
            benches[contender].ask(ask, mock.prompt(200, "deltas"), mock.words(200))
        for _ in range(rounds):
            for name, (contender, ask) in ways.items():
                times[name].append(benches[contender].ask(ask, prompt, expected))
    return times


def _medians(title: str, samples: dict[str, list[float]]) -> dict[str, float]:
    figures = {name: median(values) for name, values in samples.items()}
    show(title, figures)
    return figures


def _fastest(figures: dict[str, float], contenders: list[Contender]) -> float:
    return min(figures[contender.name] for contender in contenders)
