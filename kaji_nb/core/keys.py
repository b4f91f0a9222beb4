"""Keep API keys out of everything that is stored, shown or sent to a model."""

import json
import os
import re
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")

MASK = "[redacted]"
_KEY_VARIABLE = re.compile(r"(API_?KEY|SECRET_KEY|ACCESS_KEY|_TOKEN|_SECRET)$")
# Keyless servers are given words such as these for a key. Masking them would mangle ordinary text.
_PLACEHOLDER = re.compile(r".{0,7}|anything|lm-?studio|not-?needed|placeholder|required", re.IGNORECASE)
_MAY_HOLD = re.compile(r"(?i)key|token|secret|pass|pw|cred|auth|bearer|cookie|dsn|conn|pat$|ur[li]$")
_PLAIN = re.compile(r"\d{1,7}|[^\W\d_]{1,15}")
_UNSAYABLE = re.compile(r"[bcdfghj-np-tv-xz]{6}", re.IGNORECASE)
_secrets: tuple[str, ...] = ()
_lock = threading.Lock()

typed: set[str] = set()
"""What the user has typed at hidden prompts."""
searches: list[Callable[[Any], object]] = []
"""Each teaches a `Secrets` those of one more place, such as a kernel's variables."""


def is_plain_word(text: str) -> bool:
    """Such as `development` or `2020`, which data holds for reasons of its own."""
    has_one_case = text.isupper() or text[1:] == text[1:].lower()
    return bool(_PLAIN.fullmatch(text)) and has_one_case and not _UNSAYABLE.search(text)


def protect(secret: str | None) -> None:
    """Mask `secret` from now on."""
    global _secrets
    secret = (secret or "").strip()
    if secret not in _secrets and not _PLACEHOLDER.fullmatch(secret):
        escaped = json.dumps(secret, ensure_ascii=False)[1:-1]  # As it looks inside JSON text.
        with _lock:
            _secrets = tuple(sorted({*_secrets, secret, escaped}, key=len, reverse=True))


def protect_environment() -> None:
    for name, value in environment():
        if _KEY_VARIABLE.search(name) and not is_plain_word(value):
            protect(value)


def environment() -> list[tuple[str, str]]:
    """The variables that may hold a secret. Each call asks, and decoding them all is slow."""
    return _environment(tuple(getattr(os.environ, "_data", os.environ).items()))


@lru_cache(maxsize=1)
def _environment(undecoded: object) -> list[tuple[str, str]]:
    return [(name, value) for name, value in list(os.environ.items()) if _MAY_HOLD.search(name)]


def protected() -> tuple[str, ...]:
    return _secrets


def holds_secret(text: str) -> bool:
    return any(map(text.__contains__, _secrets))


def redact(value: T) -> T:
    """Mask the keys in a string, or in all the strings of a JSON value."""
    return map_strings(_redacted, value)


def _redacted(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, MASK)
    return text


def map_strings(change: Callable[[str], str], value: T) -> T:
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, dict):
        changed = {map_strings(change, key): map_strings(change, item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        changed = [map_strings(change, item) for item in value]
    return changed  # type: ignore[no-any-return]


def undecided(text: str) -> int:
    """How many of the last characters of a stream could be the start of a secret."""
    longest = 0
    for secret in _secrets:
        start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
        while start >= 0 and not secret.startswith(text[start:]):
            start = text.find(secret[0], start + 1)
        if start >= 0:
            longest = max(longest, len(text) - start)
    return longest
