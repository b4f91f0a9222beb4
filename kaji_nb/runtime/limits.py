"""Every bound that the runtime keeps. The defaults are those of the kaji contract."""

from dataclasses import dataclass, fields
from typing import get_args

from kaji_nb.core.errors import KajiError, explain, usage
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
    """In one turn."""
    parallel_tools_overall: int | None = None
    """In all turns together."""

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

    def check(self, session: Session, turn: Turn, model: str) -> None:
        self.check_price(turn, model, goes_on=True)
        for what, log, dollars, setting in (
            ("turn", turn, self.turn, "budget"),
            ("session", session, self.session, "session_budget"),
        ):
            if dollars is not None and (spent := known_cost(log.events)) >= dollars:
                cause = f"This {what} has cost ${spent:.4g}, and its budget is ${dollars:g}"
                message, hint = f"{cause}, so no request was sent", f"Raise `{setting}` to go on."
                raise KajiError("BUDGET_EXCEEDED", message, hint=hint, outcome="not_started")

    def check_price(self, turn: Turn, model: str, goes_on: bool) -> str:
        """A request of unknown cost is the last that a budget allows. Returns a remark on it."""
        if self.turn is None and self.session is None:
            return ""
        if not (unpriced := [response for response in answered(turn.events) if response.cost_usd is None]):
            return ""
        cause = "has no known price" if unpriced[-1].usage else "sent no token counts"
        message = f"The budget cannot be enforced: {model} {cause}"
        hint = "Set `price`, if the server counts tokens, or leave out the budget."
        if goes_on or self.session is not None:
            raise KajiError("BUDGET_EXCEEDED", message, hint=hint)
        return explain(message, hint)
