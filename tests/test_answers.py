"""The benchmark of answers, with a scripted model."""

import json

import pytest

from benchmarks.answers.__main__ import main
from benchmarks.answers.questions import is_right
from tests.support.book import python


@pytest.mark.parametrize(
    ("answer", "label", "right"),
    [
        ("It is 1,234.567.", "1234.57", True),
        ("It is 0.55.", "-0.55", False),
        ("It is 34.6.", "34.65", False),
        ("It is Linear.", "linear", True),
        ("It is non-linear, or nonlinear.", "linear", False),
    ],
)
def test_a_label_must_stand_in_the_answer(answer, label, right):
    assert is_right(answer, (label,)) == right


@pytest.mark.slow
def test_a_run_scores_both_loops_and_resumes(vendor, tmp_path, monkeypatch, capsys):
    for name, value in vendor.env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/t.csv").write_text("a\n1\n2\n")
    entry = {"id": 7, "file_name": "t.csv", "question": "Mean?", "constraints": "", "format": "@mean[x]"}
    (tmp_path / "questions.jsonl").write_text(json.dumps(entry | {"answers": [["mean", "1.5"]]}))
    for answer in ("Ready.", python("print(df.a.mean())"), "It is 1.5.", "Ready.", "It is 9."):
        vendor.answer(answer)
    folders = ["--questions", str(tmp_path), "--results", str(tmp_path / "out")]
    for _ in range(2):
        main(["--model", "openai-chat:gpt-5.4-mini", "--part", "held-out", *folders])
        kaji, bare = capsys.readouterr().out.splitlines()[-2:]
        assert "1 of 1" in kaji and "0 of 1" in bare and len(vendor.requests) == 5
    asked, _, result, _ = json.loads((tmp_path / "out/kaji/7.json").read_text())["transcript"]
    assert asked["text"].endswith("Mean?\n\nmean") and result["text"].strip() == "1.5"
