"""The files under the working directory before and after one call.

Python's audit hooks tell of a write just before it happens. They miss what compiled libraries and other
programs write, so the files that the code names are read beforehand, and a listing shows the rest.
"""

import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from kaji_nb.notebook.undo.effects import quoted
from kaji_nb.notebook.undo.files import IN_USE, FileChange, digest, is_being_written, state_of
from kaji_nb.notebook.values.snapshot import Allowance, next_moment

MAX_LISTED = 2_000
MAX_NAMED = 200
MAX_READ_AHEAD = 20_000_000
MAX_LABEL = 120
NOTEBOOK = ".ipynb"
"""The page may save one at any moment."""
UNSEEN = "a compiled library or another program wrote it"

Stamp = tuple[int, int, int]

_EVENTS = frozenset({"open", "os.truncate", "os.mkdir", "os.remove", "os.rename", "shutil.rmtree"})
_WRITING = os.O_WRONLY | os.O_RDWR
_watches: list["FileWatch"] = []
_is_hooked = False


@dataclass
class Original:
    """A file as it was. Without a `status` it did not exist."""

    status: os.stat_result | None
    data: bytes | None = None
    why_not_kept: str = ""
    touched: bool = False
    taken_away: bool = False


class FileWatch:
    """Keeps what each file held before the call first wrote to it."""

    def __init__(self, texts: Iterable[str], allowance: Allowance) -> None:
        self._allowance = allowance
        self._root = Path.cwd()
        self._threads = set(threading.enumerate()) - {threading.current_thread()}
        self._originals: dict[Path, Original] = {}
        self._new_folders, self._ours = set[Path](), set[Path]()
        self._listing = Listing(self._root)
        room = Allowance(min(MAX_READ_AHEAD, allowance.size))
        names = (text for text in texts if 0 < len(text) < 500 and not text.endswith(NOTEBOOK))
        for text in sorted(names)[:MAX_NAMED]:
            with suppress(OSError, ValueError, RuntimeError):
                path = Path(text).expanduser().resolve()
                self._new_folders.update(takewhile(lambda folder: not folder.exists(), path.parents))
                self._originals[path] = self._original(path, room)
        self._named = set(self._originals)

    @contextmanager
    def listening(self) -> Iterator[None]:
        global _is_hooked
        if not _is_hooked:  # A hook can never be removed.
            _is_hooked = True
            sys.addaudithook(_audit)
        _watches.append(self)
        try:
            yield
        finally:
            _watches.remove(self)

    def finish(self) -> Iterator[FileChange]:
        """What was taken away comes last, so that undo comes to it first."""
        unseen = self._listing.differences(Listing(self._root)) - self._originals.keys() - self._ours
        changes = [
            FileChange(self._label(path), path, b"", None, [], taken_away=not path.exists(), lost=UNSEEN)
            for path in unseen
        ]
        changes += filter(None, (self._change(path, old) for path, old in self._originals.items()))
        for change in sorted(changes, key=lambda change: (change.taken_away, change.path)):
            change.moment = next_moment()
            yield change

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = Path(os.fsdecode(arguments[0]))
        if event in ("os.remove", "os.rename", "os.mkdir") and arguments[-1] != -1 and not path.is_absolute():
            return  # It is relative to an open folder, as within `rmtree`.
        path = path.resolve() if event in ("open", "os.truncate") else path.parent.resolve() / path.name
        target = Path(os.fsdecode(arguments[1])).resolve() if event == "os.rename" else None
        if _is_our_doing():
            self._ours.update(filter(None, (path, target)))
        elif threading.current_thread() in self._threads:
            return
        elif event == "os.mkdir":
            self._new_folders.update([] if path.exists() else [path])
        elif event in ("open", "os.truncate"):
            self._keep(path)
        else:
            is_folder = path.is_dir() and not path.is_symlink()
            for file in [each for each in path.rglob("*") if not each.is_dir()] if is_folder else [path]:
                self._keep(file).taken_away = True
                if target:
                    self._keep(moved := target / file.relative_to(path))
                    self._new_folders.update(takewhile(lambda folder: not folder.exists(), moved.parents))

    def _keep(self, path: Path) -> Original:
        old = self._originals.get(path)
        if not old or (old.why_not_kept and not old.touched and _stamp(_status(path)) == _stamp(old.status)):
            old = self._originals[path] = self._original(path, self._allowance)
        old.touched = True
        return old

    def _original(self, path: Path, allowance: Allowance) -> Original:
        if not (status := _status(path)):
            return Original(None)
        if not path.is_relative_to(self._root):
            return Original(status, b"", "it is outside the working directory")
        if not stat.S_ISREG(status.st_mode):
            return Original(status, b"", "it is no plain file")
        if refusal := IN_USE if is_being_written(path) else allowance.refusal(status.st_size):
            return Original(status, b"", refusal if allowance is self._allowance else UNSEEN)
        try:
            return Original(status, path.read_bytes())
        except OSError as error:
            return Original(status, b"", error.strerror or str(error))

    def _change(self, path: Path, old: Original) -> FileChange | None:
        now = _status(path)
        if not (old.status or now) or any(stat.S_ISDIR(each.st_mode) for each in (old.status, now) if each):
            return None
        taken_away = bool(old.status) and (old.taken_away or not now)
        is_same = _stamp(now) == _stamp(old.status)
        # The clock may not have moved since the last write.
        if is_same and (old.why_not_kept or not old.touched or state_of(path) == digest(old.data)):
            return None
        is_inside = path.is_relative_to(self._root)
        if not (is_inside or taken_away) or (is_inside and not self._is_users(path)):
            return None
        folders = list(takewhile(self._new_folders.__contains__, path.parents))
        mode = stat.S_IMODE(old.status.st_mode) if old.status else 0o666
        change = FileChange(self._label(path), path, old.data, state_of(path), folders, mode, taken_away)
        if reason := old.why_not_kept or (IN_USE if is_being_written(path) else ""):
            change.lose(reason)
        return change

    def _is_users(self, path: Path) -> bool:
        """Libraries keep their caches in hidden folders. A file there counts only if the code names it."""
        folders = path.relative_to(self._root).parts[:-1]
        return path not in self._ours and (path in self._named or not any(map(_is_hidden, folders)))

    def _label(self, path: Path) -> str:
        name = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        return quoted(name.as_posix(), MAX_LABEL)


