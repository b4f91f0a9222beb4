"""What one turn did to one file."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kaji_nb.core.files import write_whole
from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.values.copier import Weights

MAX_HASHED = 50_000_000
IN_USE = "it is still open"


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def state_of(path: Path) -> str | None:
    """Its digest, or for a large file its size and time. None, if there is no such file."""
    try:
        status = path.stat()
        if status.st_size > MAX_HASHED or not path.is_file() or is_being_written(path):
            return f"{status.st_size} {status.st_mtime_ns}"
        return digest(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError:
        return "unreadable"


def is_being_written(path: Path) -> bool:
    """Such a file is never read: closing it would drop this process's locks on a database."""
    if any(
        Path(f"{path}{suffix}").exists() for suffix in ("-wal", ".wal")
    ):  # A database that is open anywhere.
        return True
    with suppress(OSError, ImportError):  # Windows has neither those locks nor this list.
        import fcntl

        status = path.stat()
        for number in (int(entry.name) for entry in Path("/dev/fd").iterdir()):
            with suppress(OSError):
                is_it = os.path.samestat(os.fstat(number), status)
                if is_it and fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                    return True
    return False


@dataclass(eq=False)
class FileChange(Change):
    path: Path
    before: bytes | None
    after: str | None
    """Its `state_of` when the turn was done with it."""
    new_folders: list[Path]
    """Those that were made for it, innermost first."""
    mode: int = 0o666
    taken_away: bool = False
    """It was deleted or renamed, so another file may now hold what it held."""

    @property
    def created(self) -> bool:
        return self.before is None

    def weights(self) -> Weights:
        return {id(self): len(self.before)} if self.before else {}

    def release(self) -> None:
        self.before = self.before and b""

    def disturbed(self) -> bool:
        now = state_of(self.path)
        return not (self.reverted or now == self.after or (now is None and self.created))

    def revert(self) -> None:
        if is_being_written(self.path):
            raise NotRestored(IN_USE)
        try:
            if self.before is not None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self.path, self.before, self.mode)
                return
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise NotRestored(error.strerror or str(error)) from None
        with suppress(OSError):  # A folder that holds something else by now stays.
            for folder in self.new_folders:
                folder.rmdir()
