"""Foreign text stays text: no terminal codes, and nothing that hides."""

import re
import unicodedata
from collections.abc import Callable

_TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_UNUSUAL = re.compile(r"[^\n\t -~]")
# Letters and marks that draw nothing. Formats, controls and odd spaces are found by category.
_BLANKS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def plain(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def as_printed(text: str) -> str:
    """What a terminal would end up showing: a carriage return starts its line again."""
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return plain(text).strip("\n")


def revealed(text: str, mark: Callable[[str], str] = "⟨{}⟩".format) -> str:
    """Spell out each invisible character, so that code is all that it seems."""

    def reveal(match: re.Match[str]) -> str:
        character = match[0]
        hidden = unicodedata.category(character)[0] in "CZ" or _BLANKS.match(character)
        return mark(f"U+{ord(character):04X}") if hidden else character

    return _UNUSUAL.sub(reveal, text)
