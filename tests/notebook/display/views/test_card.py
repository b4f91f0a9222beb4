"""What the live card sends, and what it leaves behind."""

import re

import pytest

from kaji_nb.notebook.display.views.card import question_html
from kaji_nb.notebook.kernel.question_queue import Inquiry
from tests.support.kernel import WIDGET_VIEW
from tests.support.vendor import Call, Gate, Thinking
from tests.support.waiting import until

PANEL = """
import anyio
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.display.runner import ForegroundRunner

class Panel:
    def html(self): return {html}
    def text(self): return "3 of 7 rows"

stage = ForegroundRunner(get_ipython(), kaji_nb.session(), Grants(), panel=Panel())

async def work():
    with stage.cancellation.scope():
        await anyio.sleep_forever()

stage.run(work)
"""


def test_thinking_arguments_and_output_appear_as_they_stream(any_kernel, model):
    kernel, gates = any_kernel, [Gate(), Gate()]
    wait = "\\nimport os, time\\nwhile not os.path.exists('go-on'): time.sleep(0.01)\\nos.remove('go-on')"
    model.answer(
        Thinking("Let me count"),
        gates[0],
        Call("run_python", ['{"code": "print(4000 + ', gates[1], f'321){wait}"}}']),
    )
    model.answer("Counted.")
    turn = kernel.start("%kaji --allow write go")
    for words, gate in zip(["Let me count", "4000"], gates, strict=True):
        kernel.wait(lambda: words in turn.card)  # noqa: B023
        gate.open()
    kernel.wait(lambda: "4321" in turn.card and "k-running" in turn.card)
    (kernel.folder / "go-on").touch()
    footer = r"gpt-5.4-mini · 127\S+ · 200 in, 40 out · \$0.\d+ · context 100 of [\d,]+ tokens · \S+ s$"
    assert re.search(footer, kernel.finish(turn).text)


def test_the_widget_is_closed_and_only_static_output_stays(any_kernel, model):
    model.answer("**Hello**")
    count = "len(__import__('ipywidgets').widgets.widget._instances)"
    widgets = any_kernel.value(count)
    turn = any_kernel.run("print('before', end='')\n%kaji hi\nprint('after', end='')", cell_id="cell")
    before, card, after = turn.outputs
    assert (before["text"], after["text"]) == ("before", "after")
    assert WIDGET_VIEW in turn.sent("display_data")[0]["content"]["data"]
    assert set(card["data"]) == {"text/html", "text/plain"} and "<strong>Hello</strong>" in turn.html
    assert len(turn.html) < 2000 and turn.comm_id
    until(lambda: any_kernel.value(count) <= widgets)  # It is closed once the page has said hello.


def test_a_retry_counts_down_and_leaves_no_trace(kernel, model):
    model.fail(429, "Slow down", {"Retry-After": "2"})
    model.answer("At last.")
    turn = kernel.start("%kaji go")
    seen = set()
    kernel.wait(lambda: seen.update(re.findall(r"Trying again in (\d) s", turn.card)) or turn.reply)
    assert seen == {"2", "1"} and "At last." in kernel.finish(turn).text and "Trying" not in turn.html


def test_a_tools_threads_print_into_its_own_row(any_kernel, model):
    any_kernel.run(
        "from concurrent.futures import ThreadPoolExecutor\n(pool := ThreadPoolExecutor(1)).submit(int)"
    )
    model.answer(Call("run_python", {"code": "pool.submit(print, 4000 + 321).result()"}))
    model.answer("Done.")
    turn, queued = any_kernel.start("%kaji go"), any_kernel.start("pool.shutdown()")
    any_kernel.click(turn, "approve")
    any_kernel.finish(queued)
    assert "4321" in turn.html
    assert [cell for cell in any_kernel.cells.values() if "4321" in cell.text] == [turn]


def test_messages_that_make_no_sense_change_nothing(any_kernel, model):
    model.answer(Call("run_python", {"code": "ran = 1"}))
    model.answer("Done.")
    turn = any_kernel.start("%kaji go")
    question = any_kernel.question(turn)
    for content in ({}, {"action": 1}, {"action": "fold"}, {"action": "yes", "question": question}):
        any_kernel.send(turn, **content)
    any_kernel.click(turn, "reject")
    assert "not run" in any_kernel.finish(turn).text


def test_a_panel_stands_in_for_the_turn(kernel):
    cell = kernel.start(PANEL.format(html="'<p>3 of 7</p>'"))
    kernel.wait(lambda: "<p>3 of 7</p>" in cell.card)
    kernel.send(cell, action="stop")
    assert kernel.finish(cell).text == "3 of 7 rows" and "<p>3 of 7</p>" in cell.html


def test_a_card_that_cannot_be_drawn_fails_the_cell_and_does_not_hang(kernel, model):
    cell = kernel.finish(kernel.start(PANEL.format(html="1 / 0")), 20)
    assert cell.reply["ename"] == "ZeroDivisionError" and WIDGET_VIEW not in cell.outputs[0]["data"]
    model.answer("Still here.")
    assert "Still here." in kernel.run("%kaji hi").text


def test_a_captured_cell_does_not_wait_for_a_click_that_cannot_come(kernel, model):
    model.answer(Call("run_python", {"code": "1"}))
    model.answer("Not let.")
    assert "--allow run_python" in kernel.finish(kernel.start("%%capture\n%kaji go"), 20).error


@pytest.mark.parametrize(("lines", "is_folded"), [(2, True), (30_000, False)])
def test_a_diff_stands_for_the_arguments_unless_it_was_cut(kernel, model, lines, is_folded):
    (kernel.folder / "old.txt").write_text("an old line\n" * lines)
    model.answer(Call("write_file", {"path": "old.txt", "content": "a line\n"}))
    model.answer("Fine.")
    turn = kernel.start("%kaji go")
    kernel.question(turn)
    assert "+a line" in turn.card and ("<summary>Arguments" in turn.card) == is_folded
    kernel.click(turn, "reject")
    assert "<summary>Arguments" not in kernel.finish(turn).html


def test_a_remote_agents_question_is_markdown():
    assert "<strong>date</strong>" in question_html(Inquiry("Which **date**?"))


def test_a_widget_is_not_closed_before_the_page_has_loaded_it(kernel, model):
    """anywidget would log an error."""
    model.answer("Quick.")
    kernel.shows_widgets = False
    turn = kernel.run("%kaji go", cell_id="quick")
    kernel.shows_widgets = True
    is_open = f"{turn.comm_id!r} in get_ipython().kernel.comm_manager.comms"
    assert "Quick." in turn.html and kernel.value(is_open)

    kernel.send(turn, action="hello")
    assert not kernel.value(is_open)
