"""The user's private data folder, and files that are read and written whole."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from kaji_nb.core.decoding import decode_json
from kaji_nb.core.errors import KajiError, usage

MAX_BYTES = 2**30


def data_folder() -> Path:
    return Path(os.environ.get("KAJI_DATA_DIR") or user_data_path("kaji-nb", appauthor=False)).expanduser()


def write_whole(path: Path, content: str | bytes, mode: int = 0o666, *, sync: bool = True) -> None:
    """The file is either old or new. An old one keeps its permissions, and its owner where we may set one."""
    path = path.resolve()
    draft = path.with_name(f".kaji-{os.urandom(6).hex()}.tmp")
    old = path.stat() if path.exists() else None
    mode = stat.S_IMODE(old.st_mode) if old else mode
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if sync:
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


def save(path: Path, text: str) -> None:
    try:
        write_whole(path, text)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror or error}"
        raise usage(message, "Nothing is lost. Name another place.") from None


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            message = f"{path.name} is over the limit of {MAX_BYTES >> 20:,} MB"
            raise KajiError("INVALID_LOG", message, hint="Split it, or start a new one.")
        return decode_json(path.read_bytes())
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror or error}"
        raise usage(message, "Check the path.") from None
