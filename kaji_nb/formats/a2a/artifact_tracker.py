"""A task's artifacts so far, against which each update and snapshot is told as what it changes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

from kaji_nb.events import remote
from kaji_nb.events.models import Event
from kaji_nb.events.remote import Part
from kaji_nb.formats.a2a import frames

_RUN = 64
"""So many pieces of text are joined at a time, since a part takes far more memory than a token."""


class ArtifactTracker:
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
        kept = {self._closing, *map(_id, snapshot)}
        for id in [id for id in self._held if id not in kept]:
            del self._held[id]
            self._unsettled.pop(id, None)
            self._emit(remote.ArtifactUpdated(artifact_id=id, metadata={remote.DROPPED: True}))
        for artifact in snapshot:
            self.update(artifact)
        if is_final:
            self.seal()

    def update(self, update: frames.Artifact, append: bool = False) -> None:
        id, parts = _id(update), update.parts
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


def _id(artifact: frames.Artifact) -> str:
    return artifact.artifact_id or artifact.name or "artifact"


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
