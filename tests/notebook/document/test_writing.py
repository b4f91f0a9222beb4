import json

import nbformat
import pytest

from kaji_nb.formats.cell_requests import answer
from tests.support.book import python
from tests.support.page import StandInPage, edit, insert
from tests.support.vendor import Call

WRITE = "%%kaji --write --allow write\nDo it."


def delete(cell):
    return Call("delete_cell", {"cell": cell})


def run_cell(cell):
    return Call("run_cell", {"cell": cell})


@pytest.fixture
def numbered(kernel):
    """New cells get the ids n1, n2 and so on."""
    kernel.run(
        "import itertools, unittest.mock\n"
        "ids = (f'n{n}' for n in itertools.count(1))\n"
        "unittest.mock.patch('kaji_nb.notebook.document.base.new_id', ids.__next__).start()\n"
        "del ids, itertools, unittest"
    )


def test_a_written_cell_is_as_if_the_user_had_run_it(any_kernel, model):
    sheet = StandInPage(any_kernel, model)
    code = "import asyncio, sys\nawait asyncio.sleep(0)\nprint('a')\nprint('b', file=sys.stderr)\n6 * 7"
    html = (
        "from IPython.display import *\nprint('gone')\nclear_output()\ndisplay(1, display_id=True).update(2);"
    )
    calls = insert("## Sum", kind="markdown"), insert(code), insert(html), insert("1 / 0")
    sheet.add("last = 1")
    sheet.cells.insert(1, {**nbformat.v4.new_code_cell(WRITE), "id": "ask"})
    run = sheet.run("ask", *calls, "Done.")
    assert sheet.sources == ["## Sum", code, html, "1 / 0", "last = 1"]
    nbformat.validate(nbformat.v4.new_notebook(cells=nbformat.from_dict(sheet.cells)))
    first, second, third = sheet.cells[3:6]
    assert [each.get("name", each["output_type"]) for each in first["outputs"]] == [
        "stdout",
        "stderr",
        "execute_result",
    ]
    assert sheet.text(second["id"]) == "2" and third["outputs"][0]["ename"] == "ZeroDivisionError"
    count = first["execution_count"]
    assert [cell["execution_count"] for cell in (second, third, sheet["ask"])] == [
        count + 1,
        count + 2,
        count + 3,
    ]
    assert any_kernel.value(f"Out[{count}]") == 42
    assert sheet.results[1].endswith("a\nb\n42") and "ZeroDivisionError" in sheet.results[3]
    assert [output.get("name") for output in run.outputs] == [None]


def test_an_edit_is_approved_as_a_diff_and_names_the_cells_that_use_it(sheet):
    sheet.type("rate = 1\nbase = 2", id="rate")
    sheet.add("print(rate)", id="user")
    run = sheet.begin(ask := sheet.add("%%kaji --write\nFix."), edit("rate", "rate = 5\nbase = 2"), "Done.")
    sheet.kernel.question(run)
    assert (
        "-rate = 1" in run.card and "+rate = 5" in run.card and sheet["rate"]["source"].startswith("rate = 1")
    )
    sheet.kernel.click(run, "edit", "rate = 6")
    sheet.finish(ask, run)
    assert sheet["rate"]["source"] == "rate = 6"
    assert sheet.kernel.value("rate") == 6 and "user (rate)" in sheet.results[0]


def test_a_repair_applies_once_and_scratch_code_leaves_nothing(sheet, numbered):
    sheet.type("prices = [1, 2]")
    sheet.type(
        WRITE,
        python("import decimal\ntrial = 1\nprices.append(99)"),
        insert("trial"),
        edit("n1", "prices[0] *= 100\nprices[5]"),
        edit("n1", "prices[0] *= 100"),
        insert("prices.append(3)"),
        run_cell("n1"),
        run_cell("n2"),
        insert("prices.clear()"),
        delete("n3"),
        python("late = prices.pop()"),
        "Done.",
    )
    assert "NameError" in sheet.results[1] and "Run them again: n2" in sheet.results[5]
    assert sheet.kernel.value("prices, {'trial', 'decimal', 'late'} & set(dir()) or None") == (
        [100, 2, 3],
        None,
    )
    run = sheet.type("%%kaji --write --allow write\nTen.", edit("n1", "prices[0] *= 10"), "Done.")
    assert sheet.kernel.value("prices") == [10, 2] and sheet["n2"]["execution_count"] is None
    assert "Run these cells again" in run.text
    sheet.type("%kaji_undo")
    assert sheet.kernel.value("prices") == [100, 2, 3]
    assert sheet.sources[1:] == ["prices[0] *= 100", "prices.append(3)"]


