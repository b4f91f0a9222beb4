"""What a user may set about a model."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kaji_nb.core.keys import protect
from kaji_nb.runtime.provider import ProviderError

_RATES = {"input", "output", "cache_read", "cache_write"}
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Whatever is left as None is not sent."""

    effort: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Merged into each request. A value of None takes a field out."""
    price: Mapping[str, float] | None = None
    """US dollars a million tokens: `input` and `output`, and optionally `cache_read` and `cache_write`."""
    retries: int = 3
    stream: bool = True
    read_timeout: float = 600
    """Seconds that the server may stay silent."""
    client: Any = field(default=None, repr=False)
    """A ready-made client of the `openai` or `anthropic` SDK."""

    def __post_init__(self) -> None:
        _require(self.effort is None or isinstance(self.effort, str), "effort", 'a word such as "high"')
        _require(
            self.max_tokens is None or _is_count(self.max_tokens, 1), "max_tokens", "a whole number above 0"
        )
        _require(self.temperature is None or _is_amount(self.temperature), "temperature", "0 or more")
        _require(_are_headers(self.headers), "headers", "a dict of names and one-line ASCII strings")
        _require(_is_json_object(self.extra_body), "extra_body", "a dict that JSON can hold")
        _require(
            self.price is None or _is_price(self.price),
            "price",
            'dollars a million tokens, as in {"input": 3, "output": 15, "cache_read": 0.3}',
        )
        _require(_is_count(self.retries, 0), "retries", "a whole number, 0 or more")
        _require(isinstance(self.stream, bool), "stream", "True or False")
        _require(_is_amount(self.read_timeout) and self.read_timeout > 0, "read_timeout", "seconds above 0")
        protect_headers(self.headers)


def protect_headers(headers: Mapping[str, object]) -> bool:
    """Mask the credentials among these headers, and say whether there were any."""
    found = [v for name, v in headers.items() if isinstance(v, str) and _CREDENTIAL_HEADER.search(name)]
    for value in found:
        protect(re.sub(r"^\s*[A-Za-z-]+ +", "", value))  # Without a scheme such as "Bearer".
    return bool(found)


def protect_client(client: object) -> None:
    for name in ("api_key", "auth_token", "_azure_ad_token"):
        if isinstance(key := getattr(client, name, None), str):
            protect(key)
    protect_headers(getattr(client, "_custom_headers", {}))


def _require(valid: bool, name: str, wanted: str) -> None:
    if not valid:
        raise ProviderError("config", f"The setting `{name}` is not valid", hint=f"It takes {wanted}.")


def _is_count(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf


def _is_price(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and {"input", "output"} <= set(value) <= _RATES
        and all(map(_is_amount, value.values()))
    )


def _are_headers(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) and re.fullmatch(r"[\w.-]+", str(name), re.A) and re.fullmatch(r"[ -~]*", text)
        for name, text in value.items()
    )


def _is_json_object(value: Any) -> bool:
    try:
        json.dumps({**value}, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
