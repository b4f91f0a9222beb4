"""One task's frames as the events of one turn. Snapshots repeat much, so only what is new comes out."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

from kaji_nb.events import remote
from kaji_nb.events.models import Event, MessageCompleted
from kaji_nb.events.remote import Part, message_text
from kaji_nb.formats.a2a import frames

_RUN = 64
"""So many pieces of text are joined at a time, since a part takes far more memory than a token."""


class TaskFold:
    """Takes a task's frames, and emits an event for each change."""

    def __init__(self, emit: Callable[[Event], object], agent: str | None = None) -> None:
        self.task_id = self.context_id = ""
        self.state: remote.State | None = None
        self.prompt: frames.Message | None = None
        self.text = ""
        """The last status message."""
        self.is_interim = False
        """The task has moved on since `text`."""
        self._emit = emit
        self._agent = agent
        self._form: object = None
        """The data of the message with which the task waits, such as the choices that it offers."""
        self._seen: set[object] = set()
        self._artifacts = _Artifacts(emit)

    @property
    def rests(self) -> bool:
        return self.state in remote.TERMINAL + remote.WAITING

    @property
    def remark(self) -> str:
        """The message that came with the present state."""
        return "" if self.is_interim else self.text

    @property
    def question(self) -> str:
        """That message as Markdown, with its data if the task waits."""
        if self._form is None:
            return self.remark
        return (
            f"{self.remark}\n\n```json\n{json.dumps(self._form, ensure_ascii=False, indent=2)}\n```".lstrip()
        )

    def take(self, frame: frames.Frame) -> None:
        self.task_id = self.task_id or frame.task_id
        self.context_id = frame.context_id or self.context_id
        match frame:
            case frames.Message() if frame.is_users:
                self.sent(frame)
            case frames.Message():
                # Inside a running task a message is a remark. Anywhere else it is the whole answer.
                state = self.state if self.state in ("submitted", "working") else "completed"
                self._status(frames.Status.model_construct(state=state, message=frame))
            case frames.StatusUpdate():
                self._status(frame.status)
            case frames.ArtifactUpdate():
                self._artifacts.update(frame.artifact, frame.append)
            case frames.Task():
                self._snapshot(frame)

    def sent(self, message: frames.Message) -> None:
        """The user's first message is the prompt, and the others are answers."""
        if not self._is_new(message):
            return
        if self.prompt is None and self.state not in remote.WAITING:
            self.prompt = message
            return
        asked = "" if self.state in remote.TERMINAL else self.question
        self._emit(remote.TaskAnswered(question=asked, answer=message_text(message.parts)))
        self.is_interim = self.is_interim or bool(asked)
        self._artifacts.unseal()
        if self.state in remote.WAITING:
            self.state = None

    def resume(self, task: frames.Task) -> None:
        """Go on with a task whose messages an earlier turn has shown."""
        self.task_id, self.context_id = task.task_id, task.context_id
        self._seen.update(_identity(m) for m in (*task.history, task.status.message) if m)
        self.take_artifacts(task)

    def take_artifacts(self, task: frames.Task) -> None:
        """A snapshot with none says nothing of them: a list of tasks, for one, leaves them out."""
        if task.artifacts:
            self._artifacts.replace_all(task.artifacts, is_final=task.status.state in remote.TERMINAL)

    def close(self) -> None:
        """Log what fragments have changed once more, whole, and then the turn's text."""
        self._artifacts.settle()
        # A task that completes with nothing else to show has given its answer on the way.
        is_all = self.state == "completed" and self._artifacts.is_empty
        is_interim = (self.is_interim or not self.rests) and not is_all
        if self.text:
            metadata = {remote.INTERIM: True} if is_interim else {}
            self._emit(MessageCompleted(content=self.text, metadata=metadata))

    def _snapshot(self, task: frames.Task) -> None:
        current = task.status.message and _identity(task.status.message)
        is_over = self.state in remote.TERMINAL
        for message in task.history:
            if message.is_users:
                self.sent(message)
            elif _identity(message) != current and not is_over and self._is_new(message):
                self.text, self.is_interim = message_text(message.parts) or self.text, False
                self._emit(remote.TaskProgressed(state=self.state or "unknown", parts=message.parts))
        self._status(task.status)
        self.take_artifacts(task)

    def _status(self, status: frames.Status) -> None:
        if self.state in remote.TERMINAL and status.state not in remote.TERMINAL:
            return  # A second stream may lag behind.
        message = status.message if status.message and not status.message.is_users else None
        is_new = message is not None and self._is_new(message)
        parts = message.parts if message else ()
        if message and status.state in remote.TERMINAL and (is_new or status.state != self.state):
            if made := tuple(part for part in parts if part.text is None):
                self._artifacts.add_closing(message.message_id or "message", made)
            self._report(status.state, tuple(part for part in parts if part.text is not None))
        elif is_new or status.state != self.state or (message_text(parts) or self.text) != self.text:
            self._report(status.state, parts)

    def _report(self, state: remote.State, parts: tuple[Part, ...]) -> None:
        self._form = remote.Artifact("", parts=list(parts)).data if state in remote.WAITING else None
        if text := message_text(parts):
            self.text, self.is_interim = text, False
        elif state != self.state:
            self.is_interim = True
        if state == self.state:
            self._emit(remote.TaskProgressed(state=state, parts=parts))
            return
        self.state = state
        if state in remote.TERMINAL:
            self._artifacts.seal()
        self._emit(
            remote.TaskUpdated(
                state=state,
                parts=parts,
                agent=self._agent,
                task_id=self.task_id or None,
                context_id=self.context_id or None,
            )
        )

    def _is_new(self, message: frames.Message) -> bool:
        before = len(self._seen)
        self._seen.add(_identity(message))
        return len(self._seen) > before


