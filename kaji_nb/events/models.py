"""The events of the kaji v1.0 contract."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from kaji_nb.core.errors import Outcome, Phase
from kaji_nb.core.keys import redact
from kaji_nb.core.text import well_formed
from kaji_nb.events.canonical import canonical

T = TypeVar("T")
Risk = Literal["read", "write", "external_effect", "destructive", "admin"]


def _durable(value: T) -> T:
    canonical(value)
    return value


Json = Annotated[Any, AfterValidator(_durable)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_durable)]
Brief = Annotated[str, Field(min_length=1, max_length=200)]


def brief(text: str) -> str:
    """Fit `text` into a `Brief` field. Keys are masked first, since half a key cannot be recognised."""
    text = redact(well_formed(text))
    return text if len(text) <= 200 else text[:199] + "…"


class Record(BaseModel):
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

    extension: ClassVar[bool] = False
    """Not part of the contract."""
    fragment: ClassVar[bool] = False
    """A piece of a stream, which a later event repeats or sums up."""
    closing: ClassVar[bool] = False
    """Ends something that is open, so even a full session takes it."""

    def to_json(self) -> dict[str, Any]:
        """Empty optional fields are left out, but a null `result` is a value and stays."""
        data = self.model_dump(mode="json", exclude_none=True)
        return {"result": None, **data} if "result" in type(self).model_fields else data


class ToolEvent(Event):
    tool_name: str
    tool_call_id: str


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
