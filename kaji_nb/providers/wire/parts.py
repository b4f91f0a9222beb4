"""The stretches of a response, as they grow from pieces."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from kaji_nb.core.text import well_formed

Json = dict[str, Any]
Kind = Literal["text", "thinking", "call"]


class Snapshots:
    """Some servers send, in place of each piece, all that there is so far. The first few pieces tell."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._said = ""
        self._held: list[str] = []
        self._is_sure = False

    def news(self, piece: str) -> str | None:
        """What this piece adds, or None if it is an ordinary one."""
        latest = self._held[-1] if self._held else self._said
        if not piece.startswith(latest) or (piece == latest and not self._is_sure):
            return None
        if self._said and not self._is_sure:
            self._held.append(piece)
            if not self._must_be_snapshot(piece):
                return ""
            self._is_sure, self._held = True, []
        news, self._said = piece[len(self._said) :], piece
        return news

    @property
    def held(self) -> str:
        """The pieces that were still in doubt."""
        return "".join(self._held)

    def _must_be_snapshot(self, piece: str) -> bool:
        start = self._said.strip()
        if self._kind == "call" and start.startswith("{") and not start.endswith((":", "[", ",")):
            return True  # No object could begin here.
        return len(self._held) > 1 and len(set(piece)) > 4  # "-", "--", "---" are pieces.


@dataclass
class Part:
    """Text, thinking or one call."""

    kind: Kind
    position: int
    data: Json = field(default_factory=dict)
    """Of a call, `arguments` holds any that came with its start. They count if no pieces follow."""
    pieces: list[str] = field(default_factory=list)
    snapshots: Snapshots | None = None
    """None once its pieces have proved ordinary."""
    is_closed: bool = False

    @property
    def text(self) -> str:
        return well_formed("".join(self.pieces))

    @property
    def is_whole(self) -> bool:
        return self._arguments is not None

    @property
    def is_cut_short(self) -> bool:
        text = self.text.strip() if self.kind == "call" else ""
        return text.startswith("{") and not text.endswith("}")

    def has_arguments(self, arguments: str) -> bool:
        """However they are spaced."""
        return (own := self._arguments) is not None and own == _parsed(arguments)

    @property
    def _arguments(self) -> object:
        if self.pieces and self.pieces[-1].rstrip()[-1:] not in '}"':  # Spares parsing at every piece.
            return None
        return _parsed("".join(self.pieces) or arguments_text(self.data.get("arguments")))


def arguments_text(arguments: object) -> str:
    """Some servers send an object where the format has a string."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def _parsed(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
