"""What the formats share in reading a response: its parts as they grow, and its token counts."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from kaji_nb.core.text import well_formed
from kaji_nb.events.extensions import Usage
from kaji_nb.runtime.provider import Reply

Json = dict[str, Any]
Kind = Literal["text", "thinking", "call"]
_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
_COUNT = re.compile(r"(\d{1,12})(\.0*)?")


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


def unopened_tag(text: str) -> str:
    """The tag that ends thinking which a chat template opened in the prompt, as DeepSeek-R1's does."""
    thought, tag, rest = text.partition("</think>")
    is_alone = thought[-1:] in "\n" or rest.startswith("\n\n")
    is_quoted = "<think>" in thought or thought.count("```") % 2
    return tag if is_alone and not is_quoted else ""


class ThinkTags:
    """Only a tag that opens the answer counts. Later on, the model is writing about tags."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._held = ""
        self._closing = ""
        self._thought: list[str] = []
        self.has_answer = False
        self.add = self._before
        """Takes the next piece of text. It is the current state, so plain text pays for no checks."""

    @property
    def markup(self) -> str:
        """The thinking with its tags, or nothing."""
        return self._closing and self._closing.replace("/", "") + "".join(self._thought) + self._closing

    def close(self) -> None:
        held, self._held = self._held, ""
        self.has_answer |= bool(held.strip()) and not self._closing
        (self._think if self._closing else self._reply.text)(held)

    def _before(self, piece: str) -> None:
        self._held += piece
        start = self._held.lstrip()
        if tag := next((tag for tag in _TAGS if start.startswith(tag)), None):
            self._held, self._closing, self.add = "", _TAGS[tag], self._inside
            self.add(start.removeprefix(tag))
        elif not any(tag.startswith(start) for tag in _TAGS):
            self.add = self._reply.text
            self.close()

    def _inside(self, piece: str) -> None:
        thought, closed, rest = (self._held + piece).partition(self._closing)
        _, bracket, tail = thought.rpartition(self._closing[0])
        may_close = bracket and not closed and self._closing.startswith(bracket + tail)
        self._held = bracket + tail if may_close else ""
        self._think(thought.removesuffix(self._held))
        if closed:
            self.add = self._after
            self.add(rest)

    def _after(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.add, self.has_answer = self._reply.text, True
            self.add(piece)

    def _think(self, piece: str) -> None:
        self._thought.append(piece)
        self._reply.thinking(piece)


def count(counts: object, *names: str) -> int | None:
    """The first of these that is a number, even one written as a string or a float."""
    if not isinstance(counts, dict):
        return None
    for name in names:
        if name in counts and (number := _COUNT.fullmatch(str(counts[name]))):
            return int(number[1])
    return None


def openai_usage(counts: object) -> Usage | None:
    """Usage in either of OpenAI's formats. Zeros throughout mean that the server does not count."""
    if not isinstance(counts, dict):
        return None
    input = count(counts, "prompt_tokens", "input_tokens")
    output = count(counts, "completion_tokens", "output_tokens")
    total = count(counts, "total_tokens")
    if input is None or (output is None and total is None) or not (input or output):
        return None
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
    read = count(details, "cached_tokens") or count(
        counts, "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"
    )
    written = count(details, "cache_write_tokens") or count(counts, "cache_creation_input_tokens")
    cached = (read or 0) + (written or 0)
    if cached > input:  # A gateway has passed on Anthropic's count, which leaves the cached ones out.
        input += cached
    return Usage(
        input=input,
        output=max(output or 0, (total or 0) - input),  # Gemini's thinking is only in the total.
        cache_read=read or 0,
        cache_write=written or 0,
    )
