"""What a user may set about a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Whatever is left as None is not sent."""

    effort: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    price: Mapping[str, float] | None = None
    """US dollars a million tokens: `input` and `output`, and optionally `cache_read` and `cache_write`."""
    retries: int = 3
    client: Any = field(default=None, repr=False)
    """A ready-made client of the `openai` or `anthropic` SDK."""
