"""Measure kaji-nb beside its peers, and print each figure beside its target.

For how often a real model is right, see `python -m benchmarks answers --help`.
"""

import argparse
import subprocess
import sys
from importlib import import_module

from benchmarks import mock
from benchmarks.peers import CHECKOUT
from benchmarks.report import machine

# By the module that holds the function of that name.
TARGETED = {
    "startup": "race",
    "deltas": "race",
    "steps": "race",
    "service": "service",
    "sessions": "service",
    "approvals": "service",
    "long_session": "long_session",
    "scaling": "scaling",
    "idle": "idle",
    "install": "install",
    "browser": "browser",
}
STANDALONE = [
    "bounds",
    "context",
    "footprint",
    "logs",
    "map",
    "masking",
    "outline",
    "replay",
    "snapshot",
    "summaries",
]
ONLY_BY_NAME = ["soak"]


def main() -> None:
    if sys.argv[1:2] == ["answers"]:  # It needs a real model, and has options of its own.
        return import_module("benchmarks.answers.__main__").main(sys.argv[2:])
    known = [*TARGETED, *STANDALONE, *ONLY_BY_NAME]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(known)}; default: all but soak")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of so many")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]}. Choose from: {', '.join(known)}")
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")

    print(machine(), flush=True)
    rows, failed = [], []
    with mock.serving() as url:
        for name in options.names or [*TARGETED, *STANDALONE]:
            if name in TARGETED:
                rows += getattr(import_module(f"benchmarks.{TARGETED[name]}"), name)(url, options.rounds)
                continue
            print(f"\n{name}", flush=True)
            if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=CHECKOUT).returncode:
                failed.append(name)
    print("", *rows, *(f"{name} FAILED" for name in failed), sep="\n")
    sys.exit(bool(failed) or not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
