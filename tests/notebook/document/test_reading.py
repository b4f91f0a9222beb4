import base64
import io
import json
import re

import nbformat
import pytest
from PIL import Image

from tests.support.book import python
from tests.support.vendor import Call

FAILURE = {
    "output_type": "error",
    "ename": "KeyError",
    "evalue": "'prise'",
    "traceback": ["\x1b[31mKeyError: 'prise'"],
}


def read(*cells):
    return Call("read_cells", {"cells": list(cells)})


def picture():
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "PNG")
    data = {"image/png": base64.b64encode(file.getvalue()).decode(), "text/plain": "<Figure>"}
    return {"output_type": "display_data", "data": data, "metadata": {}}


def test_a_kernel_that_has_run_nothing_knows_the_notebook(sheet):
    sheet.add("Some words.\n\n## Prices", "markdown", id="intro")
    sheet.add("sales['prise']", id="broken", outputs=[FAILURE], execution_count=900)
    sheet.add("password = 'hunter2hunter2'\nplot()", id="plot", outputs=[picture()])
    sheet.type("%%kaji\nWhy did it fail?", read("bro", "intro..plot"), "A typo.", id="ask")
    assert "intro [markdown] ## Prices …" in sheet.sent
    assert "broken [code, failed in an earlier kernel] sales['prise'] → KeyError: 'prise'" in sheet.sent
    assert "ask [this prompt]" in sheet.sent
    assert "sales['prise']\nOutput:\nKeyError: 'prise'" in sheet.results[0]
    assert "data:image/png;base64" in sheet.sent
    assert "hunter2" not in json.dumps(sheet.model.requests)
    assert picture()["data"]["image/png"] not in json.dumps(sheet["ask"])


def test_the_outline_has_no_word_of_a_prompt(sheet):
    for source in (
        "%%kaji -s other\ncanary",
        "x = %kaji canary",
        "%kaji_fix canary",
        "kaji_nb.ask('canary')",
    ):
        sheet.add(source)
    sheet.type("%%kaji\nHello.", "Hello.")
    assert "[code, not run] %%kaji …" in sheet.sent and "canary" not in sheet.sent


def test_later_turns_get_only_what_has_changed(sheet):
    for name in ("same", "edited", "gone"):
        sheet.type(f"{name} = 1", id=name)
    sheet.type("%%kaji\nOne.", "Yes.")
    assert "edited [code, ran] edited = 1" in sheet.sent
    sheet["edited"]["source"] = "edited = 2"
    sheet.cells.remove(sheet["gone"])
    sheet.type("%%kaji\nTwo.", "Yes.")
    news = sheet.model.requests[-1]["messages"][-1]["content"]
    assert "Deleted cells: gone" in news and "same [" not in news
    assert "edited (after same) [code, edited since it ran] edited = 2" in news
    sheet.type("%%kaji\nThree.", "Yes.")
    assert sheet.model.requests[-1]["messages"][-1]["content"] == "Three."


def test_a_long_notebook_keeps_to_the_cap_with_the_failed_and_the_nearest_first(sheet):
    for n in range(1000):
        sheet.add(f"step_{n} = {'1 + ' * 40}1", id=f"c{n:04}", outputs=[FAILURE] * (n == 3))
    sheet.cells.insert(700, sheet.cells.pop(sheet.cells.index(sheet[sheet.add("%%kaji\nWell?", id="ask")])))
    sheet.run("ask", read(), read("c0100..c0102"), "Fine.")
    context = sheet.model.requests[0]["messages"][-1]["content"]
    assert len(context) < 11_500
    assert all(f"step_{n} =" in context for n in (3, 695, 698, 699, 705))
    assert re.search(r"c0004\.\.c06\d\d: 6\d\d left out", context)
    assert "Read fewer at a time" in sheet.results[0]
    assert re.findall(r"step_\d+", sheet.results[1]) == ["step_100", "step_101", "step_102"]


