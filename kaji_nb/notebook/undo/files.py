"""What one turn did to one file."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kaji_nb.core.files import write_whole
from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.values.snapshot import Weights


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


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
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self.path, self.before)
                return
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise NotRestored(error.strerror or str(error)) from None
        with suppress(OSError):  # A folder that holds something else by now stays.
            for folder in self.new_folders:
                folder.rmdir()
