"""`map` beside a pydantic-ai gather loop: CPU time and memory, against one mock in another process.

python -m benchmarks.map [ITEMS]

Every contender gets 3,000 items, and `map` then a tenth of ITEMS and all of them (100,000). Linux only.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import mock, peers
from benchmarks.map_client import CONTENDERS

OURS = "kaji_nb.map"
SIDE_BY_SIDE = 3_000


def measure(python: Path | str, name: str, count: int, url: str, *flags: str) -> dict[str, float]:
    """For each item."""
    env = os.environ | peers.variables(url) | {"PYTHONPATH": str(peers.CHECKOUT)}
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "benchmarks.map_client", name, str(count), *flags]
        figures = json.loads(subprocess.check_output(command, env=env, cwd=folder))
    return {figure: total / count for figure, total in figures.items()}


def report(count: int, peer: Path, url: str) -> None:
    rates = {}
    for name in CONTENDERS:
        python = peer if "pydantic" in name else sys.executable
        rates[name] = 1 / measure(python, name, SIDE_BY_SIDE, url)["seconds"]
        print(f"{name}, {SIDE_BY_SIDE:,} items: {rates[name]:,.0f} a CPU second", flush=True)
    best = max(rate for name, rate in rates.items() if "pydantic" in name)
    print(f"{OURS} is {rates[OURS] / best:.1f} times as fast as pydantic-ai at its best")
    # A short run fits into memory that the imports have freed, so only tracing shows what it takes.
    allocated = measure(sys.executable, OURS, SIDE_BY_SIDE, url, "traced")["allocated"]
    print(f"{OURS}, {SIDE_BY_SIDE:,} items: {allocated:,.0f} bytes an item allocated at the peak", flush=True)
    for size in (count // 10, count):
        figures = measure(sys.executable, OURS, size, url)
        rate, resident = 1 / figures["seconds"], figures["resident"]
        print(
            f"{OURS}, {size:,} items: {rate:,.0f} a CPU second, {resident:,.0f} bytes an item more resident"
        )


def main() -> None:
    count, peer = int(sys.argv[1]) if sys.argv[1:] else 100_000, peers.python_of("pydantic-ai")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    with mock.serving("benchmarks.map_server") as url:
        report(count, peer, url)


if __name__ == "__main__":
    main()
