"""What a remote agent reports of its task, and the artifacts that these events add up to."""

import base64
import copy
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kaji_nb.core.errors import usage
from kaji_nb.events.canonical import widened
from kaji_nb.events.models import Event, MessageCompleted, ReasoningStarted, Record

State = Literal[
    "submitted",
    "working",
    "input-required",
    "auth-required",
    "completed",
    "failed",
    "canceled",
    "rejected",
    "unknown",
]
WAITING: tuple[State, ...] = ("input-required", "auth-required")
TERMINAL: tuple[State, ...] = ("completed", "failed", "canceled", "rejected")

INTERIM = "interim"
DROPPED = "dropped"


class Part(Record):
    """Holds one of `text`, `data`, `raw` (base64) and `url`."""

    text: str | None = None
    data: Any = None
    exact_data: str | None = None
    """Its JSON text, if it has integers so large that `data` holds them as strings."""
    raw: str | None = None
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None


class RemoteEvent(Event):
    """What a remote agent reported."""


class _Status(RemoteEvent):
    state: State
    parts: tuple[Part, ...] = ()
    """The status message."""


class TaskUpdated(_Status):
    """A task is in a new state. An agent that answers with a lone message has no `task_id`."""

    type: Literal["remote.task.updated"] = "remote.task.updated"
    agent: str | None = None
    task_id: str | None = None
    context_id: str | None = None
    closing = True


class TaskProgressed(_Status):
    """One more status message in the same state."""

    type: Literal["remote.task.progressed"] = "remote.task.progressed"
    fragment = True


class TaskAnswered(RemoteEvent):
    type: Literal["remote.task.answered"] = "remote.task.answered"
    question: str
    answer: str


class ArtifactEvent(RemoteEvent):
    artifact_id: str
    name: str | None = None
    parts: tuple[Part, ...] = ()


class ArtifactUpdated(ArtifactEvent):
    """The whole of an artifact. It replaces an earlier one of the same id."""

    type: Literal["remote.artifact.updated"] = "remote.artifact.updated"
    closing = True


class ArtifactDelta(ArtifactEvent):
    """Parts that follow those of an artifact, or replace them."""

    type: Literal["remote.artifact.delta"] = "remote.artifact.delta"
    append: bool = True
    fragment = True


@dataclass(frozen=True)
class File:
    """It has either `content`, or a `url` that nothing here fetches."""

    name: str
    media_type: str | None = None
    content: bytes | None = field(default=None, repr=False)
    url: str | None = None

    def save(self, path: str | os.PathLike[str] = ".") -> Path:
        """Write it to `path`, or under its own name if that is a folder. No file is overwritten."""
        if self.content is None:
            message = f"{self.name} is only a link, to {self.url!r:.300}"
            raise usage(message, "Fetch its `url` yourself, if you trust it.")
        target = Path(path).expanduser()
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            target /= self.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.write(self.content)
        except OSError as error:
            raise usage(f"{target} cannot be written: {error.strerror}", "Give another path.") from None
        return target


@dataclass(repr=False)
class Artifact:
    """Something that a remote agent made."""

    id: str
    name: str = ""
    parts: list[Part] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if part.text)

    @property
    def data(self) -> Any:
        """A copy of its data part, a list if it has several, or None."""
        values = [widened(part.data, part.exact_data) for part in self.parts if part.data is not None]
        return copy.deepcopy(values[0] if len(values) == 1 else values or None)

    @property
    def files(self) -> list[File]:
        groups: list[list[Part]] = []
        for part in self.parts:
            if groups and _continues(groups[-1][0], part):
                groups[-1].append(part)
            elif part.raw is not None or part.url is not None:
                groups.append([part])
        return [_file(group, self.name or self.id) for group in groups]

    def apply(self, event: ArtifactEvent) -> None:
        if not (isinstance(event, ArtifactDelta) and event.append):
            self.parts = []
        self.name = event.name or self.name
        self.parts += event.parts

    def __repr__(self) -> str:
        text, data = self.text, self.data
        held = [f"{len(text):,} characters" if text else "", "" if data is None else "data"]
        contents = ", ".join(filter(None, [*held, *(file.name for file in self.files)]))
        return f"<Artifact {self.name or self.id!r}: {contents or 'empty'}>"


def artifacts(events: Iterable[Event]) -> list[Artifact]:
    found: dict[str, Artifact] = {}
    for event in events:
        if not isinstance(event, ArtifactEvent):
            continue
        if event.notes.dropped:
            found.pop(event.artifact_id, None)
        else:
            found.setdefault(event.artifact_id, Artifact(event.artifact_id)).apply(event)
    return list(found.values())


def remote_answer(events: Sequence[Event]) -> Any:
    """The latest task's data, else its closing message, else its artifacts' text. None if it made none."""
    start = max((n for n, event in enumerate(events) if isinstance(event, ReasoningStarted)), default=0)
    made = artifacts(events[start:])
    if not made:
        return None
    if data := [value for artifact in made if (value := artifact.data) is not None]:
        return data[-1]
    said = [e.content for e in events[start:] if isinstance(e, MessageCompleted) and not e.notes.interim]
    return said[-1] if said else text_of(made) or None


def text_of(made: Iterable[Artifact]) -> str:
    return "\n\n".join(filter(None, (artifact.text for artifact in made)))


def message_text(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts if part.text)


def _continues(first: Part, part: Part) -> bool:
    """A file may come in chunks, which repeat its name or have no label at all."""
    same = part.filename == first.filename if part.filename else not part.media_type
    return first.raw is not None and part.raw is not None and same


def _file(chunks: list[Part], fallback: str) -> File:
    first = chunks[0]
    content = None if first.raw is None else b"".join(base64.b64decode(chunk.raw or "") for chunk in chunks)
    # The agent chose the name, so it may lead to no other folder, and to no hidden file.
    name = re.sub(r"[^\w.() +-]", "_", re.split(r"[/\\]", first.filename or fallback)[-1])
    return File(name[-120:].strip(". ") or "file", first.media_type, content, first.url)
