"""What the user has asked for, checked before anything is sent."""

import keyword
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import redact
from kaji_nb.core.text import well_formed
from kaji_nb.formats.records import Key
from kaji_nb.replay.noise import steady
from kaji_nb.runtime.provider import Provider
from kaji_nb.runtime.typed import AnswerType

LAST_ERROR = "the last error"


@dataclass(frozen=True)
class TurnOptions:
    prompt: str
    model: str | Provider | None = None
    session: str | None = None
    allow: str | Sequence[str] = ()
    no_tools: bool = False
    max_steps: int | None = None
    budget: float | None = None
    variables: Sequence[str] = ()
    files: Sequence[str] = ()
    into: str | None = None
    type: Any = None
    cell: bool = False
    live: bool = False
    dry_run: bool = False
    fix: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise usage("There is no prompt", "Write it below %%kaji, or after %kaji on the same line.")
        if self.into is not None and (not str(self.into).isidentifier() or keyword.iskeyword(self.into)):
            raise usage(f"{self.into!r} cannot be a variable's name", "Write --into NAME.")
        if self.cell and self.type is not None:
            raise usage("--cell asks for code, and --type for data", "Use one of the two.")

    def key(self, session: str) -> Key:
        attachments = (*self.variables, *self.files, *([LAST_ERROR] if self.fix else []))
        return Key(session, redact(well_formed(self.prompt)), attachments, self._type_name, self.cell)

    def answer_type(self, namespace: dict[str, Any]) -> AnswerType | None:
        if not isinstance(self.type, str):
            return None if self.type is None else AnswerType(self.type)
        familiar = {name: getattr(typing, name) for name in typing.__all__}
        try:
            kind = eval(self.type, {**familiar, **namespace})
        except Exception as error:
            message = f"The type {self.type} cannot be evaluated: {error}"
            raise usage(
                message, 'Define or import it first, and put it in quotes: --type "list[Invoice]".'
            ) from None
        return AnswerType(kind)

    @property
    def _type_name(self) -> str:
        if self.type is None or isinstance(self.type, str):
            return self.type or ""
        name = self.type.__name__ if isinstance(self.type, type) else repr(self.type)
        return steady(name.replace("__main__.", "").replace("typing.", ""))
