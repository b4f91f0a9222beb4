"""Keep API keys out of everything that is stored, shown or sent to a model."""

import json
import os
import re
import threading
from typing import Any, TypeVar

T = TypeVar("T")

MASK = "[redacted]"
_KEY_VARIABLE = re.compile(r"(API_?KEY|SECRET_KEY|ACCESS_KEY|_TOKEN|_SECRET)$")
# Keyless servers are given words such as these for a key. Masking them would mangle ordinary text.
_PLACEHOLDER = re.compile(r".{0,7}|anything|lm-?studio|not-?needed|placeholder|required", re.IGNORECASE)
_secrets: tuple[str, ...] = ()
_lock = threading.Lock()


def protect(secret: str | None) -> None:
    """Mask `secret` from now on."""
    global _secrets
    secret = (secret or "").strip()
    if secret not in _secrets and not _PLACEHOLDER.fullmatch(secret):
        escaped = json.dumps(secret, ensure_ascii=False)[1:-1]  # As it looks inside JSON text.
        with _lock:
            _secrets = tuple(sorted({*_secrets, secret, escaped}, key=len, reverse=True))


def protect_environment() -> None:
    for name in list(os.environ):
        if name.endswith(("KEY", "TOKEN", "SECRET")) and _KEY_VARIABLE.search(name):
            protect(os.environ.get(name))


def holds_secret(text: str) -> bool:
    return any(map(text.__contains__, _secrets))


def redact(value: T) -> T:
    """Mask the secrets in a string, or in all the strings of a JSON value."""
    masked: Any = value
    if isinstance(value, str):
        for secret in _secrets:
            masked = masked.replace(secret, MASK)
    elif isinstance(value, dict):
        masked = {redact(key): redact(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        masked = [redact(item) for item in value]
    return masked  # type: ignore[no-any-return]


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
