import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from kaji_nb.cli import main
from tests.support.vendor import Call
from tests.support.vendor_agents import CHAT, each_format


def doctor(capsys, *options):
    status = main(["doctor", *options])
    report = capsys.readouterr().out
    return status, dict(re.findall(r"^  (\S.*?) {2,}(.*)$", report, re.MULTILINE)), report


@each_format
def test_doctor_on_a_model_that_works(vendor, capsys, spec):
    vendor.answer(Call("add", {"a": 17, "b": 25}))
    vendor.answer("It is ", "42.")
    status, rows, report = doctor(capsys, "-m", spec)
    assert (status, rows["spec"], rows["streams"], rows["calls a tool"]) == (0, spec, "yes", "yes")
    assert (rows["OPENAI_API_KEY"], rows["MOONSHOT_API_KEY"]) == ("set", "not set")
    assert (rows["openai"], rows["tokens"]) == (version("openai"), "200 in, 40 out")
    assert "JupyterLab" in report and vendor.key not in report


def test_doctor_on_a_model_that_neither_streams_nor_calls(vendor, capsys, monkeypatch):
    monkeypatch.setenv("KAJI_MODEL", "openai-chat:plain")
    vendor.raw(b'{"choices": [{"message": {"content": "42"}}]}')
    status, rows, _ = doctor(capsys)
    assert (status, rows["spec"], rows["cost"]) == (1, "openai-chat:plain", "unknown")
    assert rows["streams"].startswith("no") and rows["calls a tool"].startswith("no")


def test_doctor_on_a_model_that_never_answers(vendor, capsys):
    for _ in range(5):
        vendor.answer(Call("add", {"a": 1, "b": 2}))
    status, rows, _ = doctor(capsys, "-m", CHAT)
    assert status == 1 and "never answered" in rows["calls a tool"]


@pytest.mark.parametrize(("spec", "cure"), [(CHAT, "Check OPENAI_API_KEY"), ("opnai:x", "openai:x")])
def test_doctor_names_the_cure(vendor, capsys, monkeypatch, spec, cure):
    monkeypatch.setenv("OPENAI_API_KEY", "a-wrong-canary")
    status, rows, report = doctor(capsys, "-m", spec)
    assert status == 1 and cure in rows["failed"] and "a-wrong-canary" not in report


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "usage: kaji-nb"),
        (["--version"], 0, version("kaji-nb")),
        (["doctor", "--help"], 0, "KAJI_MODEL"),
    ],
)
def test_the_installed_command(arguments, status, said):
    command = Path(sys.executable).with_name("kaji-nb")
    done = subprocess.run([command, *arguments], capture_output=True, text=True)
    assert done.returncode == status and said in done.stdout + done.stderr
