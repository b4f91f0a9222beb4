import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import kaji_nb
from kaji_nb import KajiError, SQLiteLedger
from tests.runtime.kit import as_tool

OTHER_PROCESS = """
import sys, kaji_nb

def act():
    print("running", flush=True)
    return sys.stdin.readline().strip()

tool = kaji_nb.Tool("act", "", {"type": "object"}, act, risk="read")
kaji_nb.execute(tool, {}, principal="sales", key="k", ledger=kaji_nb.SQLiteLedger(sys.argv[1]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a ledger #1?.db"


@contextmanager
def running_elsewhere(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OTHER_PROCESS, path], **pipes) as process:
        assert process.stdout.readline() == "running\n"
        yield process


def execute(path, function=lambda: "ran here", key="k"):
    return kaji_nb.execute(as_tool(function), {}, principal="sales", key=key, ledger=SQLiteLedger(path))


def test_another_process_is_waited_for_and_its_outcome_outlives_it(path):
    with ThreadPoolExecutor() as pool, running_elsewhere(path) as process:
        with closing(sqlite3.connect(path)) as db:
            (fingerprint,) = db.execute("SELECT fingerprint FROM claims").fetchone()
        assert SQLiteLedger(path).claim("k", fingerprint, "id").kind == "waiter"
        waiting = pool.submit(execute, path)
        process.communicate("ran there\n")
    assert waiting.result().result == execute(path).result == "ran there"
    assert list(path.parent.iterdir()) == [path]


def test_a_claim_left_by_a_crash_is_unknown_and_never_runs_again(path):
    with running_elsewhere(path) as process:
        process.kill()
    for _ in range(2):
        lost = execute(path)
        assert (lost.status, lost.repeated) == ("unknown", True)
    assert "new key" in lost.error.hint
    assert list(path.parent.iterdir()) == [path]


def test_of_many_racing_connections_one_owns_each_key(path):
    def claim(number):
        ledger = SQLiteLedger(path)
        return ledger, ledger.claim(f"key {number // 8}", "print", str(number)).kind

    with ThreadPoolExecutor(8) as pool:
        kinds = [kind for _, kind in list(pool.map(claim, range(24)))]
    assert (kinds.count("owner"), kinds.count("waiter")) == (3, 21)


def test_a_ledger_that_has_gone_is_not_made_anew(path):
    ledger = SQLiteLedger(path)
    run = lambda key: kaji_nb.execute(as_tool(path.unlink), {}, principal="sales", key=key, ledger=ledger)  # noqa: E731
    assert run("a").status == "unknown"
    with pytest.raises(KajiError) as caught:
        run("b")
    assert (caught.value.code, list(path.parent.iterdir())) == ("LEDGER_UNAVAILABLE", [])


@pytest.mark.parametrize(
    ("statement", "says"),
    [
        ("PRAGMA user_version = 7", "format 7.*Upgrade"),
        ("PRAGMA application_id = 0", "another kind of database"),
    ],
)
def test_a_newer_format_or_a_foreign_database_is_refused_untouched(path, statement, says):
    SQLiteLedger(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)
    before = path.read_bytes()
    with pytest.raises(KajiError, match=says):
        SQLiteLedger(path)
    assert path.read_bytes() == before


def test_a_path_that_cannot_be_a_ledger_is_explained(path):
    path.write_text("some notes " * 100)
    for bad in (path, path.parent / "missing" / "x.db", ":memory:"):
        with pytest.raises(KajiError, match=r"cannot be used|needs a file"):
            SQLiteLedger(bad)
