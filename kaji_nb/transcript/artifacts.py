"""A remote agent's blocks and their look: the task's status, its questions and its artifacts."""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from html import escape

from kaji_nb.core.text import plain, revealed
from kaji_nb.events import remote
from kaji_nb.events.extensions import IMAGE_TYPES
from kaji_nb.transcript.blocks import Block, pretty
from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.markdown import StreamedMarkdown, markdown_html
from kaji_nb.transcript.outputs import bundle_html, foldable, printed, printed_html, text_html

MAX_STATUS_LINES = 50
MAX_EMBEDDED_BYTES = 1_000_000
"""A larger file gets no link, since a link holds the bytes once more."""
MAX_MARKDOWN = 60_000
"""Characters. A longer text is cut, as a call's output is."""
_DROPPED = "dropped by the agent"
_STATES = {
    "input-required": "waits for input",
    "auth-required": "waits for authorisation",
    "canceled": "cancelled",
}


class RemoteBlock(Block):
    """A block that draws itself."""

    def html(self) -> str:
        raise NotImplementedError

    def plain(self) -> str:
        raise NotImplementedError


@dataclass(eq=False)
class TaskStatus(RemoteBlock):
    """One line, which opens to the status messages so far."""

    id: str | None = None
    state: remote.State = "submitted"
    lines: list[str] = field(default_factory=list)

    def html(self) -> str:
        body = "\n".join([f"Task {self.id}", *self.lines[-MAX_STATUS_LINES:]])
        head = f'{self._label} <span class="k-meta">{text_html(self._latest)}</span>'
        return foldable("k-aside", head, f"<p>{text_html(body)}</p>", False)

    def plain(self) -> str:
        return plain(f"[{': '.join(filter(None, [self._label, self._latest]))}]")

    @property
    def _label(self) -> str:
        return f"Task {_STATES.get(self.state, self.state)}"

    @property
    def _latest(self) -> str:
        """A question or a closing message stands in the card in full."""
        is_shown = self.state in (*remote.TERMINAL, "input-required")
        return "" if is_shown or not self.lines else self.lines[-1].rpartition("\n")[2][:200]


@dataclass(eq=False)
class Answered(RemoteBlock):
    """A question of the agent, with the user's answer."""

    question: str
    answer: str

    def html(self) -> str:
        answer = f'<blockquote class="k-prompt">{text_html(self.answer)}</blockquote>'
        return f'<div class="k-prose">{markdown_html(self.question)}</div>{answer}'

    def plain(self) -> str:
        return plain(f"{self.question}\n> {self.answer}").strip()


@dataclass(eq=False)
class ArtifactBlock(RemoteBlock):
    artifact: remote.Artifact
    is_dropped: bool = False
    _markdown: StreamedMarkdown = field(default_factory=StreamedMarkdown)
    _rendered: str = ""

    def html(self) -> str:
        artifact, data = self.artifact, self.artifact.data
        body = self._text_html(artifact.text)
        body += "" if data is None else code_html(printed(pretty(data)), "json")
        body += "".join(map(_file_html, artifact.files))
        kind = _DROPPED if self.is_dropped else "artifact"
        head = f'<b>{escape(self.title)}</b> <span class="k-meta">{kind}</span>'
        return foldable("k-call k-artifact", head, f'<div class="k-body">{body}</div>', True)

    def plain(self) -> str:
        body = f"[{_DROPPED}]" if self.is_dropped else printed(parts_text(self.artifact.parts))
        return f"▸ {self.title}\n{body}".rstrip("\n")

    @property
    def title(self) -> str:
        return revealed((self.artifact.name or self.artifact.id)[:200])

    def _text_html(self, text: str) -> str:
        """Agents write Markdown and call it plain text, so only a file name or a type says otherwise."""
        kind = next((part.media_type for part in self.artifact.parts if part.text), None) or "text/plain"
        is_file = re.search(r"\.(?!md$|markdown$)\w{1,5}$", self.artifact.name)
        if not 0 < len(text) <= MAX_MARKDOWN or not (
            kind.startswith("text/markdown") or (kind.startswith("text/plain") and not is_file)
        ):
            return printed_html(text)
        if not text.startswith(self._rendered):
            self._markdown = StreamedMarkdown()
        self._rendered = text
        return f'<div class="k-rich k-prose">{"".join(self._markdown.update(text))}</div>'


class RemoteBlocks:
    """Folds the remote events of one turn. `add` puts a new block into the transcript."""

    def __init__(self, add: Callable[[Block], object]) -> None:
        self._add = add
        self._status: TaskStatus | None = None
        self._artifacts: dict[str, ArtifactBlock] = {}

    def apply(self, event: remote.RemoteEvent) -> list[Block]:
        """The older blocks that it changed."""
        match event:
            case remote.TaskUpdated(task_id=None):
                pass
            case remote.TaskUpdated() | remote.TaskProgressed():
                task_id = getattr(event, "task_id", None)
                if self._status is None or (task_id and self._status.id not in (None, task_id)):
                    self._status = TaskStatus()
                    self._add(self._status)
                self._status.id, self._status.state = task_id or self._status.id, event.state
                self._status.lines += filter(None, [printed(parts_text(event.parts))])
                return [self._status]
            case remote.TaskAnswered():
                self._add(Answered(event.question, event.answer))
            case remote.ArtifactEvent(artifact_id=id):
                if id not in self._artifacts:
                    self._artifacts[id] = ArtifactBlock(remote.Artifact(id))
                    self._add(self._artifacts[id])
                self._artifacts[id].artifact.apply(event)
                self._artifacts[id].is_dropped = event.notes.dropped
                return [self._artifacts[id]]
        return []


def parts_text(parts: Iterable[remote.Part]) -> str:
    """Text as it is, so that pieces can follow each other, and then a line for data and each file."""
    held = remote.Artifact("file", parts=list(parts))
    text, data = held.text, held.data
    lines = [*([] if data is None else [pretty(data)]), *(f"{f.name} ({_about(f)})" for f in held.files)]
    return "\n".join([*filter(None, [text.rstrip("\n")]), *lines, ""]) if lines else text


def _about(file: remote.File) -> str:
    where = f"not fetched: {file.url:.2000}" if file.content is None else f"{len(file.content):,} bytes"
    return ", ".join(filter(None, [file.media_type, where]))


def _file_html(file: remote.File) -> str:
    name, picture, about = escape(file.name), "", _about(file)
    if file.content is None:
        if re.match(r"https?://", file.url or "", re.IGNORECASE):
            name = f'<a href="{escape(file.url or "")}" target="_blank" rel="noopener noreferrer">{name}</a>'
    elif len(file.content) > MAX_EMBEDDED_BYTES:
        about += "; save it from the turn's artifacts"
    else:
        encoded = base64.b64encode(file.content).decode()
        # Of any other type, a browser might run what it should only save.
        name = f'<a download="{name}" href="data:application/octet-stream;base64,{encoded}">Save {name}</a>'
        if file.media_type in IMAGE_TYPES:
            picture = bundle_html({file.media_type: encoded, "text/plain": file.name})
    return f'{picture}<p class="k-remark">{name} <span class="k-meta">{escape(revealed(about))}</span></p>'
