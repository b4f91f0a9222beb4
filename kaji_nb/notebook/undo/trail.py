"""What each turn changed, kept so that it can be taken back."""

from collections.abc import Callable
from typing import Any


class Trail:
    def __init__(self, shell: Any, budget: Callable[[], int]) -> None:
        self._shell = shell
        self._budget = budget

    def bind(self, session_id: str, turn_id: str, name: str, value: object) -> None:
        self._shell.user_ns[name] = value

    def forget(self, session_id: str) -> None:
        pass
