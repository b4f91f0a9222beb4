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

from platformdirs import user_cache_path
from uv import find_uv_bin

from benchmarks.map_client import CONTENDERS

PEER = "pydantic-ai-slim[openai]==2.82.0"
SIDE_BY_SIDE = 3_000


def peer_python() -> Path:
    folder = user_cache_path("kaji-nb-benchmarks") / "pydantic-ai"
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, folder], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", python, PEER], check=True)
    return python


def measure(python: Path | str, name: str, count: int, port: int) -> float:
    env = os.environ | {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
        "OPENAI_API_KEY": "for-the-mock",
        "PYDANTIC_AI_NO_VERSION_CHECK": "1",
        "NO_PROXY": "127.0.0.1",
        "PYTHONPATH": str(Path(__file__).parent.parent),
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "benchmarks.map_client", name, str(count)]
        figures = json.loads(subprocess.check_output(command, env=env, cwd=folder))
    rate, memory = count / figures["seconds"], figures["bytes"] / count
    print(f"{name:28}{count:>9,}{rate:>16,.0f}{memory:>16,.0f}", flush=True)
    return rate


def main() -> None:
    count, peer = int(sys.argv[1]) if sys.argv[1:] else 100_000, peer_python()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores, {PEER}")
    print(f"{'':28}{'items':>9}{'a CPU second':>16}{'bytes an item':>16}")
    with subprocess.Popen([sys.executable, "-m", "benchmarks.map_server"], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            rates = {
                name: measure(peer if "pydantic" in name else sys.executable, name, SIDE_BY_SIDE, port)
                for name in CONTENDERS
            }
            best = max(rate for name, rate in rates.items() if "pydantic" in name)
            print(
                f"kaji_nb.map is {rates['kaji_nb.map'] / best:.1f} times as fast as pydantic-ai at its best."
            )
            for size in (count // 10, count):
                measure(sys.executable, "kaji_nb.map", size, port)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
