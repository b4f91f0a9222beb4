"""The notebook's own file, where the front end tells its path."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from kaji_nb.notebook.kernel.pump import cell_request

MAX_SEARCHED = 10

_RECORD = '"kaji-nb/'


@dataclass(frozen=True)
class Command:
    """The `kaji-nb` command that runs this kernel. It is no setting, so no hidden file can grant trust."""

    notebook: str
    replay: str
    trust: bool
    in_terminal: bool = False
    """It prints what a turn says, and passes questions on."""


command: Command | None = None


def notebook_path(shell: Any) -> Path | None:
    if command:
        return Path(command.notebook)
    if not (path := _opened(shell)) or path.suffix.lower() != ".ipynb":
        return None
    cell_id = cell_request(getattr(shell, "kernel", None)).cell_id
    return _renamed(path, cell_id) if cell_id else path


def tape_beside(notebook: Path) -> Path:
    return notebook.with_name(f"{notebook.stem}.kaji.jsonl")


def own_tape(shell: Any) -> Path | None:
    """The tape beside the notebook, if there is one. With jupytext, the notebook may be a script."""
    path = notebook_path(shell) or _opened(shell)
    return tape_beside(path) if path and path.suffix and os.path.isfile(tape_beside(path)) else None  # noqa: PTH113


def _opened(shell: Any) -> Path | None:
    name = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    if not (name and isinstance(name, str)):
        return None
    # Some servers give it from their own root. A kernel starts in its notebook's folder.
    return Path(name) if Path(name).is_absolute() else Path(shell.starting_dir or ".", Path(name).name)


def colab_notebook() -> dict[str, Any] | None:
    """Colab has no file, but its page gives the live notebook. It has no public call for that."""
    if "google.colab" not in sys.modules:
        return None
    with suppress(Exception):
        reply = import_module("google.colab._message").blocking_request("get_ipynb", timeout_sec=10)
        return dict(reply["ipynb"])
    return None


def has_records(shell: Any) -> bool:
    path = notebook_path(shell)
    return _holds(path, _RECORD) if path else _RECORD in json.dumps(colab_notebook())


def _renamed(path: Path, cell_id: str) -> Path:
    """A kernel hears of a new name only at a restart. Until then, the running cell's id tells the file."""
    with suppress(OSError):
        others = [] if path.exists() else [other for other in path.parent.glob("*.ipynb") if other.is_file()]
        others.sort(key=lambda other: other.stat().st_ctime_ns, reverse=True)  # Renaming sets that time.
        return next((other for other in others[:MAX_SEARCHED] if _holds(other, f'"id": "{cell_id}"')), path)
    return path


def _holds(path: Path, text: str) -> bool:
    with suppress(OSError):
        return text.encode() in path.read_bytes()
    return False
