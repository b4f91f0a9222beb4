"""`kaji-nb run`, and nbval after it."""

import subprocess
import sys

import nbformat
import pytest

from kaji_nb.cli import main
from tests.support.book import python

CODE = "import matplotlib.pyplot as plt\ntotal = sum(values)\nprint(total)\nplt.plot(values)"


def write(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), path)


def test_record_replay_check_with_nbval_and_notice_a_change(vendor, tmp_path, monkeypatch, capsys):
    path, out = tmp_path / "analysis.ipynb", tmp_path / "out.ipynb"
    (data := tmp_path / "values.txt").write_text("[1, 2]")
    setup = "%load_ext kaji_nb\nvalues = eval(open('values.txt').read())"
    write(path, setup, "%%kaji -m openai-chat:m --allow write\nadd up", "total")

    def run(*options):
        return main(["run", str(path), *map(str, options)]), capsys.readouterr().err

    status, error = run()
    assert status == 1 and "Cell 2 of analysis.ipynb failed. This turn has no record" in error
    vendor.answer(python(CODE))
    vendor.answer("Three.")
    assert run("--replay", "auto", "-o", path) == (0, "")

    monkeypatch.setenv("KAJI_DATA_DIR", str(tmp_path / "colleague"))
    status, error = run()
    assert status == 1 and "--trust" in error

    notebook = nbformat.read(path, 4)
    notebook.cells[0].source += "\n%kaji_tape analysis.ipynb --trust"
    nbformat.write(notebook, path)
    assert run("-o", path) == (0, "")
    (tmp_path / "matplotlibrc").write_text("lines.linewidth: 9")  # Pictures differ between machines.
    nbval = [sys.executable, "-m", "pytest", "--nbval", "-p", "no:cacheprovider", "-q", path.name]
    checked = subprocess.run(nbval, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in checked.stdout, checked.stdout

    data.write_text("[1, 5]")
    status, error = run("--trust", "-o", out)
    assert status == 1 and "differs from the recorded one" in error
    assert "The recorded result was" in out.read_text()
    assert len(vendor.requests) == 2


@pytest.mark.parametrize(
    ("content", "said"), [(None, "cannot be read"), ("{", "not JSON at line 1"), ("[]", "no cells")]
)
@pytest.mark.parametrize("command", ["run", "trust"])
def test_a_file_that_is_no_notebook_gets_one_line(tmp_path, capsys, command, content, said):
    if content:
        (tmp_path / "a.ipynb").write_text(content)
    assert main([command, str(tmp_path / "a.ipynb")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert said in line


def test_trust_says_how_a_tape_is_signed(capsys):
    assert main(["trust", "turns.jsonl"]) == 1
    assert "approve its calls" in capsys.readouterr().err


def test_a_kernel_of_another_version_runs_nothing(tmp_path, monkeypatch, capsys):
    write(tmp_path / "a.ipynb", "open('ran', 'w')")
    monkeypatch.setattr("kaji_nb.cli.run._VERSION", "'0.0.1'")
    assert main(["run", str(tmp_path / "a.ipynb")]) == 1
    assert "kernel has kaji-nb 0.0.1" in capsys.readouterr().err and not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_agent_in_a_cell_asks_no_model(vendor, tmp_path, capsys):
    write(tmp_path / "a.ipynb", "import kaji_nb\nkaji_nb.Agent('openai-chat:m').run('hello')")
    assert main(["run", str(tmp_path / "a.ipynb")]) == 1
    assert "has no tape" in capsys.readouterr().err and not vendor.requests
