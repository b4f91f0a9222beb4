"""Canonical JSON (RFC 8785): the one spelling of a value, for models and fingerprints."""

import json
from typing import Any

import rfc8785

from kaji_nb.core.errors import KajiError

MAX_SAFE_INTEGER = 2**53 - 1


_encode = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":")
).encode


def canonical(value: Any) -> str:
    try:
        return (_encode(value).encode() if _is_plain(value) else rfc8785.dumps(value)).decode()
    except (rfc8785.CanonicalizationError, UnicodeError, RecursionError) as error:
        reason = "it holds itself or nests too deeply" if isinstance(error, RecursionError) else error
        raise KajiError(
            "INVALID_DURABLE_VALUE",
            f"The value cannot be stored as JSON: {reason}",
            hint="Use only str, bool, None, finite numbers within ±(2^53 − 1), lists and dicts.",
        ) from error


def _is_plain(value: Any) -> bool:
    """Whether `json`, which is many times as fast, spells it as RFC 8785 does."""
    kind = type(value)
    if kind is dict:
        return all(type(key) is str and key.isascii() for key in value) and all(
            map(_is_plain, value.values())
        )
    if kind is list:
        return all(map(_is_plain, value))
    if kind is int:
        return bool(abs(value) <= MAX_SAFE_INTEGER)
    if kind is float:
        return bool(1e-4 <= abs(value) <= MAX_SAFE_INTEGER) and not value.is_integer()
    return kind is str or kind is bool or value is None
