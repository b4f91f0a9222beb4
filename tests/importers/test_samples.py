"""Real logs, against answers that were worked out without this project."""

import json
import os
from pathlib import Path

import pytest

from kaji_nb.cli import main
from kaji_nb.importers.load import load
from kaji_nb.runtime.history import History

LOGS = Path(__file__).resolve().parents[3] / "shared" / "data" / "logs"


def test_every_sample_reads_as_expected(capsys):
    if not LOGS.is_dir():
        (pytest.fail if os.environ.get("KAJI_REQUIRE_SHARED") else pytest.skip)(f"no samples at {LOGS}")
    for name, expected in json.loads((LOGS / "expected.json").read_text("utf-8")).items():
        assert main(["replay", str(LOGS / name), "--format", "json"]) == 0
        out, err = capsys.readouterr()
        turns = json.loads(out)["turns"]
        texts = [turn["text"] for turn in turns if turn["text"]]
        if "artifacts" in expected:
            found = {
                "artifacts": {made["id"]: made["text"] for made in turns[0]["artifacts"]},
                "last_status_text": texts[-1],
            }
        else:
            found = {
                "turns": len(turns),
                "tool_calls": [call["name"] for turn in turns for call in turn["tool_calls"]],
                "last_assistant_text": texts[-1][:60] if texts else None,
            }
        assert found == {key: expected[key] for key in found}, name
        assert not err, name
        assert History(load(LOGS / name).events).window(None, None)
