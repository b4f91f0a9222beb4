"""The runtime against the golden snapshots of the original kaji SDK."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.parity.snapshot import DATA

WITHOUT_THE_ANSWERS = """
import runpy, sys

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).endswith("expected.json"):
        raise PermissionError("the scenarios may not read the golden snapshots")

sys.addaudithook(refuse)
runpy.run_module("tests.parity", run_name="__main__")
"""


def spelled(value):
    """As text, since Python holds 1, 1.0 and True to be equal."""
    return json.dumps(value, indent=1, sort_keys=True)


def test_all_67_snapshots_and_the_integration_surface_are_equal(tmp_path):
    if not DATA.is_dir():
        stop = pytest.fail if os.environ.get("KAJI_REQUIRE_SHARED") else pytest.skip
        stop(f"the golden snapshots are not at {DATA}")
    out = tmp_path / "out.json"
    subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_ANSWERS, out], cwd=Path(__file__).parents[2], check=True
    )
    actual, expected = (json.loads(path.read_text("utf-8")) for path in (out, DATA / "expected.json"))
    ours, theirs = ({s["id"]: s["snapshot"] for s in report["scenarios"]} for report in (actual, expected))

    assert len(actual["scenarios"]) == 67
    assert ours.keys() == theirs.keys()
    for name, golden in theirs.items():
        assert spelled(ours[name]) == spelled(golden), name
    assert actual["thirdPartyIntegrationSurface"] == expected["thirdPartyIntegrationSurface"]
