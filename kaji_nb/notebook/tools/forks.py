"""What a forked process prints. Its copy of the call's output is nobody's, so it writes to a file."""

import os
import tempfile
from pathlib import Path


class ForkOutput:
    """Made in the parent just before the first fork of a call."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="kaji-nb-")
        self._file = os.fdopen(descriptor, encoding="utf-8", errors="replace", newline="")

    def write(self, text: str) -> bool:
        """In the child. False once the call has ended, which a pool's workers may outlive."""
        try:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        except OSError:
            return False
        with os.fdopen(descriptor, "ab") as file:
            file.write(text.encode(errors="replace"))
        return True

    def read(self) -> str:
        return self._file.read(2**20)

    def close(self) -> None:
        Path(self._path).unlink(missing_ok=True)
        self._file.close()
