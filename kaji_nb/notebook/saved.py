"""The notebook's own file, where the front end tells its path."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Command:
    """The command line of `kaji-nb run`. It is no setting, so that no hidden file can grant trust."""

    notebook: str
    replay: str
    trust: bool


command: Command | None = None


def notebook_path(shell: Any) -> Path | None:
    if command:
        return Path(command.notebook)
    name = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    if not (isinstance(name, str) and name.lower().endswith(".ipynb")):
        return None
    # Some servers give it from their own root. A kernel starts in its notebook's folder.
    return Path(name) if Path(name).is_absolute() else Path(shell.starting_dir or ".", Path(name).name)


def has_records(path: Path | None) -> bool:
    with suppress(OSError):
        return path is not None and b'"kaji-nb/' in path.read_bytes()
    return False
