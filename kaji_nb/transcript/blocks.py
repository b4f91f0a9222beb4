"""The pieces that a turn is shown in."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import jiter

from kaji_nb.core.text import well_formed


@dataclass(eq=False)
class Block:
    key: str = field(default="", kw_only=True)
    """Stable for the length of the turn."""


@dataclass(eq=False)
class Stream(Block):
    """Text that may still be growing."""

    pieces: list[str] = field(default_factory=list)
    done: bool = False

    @property
    def text(self) -> str:
        self.pieces[:] = ["".join(self.pieces)]
        return self.pieces[0]


@dataclass(eq=False)
class Prose(Stream):
    is_typed: bool = False
    """The turn wants a value of some type, so this may be JSON."""


class Thinking(Stream):
    pass


@dataclass(eq=False)
class Note(Block):
    text: str
    tone: Literal["info", "warning", "error"] = "info"


@dataclass(eq=False)
class Retry(Block):
    reason: str
    due: float


@dataclass(eq=False)
class Aside(Block):
    """Text that is folded away under its label."""

    label: str
    text: str
    detail: str = ""


class Compaction(Aside):
    """The point from which the model had a summary in place of what came before."""


@dataclass(eq=False)
class Prompt(Block):
    """What a subagent was asked, or what the user added while the turn ran."""

    text: str


class InnerTurn(Protocol):
    """The part of a transcript that a nested block shows."""

    prompt: str
    blocks: list[Block]
    ended: float


@dataclass(eq=False)
class NestedBlock(Block):
    """What a nested call or a subagent did."""

    inner: InnerTurn
    label: str = ""
    """It has one if it stands alone, because the call that it belongs to is not in the turn."""


@dataclass(eq=False)
class Context(Block):
    """What went to the model beside the prompt."""

    summaries: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    label: str = "Context sent"


@dataclass(eq=False)
class Raw(Block):
    """An event that has no look of its own."""

    label: str
    data: dict[str, Any]


@dataclass(eq=False)
class Display:
    bundle: dict[str, Any]
    id: str | None = None
    picture: str = ""
    """Its place in the turn, by which a record finds its picture in the saved card."""


CallState = Literal["writing", "queued", "asking", "running", "done", "failed", "refused", "stopped"]

_CODE_ARGUMENTS = {"code": "python", "command": "bash", "sql": "sql"}


@dataclass(eq=False)
class Call(Block):
    name: str
    id: str = ""
    number: int = 0
    """Its place among all calls of the turn, nested ones too."""
    state: CallState = "writing"
    title: str = ""
    """The name of the argument that says best what it is for."""
    language: str = ""
    """That of its code, if not the usual one."""
    draft: Stream = field(default_factory=Stream)
    """The raw JSON of the arguments, as far as it has come."""
    final_arguments: dict[str, Any] | None = None
    proposed: dict[str, Any] | None = None
    """The model's arguments, if the user edited them."""
    approval: str = ""
    reason: str = ""
    """Why it needed approval."""
    is_previewed: bool = False
    """Its approval shows all that it changes, as a diff."""
    nest: NestedBlock | None = None
    outputs: list[Stream | Display] = field(default_factory=list)
    displays: dict[object, Display] = field(default_factory=dict)
    """Those among its outputs, by id."""
    result: str = ""
    verdict: str = ""
    """Such as "exit code 1"."""
    problem: str = ""
    changes: tuple[str, ...] = ()
    withheld: bool = False
    skipped: str | None = None
    recorded: str | None = None
    """In a replay, the recorded result, if the new one differs."""
    started: float | None = None
    ended: float | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        if self.final_arguments is not None:
            return self.final_arguments
        try:
            value = jiter.from_json(well_formed(self.draft.text).encode(), partial_mode="trailing-strings")
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}


def code_argument(arguments: dict[str, Any]) -> tuple[str, str] | None:
    """The name and language of the argument that reads best as code, if there is one."""
    found = (item for item in _CODE_ARGUMENTS.items() if isinstance(arguments.get(item[0]), str))
    return next(found, None)
