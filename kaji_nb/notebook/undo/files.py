"""Replacing a file whole or not at all, and taking that back."""

import hashlib
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.undo.kinds import Weights


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def write_atomically(path: Path, data: bytes) -> None:
    """The file keeps its permissions, and its owner where we may set one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".kaji-{os.urandom(6).hex()}.tmp")
    old = path.stat() if path.exists() else None
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            with suppress(OSError, AttributeError):
                os.chown(draft, old.st_uid, old.st_gid)
            with suppress(OSError):  # Some network drives have no modes.
                draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(eq=False)
class FileChange(Change):
    path: Path
    before: bytes | None
    after: str | None
    new_folders: list[Path]
    """Those that were made for it, innermost first."""

    @property
    def created(self) -> bool:
        return self.before is None

    def weights(self) -> Weights:
        return {id(self): len(self.before)} if self.before else {}

    def release(self) -> None:
        self.before = b""

    def disturbed(self) -> bool:
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() != self.after
        except FileNotFoundError:
            return not self.created
        except OSError:
            return True

    def revert(self) -> None:
        try:
            if self.before is not None:
                return write_atomically(self.path, self.before)
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise NotRestored(error.strerror or str(error)) from None
        with suppress(OSError):  # A folder that holds something else by now stays.
            for folder in self.new_folders:
                folder.rmdir()
        return None
