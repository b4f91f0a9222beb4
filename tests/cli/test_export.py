"""`kaji-nb export`."""

import json
import random
import shutil
import subprocess
import sys

import jupytext
import nbformat
import pytest
from nbconvert import HTMLExporter
from nbdime import diff_notebooks

from kaji_nb.cli.check import _difference
from tests.cli.kit import code_of, kaji, read, write
from tests.support.book import python
from tests.support.manual import ROOT
from tests.support.vendor import Call

ALLOWED = "%%kaji --allow write"


@pytest.mark.parametrize(
    ("sources", "kept", "warning"),
    [
        (
            ["%load_ext kaji_nb\n%config Kaji.model = 'local'\nx = 1", "%kaji_status", "%%kaji?"],
            ["x = 1"],
            "",
        ),
        (["import os, kaji_nb as k\nfrom kaji_nb import (\n    ask,\n)\nx = 1"], ["import os\nx = 1"], ""),
        (["import kaji_nb; x = 1", "%%kaji_mcp\n{}", "%kaji --dry-run Hello"], ["x = 1"], ""),
        (['text = """\n%kaji_undo\n"""\n%time 1'], ['text = """\n%kaji_undo\n"""\n%time 1'], ""),
        (["if True:\n    %kaji_reset\nx = 1"], ["if True:\n    pass\nx = 1"], ""),
        (["from kaji_nb import tool", "@tool(\n    risk='read')\ndef f(): ..."], ["def f(): ..."], ""),
        (
            ["import kaji_nb\n%load_ext kaji_nb\n%config Kaji.share = 'none'", "kaji_nb.map([], 'L')"],
            ["import kaji_nb\n%config Kaji.share = 'none'", "kaji_nb.map([], 'L')"],
            "",
        ),
        (
            ["from kaji_nb import session", "session()"],
            ["from kaji_nb import session", "session()"],
            "Cell 2",
        ),
        (
            ["import kaji_nb", "@kaji_nb.tool(risk='read')\ndef f(): ...", "kaji_nb.Agent(tools=[f])"],
            ["import kaji_nb", "@kaji_nb.tool(risk='read')\ndef f(): ...", "kaji_nb.Agent(tools=[f])"],
            "Cell 3: It still needs kaji-nb, for Agent.",
        ),
        (["for n in (1, 2):\n    %kaji Go"], ["for n in (1, 2):\n    pass"], "within a loop"),
        (["a = 1\n%kaji What's a?\nb = 2"], ["a = 1", "b = 2"], "Cell 1: Its turn has no record"),
    ],
)
def test_what_is_ours_goes_and_all_else_stays(tmp_path, capsys, sources, kept, warning):
    status, said = kaji(capsys, "export", write(tmp_path / "a.ipynb", *sources), "-o", tmp_path / "b.ipynb")
    assert (status, code_of(tmp_path / "b.ipynb")) == (0, kept)
    assert warning in said if warning else not said


def test_a_notebook_without_cell_ids_and_one_with_equal_ids_stay_valid(tmp_path, capsys):
    cell = {"cell_type": "code", "source": ["a = 1\r\n", "%kaji Go\r\n", "b = 2"], "metadata": {}}
    for minor, more in ((2, {}), (5, {"id": "same"})):
        notebook = {"cells": [cell | more] * 2, "metadata": {}, "nbformat": 4, "nbformat_minor": minor}
        (tmp_path / "a.ipynb").write_text(json.dumps(notebook), "utf-8-sig")
        assert kaji(capsys, "export", tmp_path / "a.ipynb", "-o", tmp_path / "b.ipynb")[0] == 0
        ids = [cell.get("id") for cell in json.loads((tmp_path / "b.ipynb").read_text())["cells"]]
        assert len(set(ids)) == (6 if more else 1) and code_of(tmp_path / "b.ipynb") == ["a = 1", "b = 2"] * 2


def test_it_never_replaces_the_notebook_that_holds_the_turns(tmp_path, capsys):
    before = write(path := tmp_path / "a.ipynb", "%kaji Go").read_bytes()
    (tmp_path / "link.ipynb").symlink_to(path)
    status, said = kaji(capsys, "export", path, "-o", tmp_path / "link.ipynb")
    assert status == 1 and "would lose its turns" in said and path.read_bytes() == before


