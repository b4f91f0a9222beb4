"""The events that a notebook needs beyond the contract."""

from typing import Any, Literal

from pydantic import ConfigDict

from kaji_nb.events.models import Event, Record, ToolEvent

Status = Literal["completed", "failed", "cancelled", "exhausted", "waiting", "interrupted"]


class Extension(Event):
    extension = True


class Usage(Record):
    """The tokens of one request. `input` includes the cached ones."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


class Image(Record):
    media_type: str
    data: str
    """Base64."""


class ContextAttached(Extension):
    """What was sent along with the prompt before it."""

    type: Literal["user.context"] = "user.context"
    text: str = ""
    images: tuple[Image, ...] = ()


class ThinkingDelta(Extension):
    type: Literal["agent.thinking.delta"] = "agent.thinking.delta"
    delta: str
    fragment = True


class ArgumentsDelta(Extension):
    """A piece of the arguments of this step's call number `index`, which has no final id yet."""

    type: Literal["agent.arguments.delta"] = "agent.arguments.delta"
    index: int
    name: str
    delta: str
    fragment = True


class RequestRetrying(Extension):
    """The request is sent again in `delay` seconds. What this step has streamed is void."""

    type: Literal["agent.request.retrying"] = "agent.request.retrying"
    attempt: int
    delay: float
    reason: str


class ResponseEnded(Extension):
    """A request is over, whether it gave text, calls or nothing."""

    type: Literal["agent.response.ended"] = "agent.response.ended"
    stop_reason: str
    thinking: str | None = None
    partial: str | None = None
    """The text so far, if the response was broken off."""
    usage: Usage | None = None
    cost_usd: float | None = None
    provider_data: dict[str, Any] | None = None
    """Opaque: what the provider needs back with this message."""
    closing = True


class Notice(Extension):
    """A word to the user, which the model does not see."""

    type: Literal["agent.notice"] = "agent.notice"
    text: str
    closing = True


class TurnEnded(Extension):
    type: Literal["agent.turn.ended"] = "agent.turn.ended"
    status: Status
    closing = True


class OutputDelta(Extension, ToolEvent):
    type: Literal["tool.output.delta"] = "tool.output.delta"
    delta: str
    fragment = True


class OutputDisplayed(Extension, ToolEvent):
    """A rich output, as a Jupyter MIME bundle. It replaces an earlier one of the same `display_id`."""

    type: Literal["tool.output.displayed"] = "tool.output.displayed"
    data: dict[str, Any]
    display_id: str | None = None


class CallFinished(Extension, ToolEvent):
    """The moment a call ends. Its terminal event follows once the whole batch has."""

    type: Literal["tool.call.finished"] = "tool.call.finished"
    ok: bool
    closing = True


class UnknownEvent(Event):
    """An event of a type that this release does not know, kept whole."""

    model_config = ConfigDict(extra="allow")

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), **(self.model_extra or {})}
