"""A short soak, and the proof that each of its checks can fail."""

import pytest

from benchmarks.soak import everyday, faults, promises
from benchmarks.soak.__main__ import run
from benchmarks.soak.checks import Broken
from benchmarks.soak.driver import GRACE, PATIENCE, Soak, soaking
from benchmarks.soak.episodes import play
from benchmarks.soak.script import MODELS

pytestmark = pytest.mark.xdist_group("soak")

_TOOLS = """\
import socket, subprocess, threading
from unittest.mock import patch
from kaji_nb.events.session import Session
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.display.views.card import CardView, CardWidget
from kaji_nb.runtime.provider import ProviderError
from kaji_nb.providers.client.provider import RemoteProvider
kept = []

def around(owner, name, wrapper):
    real = getattr(owner, name)
    patch.object(owner, name, lambda *arguments: wrapper(real, *arguments)).start()

def on_release(leak):
    around(CardView, "release", lambda real, view: (real(view), leak()))

def orphan():  # It ends with the kernel, which holds its input.
    kept.append(shell := subprocess.Popen("exec 3<&0; cat <&3 &", shell=True, stdin=subprocess.PIPE))
    shell.wait()

def disable(name, **options):
    patch(f"kaji_nb.{name}", **options).start()

def drop(kind):
    around(Session, "append", lambda real, log, e, *rest: e if e.type == kind else real(log, e, *rest))
"""
_ALIKE_ON_ANY_KERNEL = [
    faults.dropped_stream,
    faults.status_429,
    faults.status_500,
    everyday.chat,
    everyday.undo,
    promises.command_in_turn,
    promises.cut_into,
    promises.printed_secret,
    promises.stale_into,
    promises.undo_under_run_all,
]
_NO_RECEIPTS = "disable('replay.tape.Tape.receipt', return_value=None)"
_BREAK = "patch.object(RemoteProvider, 'prepare', side_effect=ProviderError('config', 'Stuck')).start()"


@pytest.fixture(scope="module")
def soak(tmp_path_factory):
    with soaking(tmp_path_factory.mktemp("soak"), seed=1) as soak:
        yield soak


def test_every_requirement_holds_through_each_kind_of_fault(soak, capsys):
    run(soak, turns=0)
    assert "Every requirement held" in capsys.readouterr().out
    assert soak.endings.keys() >= {"completed", "cancelled"}


@pytest.mark.extended
def test_and_on_the_oldest_ipykernel(ipykernel_6, tmp_path):
    with soaking(tmp_path, seed=2, variables=ipykernel_6, specs=MODELS[:1]) as soak:
        assert soak.major == 6
        run(soak, turns=0, without=_ALIKE_ON_ANY_KERNEL)


def deaf_stop(soak):
    """Only the wait that is to fail is cut short."""
    job = soak.job()
    job.answer(job.call())
    soak.question(cell := soak.start(job))
    soak.stop(cell, "button")
    try:
        soak.patience = 0.3
        soak.finish(job, cell, "cancelled")
    finally:
        soak.stop(cell, "interrupt")


def fault(soak):
    soak.grace = 0
    play(soak, faults.double_click)


def weighed(soak):
    everyday.chat(soak)
    soak.check_memory()


@pytest.mark.parametrize(
    ("requirement", "episode", "sabotage"),
    [
        ("hang", deaf_stop, "patch.object(MainThread, 'stop').start()"),
        ("lost event: the deltas", everyday.chat, "drop('agent.message.delta')"),
        (
            "unapproved call",
            everyday.headless,
            "patch.object(Grants, 'source', return_value='allow').start()",
        ),
        ("leaked thread", fault, "on_release(threading.Thread(target=threading.Event().wait).start)"),
        ("leaked comm", fault, "patch.object(CardWidget, 'close').start()"),
        (
            "leaked socket",
            fault,
            "on_release(lambda: kept.extend(socket.socketpair() + socket.socketpair()))",
        ),
        ("leaked process", fault, "on_release(orphan)"),
        ("memory", weighed, "on_release(lambda: kept.append(b'x' * 10**8))"),
        ("next turn", fault, f"on_release(lambda: {_BREAK})"),
        ("hidden state", everyday.rerun, "disable('notebook.undo.variables.VariableChange.revert')"),
        ("hidden state", promises.undo_under_run_all, _NO_RECEIPTS),
        ("hidden state", promises.deleted_cell, _NO_RECEIPTS),
        (
            "hidden state",
            promises.command_in_turn,
            "around(get_ipython(), 'run_line_magic', lambda real, *line: line[0] != 'kaji' or real(*line))",
        ),
        ("half an undo", promises.interrupted_undo, "disable('notebook.undo.take_back.main_thread')"),
        ("half an undo", everyday.undo, "disable('notebook.undo.files.FileChange.revert')"),
        ("wrong value", promises.stale_into, "disable('notebook.turn.replayed.Replayed.check')"),
        ("wrong value", promises.cut_into, "disable('events.turn.Turn.shortfall', new='')"),
        ("cleared output", promises.cleared_output, "disable('runtime.output.CallOutput.clear')"),
        (
            "secret",
            promises.printed_secret,
            "disable('core.secrets.Secrets.learn'); disable('core.keys.protect')",
        ),
        ("paid twice", promises.stopped_map, "disable('batch.caller.Caller.recall')"),
        # These two spoil the session.
        ("lost event: the calls", faults.raising_tool, "drop('tool.call.completed')"),
        (
            "lost event: the log is no longer",
            Soak.check_whole_log,
            "events = kaji_nb.session()._events; events[1] = events[2]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "(" not in value else "",
)
def test_a_check_fails_when_the_kernel_is_at_fault(soak, requirement, episode, sabotage):
    soak.take_baseline()
    soak.run(f"import kaji_nb\n{_TOOLS}\n{sabotage}")
    try:
        with pytest.raises(Broken, match=f"^{requirement}"):
            episode(soak)
    finally:
        soak.patience, soak.grace = PATIENCE, GRACE
        soak.run("patch.stopall()")
        soak.news()
