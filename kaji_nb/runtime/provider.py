"""What the runtime asks of a model, in no vendor's terms."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

from kaji_nb.core.errors import Code, KajiError
from kaji_nb.events.extensions import Image, Usage
from kaji_nb.events.models import Event

PARSE_ERROR = "__parse_error"
"""The only key of arguments that were not a whole JSON object. Such a call never runs."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]

    @cached_property
    def arguments_text(self) -> str:
        """Written once, since every later request repeats it."""
        return json.dumps(self.arguments, ensure_ascii=False)


@dataclass(slots=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    images: tuple[Image, ...] = ()
    tool_calls: list[ToolCall] = field(default_factory=list)
    provider_data: dict[str, Any] | None = None
    """`Finish.provider_data`, or on a prompt its remote task. Another provider may have written it."""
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
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of the final answer, always an object. The prompt states it too."""
    answer_now: bool = False
    """No more calls are wanted. `tools` is still given, since the history may name them."""
    shared: str = ""
    """The start of the prompt, if many requests share it and nothing behind it is worth caching."""
    event_bytes: int = 2**20
    """The limit on each event that a provider logs."""
    call_now: bool = False
    """An answer is not wanted yet. A provider that can insist on a call may do so."""
    examples: int = 0
    """So many of the first messages are the same in every session."""


class Reply(Protocol):
    """Where a provider puts a response as it arrives. Pieces may be split anywhere."""

    def text(self, piece: str) -> None: ...

    def thinking(self, piece: str) -> None: ...

    def call(self, index: int, *, id: str = "", name: str = "", arguments: str = "") -> None:
        """Open or extend the call with this index. `arguments` is a piece of raw JSON."""

    def retry(self, attempt: int, delay: float, error: "ProviderError") -> None:
        """Discard all that came so far: the request is sent again in `delay` seconds."""

    def notice(self, text: str) -> None:
        """Tell the user something, such as that images were left out."""

    def log(self, event: Event) -> None:
        """Add an event of the provider's own to the turn."""


@dataclass(frozen=True, slots=True)
class Finish:
    """How a response ended, and what it cost."""

    reason: Literal["stop", "length", "refusal", "waiting"] = "stop"
    """Calls run only after `stop`, which stands for any orderly end. A remote agent may be `waiting`."""
    usage: Usage | None = None
    cost_usd: float | None = None
    provider_data: dict[str, Any] | None = None
    thinking_mark: str = ""
    """If the text holds this, all before it turned out to be thinking."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    spec: str
    family: str
    host: str = ""
    small: bool = False
    """Needs a short prompt and few tools."""
    note: str = ""
    """What a user should know before relying on this model."""
    is_agent: bool = False
    """It has tools and a memory of its own, so it gets neither ours nor automatic context."""


class Setup(Protocol):
    """The user, as a provider sees them while it gets ready."""

    async def confirm(self, question: str, *, unattended: bool = False) -> bool:
        """`unattended` is the answer where nobody can give one. It is no for all that sends data."""

    async def inquire(self, question: str) -> str | None:
        """The user's answer in their own words, or None if they give none."""

    def progress(self, label: str, done: int, total: int) -> None:
        """Any thread may call this. `done` and `total` count bytes; a `total` of 0 is unknown."""


class Provider(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def prepare(self, setup: Setup) -> None:
        """Do slow work, such as a download. It runs before each turn, outside the turn's deadline."""

    async def respond(self, request: Request, reply: Reply) -> Finish:
        """Stream one response into `reply`. Stop promptly when cancelled."""


@runtime_checkable
class Previewing(Protocol):
    def preview(self, request: Request) -> tuple[str, dict[str, Any]]:
        """The URL and the body that `respond` would send first. It connects to nothing."""


@runtime_checkable
class Bounded(Protocol):
    def context_tokens(self) -> int | None:
        """How many tokens of input the model takes, if that is known. Call it after `prepare`."""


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
        overflow: bool = False,
        wait: float = 0,
        lasting: bool | None = None,
    ) -> None:
        retryable = type in ("network", "rate_limit") or (type == "api" and (status or 0) >= 500)
        super().__init__(_CODES[type], message, hint=hint, retryable=retryable)
        self.type = type
        self.service = service
        self.action = "configure" if type == "config" else action
        self.status = status
        self.overflow = overflow
        """The request was too long for the model."""
        self.wait = wait
        """Seconds that the server asked to be left alone."""
        self.lasting = type in ("config", "auth") if lasting is None else lasting
        """Any other request would fail alike, as with a wrong key or address."""
