"""Files that a call's code writes."""

import hashlib
import os
import threading

import pytest

from kaji_nb.events.extensions import FileChanged
from kaji_nb.notebook.undo.watch import TurnChanges
from tests.notebook.undo.bench import Bench

SETUP = "import os, pathlib, shutil, subprocess, tempfile\ndf = pd.DataFrame({'a': [1]})"


def contents(folder):
    return {p: (p.is_file() and p.read_bytes(), p.stat().st_mode) for p in folder.rglob("*")}


@pytest.fixture
def bench(folder):
    (folder / "out.csv").write_text("old")
    (folder / "data").mkdir()
    (folder / "data/.env").write_text("private")
    (folder / "data/.env").chmod(0o600)
    return Bench(SETUP)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("df.to_csv('out.csv')", "wrote `out.csv`"),
        ("df.to_csv('ou' + str('t.csv'), mode='a')", "wrote `out.csv`"),
        ("pl.DataFrame({'a': [1]}).write_csv('out.csv')", "wrote `out.csv`"),
        ("pl.DataFrame({'a': [1]}).write_parquet('new.parquet')", "wrote `new.parquet`"),
        ("os.makedirs('x/y'); pathlib.Path('x', 'y', 'z').write_text('1')", "wrote `x/y/z`"),
        ("os.remove('out.csv')", "removed `out.csv`"),
        ("os.truncate(str('out') + '.csv', 0)", "wrote `out.csv`"),
        ("os.rename('out.csv', 'in.csv')", "wrote `in.csv`; removed `out.csv`"),
        ("os.rename('data', 'moved')", "wrote `moved/.env`; removed `data/.env`"),
        ("shutil.rmtree('data')", "removed `data/.env`"),
        ("df.to_csv('draft'); os.replace('draft', 'out.csv')", "wrote `out.csv`"),
        ("tempfile.NamedTemporaryFile(dir='.').close(); pd.read_csv('out.csv'); open('out.csv', 'a')", ""),
        ("subprocess.run(['cp', 'out.csv', 'copy.csv'])", "wrote `copy.csv`"),
    ],
)
def test_it_is_shown_and_taken_back(bench, folder, code, words):
    before = contents(folder)
    assert bench.call(code) == words and not bench.not_kept
    bench.undo()
    assert contents(folder) == before


def test_several_calls_go_back_to_the_first_and_a_later_edit_is_noticed(bench, folder):
    bench.call("df.to_csv('out.csv')")
    bench.call("df.to_json('out.csv')")
    (change,) = bench.changes().values()
    assert change.disturbed() is False
    (folder / "out.csv").write_text("mine")
    assert change.disturbed()
    assert bench.take_back() == "Restored `out.csv`." and (folder / "out.csv").read_text() == "old"


def test_what_another_program_wrote_unannounced_is_named_and_left(bench, folder):
    assert bench.call("os.system('echo new > out.csv; echo 1 > data/more')") == ""
    assert "restore `data/more`, `out.csv` (a compiled library or another program" in bench.not_kept
    assert bench.take_back().startswith("Not restored: `data/more`") and (folder / "data/more").exists()


@pytest.mark.parametrize("source", ["../outside.csv", "large.csv"])
@pytest.mark.parametrize(
    "move", ["shutil.move(source, 'to')", "shutil.copy(source, 'to'); os.remove(source)"]
)
def test_the_only_copy_of_a_moved_file_is_never_removed(folder, source, move):
    (folder / source).write_text("x" * 5_000)
    bench = Bench(f"{SETUP}\nsource = {source!r}", budget=1_000)
    bench.call(move)
    assert "`to` (it may hold all that is left of" in bench.take_back()
    assert (folder / "to").read_text() == "x" * 5_000


def test_an_open_database_is_named_and_left(bench):
    bench.user("db = sqlite3.connect('shop.db'); db.execute('create table t (a)')")
    bench.call("print('shop.db'); db.execute('insert into t values (zeroblob(9999))'); db.commit()")
    assert bench.take_back().startswith("Not restored: `shop.db`")
    assert bench.names["db"].execute("select count(*) from t").fetchone() == (1,)
    bench.names["db"].close()


def test_caches_our_own_files_and_older_threads_do_not_count(bench, folder):
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and (folder / "theirs.log").write_text("1"))
    thread.start()
    bench.names.update(go=go, thread=thread)
    bench.user("from kaji_nb.core.files import write_whole; os.mkdir('.cache')")
    code = "write_whole(pathlib.Path('tape.jsonl'), 'paid'); pathlib.Path('.cache', 'fonts').touch()"
    assert "wrote" not in bench.call(f"{code}; go.set(); thread.join(); df.to_csv('../elsewhere.csv')")
    bench.take_back()
    assert all((folder / name).exists() for name in ("theirs.log", "tape.jsonl", ".cache/fonts"))


def test_a_write_that_a_replay_skipped_is_removed_or_named(bench, folder):
    (folder / "made.txt").write_text("old")
    after = hashlib.sha256(b"old").hexdigest()
    with bench.undo_history.recording(bench.turns.setdefault("t", TurnChanges())):
        for path, before in (("out.csv", "0" * 64), ("made.txt", None)):
            bench.undo_history.found_written(
                FileChanged.model_construct(path=path, before=before, after=after)
            )
    assert bench.take_back() == "Removed made.txt. Not restored: out.csv (an earlier kernel changed it)."
    assert not (folder / "made.txt").exists()


def test_a_file_that_the_code_only_reads_keeps_what_somebody_else_added(bench, folder):
    bench.names["meanwhile"] = lambda: os.system("echo more >> out.csv")
    assert bench.call("pd.read_csv('out.csv'); meanwhile()") == ""
    bench.take_back()
    assert (folder / "out.csv").read_text() == "oldmore\n"
