import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from kaji_nb.cli import main
from tests.tutorials.record import NOTEBOOKS
from tests.tutorials.takes import TAKES

PATHS = sorted(NOTEBOOKS.glob("*.ipynb"))
each_tutorial = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def prose(path):
    return "\n".join(cell.source for cell in cells(path, "markdown"))


def shown(path):
    outputs = [output for cell in cells(path, "code") for output in cell.outputs]
    return "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)


@pytest.mark.timeout(900)
def test_they_pass_strict_nbval_with_no_model(tmp_path):
    folder = tmp_path / "tutorials"
    assert main(["init", str(folder)]) == 0
    env = {
        **os.environ,
        "KAJI_REPLAY": "only",
        "KAJI_DATA_DIR": str(tmp_path / "data"),
        "KAJI_CACHE_DIR": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "1",
    }
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "--color=no", "-q"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    count = sum(len(cells(path, "code")) for path in PATHS)
    assert done.returncode == 0 and re.search(rf"^{count} passed", done.stdout, re.MULTILINE), done.stdout


@each_tutorial
def test_no_cell_is_exempt_from_nbval(path):
    for cell in cells(path, "code"):
        assert not cell.metadata and "NBVAL" not in cell.source


@each_tutorial
def test_it_holds_nothing_of_the_machine_that_recorded_it(path):
    text = path.read_text(encoding="utf-8")
    assert str(Path.home() / "x")[:-1] not in text and str(NOTEBOOKS.parent) not in text
    assert not re.findall(r'/tmp/|/var/folders/|site-packages|"signatures"|127\.0\.0\.1:(?!8642)', text)
    assert '"stderr"' not in text and len(text) < 100_000


@each_tutorial
def test_its_cards_are_clean_replays(path):
    assert not re.findall(r"turns have changed|stale|KajiError", shown(path))
    if "%%kaji" in "".join(cell.source for cell in cells(path, "code")):
        assert cells(path, "code")[0].source == f"%load_ext kaji_nb\n%kaji_tape {path.name} --trust"


@each_tutorial
def test_scripted_answers_are_declared(path):
    is_scripted = "scripted" in shown(path) or "ScriptedProvider" in path.read_text(encoding="utf-8")
    assert is_scripted == ("scripted" in prose(path))


@each_tutorial
def test_it_is_in_the_index_and_its_links_lead_somewhere(path):
    index = (NOTEBOOKS / "README.md").read_text(encoding="utf-8")
    assert f"]({path.name})" in index
    for link in re.findall(r"\]\((?!https:)([^)#]+)", prose(path) + index):
        assert (NOTEBOOKS / link).exists()


def test_each_take_has_its_cell():
    for name, takes in TAKES.items():
        assert set(takes) <= {cell.id for cell in cells(NOTEBOOKS / f"{name}.ipynb", "code")}
