"""Text files as people save them: any encoding, and any line ending."""

import re
from collections import Counter
from contextlib import suppress

from kaji_nb.core.decoding import Decoded, decode_text
from kaji_nb.runtime.tools import ToolError

NEWLINE = re.compile(r"(?:\r\n|\r(?!\n)|(?<!\r)\n)")


def decoded(path: str, data: bytes, encoding: str | None = None) -> Decoded:
    if not (found := decode_text(data, encoding)):
        raise ToolError(f"{path} is not a text file. Use run_python and a library that knows its format.")
    return found


def editable(path: str, data: bytes) -> tuple[str, str, str]:
    """The text, its encoding, and the mark to put before it, which together give the very same bytes."""
    text, name, _ = decoded(path, data)
    # Python itself writes UTF-16 and UTF-32 only with the low byte first.
    for encoding, mark in ((name, ""), (f"{name}-be", "\ufeff")):
        with suppress(UnicodeError, LookupError):
            if (mark + text).encode(encoding) == data:
                return text, encoding, mark
    raise ToolError(f"{path} is not valid {name}, so an edit would damage it. Use run_python.")


def usual_newline(text: str) -> str | None:
    windows = text.count("\r\n")
    counts = Counter({"\n": text.count("\n") - windows, "\r\n": windows, "\r": text.count("\r") - windows})
    return counts.most_common(1)[0][0] if counts.total() else None


def lines_of(text: str) -> list[str]:
    """With `\\n` for every ending. `str.splitlines` would also split at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text.replace("\r\n", "\n").replace("\r", "\n"))
