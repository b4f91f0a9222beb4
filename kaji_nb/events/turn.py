"""What one turn's events add up to."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from kaji_nb.core.errors import KajiError
from kaji_nb.events.calls import LoggedCall, logged_calls
from kaji_nb.events.extensions import MapEnded, Notice, ResponseEnded, Status, TurnEnded, Usage
from kaji_nb.events.models import (
    CancellationCompleted,
    Event,
    MessageCompleted,
    ReasoningStarted,
    TurnExhausted,
    TurnFailed,
    UserMessage,
)
from kaji_nb.events.remote import Artifact, artifacts, remote_answer, text_of

_ENDINGS: dict[type[Event], Status] = {
    TurnFailed: "failed",
    TurnExhausted: "exhausted",
    CancellationCompleted: "cancelled",
}
_UNFINISHED: dict[Status, str] = {
    "failed": "The turn failed.",
    "cancelled": "The turn was stopped.",
    "interrupted": "The turn was broken off.",
    "exhausted": "The turn ran out of steps before it had an answer. Raise `max_steps`.",
    "waiting": "The agent waits for an answer. Give it in the next turn.",
}
CUT_OFF = {
    "length": "The answer was cut off at the model's output cap. Raise `max_tokens`, or ask for less.",
    "refusal": "The answer ended in a refusal, by the model or its vendor's filter. Ask in other words.",
}
"""By a response's stop reason."""


@dataclass(eq=False, repr=False)
class Turn:
    """One prompt, and all that came of it."""

    id: str
    session_id: str
    events: list[Event] = field(default_factory=list)
    _typed: tuple[Any] | None = None
    _is_on_screen: bool = False
    """The running cell has its card already."""
    _exact: str = ""
    """The latest message as it was given. The log has it masked."""
    _unfilled: str = ""
    """Why a replay could not make it exact."""
    _doubt: KajiError | None = None
    """Why the answer of a replay is no value."""

    @property
    def prompt(self) -> str:
        return next((event.content for event in self._own if isinstance(event, UserMessage)), "")

    @property
    def text(self) -> str:
        """All that the model said, a paragraph for each message.

        Of a remote agent it is the last status message or, if there was none, the text of the artifacts.
        """
        said = "\n\n".join(event.content for event in self._own if isinstance(event, MessageCompleted))
        return said or text_of(self.artifacts)

    @property
    def artifacts(self) -> list[Artifact]:
        """What a remote agent made, in the order in which it began them."""
        return artifacts(self.events)

    @property
    def value(self) -> Any:
        """The object of the type that was asked for, an artifact's data, or the last message.

        Only a whole answer is a value. With a `shortfall` it is None. Of a stale replay, it raises.
        """
        if self._doubt:
            raise self._doubt
        if self.shortfall:
            return None
        return self._typed[0] if self._typed else self._answer

    @property
    def shortfall(self) -> str:
        """Why the answer is not whole, and the cure, as sentences for the user. Empty if it is whole."""
        if reason := _UNFINISHED.get(self.status) or self._loss or self._unfilled:
            return reason
        is_blank = isinstance(answer := self._answer, str) and not answer.strip()
        return "The model gave no answer. Ask in other words." if is_blank else ""

    @property
    def tool_calls(self) -> list[LoggedCall]:
        """Its own calls in order, without those of subagents."""
        return logged_calls(self._own)

    @property
    def _loss(self) -> str:
        """What went missing between the prompt and the latest response."""
        own = self._own
        if any(isinstance(event, Notice) and event.notes.attachment_lost for event in own):
            return "The model answered without seeing the attachment. Use a model that takes images."
        reasons = (event.stop_reason for event in reversed(own) if isinstance(event, ResponseEnded))
        return CUT_OFF.get(next(reasons, ""), "")

    @property
    def _answer(self) -> Any:
        """Of the latest step alone: what an earlier one said is no answer."""
        if (made := remote_answer(self.events)) is not None:
            return made
        marks = (e for e in reversed(self._own) if isinstance(e, MessageCompleted | ReasoningStarted))
        said = getattr(next(marks, None), "content", "")
        return said and (self._exact or said)

    @property
    def _own(self) -> list[Event]:
        """Without those of subagents."""
        return [event for event in self.events if not event.parent]

    @property
    def _last_message(self) -> str:
        return next((e.content for e in reversed(self._own) if isinstance(e, MessageCompleted)), "")

    @property
    def status(self) -> Status:
        """`waiting` until the turn ends."""
        for event in reversed(self.events):
            if isinstance(event, TurnEnded):
                return event.status
            if type(event) in _ENDINGS:
                return _ENDINGS[type(event)]
        return "waiting"

    @property
    def unchecked(self) -> list[str]:
        """The answer's numbers, as written, that no result, prompt or context backs."""
        return next((event.unchecked for event in reversed(self._own) if isinstance(event, TurnEnded)), [])

    @property
    def usage(self) -> Usage | None:
        """Tokens, or None if the server did not count them."""
        return total_usage(self.events)

    @property
    def cost(self) -> float | None:
        """US dollars, or None if the price of any request is unknown."""
        return total_cost(self.events)

    def __repr__(self) -> str:
        return f"<Turn {self.status}: {self._last_message[:60]!r}>"

    def _repr_html_(self) -> str | None:
        return None if self._is_on_screen else as_cards([self])


def as_cards(turns: Iterable[Turn]) -> str | None:
    """For IPython alone. Cards lie a layer above events, so they are imported only here, and by name."""
    return import_module("kaji_nb.transcript.cards").cards_html(list(turns)) or None


def own_agent_of(turn: Turn) -> str:
    """The name of the user's `Agent` that a notebook ran it with, if any."""
    return next((event.notes.own_agent for event in turn.events[:2] if isinstance(event, UserMessage)), "")


def answered(events: Iterable[Event]) -> list[ResponseEnded]:
    """Requests that were broken off before any count arrived are left out of the totals."""
    return [e for e in events if isinstance(e, ResponseEnded) and (e.usage or e.stop_reason != "interrupted")]


def as_recorded(events: Iterable[Event]) -> list[ResponseEnded]:
    """The replayed responses among them, with the tokens and cost that they first had."""
    responses = []
    for event in events:
        if isinstance(event, ResponseEnded) and (notes := event.notes).recorded_usage:
            with suppress(ValidationError):
                first = {"usage": Usage.model_validate(notes.recorded_usage), "cost_usd": notes.recorded_cost}
                responses.append(event.model_copy(update=first))
    return responses


def total_usage(events: Iterable[Event]) -> Usage | None:
    counts = [response.usage for response in answered(events)]
    if not counts or None in counts:
        return None
    return Usage(**{name: sum(getattr(count, name) for count in counts) for name in Usage.model_fields})


def total_cost(events: Iterable[Event]) -> float | None:
    costs = _costs(events)
    if not costs or None in costs:
        return None
    return float(sum(Decimal(str(cost)) for cost in costs))


def known_cost(events: Iterable[Event]) -> float:
    """What was spent at the least."""
    return round(sum(filter(None, _costs(events))), 10)


def _costs(events: Iterable[Event]) -> list[float | None]:
    paid = [event for event in events if isinstance(event, ResponseEnded | MapEnded)]
    maps = [event.cost_usd for event in paid if isinstance(event, MapEnded)]
    return [response.cost_usd for response in answered(paid)] + maps
