"""The user's private data folder, and files that are read and written whole."""

import os
import shutil
from pathlib import Path

from platformdirs import user_data_path

from kaji_nb.events.errors import KajiError

MAX_BYTES = 2**30


def data_folder() -> Path:
    return Path(os.environ.get("KAJI_DATA_DIR") or user_data_path("kaji-nb", appauthor=False)).expanduser()


def write_whole(path: Path, text: str, mode: int = 0o666) -> None:
    """Whatever happens, the file is either old or new."""
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text.encode(errors="replace"))
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(path: Path, text: str) -> None:
    try:
        write_whole(path, text)
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror or error}"
        raise KajiError("INVALID_USAGE", message, hint="Nothing is lost. Name another place.") from None


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            message = f"{path.name} is over the limit of {MAX_BYTES >> 20:,} MB"
            raise KajiError("INVALID_LOG", message, hint="Split it, or start a new one.")
        data = path.read_bytes()
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror or error}"
        raise KajiError("INVALID_USAGE", message, hint="Check the path.") from None
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
