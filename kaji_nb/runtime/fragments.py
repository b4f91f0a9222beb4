"""Many tiny pieces of a stream, gathered into few events."""

import asyncio
from collections.abc import Callable, Iterator

from kaji_nb.core.keys import redact, undecided
from kaji_nb.core.text import well_formed

MAX_BYTES = 4096
INTERVAL = 0.025


class Fragments:
    """Passes text on once `MAX_BYTES` have gathered or `INTERVAL` has passed. For the loop's thread."""

    def __init__(self, emit: Callable[[str], object]) -> None:
        self._emit = emit
        self._pieces: list[str] = []
        self._waiting = 0
        self._sent: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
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
        self._sent.append(text)
        for part in split(text):
            self._emit(part)

    def close(self) -> str:
        """Pass on the rest, and return the whole text."""
        self.flush(final=True)
        return "".join(self._sent)


def settle(text: str, final: bool) -> tuple[str, str]:
    """Split off the end that the next piece could turn into a key, or into a surrogate pair."""
    text = redact(text)
    held = 0 if final else undecided(text) or int("\ud800" <= text[-1:] <= "\udbff")
    return well_formed(text[: len(text) - held]), text[len(text) - held :]


def split(text: str) -> Iterator[str]:
    step = MAX_BYTES if text.isascii() else MAX_BYTES // 4
    return (text[start : start + step] for start in range(0, len(text), step))
