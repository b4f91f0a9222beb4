"""Fitting the user's text into a request."""

import re
from collections.abc import Iterable

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import as_printed, clip, plain, well_formed

MARGIN = 2_000
"""Text is masked this far past a cut, because half a secret cannot be recognised."""

_OUR_TAG = re.compile(r"<(?=\s{0,20}/?\s{0,20}(notebook|attachment)\b)", re.IGNORECASE)


def inert(text: str) -> str:
    """No longer than `text`, and unable to open or close one of our blocks."""
    return _OUR_TAG.sub("‹", plain(well_formed(text)))


def excerpt(text: str, limit: int, secrets: Secrets, *, missing: int = 0, code: bool = False) -> str:
    """The start and end of `text`, masked. `missing` counts characters already lost from its middle."""
    if (excess := len(text) - 2 * (end := limit + MARGIN)) > 0:
        text, missing = text[:end] + text[-end:], missing + excess
    text = secrets.mask(as_printed(text), code=code)
    if len(text) <= limit and not missing:
        return text
    half = max(min(limit - 50, len(text)), 0) // 2
    note = f"[… {len(text) - 2 * half + missing:,} characters left out …]"
    return clip(f"{text[:half]}\n{note}\n{text[len(text) - half :]}", limit)


def fitting(pieces: Iterable[str], room: int, gap: int = 1) -> list[str]:
    """As many of the first pieces as fit, with `gap` characters between them."""
    kept = []
    for piece in pieces:
        if (room := room - len(piece) - gap) < -gap:
            break
        kept.append(piece)
    return kept


def listed(pieces: Iterable[str], total: int, room: int) -> str:
    """`a, b, and 7 more`."""
    kept = fitting(pieces, room - 20, gap=2)
    rest = total - len(kept)
    return ", ".join([*kept, f"{'and ' if kept else ''}{rest:,} more"] if rest else kept)
