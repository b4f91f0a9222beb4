"""Every bound that the runtime keeps. The defaults are those of the kaji contract."""

from dataclasses import dataclass, fields
from typing import get_args

from kaji_nb.core.errors import usage


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Times are in seconds, and None turns a limit off."""

    max_steps: int = 5
    turn_timeout: float | None = 120
    tool_timeout: float | None = 30
    approval_timeout: float | None = 300
    cancellation_grace: float = 5
    parallel_tools: int = 4

    text_bytes: int = 262_144
    arguments_bytes: int = 65_536
    response_bytes: int = 524_288
    calls_per_step: int = 64
    result_bytes: int = 65_536

    event_bytes: int = 1_048_576
    events: int = 10_000
    sessions: int = 1_000

    history_turns: int | None = 32
    history_characters: int | None = 100_000

    def __post_init__(self) -> None:
        for field in fields(self):
            types = get_args(field.type) or (field.type,)
            value = getattr(self, field.name)
            check_positive(field.name, value, whole=int in types, optional=type(None) in types)


def check_positive(name: str, value: object, *, whole: bool = False, optional: bool = True) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)) or not value > 0:
        wanted = "a whole number above 0" if whole else "a number above 0"
        hint = f"Give {wanted}, or None for no limit." if optional else f"Give {wanted}."
        raise usage(f"`{name}` cannot be {value!r}", hint)


def shortest(*timeouts: float | None) -> float | None:
    return min((timeout for timeout in timeouts if timeout is not None), default=None)
