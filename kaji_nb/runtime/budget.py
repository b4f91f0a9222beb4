"""Spending limits, checked before each request."""

from dataclasses import dataclass

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import Notice, ResponseEnded
from kaji_nb.events.turn import known_cost
from kaji_nb.runtime.limits import check_positive
from kaji_nb.runtime.scope import TurnScope


@dataclass(frozen=True)
class Budget:
    """US dollars. A request that is under way is paid for, so the last one can overshoot."""

    turn: float | None = None
    session: float | None = None

    def __post_init__(self) -> None:
        for name, dollars in (("budget", self.turn), ("session_budget", self.session)):
            if dollars != 0:  # Nothing may be spent, which is a budget too.
                check_positive(name, dollars)

    def check(self, scope: TurnScope) -> None:
        if self.turn is not None:
            _check("turn", known_cost(scope.session.turn(scope.turn_id).events), self.turn, "budget")
        if self.session is not None:
            _check("session", known_cost(scope.session.events), self.session, "session_budget")

    def warn_if_unpriced(self, scope: TurnScope, model: str) -> None:
        if self.turn is None and self.session is None:
            return
        events = scope.session.turn(scope.turn_id).events
        responses = [
            event
            for event in events
            if isinstance(event, ResponseEnded) and event.stop_reason not in ("interrupted", "summary")
        ]
        if [response for response in responses if response.cost_usd is None] == responses[-1:] != []:
            cause = (
                "has no known price. Set one with the `price` setting"
                if responses[-1].usage
                else "sent no token counts"
            )
            scope.emit(Notice(text=f"The budget cannot be enforced: {model} {cause}."))


def _check(what: str, spent: float, budget: float, setting: str) -> None:
    if spent >= budget:
        raise KajiError(
            "BUDGET_EXCEEDED",
            f"This {what} has cost ${spent:.4g}, and its budget is ${budget:g}, so no request was sent",
            hint=f"Raise `{setting}` to go on.",
            outcome="not_started",
        )
