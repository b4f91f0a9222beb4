"""The pieces that a turn is shown in."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import jiter

from kaji_nb.core.text import well_formed
from kaji_nb.events.extensions import IMAGE_TYPES

_PICTURES = (*IMAGE_TYPES, "image/svg+xml")
_OBJECTS = re.compile(r"\s*(\[\s*)?\{")
_VALUE = re.compile(r"\s*[{\[]")
# Vendors take only an object, so a value of any other type is asked for as its one field.
_WRAPPER = re.compile(r'\s*\{\s*"value"\s*:\s*')

_CODE_ARGUMENTS = {"code": "python", "command": "bash", "sql": "sql"}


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

    def shown(self) -> tuple[str, bool]:
        """What to show of it, and whether that is JSON, which Markdown would run into one paragraph."""
        text = self.text
        if not (_VALUE if self.is_typed else _OBJECTS).match(text):
            return text, False
        if self.is_typed and not self.done:
            return text[wrapper.end() :] if (wrapper := _WRAPPER.match(text)) else text, True
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            if self.is_typed and isinstance(value, dict) and list(value) == ["value"]:
                value = value["value"]
            is_text = isinstance(value, str) and bool(value.strip())
            return well_formed(value if is_text else pretty(value)), not is_text
        return text, False


class Thinking(Stream):
    """The reasoning that a model shows."""


@dataclass(eq=False)
class Note(Block):
    text: str
    tone: Literal["info", "warning", "error"] = "info"


@dataclass(eq=False)
class Retry(Block):
    """A request that is sent again at the time `due`."""

    reason: str
    due: float


@dataclass(eq=False)
class Collapsed(Block):
    """Text that is folded away under its label."""

    label: str
    text: str
    detail: str = ""


class Compaction(Collapsed):
    """The point from which the model had a summary in place of what came before."""


@dataclass(eq=False)
class Prompt(Block):
    """What a subagent was asked, or what the user added while the turn ran."""

    text: str


class InnerTurn(Protocol):
    """The part of a transcript that a nested block shows."""

    prompt: str
    blocks: list[Block]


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
    json: str


@dataclass(eq=False)
class Display:
    """A rich output of a call."""

    bundle: dict[str, Any]
    picture: str = ""
    """Its place in the turn, by which a record finds its picture in the saved notebook."""

    @property
    def picture_type(self) -> str:
        return next(
            (kind for kind in _PICTURES if isinstance(data := self.bundle.get(kind), str) and data), ""
        )

    @property
    def is_document(self) -> bool:
        """Such as a table."""
        return not self.picture_type and any(
            f"text/{kind}" in self.bundle for kind in ("html", "markdown", "latex")
        )


CallState = Literal["writing", "queued", "asking", "running", "done", "failed", "refused", "stopped"]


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
    files: tuple[str, ...] = ()
    """Those that it wrote."""
    repeated: str = ""
    """Its whole result, if that repeats its outputs for the model."""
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


@dataclass(frozen=True)
class ToolLook:
    """What a tool's arguments mean. A log is drawn without its tools, so this goes by the tool's name."""

    title: str = "path"
    """The argument that reads well in the call's heading."""
    cell: str = ""
    """The argument that can be kept as a cell."""
    source: str = ""
    """The argument that it writes to a cell."""
    shows_result: bool = False
    """Its result is short, and belongs in the heading."""
    only_looks: bool = False
    """A call that failed has done nothing that is worth keeping."""


_BUILT_IN = {
    "run_python": ToolLook(title="title", cell="code"),
    "ask_user": ToolLook(title="question", shows_result=True),
    "run_sql": ToolLook(title="connection", only_looks=True),
    "inspect_variable": ToolLook(title="name"),
    "insert_cell": ToolLook(title="source", source="source"),
    "edit_cell": ToolLook(title="source", source="source"),
    "delete_cell": ToolLook(title="cell"),
    "run_cell": ToolLook(title="cell"),
}


def look_of(tool: str) -> ToolLook:
    return _BUILT_IN.get(tool, ToolLook())


def code_argument(arguments: dict[str, Any]) -> tuple[str, str] | None:
    """The name and language of the argument that reads best as code, if there is one."""
    if "connection" in arguments and isinstance(arguments.get("query"), str):  # Else it may be a search.
        return "query", "sql"
    found = (item for item in _CODE_ARGUMENTS.items() if isinstance(arguments.get(item[0]), str))
    return next(found, None)


def pretty(value: object) -> str:
    """JSON on one line if it fits."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 88 else json.dumps(value, ensure_ascii=False, indent=2)
