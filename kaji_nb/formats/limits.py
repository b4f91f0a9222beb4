"""How much of a log we take. Each limit is far above real use."""

from kaji_nb.core.errors import KajiError

MAX_BYTES = 512 * 2**20
"""After decompression, with all subagents."""
MAX_LINES = 10_000_000
MAX_EVENTS = 4_000_000
MAX_NESTING = 200
"""Of JSON. It is jiter's own limit."""
MAX_FILES = 10_000
"""In a folder or ZIP."""
MAX_DELEGATION = 16
"""Calls within calls, and subagents within subagents."""


def over_limit(what: str, hint: str = "Split it, or load a part of it.") -> KajiError:
    return KajiError("INVALID_LOG", f"It is over the limit of {what}", hint=hint)


def damaged(what: str) -> KajiError:
    return KajiError("INVALID_LOG", what, hint="Mend or delete that part, or fetch the file again.")
