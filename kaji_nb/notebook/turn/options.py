"""A turn's options, as the magic or `ask` gave them."""

from __future__ import annotations

import keyword
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import redact
from kaji_nb.core.text import short_digest, suggest, well_formed
from kaji_nb.events.models import WRITES_CELLS
from kaji_nb.formats.records import Key
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.values.namespace import all_variables
from kaji_nb.replay.noise import steady
from kaji_nb.runtime.provider import Provider
from kaji_nb.runtime.typed import AnswerType

if typing.TYPE_CHECKING:
    from kaji_nb.agent import Agent


LAST_ERROR = "the last error"


@dataclass(frozen=True)
class TurnOptions:
    """What the user has asked for, checked before anything is sent."""

    prompt: str
    agent: Any = None
    """The user's own `Agent`, or its variable's name."""
    deps: Any = None
    model: str | Provider | None = None
    session: str | None = None
    allow: str | Sequence[str] = ()
    no_tools: bool = False
    max_steps: int | None = None
    budget: float | None = None
    variables: Sequence[str] = ()
    files: Sequence[str] = ()
    encoding: str | None = None
    into: str | None = None
    type: Any = None
    cell: bool = False
    write: bool = False
    keep: bool = False
    live: bool = False
    dry_run: bool = False
    fix: bool = False
    is_assigned: bool = False
    """As in `x = %kaji …`."""

    def __post_init__(self) -> None:
        if not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise usage("There is no prompt", "Write it below %%kaji, or after %kaji on the same line.")
        if self.into is not None and (not str(self.into).isidentifier() or keyword.iskeyword(self.into)):
            raise usage(f"{self.into!r} cannot be a variable's name", "Write --into NAME.")
        if self.cell and self.type is not None:
            raise usage("--cell asks for code, and --type for data", "Use one of the two.")
        if self.write and (self.cell or self.no_tools):
            raise usage("--write needs tools, which --cell and --no-tools rule out", "Use one of the two.")
        if self.write and self.agent is not None:
            raise usage("--write adds tools, and --agent runs only its own", "Use one of the two.")
        if self.keep and self.cell:
            raise usage("--cell runs nothing, so --keep has no code to keep", "Use one of the two.")
        if self.deps is not None and self.agent is None:
            raise usage("`deps` is for the tools of an agent of your own", "Give `agent` too.")

    @property
    def takes_value(self) -> bool:
        return bool(self.into or self.cell or self.is_assigned or self.type is not None)

    @property
    def named_model(self) -> str:
        return self.model if isinstance(self.model, str) else ""

    def own_agent(self, kernel: KernelState) -> tuple[str, Agent]:
        """With the name by which its turns are told from others'."""
        from kaji_nb.agent import Agent

        held = {
            name: value
            for name, value in all_variables(kernel.shell).items()
            if issubclass(type(value), Agent)
        }
        if isinstance(self.agent, Agent):
            names = (name for name, value in held.items() if value is self.agent and not name.startswith("_"))
            return next(names, f"agent {short_digest(self.agent._runtime.system)}"), self.agent
        if not isinstance(self.agent, str):
            raise usage(f"`agent` cannot be a {type(self.agent).__name__}", "Give a kaji_nb.Agent.")
        if self.agent not in held:
            hint = (
                suggest(self.agent, held) if held else f"Make one first: {self.agent} = kaji_nb.Agent(...)."
            )
            raise usage(f"No variable named {self.agent} holds an Agent", hint)
        return self.agent, held[self.agent]

    def key(self, session: str) -> Key:
        attachments = (*self.variables, *self.files, *[LAST_ERROR] * self.fix, *[WRITES_CELLS] * self.write)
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
