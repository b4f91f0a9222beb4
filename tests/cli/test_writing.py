"""Files and output under a full disk, a refused rename and a signal."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from kaji_nb import KajiError
from kaji_nb.cli import main
from kaji_nb.core import files
from tests.importers.kit import sample

resource = pytest.importorskip("resource")


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def mounted(tmp_path, monkeypatch):
    """A file that cannot be replaced, as a bind mount cannot."""

    def refuse(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", refuse)
    (path := tmp_path / "a").write_text("the old text")
    return path


@pytest.mark.parametrize("text", ["new", "a new and longer text"])
def test_where_a_rename_is_refused_the_file_is_written_in_place(mounted, text):
    files.save(mounted, text)
    assert mounted.read_text() == text and list(mounted.parent.iterdir()) == [mounted]


def test_a_full_disk_leaves_a_file_that_is_written_in_place_as_it_was(mounted):
    with room_for(100), pytest.raises(OSError, match="too large"):
        files._overwrite(mounted, b"x" * 200)
    assert mounted.read_text() == "the old text"


def test_a_pipe_is_written_into_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    files.check_writable(pipe)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        files.save(pipe, "text")
    assert read.result() == "text" and pipe.is_fifo()


@pytest.mark.parametrize(("name", "said"), [(".", "folder"), ("no/a", "No such"), ("loop", "symbolic")])
def test_a_bad_target_is_known_beforehand(tmp_path, name, said):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(KajiError, match=said):
        files.check_writable(tmp_path / name)
    with pytest.raises(KajiError, match="cannot be written"):
        files.save(tmp_path / name, "text")


def test_a_write_removes_the_drafts_of_killed_writers_only(tmp_path):
    names = [".kaji-0123456789ab.tmp", ".kaji-ba9876543210.tmp", ".kaji-notes.tmp"]
    for name in names:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    with (tmp_path / names[1]).open("ab") as living:
        files._lock(living.fileno())
        files.save(tmp_path / "a", "text")
    assert sorted(path.name for path in tmp_path.iterdir()) == [*names[1:], "a"]


def test_sigterm_during_a_write_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert main(["init", str(tmp_path)]) == 143
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_init_on_a_full_disk_leaves_no_half_tutorial(tmp_path, capsys):
    with room_for(100):
        assert main(["init", str(tmp_path)]) == 1
    assert main(["init", str(tmp_path)]) == 0
    assert "kept" not in capsys.readouterr().out


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_does_not_fit_fails_with_one_line(tmp_path, unbuffered):
    (log := tmp_path / "log").write_bytes(sample().data)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    code = f"from kaji_nb.cli import main; {limit}; raise SystemExit(main())"
    command = [sys.executable, "-B", "-c", code, "replay", log, "--format", "html"]
    with (tmp_path / "out").open("w") as out:
        env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        run = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, env=env)
    [line] = run.stderr.splitlines()
    assert run.returncode == 1 and "The output is incomplete" in line
