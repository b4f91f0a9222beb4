"""`kaji_nb.execute` in a cell."""

import os

import pytest

from tests.support.kernel import start_kernel
from tests.support.vendor import Call

TOOL = """
import kaji_nb, threading
paid = []

@kaji_nb.tool(risk="external_effect")
def refund(order: int) -> dict:
    "Pay an order back."
    paid.append(order)
    print("paying")
    return {"main": threading.current_thread() is threading.main_thread()}
"""


@pytest.fixture
def call():
    key = os.urandom(8).hex()  # The kernel's ledger outlives a test.
    return lambda more="": (
        f"done = kaji_nb.execute(refund, dict(order=17), principal='me', key='{key}', {more})"
    )


def test_running_the_cell_again_does_not_repeat_the_effect(any_kernel, call):
    kernel = any_kernel
    first = kernel.start(TOOL + call(), cell_id="a")
    kernel.click(first, "approve")
    assert "paying" in kernel.finish(first).html and "approved" in first.text
    outcome = "done.status, done.repeated, done.result, done.evidence.approved_by, paid"
    assert kernel.value(outcome) == ("succeeded", False, {"main": True}, "user", [17])
    again = kernel.run("%reload_ext kaji_nb\n" + TOOL + call(), cell_id="a")
    assert kernel.value(outcome) == ("succeeded", True, {"main": True}, "user", [])
    assert "did not run again" in again.text


def test_an_edit_runs_and_is_in_the_evidence(kernel, call):
    cell = kernel.start(TOOL + call())
    kernel.click(cell, "edit", '{"order": 18}')
    kernel.finish(cell)
    assert kernel.value("paid, done.evidence.edited_arguments") == ([18], {"order": 18})


def test_a_rejection_is_a_status(kernel, call):
    cell = kernel.start(TOOL + call())
    kernel.click(cell, "reject", "Wrong order")
    assert kernel.finish(cell).status == "ok" and "Wrong order" in cell.text
    assert kernel.value("done.status, paid") == ("rejected", [])


def test_an_interrupt_stops_the_cell(kernel, call):
    cell = kernel.start(TOOL + call())
    kernel.question(cell)
    kernel.manager.interrupt_kernel()
    assert "Stopped" in kernel.finish(cell).error and kernel.value("paid") == []


@pytest.mark.parametrize(
    ("setting", "more", "status"),
    [
        ("", "", "rejected"),
        ("%config Kaji.allow = 'refund'\n", "", "succeeded"),
        ("", "approve=lambda call: True", "succeeded"),
        ("%config Kaji.allow = 'refund'\n", "authorize=lambda *_: False", "denied"),
    ],
)
def test_with_nobody_to_ask(kernel, call, setting, more, status):
    kernel.run(TOOL + setting + call(more), allow_stdin=False)
    assert kernel.value("done.status, paid") == (status, [17] * (status == "succeeded"))


def test_inside_a_turn_it_shows_no_second_card(kernel, model, call):
    kernel.run(TOOL)
    model.answer(Call("run_python", {"code": call("approve=lambda call: True")}))
    model.answer("Paid.")
    assert len(kernel.run("%kaji --allow write go").sent("comm_open")) == 1
    assert kernel.value("done.status, paid") == ("succeeded", [17])


def test_a_sqlite_ledger_holds_in_another_kernel(kernel, call, tmp_path):
    source = TOOL + call(f"ledger=kaji_nb.SQLiteLedger({str(tmp_path / 'ledger.db')!r})")
    kernel.click(cell := kernel.start(source), "approve")
    kernel.finish(cell)
    with start_kernel({}, tmp_path) as restarted:
        restarted.run(source)
        assert restarted.value("done.status, done.repeated, paid") == ("succeeded", True, [])
