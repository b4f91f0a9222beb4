"""Canonical JSON (RFC 8785): the one spelling of a value, for models and fingerprints."""

import json
from contextlib import suppress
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


def exact_json(value: Any) -> str:
    """As `canonical`, but it takes any integer, such as a 64-bit id in a call's arguments."""
    try:
        return canonical(value)
    except KajiError:
        with suppress(RecursionError, ValueError):
            canonical(narrowed(value))
            return _encode(value)
        raise


def narrowed(value: Any) -> Any:
    """With a string for each integer that an event cannot hold."""
    if isinstance(value, dict):
        return {key: narrowed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [narrowed(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER else value


def widened(value: Any, exact: str | None) -> Any:
    """The value before it was narrowed, unless `exact` is not its JSON text."""
    if exact:
        with suppress(ValueError, RecursionError):
            if narrowed(wide := json.loads(exact)) == value:
                return wide
    return value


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
