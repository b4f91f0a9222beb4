"""Text files as people save them: any BOM, any line ending, UTF-8 or an older encoding."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from kaji_nb.notebook.context.attachments.documents import legacy_encoding
from kaji_nb.runtime.tools import ToolError

SAMPLE = 400_000
"""Bytes from which an older encoding is guessed."""
NEWLINE = re.compile(r"(?:\r\n|\r(?!\n)|(?<!\r)\n)")

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # It begins like that of UTF-16.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    bom: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.name)


def sniff(path: str, head: bytes) -> Encoding:
    """What the first bytes tell. A file with no BOM is taken for UTF-8 until it proves otherwise."""
    for bom, name in _BOMS.items():
        if head.startswith(bom):
            return Encoding(name, bom)
    # Text may hold a stray NUL. Compressed data holds few too, but is far from UTF-8.
    odd = head.count(0) and head.count(0) + head.decode(errors="replace").count("\ufffd")
    if odd > len(head) / 20 or head.startswith(b"%PDF-"):
        raise ToolError(f"{path} is not a text file. Use run_python and a library that knows its format.")
    return Encoding()


def decode(path: str, data: bytes) -> tuple[str, Encoding]:
    """Encoding the text again gives the very same bytes."""
    encoding = sniff(path, data[:8192])
    for candidate in _candidates(encoding, data):
        with suppress(UnicodeError):
            if candidate.encode(text := data[len(candidate.bom) :].decode(candidate.name)) == data:
                return text, candidate
    raise ToolError(f"{path} is not valid {encoding.name}, though it says so. Use run_python.")


def _candidates(first: Encoding, data: bytes) -> Iterator[Encoding]:
    yield first
    if not first.bom:
        yield from map(Encoding, (legacy_encoding(data[:SAMPLE]), "cp1252", "latin-1"))


def usual_newline(text: str) -> str | None:
    windows = text.count("\r\n")
    counts = Counter({"\n": text.count("\n") - windows, "\r\n": windows, "\r": text.count("\r") - windows})
    return counts.most_common(1)[0][0] if counts.total() else None


def lines_of(text: str) -> list[str]:
    """With `\\n` for every ending. `str.splitlines` would also split at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text.replace("\r\n", "\n").replace("\r", "\n"))
