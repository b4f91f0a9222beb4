"""Installed outside the checkout, with no Node, the package runs a turn with its widget."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from uv import find_uv_bin

from tests.support.bundle import BUNDLE, digest
from tests.support.vendor import Call

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def no_node(tmp_path_factory):
    """An environment whose PATH holds only git, and what its scripts need."""
    folder = tmp_path_factory.mktemp("bin")
    for name in ("git", "sh", "basename", "sed", "uname"):
        (folder / name).symlink_to(shutil.which(name))
    return {**os.environ, "PATH": str(folder), "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold if the checkout were committed now."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "All"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.mark.parametrize("source", [pytest.param("wheel", marks=pytest.mark.extended), "git"])
def test_a_turn_with_the_widget(source, repository, no_node, tmp_path, lab, model):
    def uv(*arguments):
        run(find_uv_bin(), *arguments, env=no_node, cwd=tmp_path)

    package = f"kaji-nb @ git+{repository.as_uri()}"
    if source == "wheel":
        uv("build", "--python", sys.executable, "--out-dir", "dist", repository)  # By way of the sdist.
        (package,) = tmp_path.glob("dist/*.whl")
    python = tmp_path / "env/bin/python"
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", python, package, "ipykernel")
    assert "doctor" in run(python.with_name("kaji-nb"), "--help", env=no_node, cwd=tmp_path)
    shipped = tmp_path / "env/share/jupyter/labextensions/kaji-nb"
    assert digest(shipped, "**/*") == digest(BUNDLE, "**/*")
    assert not list(tmp_path.glob("env/lib/*/site-packages/kaji_nb/widgets/lab"))

    lab.add_kernel(source, python, {"PATH": no_node["PATH"], "PYTHONPATH": ""})
    model.answer(Call("run_python", {"code": "import kaji_nb\nhome = kaji_nb.__file__"}))
    model.answer("It is **installed**.")
    with lab.notebook(
        "%load_ext kaji_nb", "%%kaji\nWhere are you?", "print(home)", kernel=source
    ) as notebook:
        notebook.run_all()
        expect(notebook.button("Approve")).to_have_css("background-color", "rgb(25, 118, 210)")
        notebook.button("Approve").click()
        expect(notebook.output(2)).to_contain_text(str(tmp_path / "env"))
        expect(notebook.output(1).locator("strong")).to_have_text("installed")
