"""nbclient: nobody watches, and nobody can approve."""

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

from tests.support.vendor import Call, Vendor

CELLS = {
    "load": "%load_ext kaji_nb\n%config Kaji.model = 'openai-chat:gpt-5.4-mini'\n%config Kaji.replay = 'off'",
    "allowed": "%%kaji --allow run_python\nSet x",
    "refused": "%%kaji\nSet y",
    "after": "print(x, 'y' in dir())",
}


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    cells = [nbformat.v4.new_code_cell(source, id=name) for name, source in CELLS.items()]
    notebook = nbformat.v4.new_notebook(cells=cells)
    with Vendor() as vendor, pytest.MonkeyPatch.context() as patch:
        for name, value in vendor.env.items():
            patch.setenv(name, value)
        vendor.answer(Call("run_python", {"code": "import os\nx = 42\nprint(os.environ['OPENAI_API_KEY'])"}))
        vendor.answer("It is **set**.")
        vendor.answer(Call("run_python", {"code": "y = 1"}))
        vendor.answer("I was not let.")
        where = {"metadata": {"path": tmp_path_factory.mktemp("headless")}}
        return NotebookClient(notebook, allow_errors=True, timeout=90, resources=where).execute()


def outputs(notebook, name):
    return next(cell.outputs for cell in notebook.cells if cell.id == name)


def test_the_final_output_is_all_there_is(notebook):
    (output,) = outputs(notebook, "allowed")
    assert set(output.data) == {"text/html", "text/latex", "text/plain"} and "kaji" in output.metadata
    assert "widgets" not in notebook.metadata
    nbformat.validate(notebook)


def test_a_call_is_refused_the_turn_goes_on_and_the_cell_fails_with_a_hint(notebook):
    card, error = outputs(notebook, "refused")
    assert "not run" in card.data["text/plain"] and "I was not let." in card.data["text/plain"]
    assert len(error.traceback) == 1 and "--allow run_python" in error.traceback[0]
    assert outputs(notebook, "after")[0].text == "42 False\n"


def test_the_saved_file_has_no_key(notebook):
    assert "[redacted]" in (saved := nbformat.writes(notebook)) and Vendor.key not in saved


def test_an_export_to_html_shows_the_turn(notebook):
    assert "It is <strong>set</strong>." in HTMLExporter().from_notebook_node(notebook)[0]


def test_no_output_is_updated_since_nbval_would_not_see_it(any_kernel, model):
    model.answer("Hello.")
    turn = any_kernel.run("%kaji hi", allow_stdin=False)
    assert len(turn.sent("display_data")) == 1 and not turn.sent("update_display_data") + turn.sent(
        "comm_open"
    )
