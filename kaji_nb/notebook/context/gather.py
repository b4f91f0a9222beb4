"""What is new in the notebook since a session's last turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kaji_nb.events.extensions import ContextAttached
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.variables import describe_variables


@dataclass(frozen=True)
class Gathered:
    event: ContextAttached | None
    commit: Callable[[], None]


class Context:
    def __init__(self, shell: Any, activity: Activity) -> None:
        self.shell = shell

    def gather(
        self,
        session: str,
        prompt: str,
        *,
        share: Literal["all", "schema", "none"],
        limit: int,
        markdown: Sequence[str] = (),
        brief: bool = False,
    ) -> Gathered:
        text = "" if share == "none" else describe_variables(self.shell, limit)
        return Gathered(ContextAttached(text=text, summary="variables") if text else None, lambda: None)

    def forget(self, session: str) -> None:
        pass
