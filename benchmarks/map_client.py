"""One contender's run against the mock, in a process of its own. It prints its figures as JSON."""

import asyncio
import json
import re
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchmarks.map_server import answer, review

MODEL = "openai-chat:gpt-5.4-mini"
PROMPT = "Give the review's number and its sentiment."
CONCURRENCY = 16
WARM_UP = 200


class Verdict(BaseModel):
    number: int
    label: Literal["positive", "neutral", "negative"]


def kaji(**options: object) -> Callable[[list[str]], list[Verdict]]:
    import kaji_nb

    options |= {"type": Verdict, "model": MODEL, "concurrency": CONCURRENCY, "progress": False}
    return lambda reviews: kaji_nb.map(reviews, PROMPT, **options).values


def pydantic_ai(native: bool) -> Callable[[list[str]], list[Verdict]]:
    from pydantic_ai import Agent, NativeOutput

    agent = Agent(MODEL, output_type=NativeOutput(Verdict) if native else Verdict, instructions=PROMPT)
    loop, slots = asyncio.new_event_loop(), asyncio.Semaphore(CONCURRENCY)

    async def one(text: str) -> Verdict:
        async with slots:
            return (await agent.run(text)).output

    async def gather(reviews: list[str]) -> list[Verdict]:
        return await asyncio.gather(*map(one, reviews))

    return lambda reviews: loop.run_until_complete(gather(reviews))


CONTENDERS = {
    "kaji_nb.map": kaji,
    "kaji_nb.map, stream=False": lambda: kaji(stream=False),
    "kaji_nb.map, with a tape": lambda: kaji(tape="tape.jsonl"),
    "pydantic-ai": lambda: pydantic_ai(native=False),
    "pydantic-ai, NativeOutput": lambda: pydantic_ai(native=True),
}


def resident(field: str) -> int:
    """Bytes, from Linux: VmRSS is now, and VmHWM the peak."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main() -> None:
    run, count = CONTENDERS[sys.argv[1]](), int(sys.argv[2])
    run([review(count + number) for number in range(WARM_UP)])
    reviews = [review(number) for number in range(count)]
    Path("/proc/self/clear_refs").write_text("5")  # The peak so far is that of the imports.
    if "traced" in sys.argv:
        tracemalloc.start()
    memory, began = resident("VmRSS"), time.process_time()
    results = run(reviews)
    seconds, memory = time.process_time() - began, resident("VmHWM") - memory
    allocated = tracemalloc.get_traced_memory()[1]
    if [result and result.model_dump() for result in results] != [answer(n) for n in range(count)]:
        sys.exit("Some answers are wrong.")
    print(json.dumps({"seconds": seconds, "resident": memory, "allocated": allocated}))


if __name__ == "__main__":
    main()
