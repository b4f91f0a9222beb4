"""Text on its way into the log, cut to size and with no secret in it: a stream, or what a tool gives."""

import asyncio
import base64
import threading
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import protect_environment, redact, undecided
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import cut_middle, well_formed
from kaji_nb.events.canonical import canonical
from kaji_nb.events.extensions import OutputCleared, OutputDelta, OutputDisplayed
from kaji_nb.events.models import ToolEvent
from kaji_nb.runtime.gate import Gate

MAX_BYTES = 4096
INTERVAL = 0.025


class Fragments:
    """Passes text on once `MAX_BYTES` have gathered or `INTERVAL` has passed. For the loop's thread."""

    def __init__(self, emit: Callable[[str], object]) -> None:
        self._emit = emit
        self._pieces: list[str] = []
        self._waiting = 0
        self._whole: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._whole.append(piece)
        self._waiting += len(piece)
        if self._waiting >= MAX_BYTES:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(INTERVAL, self.flush)

    def flush(self, final: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._pieces:
            return
        text, held = settle("".join(self._pieces), final)
        self._pieces, self._waiting, self._timer = [held] if held else [], 0, None
        for part in split(text):
            self._emit(part)

    def close(self) -> str:
        """Pass on the rest, and return the whole text, with nothing masked."""
        self.flush(final=True)
        return well_formed("".join(self._whole))


def settle(text: str, final: bool) -> tuple[str, str]:
    """Split off the end that the next piece could turn into a key, or into a surrogate pair."""
    text = redact(text)
    held = 0 if final else undecided(text) or int("\ud800" <= text[-1:] <= "\udbff")
    return well_formed(text[: len(text) - held]), text[len(text) - held :]


def split(text: str) -> Iterator[str]:
    step = MAX_BYTES if text.isascii() else MAX_BYTES // 4
    return (text[start : start + step] for start in range(0, len(text), step))


STREAMED = 50_000
"""Characters that stream at full pace. Past them, the log gets a sample of `SAMPLE` each second."""
SAMPLE = 2_000


class Clip:
    """Text of any length in bounded memory: its start and its end are kept."""

    def __init__(self, limit: int, secrets: Secrets | None = None) -> None:
        self._secrets = secrets
        self._limit = limit
        self._pieces: list[str] = []
        self._size = 0
        self._missing = 0

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size > 4 * self._limit + 100_000:
            protect_environment()
            text, held = settle("".join(self._pieces), final=False)  # Keys are masked before the cut.
            if (excess := len(text) - 2 * self._limit) > 0:
                text = text[: self._limit] + text[self._limit + excess :]
                self._missing += excess
            self._pieces, self._size = [text, held], len(text) + len(held)

    def text(self, final: bool = True) -> tuple[str, str]:
        """The text, and the end that `settle` holds back."""
        text, held = settle("".join(self._pieces), final)
        if (
            self._secrets and text
        ):  # Half a secret cannot be recognised, and the code may just have loaded it.
            text = self._secrets.refresh(patient=final).mask(text)
        return cut_middle(text, self._limit, self._missing), held


class CallOutput:
    """Any thread may write. Once the call has ended, what it still writes is dropped."""

    def __init__(
        self, gate: Gate, emit: Callable[[Any], Any], tool_name: str, tool_call_id: str, secrets: Secrets
    ) -> None:
        self.gate, self.secrets = gate, secrets
        self._shown: dict[object, str | OutputDisplayed] = {}
        self._emit = emit
        self._call: dict[str, Any] = {"tool_name": tool_name, "tool_call_id": tool_call_id}
        self._loop = asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._room = STREAMED
        self._pending = Clip(STREAMED, secrets)
        self._written = False
        self._due = False
        self._closed = False

    def write(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"write() takes a str, not a {type(text).__name__}")
        with self._lock:
            if self._closed:
                return
            self._pending.add(text)
            self._written = True
            if not self._due:
                self._due = True
                delay = INTERVAL if self._room > 0 else 1
                self._loop.call_soon_threadsafe(lambda: self._loop.call_later(delay, self._flush))

    def display(self, bundle: dict[str, Any], display_id: str | None = None) -> None:
        with self._lock:
            if self._closed:
                return
            self._flush()
            self.secrets.refresh(patient=False)
            data = {k: base64.b64encode(v).decode() if isinstance(v, bytes) else v for k, v in bundle.items()}
            try:
                self._show(OutputDisplayed(**self._call, data=data, display_id=display_id))
            except KajiError as error:
                self.write(f"[An output was left out. {error}]\n")

    def clear(self) -> None:
        with self._lock:
            self._pending = Clip(max(self._room, SAMPLE), self.secrets)
            if self._shown:
                self._shown = {}
                self.log(OutputCleared)

    def log(self, kind: type[ToolEvent], **fields: Any) -> None:
        with self._lock:
            if not self._closed:
                self._emit(kind(**self._call, **fields))

    def close(self) -> None:
        with self._lock:
            if self._written:
                self._flush(final=True)
            self._mask_again()
            self._closed = True

    def _mask_again(self) -> None:
        """A secret may have come in pieces, or have been shown before the call gave it a name."""
        shown: list[str | OutputDisplayed] = []
        for kind, run in groupby(self._shown.values(), type):
            outputs = list(run)
            shown += ["".join(map(str, outputs))] if kind is str else outputs
        masked = [
            self.secrets.mask(each) if isinstance(each, str) else self.gate.masked(each) for each in shown
        ]
        if masked != shown:
            self.clear()
            for each in masked:
                self._show(each)

    def _show(self, output: str | OutputDisplayed) -> None:
        if isinstance(output, str):
            for part in split(output):
                self._emit(OutputDelta(**self._call, delta=part))
        else:
            output = self._emit(output).model_copy(update={"id": "", "timestamp": 0})
        if output:
            self._shown[getattr(output, "display_id", None) or len(self._shown)] = output

    def _flush(self, final: bool = False) -> None:
        with self._lock:
            if self._closed:
                return
            text, held = self._pending.text(final)
            self._room -= len(text)
            self._pending, self._due = Clip(max(self._room, SAMPLE), self.secrets), False
            self._pending.add(held)
            self._show(text)


def fitted(result: Any, max_bytes: int) -> Any:
    """A tool's result, in at most `max_bytes` of JSON."""
    text = result if isinstance(result, str) else canonical(result)
    limit = len(text)
    while (size := len(canonical(result).encode())) > max_bytes and limit:
        limit = int(limit * max_bytes / size * 0.98)
        result = cut_middle(text, limit)
    return result