def test_a_notebook_of_the_first_release_is_exported_whole(tmp_path, capsys):
    shutil.copy(ROOT / "tests/released/analysis/analysis.ipynb", path := tmp_path / "a.ipynb")
    assert kaji(capsys, "export", path, "-o", out := tmp_path / "b.ipynb")[0] == 0
    assert not any("%kaji" in source for source in code_of(out)) and "kaji-nb/turn" not in out.read_text()
    assert any("image/png" in o.get("data", ()) for cell in read(out).cells for o in cell.get("outputs", ()))


def test_unsigned_code_is_exported_as_it_is_and_is_not_run_unless_its_card_shows_it(book, capsys):
    page = book.add(f"{ALLOWED}\nGo", python("x = 'harmless'"), "Done.")
    record = page.record
    record.update(json.loads(json.dumps(record).replace("'harmless'", "open('ran', 'w')")))
    book.save()
    status, said = kaji(capsys, "export", book.path, "-o", out := book.folder / "out.ipynb", "--check")
    assert status == 1 and "cell 2 has unsigned code that its card does not show" in said
    assert code_of(out) == ["x = open('ran', 'w')"] and not (book.folder / "ran").exists()


def test_an_undone_turn_goes_and_a_cell_before_its_undo_is_warned_of(book, capsys):
    book.add("xs = [0]")
    book.add(f"{ALLOWED}\nOne", python("xs.append(1)"), "Done.")
    book.add(f"{ALLOWED}\nTwo", python("xs.append(2)"), "Done.")
    book.add("n = len(xs)")
    book.add("%kaji_undo")
    book.save()
    status, said = kaji(capsys, "export", book.path, "-o", out := book.folder / "out.ipynb")
    assert (status, code_of(out)) == (0, ["xs = [0]", "xs.append(1)", "n = len(xs)"])
    assert "Cell 5: It ran between the turn in cell 4 and its undo" in said

    del book.cells[3]  # The undo knows its own turn, and takes no other in its place.
    book.save()
    assert kaji(capsys, "export", book.path, "-o", out) == (0, "") and "xs.append(1)" in code_of(out)


STATEMENTS = [
    "xs.append({n})",
    "total += {n}",
    "v{n} = total * len(xs)",
    "print(next(it))",
    "d[{n}] = list(xs)",
    "xs",
    "for k in range({n} % 3): total += k",
    "%time total += 1",
]
FAILURES = ["1 / 0", "xs.nope", "for k in (2, 1, 0): xs.append(4 // k)", "spoil()", "total +", "exit()"]
START = """xs, total, d, it = [], 0, {}, iter(range(99))
def spoil():
    xs.append(-1)
    raise ValueError"""
VARIABLES = (
    "sorted((k, v) for k, v in globals().items() if k[0] in 'xtdvak' and k.isalnum()"
    " and isinstance(v, int | str | list | dict)), next(it)"
)


def some_code(chance):
    lines = [chance.choice(STATEMENTS).format(n=chance.randrange(9)) for _ in range(chance.randint(1, 3))]
    if chance.random() < 0.4:
        lines.insert(chance.randint(0, len(lines)), chance.choice(FAILURES))
    is_simple = not any(line.startswith(("for", "%")) for line in lines)
    return ("; " if is_simple and chance.random() < 0.5 else "\n").join(lines)


def some_step(book, chance, number):
    calls = [python(some_code(chance)) for _ in range(chance.randint(1, 2))]
    match chance.choice(["cell", "turn", "turn", "into", "reject", "edit", "undo", "again", "mixed", "ask"]):
        case "cell":
            book.add(chance.choice(STATEMENTS).format(n=number))
        case "turn":
            book.add(f"{ALLOWED}\nStep {number}", Call("inspect_variable", {"name": "xs"}), *calls, "Done.")
        case "into":
            book.add(f"{ALLOWED} --into a{number} --type list[int]\nStep {number}", *calls, f"[{number}]")
        case "reject":
            book.add(f"%%kaji\nStep {number}", calls[0], "Left alone.", clicks=["reject"])
        case "edit":
            book.add(f"%%kaji\nStep {number}", calls[0], "Done.", clicks=[f"edit total -= {number}"])
        case "undo":
            book.add(f"{ALLOWED}\nStep {number}", python(f"xs.append({number}); total += 1"), "Done.")
            book.add("%kaji_undo")
        case "again":
            page = book.add(f"{ALLOWED}\nStep {number}", python("xs.append('old')"), "Done.")
            book.run(page, *calls, "Done anew.")
        case "mixed":
            book.add(f"total *= 2\n%kaji --allow write Step {number}\ntotal -= 1", *calls, "Done.")
        case "ask":
            book.add(
                f"import kaji_nb\na{number} = kaji_nb.ask('Step {number}', allow='write').value", *calls, "Hi"
            )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_an_export_gives_the_variables_of_its_session(book, capsys, seed):
    chance = random.Random(seed)
    book.add(START)
    for number in range(7):
        some_step(book, chance, number)
    variables = book.kernel.value(VARIABLES)
    book.save()

    assert kaji(capsys, "export", book.path, "-o", out := book.folder / "out.ipynb") == (0, "")
    book.restart()
    assert not any("kaji" in source or book.kernel.run(source).error for source in code_of(out))
    assert book.kernel.value(VARIABLES) == variables and "total" in dict(variables[0])


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


