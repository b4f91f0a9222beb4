"""Run the kaji parity scenarios on the real runtime: `python -m tests.parity OUT.json`."""

import argparse
import json
from pathlib import Path

from tests.parity import adapters, parts, turns
from tests.parity.clock import run
from tests.parity.snapshot import DATA

parser = argparse.ArgumentParser(prog="python -m tests.parity", description=__doc__)
parser.add_argument("out", type=Path, help="where to write the snapshots, as JSON")
out = parser.parse_args().out
if not DATA.is_dir():
    parser.error(f"the scenarios' input cases are not at {DATA}")

scenarios = turns.scenarios() | parts.scenarios() | adapters.scenarios()
report = {
    "scenarios": [{"id": name, "snapshot": run(scenario())} for name, scenario in scenarios.items()],
    "thirdPartyIntegrationSurface": parts.integration_surface(),
}
out.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
