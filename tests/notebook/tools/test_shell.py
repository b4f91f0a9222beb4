import os
import signal

import psutil

from tests.notebook.tools.kit import EVENTS, result, start, tell, turn
from tests.support.vendor import Call
from tests.support.waiting import until


def shell(command):
    return Call("shell", {"command": command})


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_output_and_exit_code(kernel, model):
    cell = turn(kernel, model, shell("pwd; printf 'caf\\xc3\\xa9 \\xff' >&2"))
    assert result(model) == f"{kernel.folder}\ncafé \ufffd\n[exit code 0]"
    assert cell.text.count("[exit code 0]") == 1 and "failed" not in cell.text
    cell = turn(kernel, model, shell("exit 3"))
    assert result(model) == "[exit code 3]" and "failed" in cell.text
    assert tell(kernel, model, shell("kill -9 $$")) == "[exit code 137: ended by signal 9]"


def test_it_gets_no_input_and_shows_no_key(kernel, model):
    assert tell(kernel, model, shell("cat; echo $OPENAI_API_KEY")) == "[redacted]\n[exit code 0]"


def test_allowing_writes_does_not_allow_it(kernel, model):
    cell = kernel.finish(start(kernel, model, shell("touch ran"), options="--allow write", allow_stdin=False))
    assert cell.status == "error" and not (kernel.folder / "ran").exists()


def test_it_streams_and_stop_ends_the_whole_group(kernel, model):
    command = "(trap '' TERM; sleep 600) & echo $! $$ > pids; echo $((6000 + 42))th; sleep 600"
    cell = start(kernel, model, shell(command))
    kernel.wait(lambda: "6042th" in cell.card)
    kernel.send(cell, action="stop")
    assert kernel.finish(cell).status == "error" and "6042th" in cell.text
    for pid in (kernel.folder / "pids").read_text().split():
        until(lambda pid=pid: is_gone(int(pid)), 10)


def test_a_job_in_the_background_does_not_hold_the_turn(kernel, model):
    pid = int(tell(kernel, model, shell("sleep 600 & echo $!")).split()[0])
    assert not is_gone(pid)
    os.kill(pid, signal.SIGKILL)


def test_100_megabytes_of_output_leave_a_small_log(kernel, model):
    cell = turn(kernel, model, shell("echo first; yes 0123456789 | head -c 100000000; echo; echo last"))
    told = result(model)
    assert told.startswith("first\n") and told.endswith("last\n[exit code 0]") and len(told) < 21_000
    assert len(cell.html) < 100_000
    assert kernel.value(f"sum(len(getattr(e, 'delta', '')) for e in {EVENTS})") < 500_000
