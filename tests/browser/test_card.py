"""The live card in the hands of a reader. The tests share one page."""

import pytest
from playwright.sync_api import expect

from tests.support.lab import playing
from tests.support.vendor import Call, Gate, Thinking
from tests.support.waiting import until


@pytest.fixture(scope="module")
def open_notebook(running_lab):
    with playing(running_lab):
        opening = running_lab.notebook("", "")
        notebook = opening.__enter__()
    yield notebook
    with playing(running_lab):
        opening.__exit__(None, None, None)


@pytest.fixture
def notebook(open_notebook, lab, model):
    open_notebook.set_source(0, "%reload_ext kaji_nb\nran = []\n%kaji --live Go")
    yield open_notebook
    if not open_notebook.page.evaluate("window.done"):
        open_notebook.command("notebook:interrupt-kernel")
        open_notebook.wait_until_done()


def python(code):
    return Call("run_python", {"code": code})


def tab_to(page, target):
    for _ in range(12):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("Tab does not get there")


def test_everything_works_by_keyboard(notebook, model):
    page, keys = notebook.page, notebook.page.keyboard
    asking = page.locator(".k-asking")
    model.answer(*(python(f"ran.append({n})") for n in range(3)))
    model.answer(Call("write_file", {"path": "a", "content": ""}))
    notebook.run(0)
    notebook.button("Approve").wait_for()
    page.locator(".jp-Cell").first.focus()
    tab_to(page, notebook.button("Approve"))
    keys.press("Enter")
    expect(asking).to_contain_text("append(1)")
    expect(page.locator(".kaji-live")).to_be_focused()

    tab_to(page, notebook.button("Edit"))
    keys.press("Space")
    keys.press("Escape")
    expect(notebook.button("Edit")).to_be_focused()
    keys.press("Enter")
    keys.press("ControlOrMeta+A")
    keys.type("added = 10\nran.append(added)")  # As commands, these letters would add and delete cells.
    keys.press("Shift+Enter")
    expect(asking).to_contain_text("append(2)")

    tab_to(page, notebook.button("Reject"))
    keys.press("Enter")
    keys.type("add no more\n")
    expect(asking).to_contain_text("write_file")
    notebook.button("Edit").press("Enter")
    editor = page.get_by_label("Arguments, as JSON to run")
    editor.fill("{oops")
    keys.press("Shift+Enter")
    expect(page.locator(".kaji").get_by_role("alert")).to_contain_text("not valid")
    expect(editor).to_be_focused()
    expect(editor).to_have_value("{oops")
    keys.press("Escape")
    page.locator(".kaji-live").focus()
    tab_to(page, notebook.button("Stop"))
    keys.press("Enter")
    notebook.wait_until_done()
    expect(notebook.output(0)).to_contain_text("Rejected: add no more")

    expect(page.locator(".jp-Cell").first).to_be_focused()
    expect(page.locator(".jp-Cell")).to_have_count(2)
    notebook.set_source(1, "ran")
    notebook.run(1)
    expect(notebook.output(1)).to_contain_text("[0, 10]")


def test_streaming_keeps_focus_selection_and_folds(notebook, model):
    page, gates = notebook.page, [Gate() for _ in range(3)]
    model.answer(
        Thinking("Pondering"),
        "Select these words, **and",
        gates[0],
        " more**.\n\nSecond.",
        gates[1],
        python("1"),
    )
    model.answer("Third.", gates[2])
    notebook.run(0)
    card = page.locator(".kaji-live")
    expect(card).to_contain_text("Select these words")
    thought = card.locator("summary", has_text="Thought")
    thought.press("Enter")
    card.locator(".k-prose p").evaluate(
        "p => getSelection().setBaseAndExtent(p.firstChild, 7, p.firstChild, 18)"
    )
    gates[0].open()
    expect(card).to_contain_text("Second.")
    assert page.evaluate("String(getSelection())") == "these words"
    expect(thought).to_be_focused()

    page.locator(".jp-Cell .cm-content").nth(1).click()
    gates[1].open()
    notebook.button("Approve").wait_for()
    expect(page.locator(".jp-Cell .cm-content").nth(1)).to_be_focused()
    notebook.button("Approve").click()
    expect(card).to_contain_text("Third.")
    expect(card.get_by_text("Pondering")).to_be_visible()
    card.locator(".k-call > summary").click()
    gates[2].open()
    notebook.wait_until_done()
    expect(notebook.output(0).get_by_text("Pondering")).to_be_visible()


