"""`kaji-nb write`."""

import re
import signal
import subprocess

import nbformat
import pexpect
import pytest

from tests.cli.kit import COMMAND, code_of, kaji, read, write
from tests.support.vendor import Call
from tests.support.waiting import until

UNASKED = ("-m", "openai-chat:m", "--allow", "write")


def insert(source, **options):
    return Call("insert_cell", {"source": source, **options})


def script(vendor, *answers):
    """An answer may be a function of its request."""
    left = list(answers)

    def queue_next(request):
        answer = left.pop(0)
        vendor.answer(*(answer(request) if callable(answer) else [answer]))

    vendor.rules.append(queue_next)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("a.ipynb", ["Go", "-m", "openai-chat:m"], "add --allow write"),
        ("a.ipynb", ["Go", "--allow", "read"], "add --allow write"),
        ("a.ipynb", [" ", *UNASKED], "no task"),
        ("a.ipynb", ["Go", "-f", "nope.csv", *UNASKED], "no file nope.csv"),
        ("a.ipynb", ["Go", "-o", ".", *UNASKED], "it is a folder"),
        ("nope/a.ipynb", ["Go", *UNASKED], "no folder"),
        ("Plot it", ["a.ipynb", *UNASKED], "no notebook's name"),
        ("broken.ipynb", ["Go", *UNASKED], "not JSON"),
        ("private.ipynb", ["Go", "--allow", "write"], "meant for the model ollama:q"),
    ],
)
def test_what_cannot_work_stops_before_anything_is_sent(
    vendor, tmp_path, monkeypatch, capsys, name, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.ipynb").write_text("{")
    write(tmp_path / "private.ipynb", "%config Kaji.model = 'ollama:q'")
    status, said = kaji(capsys, "write", name, *arguments)
    assert status == 1 and cause in said and len(said.splitlines()) == 1
    assert not vendor.requests and len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_a_new_notebook_is_written_checked_and_mended(vendor, tmp_path, capsys):
    (data := tmp_path / "sales.csv").write_text("north,3\n")
    (folder := tmp_path / "reports").mkdir()
    # It works only the first time, which only a fresh kernel shows.
    once = "import os\nos.mkdir('out')\nprint(open('../sales.csv').read().split(',')[0])"
    mended = once.replace("mkdir('out')", "makedirs('out', exist_ok=True)")

    def mend(request):
        return [
            Call("edit_cell", {"cell": re.search(r"cell (\w+) failed", str(request))[1], "source": mended})
        ]

    script(vendor, insert("# Sales", kind="markdown"), insert(once), "The north.", mend, "Mended.")
    arguments = ["write", path := folder / "report.ipynb", "Which region? --dry-run", "-f", data, *UNASKED]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert (done.returncode, done.stderr) == (0, "")
    assert re.search("insert_cell.*Checking.*FileExistsError.*edit_cell.*Wrote", done.stdout, re.DOTALL)
    cells = read(path).cells
    assert [cell.source for cell in cells] == ["> Which region? --dry-run", "# Sales", mended, "The north."]
    assert (cells[2].execution_count, cells[2].outputs[0].text) == (1, "north\n")
    assert "north,3" in str(vendor.requests[0]) and "FileExistsError" in str(
        vendor.requests[3]["messages"][-1]
    )
    assert "kaji" not in path.read_text() and sorted(p.name for p in folder.iterdir()) == ["out", path.name]


@pytest.mark.slow
def test_a_map_that_the_model_writes_is_paid_for_once(vendor, tmp_path, capsys):
    code = "import kaji_nb\nprint(kaji_nb.map(['dog'], 'In French?', model='openai-chat:m').values)"
    script(vendor, insert(code), "chien", "Done.")
    assert kaji(capsys, "write", path := tmp_path / "a.ipynb", "Translate it", *UNASKED) == (0, "")
    assert kaji(capsys, "run", path)[0] == 0
    assert len(vendor.requests) == 3 and read(path).cells[1].outputs[-1].text == "['chien']\n"


@pytest.mark.slow
def test_a_small_model_is_asked_to_load_a_table_and_is_not_shown_its_text(
    vendor, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("kaji_nb.cli.write._Writer.is_small", lambda *_: True)
    (data := tmp_path / "sales.csv").write_text("north,3\n")
    script(vendor, insert("rows = 1"), "Loaded.", insert("rows"), "One.")
    assert kaji(capsys, "write", path := tmp_path / "a.ipynb", "Count", "-f", data, *UNASKED) == (0, "")
    assert [cell.source for cell in read(path).cells] == ["> Count", "rows = 1", "rows", "One."]
    assert "Load the file 'sales.csv'" in str(vendor.requests[0]) and "north" not in str(vendor.requests)


@pytest.mark.slow
def test_after_two_repairs_it_fails_and_the_original_and_its_values_are_safe(vendor, tmp_path, capsys):
    path = write(tmp_path / "a.ipynb", "%config Kaji.share = 'schema'", "raise ValueError('Al' + 'ice')")
    path.chmod(0o600)
    before = path.read_bytes()
    script(vendor, insert("x = 1"), "Done.", "No idea.", "None at all.")
    status, said = kaji(capsys, "write", path, "Make this run", *UNASKED)
    failed = tmp_path / "a.failed.ipynb"
    assert status == 1 and "of a.ipynb failed. ValueError" in said and str(failed) in said
    assert (
        path.read_bytes() == before and "x = 1" in code_of(failed) and failed.stat().st_mode & 0o777 == 0o600
    )
    assert len(vendor.requests) == 4 and "Alice" not in str(vendor.requests)


@pytest.mark.slow
def test_an_error_goes_back_without_the_secret_that_it_quotes(vendor, tmp_path, capsys):
    path = write(
        tmp_path / "a.ipynb", "password = 'tulip-4471-x'", "raise ValueError(f'No luck with {password}')"
    )
    script(vendor, "It looks fine.", Call("delete_cell", {"cell": read(path).cells[1].id}), "Deleted it.")
    assert kaji(capsys, "write", path, "Make this run", *UNASKED) == (0, "") and len(read(path).cells) == 1
    assert "ValueError: No luck with [redacted" in str(vendor.requests[1]) and "tulip" not in str(
        vendor.requests
    )


@pytest.mark.slow
def test_in_a_terminal_it_asks_and_mends_a_notebook_without_cell_ids(vendor, tmp_path):
    cells = [{**nbformat.v4.new_code_cell(source)} for source in ("total = 2", "prnt(total)")]
    old = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    for cell in cells:
        del cell["id"]
    (path := tmp_path / "a.ipynb").write_text(nbformat.v4.writes(nbformat.from_dict(old)))

    def edit(request):
        assert "c00002" in str(request)
        mend = Call("edit_cell", {"cell": "c00002", "source": "print(total)"})
        return [Call("read_cells", {"cells": []}), Call("run_cell", {"cell": "c00001"}), mend]

    script(vendor, edit, "Mended.")
    arguments = [*COMMAND[1:], "write", str(path), "Make this run", "-m", "openai-chat:m"]
    with pexpect.spawn(COMMAND[0], arguments, encoding="utf-8", timeout=90) as terminal:
        while (seen := terminal.expect([r"Approve \w+\?", r"\+print\(total\)", pexpect.EOF])) < 2:
            if seen == 0:
                terminal.sendline("y")
    assert terminal.exitstatus == 0, terminal.before
    assert [cell.source for cell in read(path).cells] == ["total = 2", "print(total)"]
    assert read(path).cells[1].outputs[0].text == "2\n"


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_cells_beside_the_original(vendor, tmp_path):
    before = write(path := tmp_path / "a.ipynb", "a = 1").read_bytes()
    script(vendor, insert("b = 2"), insert("import time\nopen('begun', 'w')\ntime.sleep(99)"))
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "write", path, "Go", *UNASKED], text=True, **options) as process:
        until((tmp_path / "begun").exists)
        process.send_signal(signal.SIGINT)
        [line] = process.communicate()[1].splitlines()
    assert process.returncode == 130 and "a.failed.ipynb" in line and path.read_bytes() == before
    assert code_of(tmp_path / "a.failed.ipynb")[:2] == ["a = 1", "b = 2"]
