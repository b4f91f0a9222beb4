"""One request to the model: its chunks, and the message that supersedes them."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.pricing import Listing, listed_cost, rounded
from kaji_nb.importers.harness import shapes
from kaji_nb.importers.harness.event_buffer import EventBuffer
from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_count, as_list, as_object, as_text

FREE_FRAMES = 20_000
BYTES_PER_FRAME = 2_000
"""An event takes a hundred times the room of a packed chunk, so in a long log neighbours share one."""
_DELTAS = {"text-delta": "text", "reasoning-delta": "reasoning", "tool-call-delta": "tool-call"}
_STOP_REASONS = {"tool-calls": "tool_calls", "max-tokens": "length"}


@dataclass
class _Attempt:
    """What has streamed, by kind of block and then by index."""

    texts: dict[str, dict[int, list[str]]] = field(default_factory=lambda: defaultdict(dict))
    calls: dict[int, tuple[int, str]] = field(default_factory=dict)
    """Each call's place among the calls, and its name."""
    usage: ext.Usage | None = None
    finish: str = ""

    def text(self, kind: str) -> str:
        return "\n\n".join(filter(None, map("".join, self.texts[kind].values())))


class Responses:
    """Follows each request from its first chunk to its message."""

    def __init__(self, out: EventBuffer, framed: bool) -> None:
        self.model = self.provider = ""
        self.requested = 0.0
        """When the request in hand was sent."""
        self._out = out
        self._framed = framed
        self._attempt: _Attempt | None = None
        self._settled: tuple[str, str] | None = None
        self._frames = float(FREE_FRAMES)
        self._held: list[str] = []
        self._held_block, self._held_at = ("", 0), 0.0

    def earn(self, size: int) -> None:
        self._frames += size / BYTES_PER_FRAME

    def name_model(self, config: Row) -> None:
        self.model = as_text(config.get("model")) or self.model
        self.provider = as_text(config.get("provider")) or self.provider

    def chunk(self, chunk: Row, at: float = 0) -> None:
        kind, index = as_text(chunk.get("type")), as_count(chunk.get("index"))
        if self._attempt and self._attempt.finish and kind not in ("usage", "finish"):
            self.retry("The response failed")
        current = self._begin()
        if kind in _DELTAS:
            piece = as_text(chunk.get("text")) or as_text(chunk.get("argumentsDelta"))
            self._piece(_DELTAS[kind], index, as_text(chunk.get("name")), piece, at)
        elif kind == "block-start" and chunk.get("blockType") == "tool-call":
            current.calls.setdefault(index, (len(current.calls), ""))
        elif kind == "block-end" and (text := as_text((block := as_object(chunk.get("block"))).get("text"))):
            current.texts[as_text(block.get("type"))][index] = [text]
        elif kind == "usage":
            current.usage = shapes.usage_of(chunk.get("usage"))
        elif kind == "finish":
            current.finish = shapes.kind_of(chunk.get("reason")) or "stop"

    def packed(self, kind: str, data: Row, at: float) -> None:
        delta, pieces = shapes.PACKED[kind]
        self.chunk({"type": delta, "index": data.get("index"), "name": data.get("name")}, at)
        texts = list(map(as_text, as_list(data.get(pieces))))
        gaps, index = iter(as_list(data.get("dt"))), as_count(data.get("index"))
        for number, piece in enumerate(texts):
            if self._frames < 1:
                self._piece(_DELTAS[delta], index, "", "".join(texts[number:]), at)
                break
            self._piece(_DELTAS[delta], index, "", piece, at)
            at += shapes.seconds(next(gaps, 0)) if at else 0

    def stream(self, rows: object) -> None:
        """The chunks that a message or a failed attempt carries, from version 2 on."""
        if rows and self._attempt:
            self.retry("The response failed")
        for row in map(as_object, as_list(rows)):
            # Fixtures keep these times though they drop all others.
            at = min(shapes.moment(row.get("time") or row.get("time0")), self._out.now)
            if (kind := as_text(row.get("type"))) in shapes.PACKED:
                self.packed(kind, row, at)
            else:
                self.chunk(as_object(row.get("chunk")), at)

    def message(self, data: Row, message: Row) -> None:
        self.stream(data.get("stream"))
        current, content = self._begin(), message.get("content")
        thoughts = (as_text(block.get("text")) for block in shapes.blocks(content, "reasoning"))
        finish = current.finish or ("tool-calls" if shapes.blocks(content, "tool-call") else "stop")
        text, thinking = shapes.words(content, "\n\n"), "\n\n".join(filter(None, thoughts))
        if not current.texts and (text, thinking) == self._settled:  # In a trace it may follow its call.
            text = thinking = ""
        self._settled = None
        usage = shapes.usage_of(data.get("usage")) or current.usage
        self._end("interrupted" if data.get("interrupted") else finish, usage, text, thinking)

    def settle(self) -> None:
        """A call is made, though no message has announced it."""
        if current := self._attempt:
            self._settled = current.text("text"), current.text("reasoning")
            self._end("tool-calls", current.usage, *self._settled, counts=False)

    def conclude(self, is_whole: bool) -> None:
        """The step is over. Chunks that no message has superseded are its answer, if it went well."""
        self._settled = None
        if not (current := self._attempt):
            return
        text, thinking = current.text("text"), current.text("reasoning")
        if is_whole and current.finish not in ("error", "aborted"):
            self._end(current.finish or "stop", current.usage, text, thinking)
        else:
            self._end("interrupted", current.usage, thinking=thinking, partial=text)

    def retry(self, reason: str, attempt: int = 1, delay: float = 0) -> None:
        if self._attempt:
            self._end("interrupted", self._attempt.usage)
            self._out.add(ext.RequestRetrying, at=self.requested, attempt=attempt, delay=delay, reason=reason)

    def summarised(self, data: Row) -> None:
        if usage := shapes.usage_of(data.get("usage")):
            cost = _list_price(
                as_text(data.get("provider")), as_text(data.get("model")), usage, self._out.now
            )
            self._out.add(ext.ResponseEnded, stop_reason="summary", usage=usage, cost_usd=cost)

    def _begin(self) -> _Attempt:
        if self._attempt is None:
            self._out.add(models.ReasoningStarted, at=self.requested)
            self._attempt = _Attempt()
        return self._attempt

    def _piece(self, kind: str, index: int, name: str, piece: str, at: float) -> None:
        current = self._begin()
        if kind == "tool-call":
            place, known = current.calls.get(index, (len(current.calls), ""))
            current.calls[index] = place, name or known
        elif piece:
            current.texts[kind].setdefault(index, []).append(piece)
        if not (piece and self._framed):
            return
        if (kind, index) != self._held_block:
            self._frame()
        self._held.append(piece)
        self._held_block, self._held_at = (kind, index), at
        if self._frames >= 1:
            self._frame()

    def _frame(self) -> None:
        (kind, index), delta, self._held = self._held_block, "".join(self._held), []
        if not (delta and self._attempt):
            return
        if self._frames < -FREE_FRAMES:  # Blocks are many and short. The message has their text.
            return
        self._frames -= 1
        if kind == "tool-call":
            place, name = self._attempt.calls[index]
            self._out.add(ext.ArgumentsDelta, at=self._held_at, index=place, name=name, delta=delta)
        else:
            event = models.MessageDelta if kind == "text" else ext.ThinkingDelta
            self._out.add(event, at=self._held_at, delta=delta)

    def _end(
        self,
        finish: str,
        usage: ext.Usage | None,
        text: str = "",
        thinking: str = "",
        counts: bool = True,
        partial: str = "",
    ) -> None:
        self._frame()
        self._attempt, self.requested = None, self._out.now
        if text:
            self._out.add(models.MessageCompleted, content=text)
        if counts or usage:  # Else a later message has the count, and this one would make the total unknown.
            self._out.add(
                ext.ResponseEnded,
                stop_reason=_STOP_REASONS.get(finish, finish),
                thinking=thinking or None,
                partial=partial or None,
                usage=usage,
                cost_usd=_list_price(self.provider, self.model, usage, self._out.now) if usage else None,
            )


def _list_price(provider: str, model: str, usage: ext.Usage, at: float) -> float | None:
    """A log has no prices. Listed ones depend on the day and the hour, so a request needs a time."""
    listing = _listing(provider.removesuffix("-official") or None, model) if at and model else None
    return (rounded(listed_cost(listing, usage, at)) or None) if listing else None


@lru_cache(maxsize=256)
def _listing(vendor: str | None, model: str) -> Listing | None:
    import genai_prices

    try:
        return model, genai_prices.calc_price(genai_prices.Usage(), model, provider_id=vendor).provider.id
    except LookupError:
        return None
