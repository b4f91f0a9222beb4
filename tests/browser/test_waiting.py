"""A turn that waits for its user never leaves them stuck."""

import re

import nbformat
from playwright.sync_api import expect

from tests.support.book import python
from tests.support.lab import PANEL
from tests.support.vendor import Call, Gate

LOAD = "%load_ext kaji_nb\n%config Kaji.replay = 'off'\nran = []"
MARKED = re.compile("^● ")


def test_a_question_out_of_sight_can_be_found_and_answered_by_keyboard(lab, model):
    model.answer(python("ran.append(1)"))
    model.answer(Call("ask_user", {"question": "Which **year**?", "choices": ["2023", "<2024>"]}))
    model.answer(Call("ask_user", {"question": "And why?"}))
    model.answer("Done.")
    above, below = (nbformat.v4.new_markdown_cell("text\n\n" * 80) for _ in range(2))
    with lab.notebook(LOAD, above, "%kaji Go", below) as notebook:
        page, keys, sign = notebook.page, notebook.page.keyboard, notebook.page.locator(".k-sign")
        notebook.run_all()
        notebook.button("Approve").wait_for(state="attached")
        page.locator(".jp-Cell").first.scroll_into_view_if_needed()
        expect(sign).to_contain_text("waiting for you")
        expect(page).to_have_title(MARKED)
        keys.press("Alt+K")
        expect(notebook.button("Approve")).to_be_focused()
        expect(notebook.button("Approve")).to_be_in_viewport()
        expect(sign).to_have_count(0)

        keys.press("Shift+Enter")
        keys.press("ControlOrMeta+Enter")
        notebook.button("Edit").click()
        page.get_by_label("Code to run").fill(" \n")
        notebook.button("Run edited").click()
        expect(page.locator(".k-ask").get_by_role("alert")).to_contain_text("nothing is left")
        keys.press("Escape")
        assert len(model.requests) == 1
        notebook.button("Approve").click()

        notebook.button("<2024>").wait_for()
        notebook.command("launcher:create")
        sign.get_by_role("button").click()
        expect(notebook.button("2023")).to_be_focused()
        notebook.button("<2024>").click()
        expect(page.locator(".k-ask")).to_contain_text("And why?")
        page.get_by_label("Your answer").fill("because")
        keys.press("Enter")
        notebook.wait_until_done()
        assert [request["messages"][-1]["content"] for request in model.requests[2:]] == ["<2024>", "because"]
        expect(page).not_to_have_title(MARKED)
        assert not notebook.errors


def test_stop_holds_still_and_a_turn_ends_in_plain_sight(lab, model):
    with lab.notebook(LOAD, "%kaji Go", "print(ran)") as notebook:
        page, card = notebook.page, notebook.output(1)
        model.answer("First.", gate := Gate(), "\n\nMore." * 90, "Last.", Gate())
        notebook.run_all()
        expect(card).to_contain_text("First.")
        before = notebook.button("Stop").bounding_box()
        gate.open()
        expect(card).to_contain_text("Last.")
        after = notebook.button("Stop").bounding_box()
        assert after["y"] == before["y"] and abs(after["x"] - before["x"]) < before["width"] / 2
        card.get_by_text("Last.").scroll_into_view_if_needed()
        expect(notebook.button("Stop")).to_be_in_viewport()
        notebook.button("Stop").click()
        notebook.wait_until_done()

        for command in ("notebook:clear-cell-output", "notebook:run-cell"):
            model.answer(python("ran.append(1)"))
            notebook.run(1)
            notebook.button("Approve").wait_for()
            notebook.command(command)
            expect(page.locator(".k-sign").last).to_contain_text("stopped the turn")
            notebook.wait_for_kernel()
        notebook.run(2)
        expect(notebook.output(2)).to_have_text("[]")

        model.answer(python("1"))
        notebook.run(1)
        notebook.button("Approve").wait_for()
        notebook.restart()
        expect(card).to_contain_text("The turn ended")
        expect(card.get_by_role("button", name="Approve")).to_have_count(0)
        expect(page).not_to_have_title(MARKED)
        assert "widget-view" not in nbformat.writes(notebook.save())

        notebook.run(0)
        notebook.wait_until_done()
        errors = []
        for reloads in (False, True):
            model.answer(python("1"))
            model.fail(400, "No such thing")
            notebook.run(1)
            notebook.button("Approve").wait_for()
            if reloads:
                page.reload()
            notebook.button("Approve").click()
            expect(card).to_contain_text("No such thing")
            errors.append(page.evaluate(f"{PANEL}.model.cells.get(1).outputs.toJSON().at(-1)"))
        assert errors[0] == errors[1]
