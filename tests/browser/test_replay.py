"""Restart & Run All in a real JupyterLab, with the model's server gone."""

import nbformat
from playwright.sync_api import expect

from tests.support.book import python
from tests.support.vendor import Call, Vendor

CHECK = "print(total, doubled, 'prices' in dir())"


def test_restart_and_run_all_needs_no_model_and_no_click(lab, model):
    with Vendor() as first:
        lab.add_kernel("recording", env=first.env)
        first.answer(python("total = sum(prices)\nimport matplotlib.pyplot as plt\nplt.plot(prices);"))
        for answer in ("Six.", python("doubled = 0"), "Doubled.", python("del prices"), "Kept."):
            first.answer(answer)
        first.answer(Call("shell", {"command": "echo once"}))
        first.answer("Said.")
        prompts = [f"%%kaji\n{prompt}" for prompt in ("add up", "double it", "tidy up")]
        note = nbformat.v4.new_markdown_cell("Saved note.")
        cells = ["%load_ext kaji_nb\nprices = [1, 2, 3]", note, *prompts, CHECK]
        cells.append("%%kaji --allow shell\nsay it")
        with lab.notebook(*cells, kernel="recording") as notebook:
            notebook.set_source(1, "Prices are in euros.")
            notebook.run_all()
            notebook.button("Approve").click()
            expect(notebook.output(3)).to_contain_text("doubled = 0")
            notebook.button("Edit").click()
            notebook.page.get_by_label("Code to run").fill("doubled = total * 2")
            notebook.button("Run edited").click()
            expect(notebook.output(4)).to_contain_text("del prices")
            notebook.button("Reject").click()
            notebook.page.get_by_label("Reason for rejecting").fill("I need them")
            notebook.button("Reject call").click()
            notebook.wait_until_done()
            recorded = notebook.save().cells[6].outputs
    assert "Prices are in euros." in str(first.requests[0])

    with lab.notebook(name=notebook.path.name) as notebook:
        saved = []
        for _ in range(2):
            notebook.restart()
            notebook.run_all()
            notebook.wait_until_done()
            expect(notebook.output(5)).to_have_text("6 12 True")
            expect(notebook.page.locator(".kaji .k-foot", has_text="Replayed")).to_have_count(4)
            expect(notebook.output(2).locator("img")).to_be_visible()
            expect(notebook.output(3)).to_contain_text("edited and approved")
            expect(notebook.output(4)).to_contain_text("Rejected: I need them")
            expect(notebook.output(6)).to_contain_text("A recorded shell call did not run again")
            expect(notebook.output(6).locator(".k-call")).to_contain_text("it acts outside the kernel")
            saved.append([cell.get("outputs") for cell in notebook.save().cells])
        assert saved[0] == saved[1] and saved[0][6] == recorded

        model.answer("I remember.")
        notebook.set_source(5, f"%env OPENAI_BASE_URL={model.url}/v1\n%kaji and then?")
        notebook.run(5)
        expect(notebook.output(5)).to_contain_text("I remember.")
        [request] = model.requests
        assert all(word in str(request) for word in ("Six.", "total * 2", "I need them", "Kept."))
