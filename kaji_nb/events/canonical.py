"""Canonical JSON (RFC 8785): the one spelling of a value, for models and fingerprints."""

from typing import Any

import rfc8785

from kaji_nb.events.errors import KajiError

MAX_SAFE_INTEGER = 2**53 - 1


def canonical(value: Any) -> str:
    try:
        return rfc8785.dumps(value).decode()
    except (rfc8785.CanonicalizationError, UnicodeError, RecursionError) as error:
        reason = "it holds itself or nests too deeply" if isinstance(error, RecursionError) else error
        raise KajiError(
            "INVALID_DURABLE_VALUE",
            f"The value cannot be stored as JSON: {reason}",
            hint="Use only str, bool, None, finite numbers within ±(2^53 − 1), lists and dicts.",
        ) from error


def well_formed(text: str) -> str:
    """Join surrogate pairs, and replace stray halves, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
