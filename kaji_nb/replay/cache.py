"""A private copy of a notebook's records, for when a failed Run All or stripped outputs lose them."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from kaji_nb.core.files import data_folder, write_whole

MAX_BYTES = 256 * 2**20
"""For all notebooks together. The oldest entries go first."""


class Cache:
    """One file for each entry, so that a turn costs one small write, and kernels do not collide."""

    def __init__(self, notebook: Path) -> None:
        self._root = data_folder() / "records"
        self._folder = self._root / _name(str(notebook.resolve()))
        self._room = 0

    def entries(self) -> Iterator[tuple[float, dict[str, Any]]]:
        """With the time of each, oldest first."""
        for time, _, path in _files(self._folder, "*.json"):
            with suppress(OSError), path.open("rb") as lines:  # Only a journal has more than one.
                for line in lines:
                    with suppress(ValueError):
                        yield time, json.loads(line)

    def from_any_notebook(self, identity: object) -> Any:
        """The newest entry of this identity, or None."""
        for _, _, path in reversed(_files(self._root, f"*/{_name(identity)}.json")):
            with suppress(OSError, ValueError):
                return json.loads(path.read_bytes())
        return None

    def put(self, identity: object, entry: dict[str, Any]) -> bool:
        """Whether it was small enough to keep."""
        text = json.dumps(entry)
        if len(text) > MAX_BYTES // 4:
            return False
        if len(text) > self._room:
            self._make_room()
        self._room -= len(text)
        write_whole(self._file(identity), text, 0o600, sync=False)
        return True

    def journal(self, identity: object) -> Path:
        """A file to append entries to, a line for each."""
        (path := self._file(identity)).touch(0o600)
        return path

    def drop(self, identity: object) -> None:
        (self._folder / f"{_name(identity)}.json").unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, identity: object) -> Path:
        for folder in (self._root.parent, self._root, self._folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        return self._folder / f"{_name(identity)}.json"

    def _make_room(self) -> None:
        files = _files(self._root, "*/*.json")
        size = sum(size for _, size, _ in files)
        for _, freed, path in files:
            if size <= MAX_BYTES * 3 // 4:
                break
            path.unlink(missing_ok=True)
            size -= freed
        self._room = MAX_BYTES - size


def _files(folder: Path, pattern: str) -> list[tuple[float, int, Path]]:
    files = []
    with suppress(OSError):
        for path in folder.glob(pattern):
            with suppress(OSError):  # Another kernel has just removed it.
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
    return sorted(files)


def _name(identity: object) -> str:
    """JSON is spelled alike by every release, as a repr is not."""
    return hashlib.sha256(json.dumps(identity, default=astuple).encode()).hexdigest()[:32]
