"""What is done differently on Windows. None of it has run there."""

import signal

import pytest

from kaji_nb import Cancellation
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.tools.shell import _description, _invocation


def test_stop_raises_a_real_signal_where_threads_cannot_be_signalled(monkeypatch):
    raised = []
    monkeypatch.delattr(signal, "pthread_kill")
    monkeypatch.setattr(signal, "raise_signal", raised.append)
    monkeypatch.setattr("kaji_nb.notebook.kernel.main_thread.on_main_thread", lambda: True)
    main = MainThread(Cancellation())
    with main.interruptible():
        main.stop()
        main.stop()
    assert raised == [signal.SIGINT]


@pytest.mark.parametrize(("platform", "name"), [("win32", "cmd.exe"), ("linux", "bash")])
def test_the_model_is_told_which_shell_it_has(platform, name):
    assert name in _description(platform)


def test_the_shell_and_its_python_write_utf8(monkeypatch):
    monkeypatch.delenv("PYTHONUTF8", raising=False)
    invocation = _invocation("dir", "win32")
    assert (invocation["args"], invocation["env"]["PYTHONUTF8"]) == ("chcp 65001 >nul & dir", "1")
