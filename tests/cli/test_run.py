"""`kaji-nb run`, and nbval after it."""

import json
import os
import signal
import subprocess
import sys

import nbformat
import pytest

from kaji_nb.cli import main
from kaji_nb.cli.notebooks import Destination, read_notebook
from kaji_nb.core.errors import KajiError
from tests.cli.kit import COMMAND, kaji, read, write
from tests.support.book import python
from tests.support.waiting import until

CODE = "import matplotlib.pyplot as plt\ntotal = sum(values)\nprint(total)\nplt.plot(values)"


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
    (tmp_path / "matplotlibrc").write_text("font.family: serif")  # Pictures differ between machines.
    nbval = [sys.executable, "-m", "pytest", "--nbval", "-p", "no:cacheprovider", "-q", path.name]
    checked = subprocess.run(nbval, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in checked.stdout, checked.stdout

    data.write_text("[1, 5]")
    status, error = run("--trust", "--replay", "auto", "-o", out)
    assert status == 1 and "Cell 2 of" in error and "differs from the recorded one" in error
    assert "The recorded result was" in out.read_text()
    assert len(vendor.requests) == 2


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot be read"),
        ("{", "not JSON at line 1"),
        ("[]", "no cells"),
    ],
)
@pytest.mark.parametrize("command", ["run", "trust", "tape"])
def test_a_file_that_is_no_notebook_gets_one_line(tmp_path, capsys, command, content, said):
    if content:
        (tmp_path / "a.ipynb").write_text(content)
    assert main([command, str(tmp_path / "a.ipynb")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert said in line


def test_cells_of_a_wrong_shape_are_refused(tmp_path, capsys):
    (path := tmp_path / "a.ipynb").write_text(
        '{"cells": [{"cell_type": "code", "source": 1, "metadata": 2}]}'
    )
    status, said = kaji(capsys, "run", path)
    assert status == 1 and "not of nbformat 4" in said


def test_a_kernel_of_another_version_runs_nothing(tmp_path, monkeypatch, capsys):
    write(tmp_path / "a.ipynb", "open('ran', 'w')")
    monkeypatch.setattr("kaji_nb.cli.driver._VERSION", "'0.0.1'")
    assert main(["run", str(tmp_path / "a.ipynb")]) == 1
    assert "kernel has kaji-nb 0.0.1" in capsys.readouterr().err and not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_agent_in_a_cell_asks_no_model(vendor, tmp_path, capsys):
    write(tmp_path / "a.ipynb", "import kaji_nb\nkaji_nb.Agent('openai-chat:m').run('hello')")
    assert main(["run", str(tmp_path / "a.ipynb")]) == 1
    assert "has no tape" in capsys.readouterr().err and not vendor.requests


TURN = "%%kaji -m openai-chat:m\nSay hello"


@pytest.mark.parametrize(
    ("source", "output"), [("a.ipynb", "."), ("a.ipynb", "no/b"), ("a.ipynb", "loop"), ("loop", "b")]
)
def test_a_bad_path_is_refused_before_anything_runs(tmp_path, capsys, source, output):
    write(tmp_path / "a.ipynb", "open('ran', 'w')")
    (tmp_path / "loop").symlink_to("loop")
    status, said = kaji(capsys, "run", tmp_path / source, "--replay", "auto", "-o", tmp_path / output)
    assert status == 1 and len(said.splitlines()) == 1 and not (tmp_path / "ran").exists()


def test_a_result_that_cannot_be_written_is_kept_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("KAJI_DATA_DIR", str(tmp_path / "data"))
    (folder := tmp_path / "work").mkdir()
    source = write(folder / "a.ipynb", "paid = 1")
    destination, notebook = Destination(source, source), read_notebook(source)
    source.unlink(), folder.rmdir(), folder.write_text("Now nothing can be written there.")
    with pytest.raises(KajiError, match="The result is in") as caught:
        destination.save(notebook)
    [kept] = (tmp_path / "data").rglob("*.ipynb")
    assert (
        str(kept) in str(caught.value) and "paid" in kept.read_text() and kept.stat().st_mode & 0o777 == 0o600
    )


def test_a_copy_takes_a_free_name_and_is_no_more_readable_than_its_source(tmp_path):
    (source := write(tmp_path / "a.ipynb", "1")).chmod(0o640)
    for name in ("a.failed.ipynb", "a.failed-2.ipynb"):
        assert name in Destination(source, source).save_unfinished(read_notebook(source), may_replace=True)
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o640


@pytest.mark.slow
def test_an_edit_that_is_saved_meanwhile_stays(tmp_path, capsys):
    path = write(tmp_path / "a.ipynb", "print(open('a.ipynb', 'a').write(' '))")
    edited = path.read_text() + " "
    status, said = kaji(capsys, "run", path, "-o", path)
    assert status == 1 and "has changed meanwhile" in said and path.read_text() == edited
    assert read(tmp_path / "a.new.ipynb").cells[0].outputs[0].text == "1\n"


@pytest.mark.slow
def test_a_pipe_gets_the_notebook_and_nothing_else(tmp_path):
    path = write(tmp_path / "a.ipynb", "import os\nos.system('echo hi');", "1 / 0", "never")
    notebook = read(path)
    notebook.cells[1].metadata.tags, notebook.cells[2].metadata.tags = (
        ["raises-exception"],
        ["skip-execution"],
    )
    nbformat.write(notebook, path)
    done = subprocess.run([*COMMAND, "run", path, "-o", "/dev/stdout"], capture_output=True, check=True)
    assert [cell["execution_count"] for cell in json.loads(done.stdout)["cells"]] == [1, 2, None]


@pytest.mark.slow
def test_a_signal_keeps_the_turns_that_were_paid_for(vendor, tmp_path):
    waiting = "import os, time\nprint(os.getpid(), file=open('begun', 'w'), flush=True)\ntime.sleep(99)"
    path = write(tmp_path / "a.ipynb", "%load_ext kaji_nb", TURN, waiting)
    vendor.answer("Hello.")
    arguments = [*COMMAND, "run", path, "--replay", "auto", "-o", tmp_path / "b.ipynb"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: (tmp_path / "begun").exists() and (tmp_path / "begun").read_text())
        process.send_signal(signal.SIGTERM)
        [line] = process.communicate()[1].splitlines()
    assert process.returncode == 143 and "Stopped in cell 3" in line and "b.ipynb" in line
    assert "kaji-nb/turn" in (tmp_path / "b.ipynb").read_text() and not list(tmp_path.glob(".kaji-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "begun").read_text()), 0)


@pytest.mark.slow
def test_new_turns_are_kept_though_no_output_is_named_and_the_kernel_dies(vendor, tmp_path, capsys):
    path = write(tmp_path / "a.ipynb", "%load_ext kaji_nb", TURN)
    vendor.answer("Hello.")
    status, said = kaji(capsys, "run", path, "--replay", "auto")
    assert status == 0 and "a.new.ipynb" in said and "kaji-nb/turn" in (tmp_path / "a.new.ipynb").read_text()

    write(path, "%load_ext kaji_nb", TURN, "import os\nos._exit(1)")
    vendor.answer("Hello.")
    status, said = kaji(capsys, "run", path, "--replay", "auto")
    assert status == 1 and "Cell 3 of a.ipynb failed. The kernel died." in said
    assert "kaji-nb/turn" in (tmp_path / "a.failed.ipynb").read_text()
