"""What `-v` and `-f` send along with a prompt."""

from pathlib import Path
from typing import Any

from kaji_nb.events.extensions import ContextAttached
from kaji_nb.notebook.magics.options import usage
from kaji_nb.notebook.variables import describe


def attach_variable(shell: Any, name: str, *, limit: int, values: bool = True) -> ContextAttached:
    if name not in shell.user_ns:
        raise usage(f"There is no variable {name}")
    return ContextAttached(text=f"{name}: {describe(shell.user_ns[name])}"[:limit], summary=name)


def attach_file(path: str, *, limit: int) -> ContextAttached:
    return ContextAttached(text=Path(path).read_text()[:limit], summary=Path(path).name)
