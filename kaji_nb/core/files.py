"""The user's private data folder, and files that are read and written whole."""

import errno
import os
import re
import stat
import sys
import tempfile
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_data_path

from kaji_nb.core.decoding import decode_json
from kaji_nb.core.errors import KajiError, usage

MAX_BYTES = 2**30
DRAFT_GRACE = 0.5
"""Seconds that a draft may be unlocked, just before it takes its file's place."""
_REFUSED = (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT)


def data_folder() -> Path:
    return Path(os.environ.get("KAJI_DATA_DIR") or user_data_path("kaji-nb", appauthor=False)).expanduser()


def write_whole(path: Path, content: str | bytes, mode: int = 0o666, *, sync: bool = True) -> None:
    """The file is either old or new. An old one keeps its permissions, and its owner where we may set one.

    A pipe, a device and a file that cannot be replaced, such as a bind mount, are written into.
    """
    data = content.encode(errors="replace") if isinstance(content, str) else content
    old = _status(path)
    if old and not stat.S_ISREG(old.st_mode):
        path.write_bytes(data)
        return
    path = path.resolve()
    if sync:  # A cache is written too often to search its folder each time.
        _remove_stale_drafts(path.parent)
    try:
        _replace(path, data, stat.S_IMODE(old.st_mode) if old else mode, old, sync)
    except OSError as error:
        if not (old and error.errno in _REFUSED):
            raise
        _overwrite(path, data)


def save(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    with _explaining(path):
        write_whole(path, content, mode)


def check_writable(path: Path) -> None:
    """Raise now what `save` would raise later, as far as that can be known."""
    with _explaining(path):
        if (old := _status(path)) and stat.S_ISDIR(old.st_mode):
            raise OSError("it is a folder")
        if not (old and os.access(path, os.W_OK)):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


def read_text(path: Path) -> str:
    with reading(path) as file:
        return decode_json(file.read())


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.stat().st_size > MAX_BYTES:
            message = f"{path.name} is over the limit of {MAX_BYTES >> 20:,} MB"
            raise KajiError("INVALID_LOG", message, hint="Split it, or start a new one.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror or error}"
        raise usage(message, "Check the path.") from None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _replace(path: Path, data: bytes, mode: int, old: os.stat_result | None, sync: bool) -> None:
    draft = path.with_name(f".kaji-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(OSError):  # Some network drives have no locks, and no modes.
                _lock(file.fileno())
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if old:
            with suppress(OSError, AttributeError):
                os.chown(draft, old.st_uid, old.st_gid)
            with suppress(OSError):
                draft.chmod(mode)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _overwrite(path: Path, data: bytes) -> None:
    """The file grows first, so that a full disk leaves it as it was."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data[size:])
    except OSError:
        os.truncate(path, size)
        raise
    with path.open("rb+") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _remove_stale_drafts(folder: Path) -> None:
    """A killed writer leaves its draft. A living one holds a lock on it, or has only just let go."""
    for draft in folder.glob(f".kaji-{'[0-9a-f]' * 12}.tmp"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > DRAFT_GRACE:
                with draft.open("rb+") as file:
                    _lock(file.fileno())
                draft.unlink()


def _lock(descriptor: int) -> None:
    if sys.platform != "win32":  # There, an open file cannot be removed anyway.
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror or error}"
        raise usage(message, "Mend that, or name another place.") from None


def as_on_disk(path: Path) -> Path:
    """A missing name stands for the one beside it that looks the same, as a screenshot's from a Mac may."""
    if os.path.lexists(path) or path.parent == path:
        return path
    folder = as_on_disk(path.parent)
    try:
        alike = [each for each in folder.iterdir() if _looks(each.name) == _looks(path.name)]
    except (OSError, ValueError):
        alike = []
    return alike[0] if len(alike) == 1 else folder / path.name


def _looks(name: str) -> str:
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name))
