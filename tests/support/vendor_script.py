"""What a scripted answer is made of."""

import json
import threading
from dataclasses import dataclass, field
from typing import Any

USAGE = {"input": 100, "output": 20, "cache_read": 0}


class Gate:
    """The stream pauses here until `open()` is called or the client hangs up."""

    def __init__(self):
        self.reached = threading.Event()
        self.disconnected = threading.Event()
        self.opened = threading.Event()

    def open(self):
        self.opened.set()


@dataclass
class Thinking:
    text: str


@dataclass
class Call:
    """`arguments` is a dict, raw text, or a list of raw fragments and gates. `gate` pauses halfway."""

    name: str
    arguments: Any = field(default_factory=dict)
    id: str | None = None
    gate: Gate | None = None

    def fragments(self):
        if isinstance(self.arguments, list):
            return self.arguments
        raw = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        cuts = [len(raw) * quarter // 4 for quarter in range(5)]
        pieces = [raw[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        return [piece for piece in [*pieces[:2], self.gate, *pieces[2:]] if piece]

    def raw(self):
        return "".join(piece for piece in self.fragments() if isinstance(piece, str))


@dataclass
class Cut:
    """The response ends here: in good order as far as HTTP goes, or with a dropped connection."""

    clean: bool = True


@dataclass
class Overload:
    """An error event inside the stream."""


@dataclass
class Answer:
    parts: tuple
    stop: str | None = None
    """`length`, `refusal`, or `stop` for a plain stop even after calls."""
    usage: dict | None = None

    @property
    def calls(self):
        return [part for part in self.parts if isinstance(part, Call)]

    def blocks(self):
        """The parts, with each run of text deltas and the gates among them gathered into a list."""
        blocks = []
        for part in self.parts:
            in_text = blocks and isinstance(blocks[-1], list)
            if in_text and isinstance(part, str | Gate | Cut | Overload):
                blocks[-1].append(part)
            else:
                blocks.append([part] if isinstance(part, str) else part)
        return blocks
