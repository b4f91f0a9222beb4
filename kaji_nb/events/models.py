"""The events of the kaji v1.0 contract."""

import json
from functools import cache
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    TypeVar,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from kaji_nb.core.errors import Outcome, Phase
from kaji_nb.core.keys import redact
from kaji_nb.core.text import clip, well_formed
from kaji_nb.events.canonical import canonical, narrowed, widened

T = TypeVar("T")
Risk = Literal["read", "write", "external_effect", "destructive", "admin"]
WRITES_CELLS = "the notebook's cells"
"""Among a prompt's attachments, it marks a turn with `--write`."""


def _durable(value: T) -> T:
    canonical(value)
    return value


Json = Annotated[Any, AfterValidator(_durable)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_durable)]
Brief = Annotated[str, Field(min_length=1, max_length=200)]


def brief(text: str) -> str:
    """Fit `text` into a `Brief` field. Keys are masked first, since half a key cannot be recognised."""
    return clip(redact(well_formed(text)), 200)


class Notes:
    """An event's metadata, typed. A loaded file may hold anything there: a wrong type reads as unset."""

    detail: str = ""
    """More on a failure than the contract's `error` has room for."""
    replay: bool = False
    """A remark on one replay, which the next does not repeat."""
    schema: str = ""
    """Of a refused answer: the schema that it does not fit."""
    attachment_lost: bool = False
    """Of a notice: something that the user attached did not reach the model."""
    interim: bool = False
    """Of a remote agent's message: its task has moved on since."""
    dropped: bool = False
    """Of an artifact: its task no longer has it."""
    recorded_at: float = 0
    """In a replay: when it first happened."""

    @classmethod
    def read(cls, metadata: dict[str, Any]) -> Self:
        notes, kinds = cls(), _kinds(cls)  # type: ignore[arg-type]
        for name in metadata.keys() & kinds.keys():
            if kinds[name] is bool:
                setattr(notes, name, bool(metadata[name]))
            elif isinstance(metadata[name], kinds[name]):
                setattr(notes, name, metadata[name])
        return notes


@cache
def _kinds(notes: type[Notes]) -> dict[str, type]:
    hints = {
        name: get_args(hint)[0] if type(None) in get_args(hint) else hint
        for name, hint in get_type_hints(notes).items()
    }
    return {name: get_origin(hint) or hint for name, hint in hints.items()}


class PromptNotes(Notes):
    """How a turn was asked."""

    model: str = ""
    host: str = ""
    small: bool = False
    agent: bool = False
    """The model is a remote agent."""
    type: str = ""
    """The name of the answer's type."""
    named_model: str = ""
    """The spec, if the call itself gave one."""
    system: str = ""
    """A digest of the user's own system prompt."""
    masked: bool = False
    """A key in it was masked."""
    observed: int = 0
    """The version of what a replay compares. The first release wrote none."""
    after: str = ""
    """The digest of the conversation before it."""
    replayed: str = ""
    """The id of the recorded turn that this one repeats."""
    holds_results: bool = False
    """The model sees a result only once the user has released it."""
    inherited: bool = False
    result_bytes: int = 0
    """Results were cut to this, to suit the model's context."""
    context_tokens: int | None = None
    """The model's limit, or 0 if that is unknown. Only with this does a card show the context's size."""
    own_agent: str = ""
    """The name of the user's own `Agent`, if `--agent` ran one."""
    principal: str = ""
    request_id: str = ""
    request_digest: str = ""
    """Of all that an `Agent` sent with it. Its tape finds the record by this."""
    attachments: list[str] | None = None
    """The names of what was attached."""

    @property
    def writes_cells(self) -> bool:
        return WRITES_CELLS in (self.attachments or ())


class CallNotes(Notes):
    """What the contract's tool events have no field for."""

    title: str = ""
    language: str = ""
    verdict: str = ""
    """Such as "exit code 1"."""
    reason: str = ""
    """Why approval is asked."""
    by: str | None = None
    """Who or what approved it."""
    arguments: dict[str, Any] | None = None
    """As the user edited them."""
    exact_arguments: str = ""
    """Their JSON text, if they have integers so large that the event holds them as strings."""
    approval: dict[str, Any] | None = None
    idempotency_key: str = ""
    """Only a call of `execute` has one."""
    verbatim: bool = False
    """The result is text that goes to the model as it is."""
    is_error: bool = False
    repeated: bool = False
    """The outcome came from the ledger."""
    feedback: str = ""
    """What the model reads after the error."""

    @classmethod
    def read(cls, metadata: dict[str, Any]) -> Self:
        notes = super().read(metadata)
        notes.arguments = notes.arguments and widened(notes.arguments, notes.exact_arguments)
        return notes


