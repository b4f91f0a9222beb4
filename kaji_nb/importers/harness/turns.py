"""Where turns begin and end, and what the model was told in them."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.importers.harness import shapes
from kaji_nb.importers.harness.calls import Calls
from kaji_nb.importers.harness.event_buffer import EventBuffer
from kaji_nb.importers.harness.log_tree import LogNode
from kaji_nb.importers.harness.response import Responses
from kaji_nb.importers.harness.shapes import as_object, as_text

_ENDINGS: dict[str, tuple[ext.Status, str]] = {
    "completed": ("completed", ""),
    "stop": ("completed", ""),
    "aborted": ("cancelled", ""),
    "blocked": ("failed", "The turn was blocked"),
    "error": ("failed", "The turn ended in an error"),
    "max-tokens": ("exhausted", "The answer was cut off at the model's output limit."),
    "interrupted": ("interrupted", ""),
    "forked": ("interrupted", "The session was forked during this turn."),
}


class Turns:
    """A turn's first event names the model, which the log tells later. Until then its events are held."""

    def __init__(self, out: EventBuffer, node: LogNode, responses: Responses, calls: Calls) -> None:
        self.is_open = self.is_active = self.is_announced = self.is_inherited = False
        self._out, self._node, self._responses, self._calls = out, node, responses, calls
        self._prompt: str | None = None
        self._cause = ""
        self._since = 0.0
        self._held: list[Callable[[], None]] = []
        self._count = self._prompts = self._summarised = 0
        self._last_message: int | None = None
        self._endings: dict[int | None, int] = {}
        """For the sequence number of each turn's last message, how many prompts had been given by then."""

    def begin(self, announced: bool = False) -> None:
        if self.is_active or (self.is_open and self.is_announced):
            self.finish()
        if not self.is_open:
            self.is_open, self._since = True, self._out.now
        self.is_announced = announced

    def hear(self, prompt: str, steers: bool) -> None:
        # Desktop traces may leave out the bounds of turns.
        if not (self.is_open and (self.is_announced or steers)):
            self.begin()
        if self._prompt is None and not self.is_active:
            self._prompt = prompt
        else:
            self.defer(partial(self._say, prompt), self.is_active and not self._calls.open)

    def inject(self, source: str, text: str, is_cause: bool) -> None:
        if is_cause and self.is_open:
            self._cause = self._cause or text
        self.remark(ext.Annotated, label="Injected context", detail=source, text=text)

    def remark(self, kind: type[models.Event], **fields: Any) -> None:
        """What happens between turns is shown with the next."""
        self.defer(partial(self._out.add, kind, **fields), self.is_active)

    def defer(self, action: Callable[[], None], now: bool) -> None:
        if now:
            action()
        else:
            self._held.append(action)

    def note_message(self, sequence: int) -> None:
        if self.is_open:
            self._last_message = sequence

    def compact(self, summary: str, shadowed: list[Any], tokens: int) -> None:
        """A resumed session drops the turns that the summary covers to their end, and keeps the others."""
        ended = (self._endings.get(sequence, 0) for sequence in shadowed if isinstance(sequence, int))
        self._summarised = max(self._summarised, *ended, 0)

        def add() -> None:
            kept = max(self._prompts - 1 - self._summarised, 0)
            self._out.add(ext.Compacted, summary=summary, kept=kept, metadata={"tokens": tokens})

        self.defer(add, self.is_active)

    def activate(self) -> None:
        """The model, or a tool, is at work."""
        if not self.is_active:
            if not self.is_open:
                self.begin()
            self._open()
        if not self._calls.open:  # A prompt may not come between a call and its result.
            self._release()

    def end(self, reason: object) -> None:
        if not self.is_open:
            return
        kind = shapes.kind_of(reason) or "completed"
        status, remark = _ENDINGS.get(kind, ("interrupted", f"The turn ended as {kind!r}."))
        self.activate()
        self._responses.conclude(is_whole=status == "completed")
        self._calls.abandon_all()
        self._release()
        if status == "failed":
            self._fail(remark, as_object(reason))
        elif remark or (self._out.parent and status != "completed"):
            self._out.add(ext.Notice, text=remark or f"The subagent was {status}.", warning=True)
        if not self._out.parent:
            self._out.add(ext.TurnEnded, status=status)
        self._endings[self._last_message] = self._prompts
        self.is_open = self.is_active = False
        self._prompt, self._cause, self._responses.requested = None, "", 0

    def finish(self) -> None:
        """The log leaves off here. However much later its next row is, the turn took no longer."""
        now, self._out.now = self._out.now, 0
        self.end("interrupted")
        self._release()
        self._out.now = now

    def _open(self) -> None:
        out, log = self._out, self._node.log
        self.is_active, self._count = True, self._count + 1
        if not out.parent:
            identity = repr((log.id, log.created, self._count, self._prompt))
            out.turn_id = hashlib.sha256(identity.encode()).hexdigest()[:12]
        now, out.now = out.now, self._since
        self._say(self._prompt or "")
        if not self._prompt:  # A resumed model needs something in the user's place.
            cause = self._cause or "(The log has no prompt for this turn.)"
            out.add(ext.ContextAttached, text=cause, summary="in place of a prompt", trailing=True)
        self._release()
        out.now = now

    def _say(self, prompt: str) -> None:
        self._prompts += 1
        about = {"model": self._responses.model, "inherited": self.is_inherited}
        self._out.add(models.UserMessage, content=prompt, metadata=about)

    def _release(self) -> None:
        held, self._held = self._held, []
        for action in held:
            action()

    def _fail(self, remark: str, reason: dict[str, Any]) -> None:
        error = as_object(reason.get("error")) or as_object(reason.get("failure")) or reason
        said = (error.get("message"), reason.get("error"), reason.get("reason"))
        text = ": ".join([remark, *filter(None, map(as_text, said))]).rstrip(".") + "."
        if self._out.parent:
            self._out.add(ext.Notice, text=text, warning=True)
        else:
            code, detail = as_text(error.get("code")) or None, {"detail": text}
            self._out.add(models.TurnFailed, error=models.brief(text), error_code=code, metadata=detail)
