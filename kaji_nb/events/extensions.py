"""The events that a notebook needs beyond the contract."""

from typing import Any, Literal

from pydantic import ConfigDict

from kaji_nb.events.models import Event, Notes, Record, ToolEvent

Status = Literal["completed", "failed", "cancelled", "exhausted", "waiting", "interrupted"]


class Usage(Record):
    """The tokens of one request. `input` includes the cached ones."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that models take, and that a browser shows without running anything."""


class Image(Record):
    media_type: str
    data: str
    """Base64."""


class ContextAttached(Event):
    """What was sent along with the prompt."""

    type: Literal["user.context"] = "user.context"
    text: str = ""
    images: tuple[Image, ...] = ()
    summary: str = ""
    """A few words on what it is, with no values. A saved card shows only these."""
    trailing: bool = False
    """It follows the prompt."""


class TurnsWithdrawn(Event):
    """These turns leave the conversation. They stay in the log."""

    type: Literal["session.turns.withdrawn"] = "session.turns.withdrawn"
    turn_ids: tuple[str, ...]
    reason: Literal["undo", "rerun"]
    closing = True


class Compacted(Event):
    """From here on the model gets `summary` in place of all earlier turns but the last `kept`."""

    type: Literal["agent.history.compacted"] = "agent.history.compacted"
    summary: str
    kept: int = 0
    turn_ids: tuple[str, ...] = ()
    """If given, it stands for just these turns."""


class HistoryTrimmed(Event):
    """From here on the model gets stubs for the results and pictures of earlier turns but the last `kept`."""

    type: Literal["agent.history.trimmed"] = "agent.history.trimmed"
    kept: int = 0


class TurnsDropped(Event):
    """So many of the oldest turns do not fit the next request, and no summary stands for them."""

    type: Literal["agent.history.dropped"] = "agent.history.dropped"
    turns: int


class ResultsCut(Event):
    """So that this turn fits the history window, the model gets its results so far cut to `characters`."""

    type: Literal["agent.results.cut"] = "agent.results.cut"
    characters: int


class AnswerRefused(Event):
    """The answer was not of the type asked for. The model reads `feedback`, and tries again."""

    type: Literal["agent.answer.refused"] = "agent.answer.refused"
    feedback: str


class ThinkingDelta(Event):
    type: Literal["agent.thinking.delta"] = "agent.thinking.delta"
    delta: str
    fragment = True


class ArgumentsDelta(Event):
    """A piece of the arguments of this step's call number `index`, which has no final id yet."""

    type: Literal["agent.arguments.delta"] = "agent.arguments.delta"
    index: int
    name: str
    delta: str
    fragment = True


class RequestRetrying(Event):
    """The request is sent again in `delay` seconds. What this step has streamed is void."""

    type: Literal["agent.request.retrying"] = "agent.request.retrying"
    attempt: int
    delay: float
    reason: str


class ResponseNotes(Notes):
    """In a replay, which is free: what the request used and cost when it was recorded."""

    recorded_usage: dict[str, Any] | None = None
    recorded_cost: float | None = None


class ResponseEnded(Event):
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

    @property
    def notes(self) -> ResponseNotes:
        return ResponseNotes.read(self.metadata)


class MapEnded(Event):
    """A call of `kaji_nb.map` is over. Its cost counts in the session, and in the turn that made it."""

    type: Literal["map.ended"] = "map.ended"
    asked: int
    cost_usd: float | None = None
    entry: dict[str, Any] | None = None
    """Its answers, for a replay of the turn."""
    closing = True


class Notice(Event):
    """A word to the user, which the model does not see."""

    type: Literal["agent.notice"] = "agent.notice"
    text: str
    warning: bool = False
    closing = True


class Annotated(Event):
    """Text of an imported log that is shown folded away, such as injected context. No model sees it."""

    type: Literal["agent.annotated"] = "agent.annotated"
    label: str
    detail: str = ""
    text: str
    replaces: bool = False
    """It takes the place of this turn's earlier one with the same label."""


class SessionTitled(Event):
    """The latest title wins."""

    type: Literal["session.titled"] = "session.titled"
    title: str


class EndingNotes(Notes):
    unchecked: list[str] | None = None
    """The answer's numbers that nothing backs. It is logged, since a record keeps no context to check by."""


class TurnEnded(Event):
    type: Literal["agent.turn.ended"] = "agent.turn.ended"
    status: Status
    closing = True

    @property
    def unchecked(self) -> list[str]:
        return list(map(str, EndingNotes.read(self.metadata).unchecked or ()))


class OutputDelta(ToolEvent):
    type: Literal["tool.output.delta"] = "tool.output.delta"
    delta: str
    fragment = True


class OutputDisplayed(ToolEvent):
    """A rich output, as a Jupyter MIME bundle. It replaces an earlier one of the same `display_id`."""

    type: Literal["tool.output.displayed"] = "tool.output.displayed"
    data: dict[str, Any]
    display_id: str | None = None


class OutputCleared(ToolEvent):
    """All that the call has shown so far is void."""

    type: Literal["tool.output.cleared"] = "tool.output.cleared"
    closing = True


class CallFinished(ToolEvent):
    """The moment a call ends. Its terminal event follows once the whole batch has."""

    type: Literal["tool.call.finished"] = "tool.call.finished"
    ok: bool
    closing = True


class EffectsObserved(ToolEvent):
    """What a call changed, in words such as "new `model`"."""

    type: Literal["tool.effects.observed"] = "tool.effects.observed"
    changes: tuple[str, ...]
    files: tuple[str, ...] = ()
    """What its code did to files, such as "wrote `out.csv`"."""
    not_kept: tuple[str, ...] = ()
    """What undo cannot take back. It depends on the machine, and `changes` may then be incomplete."""
    closing = True


class ResultWorded(ToolEvent):
    """The edition of our wording in a result, if not the first. A replay compares only like editions."""

    type: Literal["tool.result.worded"] = "tool.result.worded"
    edition: int
    closing = True


class QueryRan(ToolEvent):
    """What it takes to keep a call's SQL as Python. `limit` is the number of rows at which it was cut."""

    type: Literal["tool.query.ran"] = "tool.query.ran"
    library: str
    limit: int | None = None
    closing = True


class FileChanged(ToolEvent):
    """`before` and `after` are SHA-256 digests of the file. A file that did not exist has none."""

    type: Literal["tool.file.changed"] = "tool.file.changed"
    path: str
    before: str | None = None
    after: str
    closing = True


class ResultReleased(ToolEvent):
    """In a turn that holds results back, whether the model may see this one. Without the event it may not."""

    type: Literal["tool.result.released"] = "tool.result.released"
    released: bool


class CallReplayed(ToolEvent):
    """A recorded call did not simply come out the same again."""

    type: Literal["tool.call.replayed"] = "tool.call.replayed"
    skipped: str | None = None
    """Why it did not run again. Its result is the recorded one."""
    recorded: str | None = None
    """The recorded result, from which the new one differs."""


class UnknownEvent(Event):
    """An event of a type that this release does not know, kept whole."""

    model_config = ConfigDict(extra="allow")

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), **(self.model_extra or {})}