def test_undo_takes_back_cells_with_their_outputs_but_not_what_the_user_typed(sheet, numbered):
    sheet.type("print('old')", id="old")
    sheet.add("Doomed.", "markdown", id="doomed")
    before = json.loads(json.dumps(sheet.cells))
    calls = insert("made = 1"), insert("mine = 1"), edit("old", "print('new')"), delete("doomed")
    sheet.type(WRITE, *calls, "Done.")
    sheet["n2"]["source"] = "mine = 2"
    run = sheet.begin(undo := sheet.add("%kaji_undo"))
    assert "the cell `mine = 1`" in sheet.kernel.type("n")
    sheet.finish(undo, run)
    assert sheet.cells[:3] == before and sheet.sources[2:] == ["mine = 2"]
    assert not sheet.kernel.value("'made' in dir()")


def test_run_all_runs_each_cell_once_in_order_and_in_its_new_form(sheet):
    sheet.add("log = []")
    sheet.add(WRITE)
    for name in "abc":
        sheet.add(f"log.append('{name}')", id=name)
    calls = insert("log.append('first')"), edit("a", "log.append('A'); print('A')"), delete("b")
    sheet.run_all(*calls, insert("log.append('between'); print('B')", after="a"), "Done.")
    assert sheet.kernel.value("log") == ["first", "A", "between", "c"]
    assert sheet.text("a") == "A\n" and sheet.text(sheet.cells[-2]["id"]) == "B\n"
    sources = sheet.sources
    sheet.model.requests.clear()
    sheet.run_all()
    assert sheet.kernel.value("log") == ["first", "A", "between", "c"]
    assert sheet.sources == sources and not sheet.model.requests


def test_a_replay_leaves_the_work_and_asking_again_replaces_it(sheet):
    sheet.type(WRITE, insert("first = 1"), "Done.", id="ask")
    sheet.type("pass")
    sheet.run("ask")
    assert sheet.kernel.value("first") == 1 and sheet.sources == ["first = 1", "pass"]
    sheet["ask"]["source"] += " Otherwise."
    sheet.run("ask", insert("second = 2"), "Done.")
    assert sheet.sources == ["second = 2", "pass"] and not sheet.kernel.value("'first' in dir()")


@pytest.mark.parametrize("meanwhile", ["types", "deletes"])
def test_what_the_user_does_while_the_approval_waits_stands(sheet, meanwhile):
    sheet.type("x = 1", id="x")
    run = sheet.begin(ask := sheet.add("%%kaji --write\nFix."), edit("x", "x = 2"), "I could not.")
    sheet.kernel.question(run)
    sheet["x"].update(source="x = 3") if meanwhile == "types" else sheet.cells.remove(sheet["x"])
    sheet.kernel.click(run, "approve")
    sheet.finish(ask, run)
    assert ("has typed in cell x" if meanwhile == "types" else "has no cell 'x'") in sheet.results[0]
    assert sheet.kernel.value("x") == 1 and "x = 2" not in sheet.sources


