"""What a user may set about a model."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, Strict, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from kaji_nb.core.errors import invalid
from kaji_nb.core.keys import protect
from kaji_nb.runtime.provider import ProviderError

_TAKES = {
    "effort": 'a word such as "high"',
    "max_tokens": "a whole number above 0",
    "temperature": "0 or more",
    "headers": "a dict of names and one-line ASCII strings",
    "extra_body": "a dict that JSON can hold",
    "price": 'dollars a million tokens, as in {"input": 3, "output": 15, "cache_read": 0.3}',
    "retries": "a whole number, 0 or more",
    "stream": "True or False",
    "read_timeout": "seconds above 0",
}
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
_Headers = Mapping[
    Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")], Annotated[str, Field(pattern="^[ -~]*$")]
]
_Amount = Annotated[Annotated[int, Strict()] | Annotated[float, Strict()], Field(ge=0, lt=math.inf)]


def _price(rates: Mapping[str, float]) -> Mapping[str, float]:
    if not {"input", "output"} <= rates.keys() <= {"input", "output", "cache_read", "cache_write"}:
        raise ValueError
    return rates


def _json_object(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        json.dumps({**fields}, allow_nan=False)
    except TypeError as error:
        raise ValueError from error
    return fields


@dataclass(frozen=True, kw_only=True, config={"extra": "forbid"})
class ModelSettings:
    """Whatever is left as None is not sent."""

    effort: str | None = None
    max_tokens: Annotated[int, Field(gt=0, strict=True)] | None = None
    temperature: _Amount | None = None
    headers: _Headers = field(default_factory=dict, repr=False)
    extra_body: Annotated[Mapping[str, Any], AfterValidator(_json_object)] = field(
        default_factory=dict, repr=False
    )
    """Merged into each request. A value of None takes a field out."""
    price: Annotated[Mapping[str, _Amount], AfterValidator(_price)] | None = None
    """US dollars a million tokens."""
    retries: Annotated[int, Field(ge=0, strict=True)] = 3
    stream: Annotated[bool, Strict()] = True
    read_timeout: Annotated[_Amount, Field(gt=0)] = 600
    """Seconds that the server may send nothing but pings."""
    client: Any = field(default=None, repr=False)
    """A ready-made client of the `openai` or `anthropic` SDK."""

    @model_validator(mode="wrap")
    @classmethod
    def _checked(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            settings = validate(given)
        except ValidationError as error:
            fault = invalid(error, "The setting", _TAKES)
            raise ProviderError("config", fault.message, hint=fault.hint) from None
        protect_headers(settings.headers)
        return settings


def credential_headers(headers: Mapping[str, object]) -> dict[str, str]:
    """By their names in lower case."""
    return {
        name.lower(): value.strip()
        for name, value in headers.items()
        if isinstance(value, str) and _CREDENTIAL_HEADER.search(name)
    }


def protect_headers(headers: Mapping[str, object]) -> bool:
    """Mask the credentials among these headers, and say whether there were any."""
    found = credential_headers(headers)
    for value in found.values():
        protect(re.sub(r"^[A-Za-z-]+ +", "", value))  # Without a scheme such as "Bearer".
    return bool(found)


def protect_client(client: object) -> None:
    for name in (
        "api_key",
        "auth_token",
        "_azure_ad_token",
        "access_token",
        "aws_secret_key",
        "aws_session_token",
    ):
        if isinstance(key := getattr(client, name, None), str):
            protect(key)
    protect_headers(getattr(client, "_custom_headers", {}))
