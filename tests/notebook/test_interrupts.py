"""Stop and the kernel's interrupt, at each moment of a turn."""

import pytest

from tests.support.vendor import Call, Gate

SLEEPER = Call("run_python", {"code": "import time\nprint('as' + 'leep')\ntime.sleep(600)"})


@pytest.fixture(params=["interrupt", "stop"])
def stop(request, any_kernel, model):
    """Ends a turn, and checks that Run All ends with it and that the next turn works."""

    def stop(turn, queued):
        requests = len(model.requests)
        if request.param == "stop" and 'data-action="stop"' in turn.card:
            any_kernel.send(turn, action="stop")
        else:
            any_kernel.manager.interrupt_kernel()
        any_kernel.finish(turn, 30)
        assert turn.error == "Stopped. What was done so far is kept."
        assert any_kernel.finish(queued).status == "aborted" and len(model.requests) == requests
        model.answer("Still here.")  # The vendor refuses a history in which a call has no result.
        assert "Still here." in any_kernel.run("%kaji next").text

    return stop


def test_while_streaming(any_kernel, model, stop):
    model.answer("The first part", gate := Gate(), " and the rest.")
    turn, queued = any_kernel.start("%kaji go"), any_kernel.start("1")
    any_kernel.wait(lambda: "The first part" in turn.card)
    stop(turn, queued)
    assert "The first part" in turn.html and "Stopped" in turn.html and "the rest" not in turn.html
    assert gate.disconnected.wait(30)


def test_while_waiting_for_approval(any_kernel, model, stop):
    model.answer(Call("run_python", {"code": "ran = 1"}))
    turn, queued = any_kernel.start("%kaji go"), any_kernel.start("ran = 2")
    any_kernel.question(turn)
    stop(turn, queued)
    assert not any_kernel.value("'ran' in dir()") and "<button" not in turn.html


def test_while_code_runs_with_more_calls_queued(any_kernel, model, stop):
    model.answer(SLEEPER, *[Call("run_python", {"code": f"ran = {n}"}) for n in range(4)])
    turn, queued = any_kernel.start("%kaji --allow write go"), any_kernel.start("1")
    any_kernel.wait(lambda: "asleep" in turn.card)
    assert ("interrupt the kernel" in turn.card) == (any_kernel.major == 6)
    stop(turn, queued)
    assert "asleep" in turn.text and not any_kernel.value("'ran' in dir()")


def test_during_the_countdown_to_a_retry(any_kernel, model, stop):
    model.fail(429, "Slow down", {"Retry-After": "50"})
    turn, queued = any_kernel.start("%kaji go"), any_kernel.start("1")
    any_kernel.wait(lambda: "Trying again in" in turn.card)
    stop(turn, queued)
    assert "Trying again" not in turn.html


def test_code_that_ignores_the_first_stop_gets_the_second(kernel, model):
    code = """\
import time
try:
    print("as" + "leep")
    time.sleep(600)
except BaseException:
    print("stub" + "born")
    time.sleep(600)"""
    model.answer(Call("run_python", {"code": code}))
    turn = kernel.start("%kaji --allow write go")
    for word in ("asleep", "stubborn"):
        kernel.wait(lambda: word in turn.card)  # noqa: B023
        kernel.send(turn, action="stop")
    assert "Stopped" in kernel.finish(turn, 30).error


def test_a_loop_of_turns_does_not_swallow_the_stop(kernel, model):
    model.answer("Begun", Gate())
    turn = kernel.start("for n in range(3):\n  try: kaji_nb.ask('go')\n  except Exception: pass")
    kernel.wait(lambda: "Begun" in turn.card)
    kernel.send(turn, action="stop")
    assert kernel.finish(turn).status == "error" and len(model.requests) == 1


def test_a_time_limit_ends_one_call_and_not_the_turn(any_kernel, model):
    model.answer(SLEEPER)
    model.answer("It took too long.")
    turn = any_kernel.run("%config Kaji.limits = {'tool_timeout': 0.3}\n%kaji --allow write go")
    assert turn.status == "ok" and "It took too long." in turn.text


def test_ordinary_cells_can_be_interrupted_after_a_turn(any_kernel, model):
    model.answer("Hello.")
    cell = any_kernel.start("%kaji hi\nimport time\nprint('asleep', flush=True)\ntime.sleep(600)")
    any_kernel.wait(lambda: "asleep" in cell.text)
    any_kernel.manager.interrupt_kernel()
    assert any_kernel.finish(cell).reply["ename"] == "KeyboardInterrupt"


@pytest.mark.parametrize("moment", ["acquire", "release"])
def test_an_interrupt_as_a_turn_begins_or_ends_does_not_lock_out_the_next(kernel, model, moment):
    kernel.run(f"""\
import signal, threading
from unittest.mock import Mock, patch
lock = threading.Lock()
def acquire(**options):
    return lock.acquire(**options), signal.raise_signal(signal.SIGINT)
def release():
    signal.raise_signal(signal.SIGINT), lock.release()
taken = "kaji_nb.notebook.display.runner.ForegroundRunner._taken"
patch(taken, Mock(wraps=lock, {moment}={moment})).start()""")
    model.answer("Hello.")
    assert kernel.run("%kaji go").status == "error"
    assert not kernel.value("lock.locked()")


def test_a_click_on_a_card_that_has_closed_leaves_no_warning(kernel, model):
    model.answer("Hello.")
    turn = kernel.run("%kaji go")
    kernel.run("""\
import logging, unittest.mock as mock
handled = mock.patch.object(logging.getLogger("Comm"), "callHandlers").start()""")
    kernel.send(turn, action="stop")
    turn.comm_id = "anothers"
    kernel.send(turn, action="stop")
    warned = kernel.wait(lambda: kernel.value("[call.args[0].getMessage() for call in handled.mock_calls]"))
    assert set(warned) == {"No such comm: anothers"}
