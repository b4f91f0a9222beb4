"""Time and memory of loading Harness logs and A2A captures of 10 and 100 MB, each in a process of its own."""

import json
import random
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tests.importers.a2a import forms
from tests.importers.kit import EARLY, Log

SIZES = (10, 100)
MAX_MEMORY = 5
MAX_SLOWDOWN = 1.3
"""Per megabyte, of the large log against the small one."""
_WORDS = ["the", "row", "total", "file", "region", "because", "value", "test", "→", "revenue"]
_MEASURE = """
import json, resource, sys, time
import genai_prices, tqdm.auto
from kaji_nb.importers.load import load

genai_prices.calc_price(genai_prices.Usage(), "deepseek-chat")
start = time.process_time()
events = len(load(sys.argv[1]).events)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([events, time.process_time() - start, peak]))
"""


def prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, k=words))


def work(log: Log, chance: random.Random) -> None:
    with log.turn(prose(chance, 30)):
        for _ in range(3):
            log.tool(f"call_{log.seq}", "bash", {"command": prose(chance, 15)}, prose(chance, 400))
        log.answer(prose(chance, 150), thinking=prose(chance, 150))


def chat(log: Log, chance: random.Random) -> None:
    with log.turn(prose(chance, 5)):
        log.answer(prose(chance, 5), streams=False)


def harness(
    version: int, add_turn: Callable[[Log, random.Random], None], chance: random.Random
) -> Iterator[bytes]:
    log = Log(version)
    while True:
        add_turn(log, chance)
        yield log.data
        log.rows.clear()


def a2a(chunks: int, chance: random.Random) -> Iterator[bytes]:
    """JSON Lines. Its ids are UUIDs, as a2a-sdk makes them."""

    def new_id() -> str:
        return str(uuid.UUID(int=chance.getrandbits(128)))

    while True:
        ids = {"taskId": new_id(), "contextId": new_id()}
        prompt = forms.message("user", prose(chance, 20), id=new_id())
        task = forms.task("submitted", id=ids["taskId"], history=[prompt | ids])["task"]
        results = [{"task": task | {"contextId": ids["contextId"]}}]
        for state in ("working", "completed"):
            said = forms.message("agent", prose(chance, 5), id=new_id(), **ids)
            results.append({"statusUpdate": {**ids, "status": forms.status(state) | {"message": said}}})
        results[2:2] = (
            {"artifactUpdate": {**ids, "artifact": forms.artifact("log", prose(chance, 3)), "append": True}}
            for _ in range(chunks)
        )
        exchanges = forms.exchanges([(("SendStreamingMessage", {"message": prompt}), results)])
        yield forms.FORMS["lines"](exchanges).encode()


SHAPES = {
    "tool work, version 4": partial(harness, 4, work),
    "tool work, packed rows": partial(harness, 1, work),
    "tool work, a line for each chunk": partial(harness, EARLY, work),
    "five-word turns, no chunks": partial(harness, 4, chat),
    "A2A, 1,000 chunks to a task": partial(a2a, 1000),
    "A2A, 3 chunks to a task": partial(a2a, 3),
}


def write(path: Path, shape: str, megabytes: int) -> None:
    turns = SHAPES[shape](random.Random(0))
    with path.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(next(turns))


def main() -> int:
    misses = 0
    print(f"{'log':34}{'MB':>5}{'events':>10}{'CPU s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "session.jsonl")
        for shape in SHAPES:
            rates = []
            for size in SIZES:
                write(path, shape, size)
                done = subprocess.run([sys.executable, "-c", _MEASURE, path], capture_output=True, check=True)
                events, seconds, peak = json.loads(done.stdout)
                rates.append(seconds / size)
                print(f"{shape:34}{size:5}{events:10,}{seconds:8.1f}{peak / 10**6:9.0f}", flush=True)
            misses += peak > MAX_MEMORY * path.stat().st_size or rates[-1] > MAX_SLOWDOWN * rates[0]
    print(f"{misses} of {len(SHAPES)} miss the bounds: {MAX_MEMORY} × the size in memory, and linear time.")
    return misses


if __name__ == "__main__":
    sys.exit(main())