def stored_arguments(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """As an event can hold them, and the metadata that makes them exact again."""
    narrow = narrowed(arguments)
    return narrow, {} if narrow == arguments else {
        "exact_arguments": json.dumps(arguments, ensure_ascii=False)
    }


class Record(BaseModel):
    """Frozen, and with no fields but its own."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Event(Record):
    """One fact in a session's log. The session fills in the envelope when it stores the event."""

    id: str = ""
    type: str
    version: Literal["1.0"] = "1.0"
    timestamp: float = 0
    session_id: str = ""
    turn_id: str | None = None
    sequence: int | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    fragment: ClassVar[bool] = False
    """A piece of a stream, which a later event repeats or sums up."""
    closing: ClassVar[bool] = False
    """Ends something that is open, so even a full session takes it."""

    @property
    def parent(self) -> str:
        """The id of the call that this event happened within, such as a subagent's. Most have none."""
        return parent if isinstance(parent := self.metadata.get("parent"), str) else ""

    @property
    def notes(self) -> Notes:
        return Notes.read(self.metadata)

    def to_json(self) -> dict[str, Any]:
        """Empty optional fields are left out, but a null `result` is a value and stays."""
        data = self.model_dump(mode="json", exclude_none=True)
        return {"result": None, **data} if "result" in type(self).model_fields else data


class ToolEvent(Event):
    tool_name: str
    tool_call_id: str

    @property
    def notes(self) -> CallNotes:
        return CallNotes.read(self.metadata)


class Tokens(Record):
    input: int
    output: int


class SessionCreated(Event):
    type: Literal["session.created"] = "session.created"


class SessionClosed(Event):
    type: Literal["session.closed"] = "session.closed"
    reason: str | None = None
    closing = True


class UserMessage(Event):
    type: Literal["user.message"] = "user.message"
    content: str

    @property
    def notes(self) -> PromptNotes:
        return PromptNotes.read(self.metadata)


class UserAudioChunk(Event):
    type: Literal["user.audio.chunk"] = "user.audio.chunk"
    chunk_size_bytes: int


class TranscriptPartial(Event):
    type: Literal["transcript.partial"] = "transcript.partial"
    text: str


class TranscriptFinal(Event):
    type: Literal["transcript.final"] = "transcript.final"
    text: str


class RetrievalStarted(Event):
    type: Literal["memory.retrieval.started"] = "memory.retrieval.started"
    query: str


class RetrievalCompleted(Event):
    type: Literal["memory.retrieval.completed"] = "memory.retrieval.completed"
    query: str
    documents: list[Json]


class ReasoningStarted(Event):
    """A step begins: one request to the model, then the calls that it asks for."""

    type: Literal["agent.reasoning.started"] = "agent.reasoning.started"


class MessageDelta(Event):
    type: Literal["agent.message.delta"] = "agent.message.delta"
    delta: str
    fragment = True


class MessageCompleted(Event):
    type: Literal["agent.message.completed"] = "agent.message.completed"
    content: str
    tokens: Tokens | None = None
    cost_usd: float | None = None
    closing = True


class TurnExhausted(Event):
    type: Literal["agent.turn.exhausted"] = "agent.turn.exhausted"
    max_iterations: int
    pending_tool_calls: list[JsonObject]
    reason: str | None = None
    closing = True


class TurnFailed(Event):
    type: Literal["agent.turn.failed"] = "agent.turn.failed"
    error: Brief
    error_code: str | None = None
    phase: Phase | None = None
    retryable: bool | None = None
    outcome: Outcome | None = None
    closing = True


class CallRequested(ToolEvent):
    type: Literal["tool.call.requested"] = "tool.call.requested"
    tool_args: JsonObject

    @property
    def arguments(self) -> dict[str, Any]:
        """`tool_args`, with each integer as it was given."""
        return cast(dict[str, Any], widened(self.tool_args, self.notes.exact_arguments))


class CallStarted(ToolEvent):
    type: Literal["tool.call.started"] = "tool.call.started"


class CallCompleted(ToolEvent):
    type: Literal["tool.call.completed"] = "tool.call.completed"
    result: Json
    tokens: Tokens | None = None
    cost_usd: float | None = None
    closing = True


class CallFailed(ToolEvent):
    type: Literal["tool.call.failed"] = "tool.call.failed"
    error: Brief
    error_code: str | None = None
    error_path: str | None = None
    retryable: bool | None = None
    outcome: Outcome | None = None
    reason_code: str | None = None
    recovery_code: str | None = None
    doc_url: str | None = None
    closing = True


class ApprovalRequested(ToolEvent):
    type: Literal["tool.approval.requested"] = "tool.approval.requested"
    tool_args: JsonObject
    risk: Risk


class ApprovalApproved(ToolEvent):
    type: Literal["tool.approval.approved"] = "tool.approval.approved"
    closing = True


class ApprovalRejected(ToolEvent):
    type: Literal["tool.approval.rejected"] = "tool.approval.rejected"
    error_code: str
    reason: Brief
    closing = True


class WorkflowStarted(Event):
    type: Literal["workflow.started"] = "workflow.started"
    workflow_name: str


class WorkflowCompleted(Event):
    type: Literal["workflow.completed"] = "workflow.completed"
    workflow_name: str
    result: Json


class WorkflowFailed(Event):
    type: Literal["workflow.failed"] = "workflow.failed"
    workflow_name: str
    error: str


class CancellationRequested(Event):
    type: Literal["cancellation.requested"] = "cancellation.requested"
    reason: str


class CancellationCompleted(Event):
    type: Literal["cancellation.completed"] = "cancellation.completed"
    closing = True
