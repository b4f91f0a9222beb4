"""Tab completion for the magics."""

from typing import Any


def install(shell: Any) -> None:
    pass


def uninstall(shell: Any) -> None:
    pass
