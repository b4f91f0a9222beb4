"""What a turn's requests held besides the conversation. The player shows it, and no file stores it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.provider import Message


@dataclass(frozen=True)
class RequestSnapshot:
    system: str
    tools: Sequence[tuple[str, str, dict[str, Any]]]
    """Name, description and schema. A tool itself would keep the user's objects alive."""
    examples: Sequence[Message]
    limits: Limits
