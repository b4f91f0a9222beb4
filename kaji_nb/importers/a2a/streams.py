"""Several streams of one task each bring every chunk. Only the first to bring one counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from kaji_nb.events.remote import Part
from kaji_nb.formats.a2a import frames


class Streams:
    """A chunk is known by its content and its place in the artifact, so one that is really repeated stays."""

    def __init__(self) -> None:
        self._ends: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """How far each stream has come, by artifact."""
        self._brought: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """How often each stream has brought each chunk."""

    def news(self, stream: str, frame: frames.Frame) -> frames.Frame | None:
        """The frame, less what another stream has brought."""
        if isinstance(frame, frames.ArtifactUpdate) and not self._is_first(stream, frame):
            return None
        if isinstance(frame, frames.Task):
            lags = False
            for artifact in frame.artifacts:
                ends, size = self._ends[artifact.key], _size(artifact.parts)
                lags |= any(end > size for other, end in ends.items() if other != stream)
                ends[stream] = size
            if lags and frame.status.state == "working":
                return frame.model_copy(update={"artifacts": ()})
        return frame

    def _is_first(self, stream: str, update: frames.ArtifactUpdate) -> bool:
        artifact, ends = update.artifact, self._ends[update.artifact.key]
        start = ends.get(stream, max(ends.values(), default=0)) if update.append else 0
        ends[stream] = start + _size(artifact.parts)
        chunk = hash((artifact.key, start, *(part.text or repr(part) for part in artifact.parts)))
        before = max((brought[chunk] for brought in self._brought.values()), default=0)
        self._brought[stream][chunk] += 1
        return self._brought[stream][chunk] > before


def _size(parts: Iterable[Part]) -> int:
    return sum(1 if part.text is None else len(part.text) for part in parts)
