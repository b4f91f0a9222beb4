"""What the runtime asks of a model, in no vendor's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from kaji_nb.events.errors import Code, KajiError
from kaji_nb.events.extensions import Image, Usage

PARSE_ERROR = "__parse_error"
"""The only key of arguments that were not a whole JSON object. Such a call never runs."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(slots=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    images: tuple[Image, ...] = ()
    tool_calls: list[ToolCall] = field(default_factory=list)
    provider_data: dict[str, Any] | None = None
    """`Finish.provider_data` of an assistant message. Another provider may have written it."""
    tool_call_id: str = ""
    name: str = ""
    is_error: bool = False


class ToolSpec(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> dict[str, Any]: ...


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()


class Reply(Protocol):
    """Where a provider puts a response as it arrives. Pieces may be split anywhere."""

    def text(self, piece: str) -> None: ...

    def thinking(self, piece: str) -> None: ...

    def call(self, index: int, *, id: str = "", name: str = "", arguments: str = "") -> None:
        """Open or extend the call with this index. `arguments` is a piece of raw JSON."""

    def retry(self, attempt: int, delay: float, reason: str) -> None:
        """Discard all that came so far: the request is sent again in `delay` seconds."""

    def notice(self, text: str) -> None:
        """Tell the user something, such as that images were left out."""


@dataclass(frozen=True, slots=True)
class Finish:
    reason: Literal["stop", "length", "refusal"] = "stop"
    """Calls run only after `stop`, which stands for any orderly end."""
    usage: Usage | None = None
    cost_usd: float | None = None
    provider_data: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ModelInfo:
    spec: str
    family: str
    host: str = ""
    small: bool = False
    """Needs a short prompt and few tools."""
    note: str = ""
    """What a user should know before relying on this model."""


class Setup(Protocol):
    """The user, as a provider sees them while it gets ready."""

    async def confirm(self, question: str) -> bool:
        """Where nobody can answer, state the question and say yes."""

    def progress(self, label: str, done: int, total: int) -> None:
        """Any thread may call this. `done` and `total` count bytes; a `total` of 0 is unknown."""


class Provider(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def prepare(self, setup: Setup) -> None:
        """Do slow work, such as a download. It runs before each turn, outside the turn's deadline."""

    async def respond(self, request: Request, reply: Reply) -> Finish:
        """Stream one response into `reply`. Stop promptly when cancelled."""


ErrorKind = Literal["config", "network", "auth", "rate_limit", "api"]
_CODES: dict[ErrorKind, Code] = {
    "config": "PROVIDER_CONFIG_ERROR",
    "network": "PROVIDER_NETWORK_ERROR",
    "auth": "PROVIDER_AUTH_ERROR",
    "rate_limit": "PROVIDER_RATE_LIMITED",
    "api": "PROVIDER_API_ERROR",
}


class ProviderError(KajiError):
    """Any vendor's failure, in the contract's one shape."""

    def __init__(
        self,
        type: ErrorKind,
        message: str,
        *,
        service: str = "",
        action: Literal["request", "stream", "configure"] = "request",
        status: int | None = None,
        hint: str = "",
    ) -> None:
        retryable = type in ("network", "rate_limit") or (type == "api" and (status or 0) >= 500)
        super().__init__(_CODES[type], message, hint=hint, retryable=retryable)
        self.type = type
        self.service = service
        self.action = "configure" if type == "config" else action
        self.status = status
