"""Bytes into text: one library call for JSON, and one for what users wrote."""

import json
from typing import NamedTuple


class Decoded(NamedTuple):
    text: str
    encoding: str

    @property
    def is_guess(self) -> bool:
        """A guess can be wrong, so whoever shows the text names the encoding."""
        return not self.encoding.startswith(("utf", "ascii"))


def decode_json(data: bytes) -> str:
    """JSON's encoding follows from its first bytes, so it is never guessed."""
    return data.decode(json.detect_encoding(data), errors="replace")


def decode_text(data: bytes) -> Decoded | None:
    """None if `data` is no text."""
    import chardet

    encoding = chardet.detect(data, prefer_superset=True, compat_names=False, max_bytes=len(data) or 1)[
        "encoding"
    ]
    return Decoded(data.decode(encoding, errors="replace"), encoding) if encoding else None
