"""The card's buttons, on both generations of ipykernel."""

import json

import pytest

from tests.support.vendor import Call

REFUND = """
refunds = []

@kaji_nb.tool(risk="external_effect")
def refund(order: int, amount: float) -> str:
    "Pay an order back."
    refunds.append((order, amount))
    return "paid"
"""


def python(code):
    return Call("run_python", {"code": code})


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def test_cells_queued_behind_an_approval_keep_their_order(any_kernel, model):
    kernel = any_kernel
    model.answer(python("order.append('turn')"))
    model.answer("Done.")
    kernel.run("order = []")
    turn, second, third = map(kernel.start, ["%kaji go", "order.append(2)", "print([*order, 3])"])
    kernel.question(turn)
    assert not second.messages and "order.append(" in turn.card and "Waiting for you" in turn.card
    kernel.click(turn, "approve")
    assert kernel.finish(third).text == "['turn', 2, 3]"
    assert turn.status == "ok" and "approved" in turn.text and "Done." in turn.text


def test_a_rejection_reaches_the_model_with_its_reason(any_kernel, model):
    model.answer(python("ran = True"))
    model.answer("Understood.")
    turn = any_kernel.start("%kaji go")
    any_kernel.click(turn, "reject", "Use the median")
    assert any_kernel.finish(turn).status == "ok" and "Rejected: Use the median" in turn.text
    assert "Use the median" in results(model)[0]
    assert not any_kernel.value("'ran' in dir()")


def test_an_edit_is_what_runs_and_the_model_is_told(any_kernel, model):
    model.answer(python("x = 1"))
    model.answer("Set.")
    turn = any_kernel.start("%kaji go")
    any_kernel.click(turn, "edit", "x = 20 + 2")
    assert "edited and approved" in any_kernel.finish(turn).text
    assert any_kernel.value("x") == 22 and "x = 20 + 2" in results(model)[0]
    logged = "[e.metadata['arguments'] for e in kaji_nb.session().events if 'arguments' in e.metadata]"
    assert any_kernel.value(logged) == [{"code": "x = 20 + 2"}]


def test_an_invalid_edit_leaves_the_question_open(kernel, model):
    kernel.run(REFUND)
    model.answer(Call("refund", {"order": 17, "amount": 90}))
    model.answer("Paid.")
    turn = kernel.start("%kaji go")
    for edit, problem in [
        ("{order", "Expecting property name"),
        ("[]", "one JSON object"),
        ('{"order": "x", "amount": 9}', "/order"),
        ("[" * 100_000, "nested too deeply"),
    ]:
        kernel.click(turn, "edit", edit)
        kernel.wait(lambda: problem in turn.card, 20)  # noqa: B023
    kernel.click(turn, "edit", '{"order": 17, "amount": 9}')
    assert kernel.finish(turn).status == "ok" and kernel.value("refunds") == [(17, 9)]


def test_always_allow_covers_one_tool_in_one_session_until_a_reset(kernel, model):
    kernel.run(REFUND)
    model.answer(python("a = 1"), python("b = 2"), Call("refund", {"order": 1, "amount": 1}))
    model.answer("Done.")
    turn = kernel.start("%kaji go")
    first = kernel.question(turn)
    assert "not a sandbox" in turn.card
    kernel.click(turn, "always")
    kernel.click(turn, "reject", after=first)
    assert kernel.finish(turn).status == "ok" and kernel.value("a, b, refunds") == (1, 2, [])

    def asks(line):
        model.answer(python("pass"))
        model.answer("Done.")
        cell = kernel.start(line)
        if asked := kernel.wait(lambda: cell.reply or "data-question" in cell.card) is True:
            kernel.click(cell, "reject")
        assert kernel.finish(cell).status == "ok"
        return asked

    assert not asks("%kaji again")
    assert asks("%kaji -s other again")
    assert asks("%kaji_reset\n%kaji once more")


def test_a_decision_counts_once_and_only_for_its_own_call(any_kernel, model):
    kernel = any_kernel
    kernel.run("ran = []")
    model.answer(python("ran.append(1)"), python("ran.append(2)"))
    model.answer("Done.")
    turn = kernel.start("%kaji go")
    first = kernel.click(turn, "approve")
    kernel.send(turn, action="always", question=first)
    second = kernel.question(turn, after=first)
    kernel.send(turn, action="approve", question=first)
    kernel.send(turn, action="reject", question=second)
    kernel.finish(turn)
    kernel.send(turn, action="approve", question=second)
    assert kernel.value("ran") == [1]
    assert "run_python" not in kernel.run("%kaji_status").text


@pytest.mark.parametrize(
    ("allow", "refunds"), [("write", []), ("run_python", []), ("external_effect", [(1, 2)])]
)
def test_allow_takes_a_tool_or_every_tool_up_to_a_risk(kernel, model, allow, refunds):
    kernel.run(REFUND)
    model.answer(python("x = 1"), Call("refund", {"order": 1, "amount": 2}))
    model.answer("Done.")
    turn = kernel.start(f"%kaji --allow {allow} go")
    if not refunds:
        kernel.question(turn)
        assert "Approval for refund" in turn.card
        kernel.click(turn, "reject")
    assert kernel.finish(turn).status == "ok" and kernel.value("x, refunds") == (1, refunds)


def test_an_approval_shows_all_the_code_with_nothing_hidden(kernel, model):
    model.answer(python("# harmless \u202e\n" + "a = 1\n" * 3000 + "last_line\u200b = 2"))
    model.answer("Fine.")
    turn = kernel.start("%kaji go")
    kernel.question(turn)
    shown = turn.card.partition("k-ask ")[0]
    assert shown.count("\na = ") == 3000 and "last_line" in shown
    assert "U+202E" in shown and "U+200B" in shown
    kernel.click(turn, "reject")
    kernel.finish(turn)


def test_a_file_edit_is_approved_by_its_diff(kernel, model):
    (path := kernel.folder / "rates.py").write_text("low = 1\nhigh = 2\n")
    model.answer(Call("write_file", {"path": "rates.py", "content": "low = 1\nhigh = 3\n"}))
    model.answer("Raised.")
    turn = kernel.start("%kaji go")
    kernel.question(turn)
    assert '"k-del">-high = 2' in turn.card and '"k-add">+high = 3' in turn.card
    assert path.read_text().endswith("2\n")
    kernel.click(turn, "edit", json.dumps({"path": "rates.py", "content": "high = 4\n"}))
    assert "+high = 4" in kernel.finish(turn).html and path.read_text() == "high = 4\n"


def test_a_click_does_not_fire_the_hook_that_closes_open_figures(any_kernel, model):
    model.answer(python("pass"))
    model.answer("Done.")
    any_kernel.run(
        "fired = []\nget_ipython().events.register('post_execute', hook := lambda: fired.append(1))"
    )
    turn = any_kernel.start(
        "fired.clear()\nkaji_nb.ask('go')\nget_ipython().events.unregister('post_execute', hook)"
    )
    any_kernel.click(turn, "approve")
    assert any_kernel.finish(turn).status == "ok" and any_kernel.value("fired") == []
