"""The pieces that a turn is shown in."""

from dataclasses import dataclass, field
from typing import Any, Literal

import jiter

from kaji_nb.events.canonical import well_formed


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


class Prose(Stream):
    pass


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


@dataclass(eq=False)
class Context(Block):
    """What went to the model beside the prompt."""

    summaries: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Raw(Block):
    """An event that has no look of its own."""

    label: str
    data: dict[str, Any]


@dataclass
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
    state: CallState = "writing"
    draft: Stream = field(default_factory=Stream)
    """The raw JSON of the arguments, as far as it has come."""
    final_arguments: dict[str, Any] | None = None
    proposed: dict[str, Any] | None = None
    """The model's arguments, if the user edited them."""
    approval: str = ""
    outputs: list[Stream | Display] = field(default_factory=list)
    result: str = ""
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