@pytest.mark.parametrize(
    ("saved", "fresh", "is_same"),
    [
        ("<Thing at 0x7f0000000001>", [stream("<Thing at 0x7f0000000002>\n")], True),
        ("a\nb", [stream("a\n"), stream("b\n", "stderr")], True),
        ("a\n[… 9 characters left out …]\nz", [stream("a\nb\nc\nz")], True),
        ("a\n[… 9 characters left out …]\nz", [stream("a\nb\nc\ny")], False),
        ("key [redacted] ok", [stream("key tulip ok")], True),
        ("Duration: 12 min", [stream("Duration: 95 min")], False),
        ("3", [], False),
    ],
)
def test_a_check_compares_outputs_as_a_replay_does(saved, fresh, is_same):
    assert (not _difference([stream(saved)], {"source": "", "outputs": fresh})) == is_same


@pytest.mark.slow
def test_the_result_is_an_ordinary_notebook_that_runs_without_kaji_nb(vendor, tmp_path, capsys, monkeypatch):
    (data := tmp_path / "sales.csv").write_text("region,sold\nnorth,3\nsouth,5\n")
    path = write(
        tmp_path / "a.ipynb",
        "%load_ext kaji_nb\nimport pandas as pd\nsales = pd.read_csv('sales.csv')",
        f"{ALLOWED} -m openai-chat:m\nWhich region sold most? Plot it.",
        "%kaji -m openai-chat:m --into best --type str Name it.",
        "print(best)",
    )
    table, plot = "print(len(sales))\nsales", "top = 5; sales.plot.bar(); sales.nope"
    for answer in (python(table), python(plot), python("sales.plot()"), "The south.", "south"):
        vendor.answer(answer)
    assert kaji(capsys, "run", path, "--replay", "auto", "-o", path) == (0, "")

    (blocked := tmp_path / "blocked").mkdir()
    (blocked / "kaji_nb.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(blocked))
    out = tmp_path / "b.ipynb"
    assert kaji(capsys, "export", path, "-o", out, "--check") == (0, "")

    kept = read(out)
    assert code_of(out)[1:] == [
        table,
        "top = 5; sales.plot.bar();",
        "sales.plot()",
        "best = 'south'",
        "print(best)",
    ]
    assert "kaji" not in out.read_text()
    page = HTMLExporter().from_notebook_node(kept)[0]
    assert page.count("data:image/png") >= 2 and '<table border="1" class="dataframe">' in page
    script = jupytext.writes(kept, "py:percent")
    assert [cell.source for cell in jupytext.reads(script, "py:percent").cells] == [
        c.source for c in kept.cells
    ]
    compile(script, "", "exec")

    ordinary = shutil.copy(out, tmp_path / "ordinary.ipynb")
    execute = [
        sys.executable,
        "-m",
        "jupyter",
        "execute",
        "--inplace",
        "--NotebookClient.record_timing=False",
    ]
    subprocess.run([*execute, ordinary], check=True, capture_output=True)
    assert out.stat().st_size <= 1.1 * ordinary.stat().st_size
    [cells] = [change for change in diff_notebooks(kept, nbformat.read(ordinary, 4)) if change.key == "cells"]
    assert {change.op for change in cells.diff} == {"patch"}

    data.write_text("region,sold\nnorth,3\n")
    status, said = kaji(capsys, "export", path, "-o", out, "--check")
    assert status == 1 and "Cell 3 of b.ipynb differs. It showed '2', and now shows '1'." in said
