"""Every bound that the runtime keeps. The defaults are those of the kaji contract."""

from dataclasses import dataclass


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


def shortest(*timeouts: float | None) -> float | None:
    return min((timeout for timeout in timeouts if timeout is not None), default=None)