def _identity(message: frames.Message) -> object:
    """Some agents give all their messages one id, or none."""
    if message.is_users and message.message_id:
        return message.message_id
    return hash((message.message_id, message.is_users, message_text(message.parts) or repr(message.parts)))


class _Artifacts:
    """A task's artifacts so far, against which each update and snapshot is told as what it changes."""

    def __init__(self, emit: Callable[[Event], object]) -> None:
        self._emit = emit
        self._held: dict[str, remote.Artifact] = {}
        self._unsettled: dict[str, int] = {}
        """How many fragments have changed each."""
        self._sealed: Collection[str] = ()
        self._closing = ""

    @property
    def is_empty(self) -> bool:
        return not self._held

    def seal(self) -> None:
        """The task is over. What still comes for these artifacts is from a second stream, which lags."""
        self._sealed = set(self._held)
        for id in self._unsettled:
            self._held[id].parts = list(_joined(self._held[id].parts))

    def unseal(self) -> None:
        self._sealed = ()

    def add_closing(self, id: str, parts: tuple[Part, ...]) -> None:
        """The data and files of the closing message, which no snapshot lists."""
        self._closing = id
        self.update(frames.Artifact.model_construct(artifact_id=id, name="message", parts=parts))

    def replace_all(self, snapshot: Sequence[frames.Artifact], is_final: bool) -> None:
        if self._sealed and not is_final:
            return
        self.unseal()
        kept = {self._closing, *(artifact.key for artifact in snapshot)}
        for id in [id for id in self._held if id not in kept]:
            del self._held[id]
            self._unsettled.pop(id, None)
            self._emit(remote.ArtifactUpdated(artifact_id=id, metadata={remote.DROPPED: True}))
        for artifact in snapshot:
            self.update(artifact)
        if is_final:
            self.seal()

    def update(self, update: frames.Artifact, append: bool = False) -> None:
        id, parts = update.key, update.parts
        if id in self._sealed:
            return
        known = self._held.get(id)
        if known is None:
            self._held[id] = remote.Artifact(id, update.name, list(parts))
            self._emit(_whole(self._held[id]))
            return
        name = update.name if update.name != known.name and not (append and known.name) else ""
        if not append and (rest := _beyond(known.parts, parts)) is not None:
            append, parts = True, rest
        if parts or name or not append:
            delta = remote.ArtifactDelta(artifact_id=id, name=name or None, parts=parts, append=append)
            known.apply(delta)
            self._unsettled[id] = changes = self._unsettled.get(id, 0) + 1
            if changes % _RUN == 0:
                known.parts[-_RUN:] = _joined(known.parts[-_RUN:])
            self._emit(delta)

    def settle(self) -> None:
        """Log what fragments have changed once more, whole."""
        for id in self._unsettled:
            self._emit(_whole(self._held[id]))


def _whole(artifact: remote.Artifact) -> remote.ArtifactUpdated:
    return remote.ArtifactUpdated(
        artifact_id=artifact.id, name=artifact.name or None, parts=_joined(artifact.parts)
    )


def _joined(parts: Iterable[Part]) -> tuple[Part, ...]:
    joined: list[Part] = []
    for is_text, run in groupby(parts, lambda part: part.text is not None):
        first, *rest = run
        if is_text and rest:
            joined.append(first.model_copy(update={"text": "".join(p.text or "" for p in (first, *rest))}))
        else:
            joined += [first, *rest]
    return tuple(joined)


def _beyond(old: Iterable[Part], new: Iterable[Part]) -> tuple[Part, ...] | None:
    """What `new` adds to `old`, however their text is cut. None if it does not start with it."""
    old, new = _joined(old), _joined(new)
    if new[: len(old)] == old:
        return new[len(old) :]
    last = len(old) - 1
    if len(new) <= last or new[:last] != old[:last]:
        return None
    start, text = old[last].text, new[last].text
    return (
        (Part(text=text[len(start) :]), *new[last + 1 :])
        if start and text and text.startswith(start)
        else None
    )
