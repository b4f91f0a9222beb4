"""Text for people and models: cleaned of what hides, cut to size, and counted."""

import hashlib
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence

from kaji_nb.core.keys import redact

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


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace stray halves, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def cut_middle(text: str, limit: int, missing: int = 0) -> str:
    """Keep about `limit` characters. `missing` counts those already lost from the middle."""
    if len(text) <= limit and not missing:
        return text
    text = redact(text)  # Half a key cannot be recognised.
    if len(text) <= limit and not missing:
        return text
    half = min(limit, len(text)) // 2
    left_out = len(text) - 2 * half + missing
    return f"{text[:half]}\n[… {left_out:,} characters left out …]\n{text[len(text) - half :]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` may be a misspelling of."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word[:80], list(choices), n=1)), None)


def suggest(word: str, choices: Collection[str]) -> str:
    close = closest(word, choices)
    return f"Did you mean {close}?" if close else f"Use one of {', '.join(choices)}." if choices else ""


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + "…"[:limit]


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the start that two texts, or two lists, have in common."""
    sizes = range(1, min(len(one), len(other)) + 1)
    return bisect_left(sizes, True, key=lambda size: one[:size] != other[:size])


def lines_of_html(markup: str) -> list[str]:
    """Its text, without blank lines. The caller puts line breaks where it wants them."""
    import html

    import nh3

    text = html.unescape(nh3.clean(markup, tags=set(), clean_content_tags={"script", "style", "title"}))
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def short_digest(text: str) -> str:
    """Tells two texts apart without keeping them. It is empty for a blank one."""
    return (text := text.strip()) and hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
