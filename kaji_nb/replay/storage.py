"""The user's private data folder, and writes that leave a file either old or new."""

import os
import shutil
from pathlib import Path

from platformdirs import user_data_path


def data_folder() -> Path:
    return Path(os.environ.get("KAJI_DATA_DIR") or user_data_path("kaji-nb", appauthor=False)).expanduser()


def write_whole(path: Path, text: str, mode: int = 0o666) -> None:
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
