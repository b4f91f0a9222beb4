"""What a tape and a log cost at their limits, each in a process of its own. Linux, and 1 GB of disk."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from itertools import chain, count, repeat
from pathlib import Path
from statistics import median

from benchmarks.report import Row
from kaji_nb.batch.entries import Answer, Settled
from kaji_nb.batch.task import Task, digest
from kaji_nb.core.files import MAX_BYTES
from kaji_nb.formats import limits
from tests.importers.kit import zstd

MAX_MEGABYTES = 1_000
_MEASURE = """
import json, sys, time, kaji_nb
from kaji_nb.testing import ScriptedProvider

def label(items):
    return kaji_nb.map(items, "L", model=ScriptedProvider(*["x"] * 10), tape=path, progress=False).values

path, outcome = sys.argv[1], "read"
kaji_nb.map(["warm"], "W", model=ScriptedProvider("x"), progress=False)
start = time.process_time()
try:
    exec(sys.argv[2])
except kaji_nb.KajiError as error:
    assert "over the limit" in error.message, error
    outcome = "refused"
peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])  # ru_maxrss is inherited.
print(json.dumps([time.process_time() - start, peak / 1e6, outcome]))
"""
_HEADER = '{"type":"session","id":"s","createdAt":1785000000000}\n'


def measure(path: Path, code: str) -> tuple[float, float, str]:
    done = subprocess.run([sys.executable, "-c", _MEASURE, path, code], stdout=subprocess.PIPE, check=True)
    seconds, megabytes, outcome = json.loads(done.stdout)
    return seconds, megabytes, outcome


def fill(path: Path, pieces: Iterable[str], size: int) -> None:
    """With as many pieces as fit in `size` bytes of text."""
    with zstd.open(path, "wb") if path.suffix == ".zst" else path.open("wb") as file:
        for data in map(str.encode, pieces):
            if (size := size - len(data)) < 0:
                break
            file.write(data)


def calls(folder: Path) -> Row:
    loop = "for n in range({}): label(range(10 * n, 10 * n + 10))"
    rounds = [[measure(folder / f"{n}-{at}.jsonl", loop.format(n))[0] for n in (50, 500)] for at in range(5)]
    few, many = map(median, zip(*rounds, strict=True))
    return Row("CPU of 500 calls of map on one tape, against 50", many / few, 12)


def full_tape(folder: Path) -> Row:
    task = Task(prompt="L")
    entry = Settled({"KEY": Answer("scripted", "kept", "", "")}).entry(task.id, task.source)
    line = json.dumps(entry, separators=(",", ":")) + "\n"
    fill(
        tape := folder / "full.jsonl", (line.replace("KEY", digest(str(n))) for n in count()), MAX_BYTES - 999
    )
    seconds, megabytes, outcome = measure(tape, "assert label([7, 'new']) == ['kept', 'x']")
    tape.unlink()
    assert outcome == "read"
    return Row(f"a tape of 1 GB, used in {seconds:.0f} CPU seconds", megabytes, MAX_MEGABYTES, "MB")


def full_logs(folder: Path) -> Iterable[Row]:
    def row(data: str, kind: str = "goal/x") -> str:
        return f'{{"type":"{kind}","data":{data}}}\n'

    def said(text: str) -> str:
        return row(f'{{"content":"{text}"}}', "user/message") + row("{}", "turn/end")

    shapes = {
        "one line of 150 MB": [row("[" + "{}," * 50_000_000 + "{}]")],
        "a line of objects at the limit": [row("[" + "{}," * (limits.MAX_LINE // 3 - 99) + "{}]")],
        "lines of a million objects": repeat(row("[" + "{}," * 1_000_000 + "{}]")),
        "lines of text with an emoji, at the limit": repeat(said("😀" + "x" * (limits.MAX_LINE - 99))),
        "lines of 20 MB of text with an emoji": repeat(said("😀" + "x" * 20_000_000)),
        "512 MB of short turns": repeat(said("word " * 30)),
    }
    for name, rows in shapes.items():
        fill(log := folder / "log.zst", chain([_HEADER], rows), limits.MAX_BYTES)
        seconds, megabytes, outcome = measure(log, "kaji_nb.load(path)")
        yield Row(f"{name}, {outcome} in {seconds:.0f} CPU seconds", megabytes, MAX_MEGABYTES, "MB")


def main() -> int:
    misses = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for row in chain((each(folder) for each in (calls, full_tape)), full_logs(folder)):
            print(row, flush=True)
            misses += not row.is_met
    return misses


if __name__ == "__main__":
    sys.exit(main())
