"""A front end that shows no widget: display updates, and questions through `input()`."""

import pytest

from tests.support.kernel import WIDGET_VIEW
from tests.support.vendor import Call, Gate


@pytest.fixture
def bare(any_kernel):
    any_kernel.hide_widgets()
    return any_kernel


def python(code):
    return Call("run_python", {"code": code})


def test_text_streams_into_one_output(bare, model):
    model.answer("The first part", gate := Gate(), " and the rest.")
    turn = bare.start("%kaji go", cell_id="a")
    bare.wait(lambda: "The first part" in turn.html)
    gate.open()
    (output,) = bare.finish(turn).outputs
    assert "The first part and the rest." in turn.html
    assert WIDGET_VIEW not in output["data"] and "kaji" in output["metadata"]


def test_every_answer_can_be_typed(bare, model):
    model.answer(*(python(f"ran.append({n})") for n in range(6)))
    model.answer("Done.")
    turn = bare.start("ran = []\n%kaji go", cell_id="a")
    assert "ran.append(0)" in bare.type("") and "ran.append(0)" in bare.type("perhaps")
    for line in (
        "Y",
        "no, not that one",
        "e",
        "ran.append(20)",
        "ran.append(21)",
        ".",
        "e ran.append(30)",
        "a",
    ):
        bare.type(line)
    assert bare.finish(turn).status == "ok" and "Rejected: not that one" in turn.text
    assert bare.value("ran") == [0, 20, 21, 30, 4, 5]


@pytest.mark.parametrize("answer", ["a bit risky", "yes but only the first rows"])
def test_a_sentence_is_no_approval(bare, model, answer):
    model.answer(python("ran = 1"))
    model.answer("Fine.")
    turn = bare.start("%kaji go", cell_id="a")
    bare.type(answer)
    bare.wait(lambda: bare.prompts or turn.reply)
    assert not turn.reply
    bare.type("n")
    assert "not run" in bare.finish(turn).text


@pytest.mark.parametrize("how", ["typed", "interrupt"])
def test_stopping_at_the_prompt(bare, model, how):
    model.answer(python("ran = 1"))
    turn = bare.start("%kaji go", cell_id="a")
    if how == "typed":
        bare.type("s")
    else:
        bare.wait(lambda: bare.prompts)
        bare.manager.interrupt_kernel()
    assert "Stopped" in bare.finish(turn, 30).error and not bare.value("'ran' in dir()")
    model.answer("Still here.")
    assert "Still here." in bare.run("%kaji next").text


def test_a_console_gets_the_result_as_a_new_output(kernel, model):
    kernel.shows_widgets = False
    model.answer("Hello.")
    assert "Hello." in kernel.run("%kaji hi").sent("display_data")[-1]["content"]["data"]["text/plain"]


def test_a_kernel_that_cannot_be_pumped_gets_no_widget(kernel, model):
    model.answer(python("x = 1"))
    model.answer("Done.")
    turn = kernel.start("""
from unittest.mock import patch
with patch("kaji_nb.notebook.display.runner.can_pump", lambda kernel: False):
    %kaji go
""")
    kernel.type("y")
    assert not kernel.finish(turn).sent("comm_open") and kernel.value("x") == 1
