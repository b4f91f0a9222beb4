"""Whole turns in JupyterLab and Notebook 7, from Run All to the reopened file."""

import base64
import io

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.vendor import Call, Gate, Vendor

LOAD = "%load_ext kaji_nb\nran = []"


def python(code):
    return Call("run_python", {"code": code})


@pytest.fixture
def kernel_name(request, lab):
    if request.param == 6:
        lab.add_kernel("old", env=request.getfixturevalue("ipykernel_6"))
    return {6: "old", 7: "python3"}[request.param]


@pytest.mark.parametrize(
    ("app", "kernel_name"),
    [
        ("lab", 7),
        *(pytest.param(*each, marks=pytest.mark.extended) for each in [("lab", 6), ("notebook", 7)]),
    ],
    indirect=["kernel_name"],
)
def test_run_all_with_every_button_and_a_reload(lab, model, app, kernel_name):
    model.answer(*(python(f"ran.append({n})") for n in range(1, 6)))
    model.answer("All **done**.")
    model.answer(python("ran.append('reloaded')"))
    model.answer("After the reload.")
    cells = LOAD, "%%kaji\nGo", "print(ran)", "%kaji -s other Again"
    with lab.notebook(*cells, app=app, kernel=kernel_name) as notebook:
        page = notebook.page
        asking = page.locator(".k-asking")
        notebook.run_all()
        notebook.button("Approve").dblclick(delay=150)
        expect(asking).to_contain_text("append(2)")
        notebook.button("Edit").click()
        page.get_by_label("Code to run").fill("ran.append(20)")
        notebook.button("Run edited").click()
        expect(asking).to_contain_text("append(3)")
        notebook.button("Reject").click()
        page.get_by_label("Reason for rejecting").fill("Not three")
        notebook.button("Reject call").click()
        expect(asking).to_contain_text("append(4)")
        expect(notebook.output(2)).to_be_empty()
        notebook.button("Always allow").click()
        expect(notebook.output(2)).to_have_text("[1, 20, 4, 5]")
        assert "Not three" in str(model.requests[1])

        expect(asking).to_contain_text("reloaded")
        if app == "lab":  # Else the file on disk has no output at all.
            notebook.save()
        page.reload()
        notebook.button("Approve").click()
        expect(notebook.output(3)).to_contain_text("After the reload.")
        expect(page.locator(".kaji-live")).to_have_count(0)
        (output,) = notebook.save().cells[3].outputs
        assert set(output.data) == {"text/html", "text/latex", "text/plain"} and "kaji" in output.metadata
        notebook.set_source(2, "print(ran[-1])")
        notebook.run(2)
        expect(notebook.output(2)).to_have_text("reloaded")


def test_stop_and_interrupt_end_run_all(lab, model):
    model.answer("The first part", Gate())
    model.answer(python("import time\nprint(4000 + 321)\ntime.sleep(600)"))
    model.answer("Still here.")
    with lab.notebook(LOAD, "%kaji --allow write Go", "print('later')") as notebook:
        for sign, stop in [
            ("The first part", notebook.button("Stop").click),
            ("4321", lambda: notebook.command("notebook:interrupt-kernel")),
        ]:
            notebook.run_all()
            expect(notebook.page.locator(".kaji-live")).to_contain_text(sign)
            stop()
            notebook.wait_until_done()
            expect(notebook.output(1)).to_contain_text("What was done so far is kept")
            expect(notebook.output(1)).to_contain_text(sign)
            expect(notebook.output(2)).to_be_empty()
        notebook.run_all()
        expect(notebook.output(2)).to_have_text("later")
        expect(notebook.output(1)).to_contain_text("Still here.")


def test_a_saved_turn_reopens_trusted_or_not_and_holds_no_key(lab, model):
    from PIL import Image

    Image.new("RGB", (40, 30), "red").save(picture := io.BytesIO(), "PNG")
    png = base64.b64encode(picture.getvalue()).decode()
    code = f"import os\nprint(dict(os.environ))\ndisplay({{'image/png': {png!r}}}, raw=True)"
    model.answer(python(code))
    model.answer("It is **red**, for $3 or $8.\n\n| shade |\n|-|\n| scarlet |\n\n$x^2$")
    with lab.notebook(LOAD, "%kaji --allow write Go", "%config Kaji") as notebook:
        notebook.run_all()
        notebook.wait_until_done()
        saved = notebook.save()
    assert Vendor.key not in (text := nbformat.writes(saved)) and "[redacted]" in text
    assert "widget-view" not in text
    saved.metadata["from"] = "someone else"  # The signature no longer fits.
    nbformat.write(saved, lab.root / "untrusted.ipynb")

    for name, app, trusted in [(notebook.path.name, "notebook", True), ("untrusted.ipynb", "lab", False)]:
        with lab.notebook(name=name, app=app) as reopened:
            card = reopened.output(1)
            expect(card.locator("strong")).to_have_text("red")
            expect(card).to_contain_text("for $3 or $8.")
            expect(card.get_by_role("cell", name="scarlet")).to_be_visible()
            expect(card.locator("img")).to_have_js_property("naturalWidth", 40)
            expect(card.locator("style")).to_have_count(int(trusted))
            expect(card.locator(".k-math")).to_be_visible(visible=trusted)
            expect(card.get_by_text("x^2")).to_be_visible(visible=not trusted)
            assert "border-radius" not in card.inner_text()


def test_running_a_cell_again_does_not_grow_the_file_though_widget_state_is_saved(lab, model):
    with lab.notebook(f"{LOAD}\n%config Kaji.replay = 'off'", "%kaji Go") as notebook:
        notebook.run(0)
        notebook.wait_until_done()
        notebook.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
        try:
            sizes = []
            for _ in range(5):
                model.answer(python("1"))
                model.answer("Done.")
                notebook.run(1)
                notebook.button("Approve").click()
                notebook.wait_until_done()
                sizes.append(len(nbformat.writes(saved := notebook.save())))
        finally:
            notebook.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
    assert saved.metadata.widgets["application/vnd.jupyter.widget-state+json"].state == {}
    assert sizes[-1] - sizes[1] < 300 and sizes[-1] < 20_000
