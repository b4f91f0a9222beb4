"""Reading, writing and keeping cells in a real page. Each test checks much, as a page is slow to load."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from playwright.sync_api import expect

from tests.support.book import python
from tests.support.lab import PANEL
from tests.support.page import edit, insert
from tests.support.vendor import Call, Gate

LOAD = "%load_ext kaji_nb"
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"
TABLE = "from IPython.display import HTML\nHTML('<b style=\"position: relative\">bold</b>')"
# Between frames, JupyterLab attaches cells that are out of view. An observer runs just before the paint.
PAINTED_TOP = """node => new Promise(resolve => requestAnimationFrame(() => {
    new ResizeObserver(() => resolve(node.getBoundingClientRect().y)).observe(document.body)
}))"""


def sources(page):
    return page.evaluate(f"{PANEL}.model.sharedModel.cells.map(cell => cell.getSource())")


def answers(model, *each):
    for answer in each:
        model.answer(answer)


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_run_all_with_a_turn_that_writes_and_then_keeping(lab, model, app):
    cells = [new_code_cell(f"log.append('{name}')", id=name) for name in ("old", "doomed")]
    calls = Call("read_cells", {"cells": ["old"]}), insert("## Made", kind="markdown"), insert(TABLE)
    calls += edit("old", "log.append('new')"), Call("delete_cell", {"cell": "doomed"})
    answers(model, *calls, insert("log.append('last')\nlog", after="old"), "Written.")
    prose = "A long answer, 😀 and all. " * 40
    answers(model, python(f"# {prose}\n{PLOT}"), prose)
    asks = "%%kaji --write --allow write\nDon't stop for 3 things.", "%%kaji --allow write\nPlot it."
    with lab.notebook(f"{LOAD}\nlog = []", asks[0], *cells, asks[1], app=app) as notebook:
        page = notebook.page
        notebook.set_source(2, "log.append('unsaved')")
        notebook.run_all()
        notebook.wait_until_done()
        assert "log.append('unsaved')" in model.requests[1]["messages"][-1]["content"]
        written = [asks[0], "## Made", TABLE, "log.append('new')", "log.append('last')\nlog"]
        assert sources(page)[1:] == [*written, asks[1]]
        expect(notebook.output(5)).to_contain_text("['new', 'last']")
        expect(page.locator(".jp-MarkdownOutput h2")).to_contain_text("Made")
        expect(notebook.output(3).locator("b")).to_have_css("position", "relative")

        prompt = page.locator(".jp-Notebook .jp-Cell").nth(1).locator(".cm-line").nth(1)
        looks = prompt.evaluate("e => [e, ...e.children].map(e => getComputedStyle(e).color)")
        assert len(looks) > 1 and len(set(looks)) == 1
        expect(prompt).to_have_css("white-space", "break-spaces")

        saved = notebook.save()
        nbformat.validate(saved)
        assert "Keep as cells" not in json.dumps(saved)
        counts = [cell.execution_count for cell in saved.cells if cell.cell_type == "code"]
        assert len(set(counts)) == len(counts) and None not in counts
        picture = saved.cells[-1].outputs[1].data["image/png"]
        assert json.dumps(saved).count(picture[-80:].strip()) == 1

        page.evaluate(f"{PANEL}.sessionContext.shutdown()")
        page.reload()
        keep = notebook.button("Keep as cells").last
        expect(notebook.button("Keep as cells")).to_have_count(2)
        notebook.wait_for_kernel()
        page.evaluate(f"{PANEL}.sessionContext.shutdown()")
        notebook.set_source(6, f"{asks[1]} Again.")
        keep.click()
        expect(page.get_by_text("The prompt has changed since this answer")).to_be_visible()
        notebook.set_source(6, asks[1])
        keep.click()
        assert sources(page)[6:] == ["> Plot it.", f"# {prose}\n{PLOT}", prose.strip()]
        assert notebook.save().cells[7].outputs[0].data["image/png"] == picture
        page.keyboard.press("z")
        expect(notebook.button("Keep as cells")).to_have_count(2)
        assert sources(page)[1:] == [*written, asks[1]]


def test_a_long_windowed_notebook_two_tabs_and_a_reload(lab, model):
    cells = [new_code_cell(f"step_{n} = {n}", id=f"c{n:03}") for n in range(300)]
    cells[150:150] = [new_code_cell(f"{LOAD}"), new_code_cell("%%kaji --write --allow insert_cell\nGo.")]
    model.answer(gate := Gate(), insert("print('top')", after="c001"), insert("far = 1", after="c290"))
    answers(model, edit("c152", "step_152 = 0"), edit("c280", "print('edited')"), "Done.")
    with lab.windowing("full"), lab.notebook(*cells) as notebook:
        page, other = notebook.page, lab.context.new_page()
        other.goto(f"{lab.url}/lab/workspaces/other/tree/{notebook.path.name}?token={lab.token}")
        type(notebook)(other, notebook.path).wait_for_kernel()
        page.bring_to_front()
        notebook.run(150)
        notebook.wait_until_done()
        page.evaluate(f"void {PANEL}.content.scrollToItem(151, 'start')")
        notebook.run(151)
        typed = page.locator(".jp-Cell", has_text="step_152 = 152").locator(".cm-content")
        typed.click()
        page.keyboard.press("End")
        prompt = page.locator(".jp-Cell", has_text="%%kaji --write")
        top = prompt.evaluate(PAINTED_TOP)
        gate.open()
        expect(notebook.button("Approve")).to_be_visible()
        # The new cell is 64 px tall. Until it has drawn it, JupyterLab takes it for 56.
        assert abs(prompt.evaluate(PAINTED_TOP) - top) < 20
        page.keyboard.type("9")  # This may scroll to the cursor, which the card has pushed down.
        assert "step_152 = 1529" in sources(page)
        notebook.button("Approve").click()

        expect(page.locator(".k-ask")).to_contain_text("print('edited')")
        page.reload()  # The new cells were not saved.
        notebook.wait_for_kernel("busy")
        page.evaluate(f"void {PANEL}.content.scrollToItem(151, 'start')")
        notebook.button("Approve").click()
        expect(page.locator(".kaji")).to_contain_text("Done.")  # A kernel that answers a click seems idle.
        notebook.wait_for_kernel()
        assert "has typed in cell c152" in str(model.requests[-1]["messages"])
        saved = {cell.source: cell.outputs for cell in notebook.save().cells}
        assert saved["print('top')"][0].text == "top\n" and saved["print('edited')"][0].text == "edited\n"
        assert "far = 1" in saved and len(saved) == 304 and len(sources(other)) == 302
        other.close()


def test_a_server_without_our_extensions(lab, model):
    """As where the kernel has an environment of its own."""
    answers(model, insert("x = 1"), "Written.")
    with ExitStack() as stack:
        lab.context.route(ours := re.compile("/extensions/(kaji-nb|anywidget)/"), lambda route: route.abort())
        stack.callback(lab.context.unroute, ours)
        notebook = stack.enter_context(lab.notebook(LOAD, "%%kaji --write\nGo."))
        notebook.run_all()
        expect(notebook.output(1)).to_contain_text("where the Jupyter server runs")
        notebook.page.locator(".jp-Stdin-input").fill("y")
        notebook.page.keyboard.press("Enter")
        notebook.wait_until_done()
        expect(notebook.output(1)).to_contain_text("one new cell below")
        assert sources(notebook.page)[2:] == ["x = 1"]


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_with_jupyter_collaboration(lab, model, tmp_path):
    """Both tabs share one document, so a cell that both inserted would be there twice."""
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--prefix", site, "jupyter-collaboration"]
    subprocess.run(install, check=True)
    env = {
        **model.env,
        "KAJI_MODEL": "openai-chat:gpt-5.4-mini",
        "PYTHONPATH": str(next(site.glob("lib/*/site-packages"))),
        "JUPYTER_PATH": str(site / "share/jupyter"),
        "JUPYTER_CONFIG_PATH": str(site / "etc/jupyter"),
    }
    answers(model, insert("x = 6\nx"), edit("y", "print(7)"), "Written.", python("x + 1"), "Seven.")
    asks = "%%kaji --write --allow write\nGo.", "%%kaji --allow write\nAdd."
    cells = LOAD, asks[0], new_code_cell("print(0)", id="y"), asks[1], new_markdown_cell("End")
    with lab.beside(tmp_path / "home", env) as shared, shared.notebook(*cells) as notebook:
        assert "jupyter_server_ydoc" in shared.log.read_text()
        other = lab.context.new_page()
        other.goto(f"{shared.url}/lab/workspaces/other/tree/{notebook.path.name}?token={shared.token}")
        (second := type(notebook)(other, notebook.path)).wait_for_kernel()
        notebook.run_all()
        notebook.wait_until_done()
        expect(second.output(2)).to_contain_text("6")
        expect(second.output(3)).to_contain_text("7")
        expect(second.button("Keep as cells")).to_have_count(2)
        second.button("Keep as cells").last.click()
        expect(notebook.page.locator(".jp-MarkdownOutput blockquote")).to_contain_text("Add.")
        assert sources(notebook.page) == [
            LOAD,
            asks[0],
            "x = 6\nx",
            "print(7)",
            "> Add.",
            "x + 1",
            "Seven.",
            "End",
        ]

        # A page that did not run the cell finishes its card, if the one that did is gone.
        answers(model, python("x"), "Six.")
        notebook.set_source(1, "%kaji Once more.")
        notebook.run(1)
        expect(second.button("Approve")).to_be_visible()
        notebook.page.close()
        second.button("Approve").click()
        expect(second.output(1).locator(".kaji:not(.kaji-live)")).to_contain_text("Six.")
        assert second.output(1).locator(".jp-OutputArea-child").count() == 1
        other.close()
