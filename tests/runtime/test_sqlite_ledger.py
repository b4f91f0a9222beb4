import shutil
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

import kaji_nb
from kaji_nb import KajiError, SQLiteLedger
from tests.runtime.kit import as_tool, calling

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


def execute(path, function=lambda: "ran here", key="k", **options):
    return kaji_nb.execute(
        as_tool(function), {}, principal="sales", key=key, ledger=SQLiteLedger(path), **options
    )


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
        while True:
            try:
                return ledger, ledger.claim(f"key {number // 8}", "print", str(number)).kind
            except KajiError as error:
                assert error.retryable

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


def other_program(path):
    return closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


def test_a_reader_holds_up_no_action(path):
    for key in "ab":
        execute(path, key=key)
    with other_program(path) as db:
        cursor = db.execute("SELECT * FROM claims")
        cursor.fetchone()
        assert [execute(path, key=key, timeout=3).repeated for key in "ac"] == [True, False]


def test_a_held_ledger_is_waited_for_within_the_timeout_and_freezes_no_turn(path):
    execute(path, key="old")
    with other_program(path) as db, ThreadPoolExecutor() as pool:
        db.execute("BEGIN IMMEDIATE")
        patient = pool.submit(execute, path)
        with pytest.raises(KajiError, match=r"another program holds it.*safe to try again") as caught:
            execute(path, key="hasty", timeout=0.1)
        assert caught.value.retryable and execute(path, key="old").repeated
        assert calling(as_tool(dict))[0].run("go").value == "done" and not patient.done()
        db.execute("ROLLBACK")
        assert patient.result().status == execute(path, key="hasty").status == "succeeded"


def test_an_outcome_is_recorded_once_the_ledger_is_free(path):
    SQLiteLedger(path)
    with other_program(path) as db:
        done = execute(path, lambda: db.execute("BEGIN IMMEDIATE") and "paid", timeout=0.5)
        assert (done.status, done.result) == ("succeeded", "paid")
        db.execute("ROLLBACK")
    again = execute(path)
    assert (again.status, again.result, again.repeated) == ("succeeded", "paid", True)


def test_a_copy_of_the_folder_does_not_make_a_live_run_look_dead(path, tmp_path_factory):
    probe = "import sys, kaji_nb; print(kaji_nb.SQLiteLedger(sys.argv[1]).claim('k', sys.argv[2], 'id').kind)"

    def back_up():
        shutil.copytree(path.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        with other_program(path) as db:
            (fingerprint,) = db.execute("SELECT fingerprint FROM claims").fetchone()
        return subprocess.check_output([sys.executable, "-c", probe, path, fingerprint], text=True)

    assert execute(path, back_up).result == "waiter\n"


def test_the_true_outcome_replaces_a_presumed_crash(path):
    def lose_the_lock():
        next(path.parent.glob("*.lock")).unlink()
        return execute(path).status

    first, again = execute(path, lose_the_lock), execute(path)
    assert (first.status, again.status, again.result) == ("succeeded", "succeeded", "unknown")


def test_a_large_result_reaches_the_caller_and_a_repeat_whole(path):
    rows = ["x" * 1000] * 2000
    assert execute(path, lambda: rows).result == execute(path).result == rows


def test_the_default_ledger_is_a_private_file(tmp_path, monkeypatch):
    monkeypatch.setenv("KAJI_DATA_DIR", str(tmp_path / "data"))
    kaji_nb.execute(as_tool(lambda: "paid"), {}, principal="sales", key="k")
    assert stat.S_IMODE((file := tmp_path / "data" / "ledger.db").stat().st_mode) == 0o600
    assert execute(file).result == "paid"