def test_calls_that_would_do_harm_are_refused(sheet, tmp_path):
    sheet.add("password = 'hunter2hunter2'", id="key")
    sheet.add("a = 1", id="twin1", metadata={"editable": False})
    sheet.add("a = 2", id="twin2")
    sheet.add("b = 0\n" * 5000, id="long")
    sheet.add("%kaji_undo", id="command")
    (path := sheet.kernel.folder / "open.ipynb").write_text(saved := '{"cells": []}')
    sheet.kernel.run(f"import os; os.environ['JPY_SESSION_NAME'] = {str(path)!r}")
    before = sheet.sources
    refusals = {
        "left out …]": Call("read_cells", {"cells": ["long"]}),
        "a part left out": edit("long", "b = 1"),
        "has a mask": edit("key", "password = '[redacted]'\nx = 1"),
        "Several cells": edit("twin", "a = 3"),
        "locked": delete("twin1"),
        "the user's alone": delete("ask"),
        "command of kaji": run_cell("command"),
        "Write plain code": insert("%%kaji\nMore."),
        "is empty": insert(" "),
        "no cell 'zz'": insert("b = 1", after="zz"),
        "insert_cell": Call("write_file", {"path": "open.ipynb", "content": ""}),
    }
    sheet.type(WRITE, *refusals.values(), "No.", id="ask")
    assert [words for words, result in zip(refusals, sheet.results, strict=True) if words not in result] == []
    assert sheet.sources == before and path.read_text() == saved
    path.unlink()


def test_stop_leaves_the_cell_with_its_output_so_far(sheet, numbered):
    code = "import time\nprint('beg' + 'un')\ntime.sleep(600)"
    run = sheet.begin(ask := sheet.add(WRITE), python("trial = 1"), insert(code))
    sheet.kernel.wait(lambda: "begun" in run.card)
    sheet.kernel.manager.interrupt_kernel()
    assert "Stopped" in sheet.finish(ask, run).error
    assert sheet.text("n1") == "begun\n" and sheet["n1"]["outputs"][-1]["ename"] == "KeyboardInterrupt"
    assert not sheet.kernel.value("'trial' in dir()")


def test_a_page_that_has_gone_is_named_and_nothing_runs(sheet):
    sheet.kernel.run("unittest = __import__('unittest.mock')")
    sheet.kernel.run("unittest.mock.patch('kaji_nb.notebook.document.bridge.ONCE_KNOWN', 0.05).start()")
    sheet.kernel.answer_for_cells = lambda asked: ... if sheet.model.requests else answer(sheet.cells, asked)
    run = sheet.type(WRITE, insert("lost = 1"), "The page is gone.")
    assert "page does not answer" in sheet.results[0] and "page does not answer" in run.text
    assert not sheet.kernel.value("'lost' in dir()")


def test_fix_mends_the_failed_cell_in_place(sheet):
    sheet.type("total = 1 / 0", id="sum")
    sheet.type("%kaji_fix --write --allow write", edit("sum", "total = 1 / 2\ntotal"), "Mended.")
    assert "The cell that failed is sum" in sheet.sent and sheet.text("sum") == "0.5"


def test_a_small_model_writes_cells_with_its_one_tool(sheet):
    sheet.kernel.run(
        "from dataclasses import replace\nfrom kaji_nb.testing import ScriptedProvider, call\n"
        "codes = ['nope', 'x = 2\\nx']\n"
        "model = ScriptedProvider(*(call('run_python', code=code) for code in codes), 'Two.')\n"
        "model.info = replace(model.info, small=True)"
    )
    run = sheet.type("kaji_nb.ask('x?', model=model, write=True, allow='write');")
    assert run.status == "ok", run.error
    assert sheet.sources[1:] == ["x = 2\nx"] and sheet.text(sheet.cells[-1]["id"]) == "2"


def test_other_front_ends_get_one_cell_that_has_not_run(book):
    book.add("x = 1")
    book.save()
    calls = (
        insert("## Two", kind="markdown"),
        insert("y = 2"),
        edit(book.cells[1].id, "x = 5"),
        run_cell("in"),
    )
    book.add(WRITE, *calls, "Done.")
    (payload,) = book.last.reply["payload"]
    assert payload["text"] == "# In place of the cell that begins: x = 1\nx = 5\n\n# ## Two\n\ny = 2"
    assert "one new cell below" in book.last.text and book.kernel.value("x, 'y' in dir()") == (1, False)


@pytest.mark.parametrize("options", ["--write --cell", "--write --no-tools", "--keep --cell"])
def test_options_that_contradict(kernel, model, options):
    assert "Use one of the two" in kernel.run(f"%kaji {options} Hello").error and not model.requests
