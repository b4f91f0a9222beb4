"""Every bound that the runtime keeps. The defaults are those of the kaji contract."""

from dataclasses import dataclass, fields
from typing import get_args

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn, answered, known_cost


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


@dataclass(frozen=True)
class Budget:
    """US dollars, checked before each request. One under way is paid for, so the last can overshoot."""

    turn: float | None = None
    session: float | None = None

    def __post_init__(self) -> None:
        for name, dollars in (("budget", self.turn), ("session_budget", self.session)):
            if dollars != 0:  # Nothing may be spent, which is a budget too.
                check_positive(name, dollars)

    def check(self, session: Session, turn: Turn) -> None:
        for what, log, dollars, setting in (
            ("turn", turn, self.turn, "budget"),
            ("session", session, self.session, "session_budget"),
        ):
            if dollars is not None and (spent := known_cost(log.events)) >= dollars:
                cause = f"This {what} has cost ${spent:.4g}, and its budget is ${dollars:g}"
                message, hint = f"{cause}, so no request was sent", f"Raise `{setting}` to go on."
                raise KajiError("BUDGET_EXCEEDED", message, hint=hint, outcome="not_started")

    def gap(self, turn: Turn) -> str:
        """Why the latest request cannot be counted, if it is the turn's first such."""
        if self.turn is None and self.session is None:
            return ""
        *earlier, last = (each for each in answered(turn.events) if each.stop_reason != "summary")
        if last.cost_usd is not None or any(each.cost_usd is None for each in earlier):
            return ""
        return (
            "has no known price. Set one with the `price` setting" if last.usage else "sent no token counts"
        )