def test_a_card_is_read_as_its_code_and_answer_and_a_reading_never_goes_stale(sheet):
    sheet.type("%%kaji --allow write\nCount.", python("print(6 * 7)"), "It is done.", id="first")
    sheet.type("%%kaji -s other\nWhat happened?", read("first"), read("nope"), "Counting.", id="second")
    assert (
        "Count.\nOutput:\nThe code that kaji ran:\nprint(6 * 7)\nIts answer:\nIt is done." in sheet.results[0]
    )
    assert "has no cell 'nope'" in sheet.results[1]
    sheet["first"]["outputs"] = []
    sheet.type("pass")
    assert "stale" not in sheet.run("second").text


@pytest.mark.parametrize("share", ["schema", "none"])
def test_cells_are_withheld_as_share_says(sheet, share):
    sheet.add("canary = 1", id="secret")
    sheet.type(f"%config Kaji.share = '{share}'")
    run = sheet.begin(ask := sheet.add("%%kaji\nLook."), read("secret"), "I cannot.")
    sheet.kernel.click(run, "reject")
    assert sheet.finish(ask, run).status == "ok"
    assert "canary" not in json.dumps(sheet.model.requests)


def saved(path, *, ids=True):
    cells = [
        nbformat.v4.new_markdown_cell("# Goal"),
        nbformat.v4.new_code_cell("total = 1", outputs=[FAILURE]),
    ]
    for cell in () if ids else cells:
        del cell["id"]
    path.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))


def test_vs_code_is_read_from_the_saved_file(kernel, model, tmp_path):
    saved(path := tmp_path / "old.ipynb", ids=False)
    kernel.run(f"__vsc_ipynb_file__ = {str(path)!r}")
    model.answer(read("cell2"))
    model.answer("Yes.")
    assert kernel.run("%%kaji\nWhy?", cell_id="vscode-notebook-cell:/old.ipynb#W0").status == "ok"
    sent = str(model.requests[-1]["messages"])
    assert "as last saved, so unsaved edits are missing" in sent and "# Goal" in sent
    assert "Cell cell2 [code, failed in an earlier kernel]" in sent


@pytest.mark.parametrize("text", ["{broken", '{"cells": [{"cell_type": "code", "outputs": [7]}]}', "[]"])
def test_a_broken_file_leaves_the_cells_that_ran(book, text):
    book.add("answer = 42")
    book.path.write_text(text)
    book.add("%%kaji --live\nWhat ran?", read(), "That.")
    assert "only those that ran, as the notebook's file cannot be read" in book.sent.replace("\\'", "'")
    assert book.last.status == "ok" and book.path.read_text() == text


COLAB = """\
import json, sys, types
from unittest.mock import patch
reply = {{"ipynb": json.load(open({path!r}))}}
message = types.SimpleNamespace(blocking_request=lambda kind, *a, **k: reply if kind == "get_ipynb" else None)
colab = types.SimpleNamespace(_message=message)
patch.dict(sys.modules, {{"google.colab": colab, "google.colab._message": message}}).start()
del reply["ipynb"]["cells"][0]["id"]
reply["ipynb"]["cells"][0]["metadata"]["id"] = "Xy-colab"
import os; del os.environ["JPY_SESSION_NAME"]
"""


def test_a_stand_in_for_colab_gives_the_outline_and_the_tape(book):
    book.add("total = 1")
    book.add("%%kaji\nHello?", "Recorded.")
    book.reopen()
    book.kernel.run(COLAB.format(path=str(book.path)))
    book.kernel.run("%load_ext kaji_nb")
    assert "Recorded." in book.kernel.run("%%kaji\nHello?").text and not book.model.requests
    book.model.answer("New.")
    book.kernel.run("%%kaji\nAnd?")
    assert "Xy-colab [code, not run]" in book.sent and "unsaved" not in book.sent


def test_a_page_without_the_extension_is_told_once_what_to_install(kernel, model):
    kernel.answer_for_cells = lambda request: None
    texts = []
    for n in range(2):
        model.answer("Hello.")
        texts.append(kernel.run(f"%%kaji\nHi {n}", cell_id=f"c{n}").text)
    assert "where the Jupyter server runs" in texts[0] and "Hello." in texts[0]
    assert "Jupyter server" not in texts[1]