def test_output_follows_its_end_until_the_reader_scrolls_up(notebook, model, lab):
    code = """\
import os, time
for part in range(3):
    print("line\\n" * 60, 1000 + part)
    while not os.path.exists(f"go-{part}"): time.sleep(0.01)"""
    model.answer(python(code))
    model.answer("Done.")
    notebook.run(0)
    notebook.button("Approve").click()
    output = notebook.page.locator(".k-running .k-out")
    for part in range(3):
        expect(output).to_contain_text(str(1000 + part))
        below = output.evaluate("out => out.scrollHeight - out.scrollTop - out.clientHeight")
        assert (below < 2) == (part < 2)
        if part == 1:
            output.evaluate("out => out.scrollTop = 0")
        (lab.root / f"go-{part}").touch()
    notebook.wait_until_done()


def test_controls_have_labels_and_code_can_be_copied(notebook, model):
    page = notebook.page
    model.answer(python("print('<copy me>')"))
    model.answer("```python\nsaved = 1\n```")
    notebook.run(0)
    question = page.get_by_role("group", name="Approval for run_python")
    expect(question.get_by_role("button")).to_have_text(["Approve", "Edit", "Reject", "Always allow"])
    expect(page.locator(".kaji").get_by_role("status")).to_have_text("Waiting for you")
    names = page.locator(".kaji :is(button, input, textarea, summary)").evaluate_all(
        "all => all.map(one => one.ariaLabel || one.matches('button, summary') && one.textContent)"
    )
    assert len(names) > 8 and all(names)
    notebook.button("Copy code").click()
    assert page.evaluate("navigator.clipboard.readText()") == "print('<copy me>')"
    notebook.button("Approve").click()
    notebook.wait_until_done()
    page.locator(".k-prose .k-code").hover()
    notebook.button("Copy code").last.click()
    assert page.evaluate("navigator.clipboard.readText()").strip() == "saved = 1"


def test_twenty_thousand_deltas_lose_no_text(notebook, model, lab):
    text = "".join(f"{n:04} " for n in range(4000))
    model.answer(*text, gate := Gate())
    notebook.run(0)
    pages = notebook.page.locator(".kaji-live .k-prose")
    expect(pages.last).to_contain_text("3999")
    assert " ".join(pages.all_text_contents()).split() == text.split()
    gate.open()
    notebook.wait_until_done()
    expect(notebook.output(0).locator(".k-prose")).to_have_text(text)
    assert "IOPub" not in lab.log.read_text() + notebook.output(0).inner_text()


def test_a_reply_with_markup_stays_text(notebook, model):
    page, remote = notebook.page, f"{model.url}/pixel.png"
    markup = (
        f'<script>window.ranMarkup = 1</script> <img src="{remote}" onerror="window.ranMarkup = 1">\n\n'
        f"[link](javascript:window.ranMarkup=1) ![picture]({remote})\n\n"
    )
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    model.answer(Thinking(markup), markup, python(f"'''</textarea></code>{markup}'''"))
    model.answer("Done.")
    notebook.run(0)
    notebook.button("Approve").wait_for()
    for is_live in (True, False):
        card = notebook.output(0)
        expect(card.locator(".k-prose").first).to_contain_text("<script>")
        expect(card.locator("script, img, [onerror], [href^=javascript]")).to_have_count(0)
        if is_live:
            notebook.button("Approve").click()
            notebook.wait_until_done()
    assert not page.evaluate("window.ranMarkup") and remote not in requests


def test_a_page_that_is_busy_while_the_card_loads_still_gets_buttons(notebook, model):
    """anywidget gives a module two seconds."""
    notebook.page.evaluate("""() => {
      const create = URL.createObjectURL;
      URL.createObjectURL = (blob) => {
        URL.createObjectURL = create;
        window.wasSlow = true;
        return create(new Blob(["await new Promise((go) => setTimeout(go, 2200));", blob], blob));
      };
    }""")
    model.answer(python("1"))
    model.answer("Done.")
    notebook.run(0)
    notebook.button("Approve").click()
    notebook.wait_until_done()
    assert notebook.page.evaluate("window.wasSlow")


def test_a_widgets_callback_has_a_card_in_an_output_and_waits_for_nobody_elsewhere(notebook, model):
    source = """%reload_ext kaji_nb
import ipywidgets, kaji_nb
out, shown, bare = ipywidgets.Output(), *(ipywidgets.Button(description=d) for d in ("Shown", "Bare"))
shown.on_click(out.capture()(lambda _: kaji_nb.ask("Go", live=True)))
bare.on_click(lambda _: kaji_nb.ask("Go on", live=True))
display(shown, bare, out)"""
    for text in ("Approved and done.", "Not let."):
        model.answer(python("1"))
        model.answer(text)
    notebook.set_source(0, source)
    notebook.run(0)
    notebook.page.get_by_role("button", name="Shown").click()
    notebook.button("Approve").click()
    expect(notebook.output(0).locator(".kaji:not(.kaji-live)")).to_contain_text("Approved and done.")
    notebook.page.get_by_role("button", name="Bare").click()
    until(lambda: len(model.requests) == 4)
    assert "Nobody is there" in model.requests[-1]["messages"][-1]["content"]
