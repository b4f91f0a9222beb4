"""Terminal IPython, on a real pseudo-terminal."""

import os
import sys

import pytest

from tests.support.vendor import Call, Gate, Thinking

pexpect = pytest.importorskip("pexpect")
pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs a pty"),
    pytest.mark.xdist_group("terminal"),
]


class Terminal(pexpect.spawn):
    def see(self, text):
        """All that was printed up to `text`."""
        self.expect_exact(text)
        return self.before

    def enter(self, line):
        self.send(line + "\r")

    def interrupt_until(self, text):
        """Python's input() misses a signal that comes between its prompt and its read, so press again."""
        self.sendintr()
        if self.expect_exact([text, pexpect.TIMEOUT], timeout=10) == 0:
            return self.before
        self.sendintr()
        return self.see(text)

    def finish(self):
        self.expect(r"\nIn \[\d+\]: ")
        return self.before


@pytest.fixture(scope="module")
def running_terminal(running_vendor, tmp_path_factory):
    env = {**os.environ, **running_vendor.env, "KAJI_MODEL": "openai-chat:gpt-5.4-mini", "TERM": "dumb"}
    arguments = ["-m", "IPython", "--simple-prompt", "--ext=kaji_nb"]
    folder = tmp_path_factory.mktemp("terminal")
    with Terminal(sys.executable, arguments, env=env, cwd=folder, encoding="utf-8", timeout=60) as terminal:
        terminal.finish()
        yield terminal


@pytest.fixture
def terminal(running_terminal, model):
    running_terminal.enter("%kaji_reset")
    running_terminal.see("afresh")
    running_terminal.finish()
    return running_terminal


def test_a_turn_streams_asks_and_runs(terminal, model):
    code = Call("run_python", {"code": "print(4000 + 321)"})
    model.answer(Thinking("Hmm"), "First part", gate := Gate(), " second part.", code)
    model.answer("It is \x1b[2J\x1b]0;title\x07done.")
    terminal.enter("%kaji what is {x} in $HOME?")
    assert "Thinking…" in terminal.see("First part")
    gate.open()
    asked = terminal.see("[s]top: ")
    assert asked.count("print(4000 + 321)") == 1 and "not a sandbox" in asked
    terminal.enter("y")
    rest = terminal.finish()
    assert (
        rest.count("4321") == 1 and "It is done." in rest and "200 in, 40 out" in rest and "\x1b" not in rest
    )
    assert model.requests[0]["messages"][-1]["content"].endswith("what is {x} in $HOME?")


def test_a_cell_magic_with_an_edit_and_a_rejection(terminal, model):
    model.answer(Call("run_python", {"code": "print(1)"}), Call("run_python", {"code": "print(2)"}))
    model.answer("Fine.")
    terminal.enter("%%kaji\rwhat's this?\r\r")
    terminal.see("[s]top: ")
    terminal.enter("e print(4000 + 321)")
    assert "print(2)" in (between := terminal.see("[s]top: "))
    terminal.enter("n too slow")
    assert "4321" in (rest := between + terminal.finish()) and "Rejected: too slow" in rest


def test_each_call_of_a_step_is_spelt_out_once(terminal, model):
    model.answer(*(Call("run_python", {"code": f"n = {n}\nprint(n * 1111)"}) for n in (2, 3)))
    model.answer("Fine.")
    terminal.enter("%kaji --allow write go")
    shown = terminal.finish()
    assert [shown.count(text) for text in ("print(n * 1111)", "2222", "3333", "✓")] == [2, 1, 1, 2]


@pytest.mark.parametrize(
    ("option", "answer", "sign"),
    [
        ("", ["Begun", Gate()], "Begun"),
        ("", [Call("run_python", {"code": "1"})], "[s]top: "),
        (
            "--allow write",
            [Call("run_python", {"code": "import time; print(4000 + 321); time.sleep(600)"})],
            "4321",
        ),
    ],
    ids=["streaming", "asking", "running"],
)
def test_control_c_ends_the_turn_and_the_next_one_works(terminal, model, option, answer, sign):
    model.answer(*answer)
    model.answer("Still here.")
    terminal.enter(f"%kaji {option} go")
    terminal.see(sign)
    assert "Traceback" not in terminal.interrupt_until("What was done so far is kept")
    terminal.finish()
    terminal.enter("%kaji next")
    assert "Still here." in terminal.finish()


def test_control_d_approves_nothing(terminal, model):
    model.answer(Call("run_python", {"code": "print(4000 + 321)"}))
    model.answer("Fine.")
    terminal.enter("%kaji go")
    terminal.see("[s]top: ")
    terminal.sendeof()
    assert "--allow run_python" in (rest := terminal.finish()) and "4321" not in rest


def test_a_retry_is_announced_and_a_failure_is_one_line(terminal, model):
    model.fail(429, "Slow down", {"Retry-After": "0.1"})
    model.fail(400, "Not like that")
    terminal.enter("%kaji go")
    shown = terminal.finish()
    assert "Trying again in" in shown and shown.count("Not like that") == 1 and "Traceback" not in shown


def test_three_answers_that_are_none_of_the_choices_are_a_no(terminal, model):
    model.answer(Call("run_python", {"code": "print(4000 + 321)"}))
    model.answer("Fine.")
    terminal.enter("%kaji go")
    for number, answer in enumerate(["", "maybe", "yes, but"]):
        assert ("none of the choices" in terminal.see("[s]top: ")) == (number > 0)
        terminal.enter(answer)
    assert "Rejected" in (rest := terminal.finish()) and "4321" not in rest


def test_a_typed_answer_is_printed_once_as_its_value(terminal, model):
    model.answer('{"value": ', "[4,3]}")
    terminal.enter("%kaji --type list[int] go")
    assert (shown := terminal.finish()).count("[4, 3]") == 1 and "value" not in shown
