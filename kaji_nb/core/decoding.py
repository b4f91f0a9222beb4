"""Bytes into text: one library call for JSON, and one for what users wrote."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from kaji_nb.core.errors import usage

UNDECODED = "\udfff"
"""What a stream has in place of bytes that are no character. Decoding gives it for nothing else."""
codecs.register_error("kaji-nb", lambda error: (UNDECODED, error.end))

# Coloured logs and database exports hold these, which chardet takes for signs of binary data.
_TEXT_CONTROLS = bytes.maketrans(b"\x01\x08\x1a\x1b\x1c\x1d\x1e\x1f", b" " * 8)


class Decoded(NamedTuple):
    """Text, and the encoding that it was read in."""

    text: str
    encoding: str
    is_named: bool = False

    @property
    def is_guess(self) -> bool:
        """A guess can be wrong, so whoever shows the text names the encoding."""
        return not self.is_named and self.encoding not in ("utf-8", "utf-8-sig", "utf-16", "utf-32")


def decode_json(data: bytes) -> str:
    """JSON's encoding follows from its first bytes, so it is never guessed."""
    return data.decode(json.detect_encoding(data), errors="replace")


def stream_json(chunks: Iterator[bytes]) -> io.TextIOWrapper:
    """As `decode_json`, for what is too large to hold. Every kind of line ending reads as a line feed."""
    stream = io.BufferedReader(_Joined(chunks))
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="kaji-nb")


def json_encoding(start: bytes) -> str:
    """Of a file that starts so, for more of it: in its byte order, and with no second mark."""
    encoding = json.detect_encoding(start.lstrip(b"\0") and start)  # A power cut may leave only zeros.
    order = "-le" if start.startswith(b"\xff") else "-be"
    return encoding + order if encoding in ("utf-16", "utf-32") else encoding.removesuffix("-sig")


def decode_text(data: bytes, encoding: str | None = None) -> Decoded | None:
    """None if `data` is no text. With no `encoding` named, it is detected."""
    if encoding:
        try:
            return Decoded(data.decode(encoding, errors="replace"), encoding, is_named=True)
        except (LookupError, ValueError):
            raise usage(
                f"{encoding[:40]} is no encoding", "Name one such as utf-8, cp1252 or shift_jis."
            ) from None
    import chardet

    found = chardet.detect(
        data.translate(_TEXT_CONTROLS),
        encoding_era=chardet.EncodingEra.MODERN_WEB,  # Else a short Western file may pass for DOS or old Mac.
        max_bytes=len(data) or 1,
        prefer_superset=True,
        compat_names=False,
    )
    if not (encoding := found["encoding"]):
        return None
    if data.isascii() and not encoding.startswith(("utf-16", "utf-32")):
        encoding = "utf-8"  # Of the many encodings that hold ASCII, the one in which to write more.
    return Decoded(data.decode(encoding, errors="replace"), encoding)


class _Joined(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._chunk.readinto(buffer)) and (chunk := next(self._chunks, None)):
            self._chunk = io.BytesIO(chunk)
        return size