class Listing:
    """The files nearest to a folder's top, with their sizes and times."""

    def __init__(self, root: Path) -> None:
        self._stamps: dict[str, Stamp | None] = {}
        self._whole = set[str]()
        """The folders of which every entry is listed."""
        folders = deque([str(root)])
        while folders and (room := MAX_LISTED - len(self._stamps)) > 0:
            with suppress(OSError), os.scandir(folder := folders.popleft()) as found:
                entries = list(islice(found, room))
                for entry in entries:
                    if _is_hidden(entry.name) or entry.name.endswith(NOTEBOOK):
                        continue
                    is_folder = entry.is_dir(follow_symlinks=False)
                    self._stamps[entry.path] = (
                        None if is_folder else _stamp(entry.stat(follow_symlinks=False))
                    )
                    folders += [entry.path] * is_folder
                self._whole.update([folder] * (len(entries) < room))

    def differences(self, later: "Listing") -> set[Path]:
        changed = {name for name, _ in self._stamps.items() ^ later._stamps.items()}
        files = (Path(name) for name in changed if self._stamps.get(name) or later._stamps.get(name))
        return {file for file in files if self._knows(file) and later._knows(file)}

    def _knows(self, file: Path) -> bool:
        """Whether it is there or not."""
        absent = (path for path in (file, *file.parents) if str(path) not in self._stamps)
        return str(file) in self._stamps or any(str(path.parent) in self._whole for path in absent)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _watches and (event != "open" or arguments[2] & _WRITING):
        for watch in list(_watches):
            with suppress(Exception):  # It would be raised in the user's code.
                watch.hear(event, arguments)


def _is_our_doing() -> bool:
    """Code may call `map`, and undo must never take paid answers out of a tape."""
    frame: Any = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module != __name__ and (package := module.partition(".")[0]) not in sys.stdlib_module_names:
            return package == "kaji_nb"
        frame = frame.f_back
    return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__pycache__", "site-packages", "node_modules")


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except OSError:
        return None


def _stamp(status: os.stat_result | None) -> Stamp | None:
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
