"""Where a session's time went. The pauses between its turns are left out."""

from collections.abc import Sequence
from typing import Literal

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.transcript.text import duration

Lane = Literal["model", "tool", "approval"]
LANES: tuple[Lane, ...] = ("model", "tool", "approval")
WIDTH = 1000


class Timeline:
    def __init__(self, events: Sequence[models.Event]) -> None:
        self.times: list[float] = []
        """Of each event, in seconds from the start."""
        self.turn_starts: list[int] = []
        self.spans: dict[Lane, list[tuple[float, float]]] = {lane: [] for lane in LANES}
        self._open: dict[tuple[Lane, str], float] = {}
        now, last = 0.0, None
        anchor: tuple[float, float] | None = None
        for index, event in enumerate(events):
            if last is None or event.turn_id != last.turn_id:
                self.turn_starts.append(index)
                self._end_all(now)
                anchor = None
            elif last.timestamp and event.timestamp:
                now += max(event.timestamp - last.timestamp, 0)
            if recorded := event.notes.recorded_at:  # A replay is paced as its record was.
                now = max(now, anchor[0] + recorded - anchor[1]) if anchor else now
                anchor = now, recorded
            self.times.append(now)
            if not event.parent:  # A subagent's time is that of its call.
                self._follow(event, now)
            last = event
        self._end_all(now)

    def total(self, lane: Lane) -> float:
        return sum(end - start for start, end in self._merged(lane, 0))

    def html(self) -> str:
        scale = WIDTH / (self.times[-1] or 1)
        ticks = "".join(dict.fromkeys(f"M{self.times[n] * scale:.0f} 0v1" for n in self.turn_starts[1:]))
        rows = []
        for lane in LANES:
            places = ((start * scale, end * scale) for start, end in self._merged(lane, 1 / scale))
            bars = "".join(
                f"M{left:.1f} 0H{max(right, left + 2):.1f}v1H{left:.1f}z" for left, right in places
            )
            picture = f'<path class="k-{lane}" d="{bars}"/><path class="k-ticks" d="{ticks}"/>'
            svg = (
                f'<svg viewBox="0 0 {WIDTH} 1" preserveAspectRatio="none" aria-hidden="true">{picture}</svg>'
            )
            spent = duration(self.total(lane)) if self.spans[lane] else "–"
            rows.append(f"<small>{lane}</small>{svg}<small>{spent}</small>")
        return "".join(rows)

    def _follow(self, event: models.Event, now: float) -> None:
        id = getattr(event, "tool_call_id", "")
        match event:
            case models.ReasoningStarted():
                self._end("model", "", now)
                self._open["model", ""] = now
            case ext.ResponseEnded() | models.CallRequested():
                self._end("model", "", now)
            case models.ApprovalRequested():
                self._end("tool", id, now)
                self._open["approval", id] = now
            case models.ApprovalApproved() | models.ApprovalRejected():
                self._end("approval", id, now)
            case models.CallStarted():
                self._open["tool", id] = now
            case ext.CallFinished() | models.CallCompleted() | models.CallFailed():
                self._end("tool", id, now)

    def _end(self, lane: Lane, id: str, now: float) -> None:
        if (start := self._open.pop((lane, id), None)) is not None:
            self.spans[lane].append((start, now))

    def _end_all(self, now: float) -> None:
        for lane, id in list(self._open):
            self._end(lane, id, now)

    def _merged(self, lane: Lane, gap: float) -> list[tuple[float, float]]:
        """Calls that overlap count once."""
        merged: list[tuple[float, float]] = []
        for start, end in sorted(self.spans[lane]):
            if merged and start <= merged[-1][1] + gap:
                merged[-1] = (merged[-1][0], max(merged[-1][1], end))
            else:
                merged.append((start, end))
        return merged
