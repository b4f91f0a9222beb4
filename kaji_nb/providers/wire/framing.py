"""Bytes in, JSON events out: server-sent events, JSON Lines or one JSON document, whatever the label says."""

import json
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from kaji_nb.core.http import MAX_MESSAGE_BYTES, TOO_LARGE
from kaji_nb.providers.failures import Failure, ended_early

DONE = "[DONE]"
"""The type of the event that stands for this marker."""
_PINGS = ("ping", "keepalive", "keep-alive", "heartbeat")
_BOM = b"\xef\xbb\xbf"


class Framing:
    """Takes a reply in chunks, and emits each whole JSON object."""

    def __init__(self, emit: Callable[[dict[str, Any]], None]) -> None:
        self._emit = emit
        self._line = bytearray()
        self._pending = bytearray()
        """Lines that are not whole JSON by themselves."""
        self._prose = b""
        """Lines that are neither fields nor JSON. If nothing else comes, they show what answered."""
        self._name = b""
        self._is_document = False
        self._events = 0
        self.first: dict[str, Any] | None = None
        """The first event. If no answer follows, it shows what came in its place."""

    def feed(self, chunk: bytes) -> bool:
        """Whether it brought an event, or more of one. Comments, pings and white space are no progress."""
        events = self._events
        self._take(chunk)
        is_unfinished = self._pending or self._line[:1] not in b":\r"
        return self._events > events or bool(is_unfinished and chunk.strip())

    def _take(self, chunk: bytes) -> None:
        self._line += chunk
        if len(self._line) + len(self._pending) > MAX_MESSAGE_BYTES:
            raise Failure(TOO_LARGE, problem="oversized")
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        # A final CR may be half of a CRLF, so its line waits.
        end = max(self._line.rfind(b"\n"), self._line.rfind(b"\r", 0, -1)) + 1
        lines = bytes(self._line[:end]).splitlines()
        del self._line[:end]
        for line in lines:
            if line or self._name or self._pending:  # Else it only ends an event that has been delivered.
                self._read(line)

    def close(self) -> None:
        for line in bytes(self._line).splitlines():
            self._read(line)
        if self._pending and not self._deliver(bytes(self._pending)):
            raise ended_early()
        prose = self._prose.strip()
        if not (self.first is not None or b"data".startswith(prose) or b"event".startswith(prose)):
            raise Failure(prose.decode(errors="replace"), problem="unreadable")

    def _read(self, line: bytes) -> None:
        if self._is_document:
            self._pending += line + b"\n"
        elif line.startswith(b"data:"):
            self._data(line[5:])
        elif not line:
            if self._pending and not self._deliver(bytes(self._pending)):
                raise Failure(self._pending.decode(errors="replace"), problem="unreadable")
            self._name = b""
        elif line.startswith(b"event:"):
            self._name = line[6:].strip()
        elif line.startswith(b"error:"):
            self._name = b"error"
            self._data(line[6:])
        elif (bare := line.removeprefix(_BOM).strip()) != line:
            if bare:
                self._read(bare)
        elif line.startswith((b"{", b"[")):
            if not self._deliver(line):
                self._is_document = True
                self._pending += line + b"\n"
        elif len(self._prose) < 4000 and not line.startswith((b":", b"id:", b"retry:")):
            self._prose += line + b" "

    def _data(self, data: bytes) -> None:
        if self._pending or not self._deliver(data):
            if self._pending or data.lstrip().startswith((b"{", b"[")):
                self._pending += data + b"\n"
            elif data.lstrip().startswith(b"data:"):  # A gateway has wrapped the stream a second time.
                self._deliver(data.lstrip()[5:])
            elif self._name == b"error":
                self._emit({"type": "error", "message": data.decode(errors="replace")})

    def _deliver(self, data: bytes) -> bool:
        try:
            value = from_json(data)
        except ValueError:
            try:  # Slower, but it lets half a surrogate pair, a raw line break or a broken byte through.
                value = json.loads(data.decode(errors="replace"), strict=False)
            except RecursionError:
                raise Failure("a message nests too deep", problem="oversized") from None
            except ValueError:
                if data.strip() != DONE.encode():
                    return False
                value = {"type": DONE}
        self._pending.clear()
        for event in value if isinstance(value, list) else (value,):
            if isinstance(event, dict):
                if self.first is None:
                    self.first = event
                if self._name and "type" not in event:
                    event["type"] = self._name.decode(errors="replace")
                self._events += bool(event) and event.get("type") not in _PINGS
                self._emit(event)
        return True
