"""Stable error codes, and the one exception that carries them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from kaji_nb.core.keys import redact

if TYPE_CHECKING:
    from pydantic import ValidationError

Phase = Literal["queue", "provider_open", "provider_stream", "approval", "tool"]
Outcome = Literal["not_started", "failed", "unknown"]

ContractCode = Literal[
    "INVALID_TOOL_SCHEMA",
    "INVALID_TOOL_ARGUMENTS",
    "INVALID_TOOL_RESULT",
    "INVALID_DURABLE_VALUE",
    "UNCLASSIFIED_TOOL_RISK",
    "MISSING_TOOL_IDENTITY",
    "TURN_TIMEOUT",
    "TOOL_NOT_ALLOWED",
    "TOOL_CANCELLED",
    "TOOL_TIMEOUT",
    "TOOL_EXECUTION_FAILED",
    "TOOL_START_RECORD_FAILED",
    "APPROVAL_UNAVAILABLE",
    "APPROVAL_REJECTED",
    "APPROVAL_TIMEOUT",
    "EVENT_APPEND_FAILED",
    "EVENT_PUBLISH_FAILED",
    "EVENT_ID_CONFLICT",
    "EVENT_BUFFER_OVERFLOW",
    "EVENT_PAYLOAD_TOO_LARGE",
    "EVENT_SCHEMA_INCOMPATIBLE",
    "EVENT_STORE_CAPACITY_EXCEEDED",
    "IDEMPOTENCY_CAPACITY_EXCEEDED",
    "IDEMPOTENCY_CONFLICT",
    "PROVIDER_API_ERROR",
    "PROVIDER_AUTH_ERROR",
    "PROVIDER_CONFIG_ERROR",
    "PROVIDER_NETWORK_ERROR",
    "PROVIDER_RATE_LIMITED",
    "PROVIDER_OUTPUT_LIMIT",
    "PROVIDER_CANCELLATION_CONTRACT_VIOLATION",
    "INTEGRATION_SCHEMA_INVALID",
    "INTEGRATION_ABI_MISMATCH",
    "INTEGRATION_EXPERIMENTAL",
    "INTEGRATION_API_ERROR",
    "INTEGRATION_AUTH_REQUIRED",
    "INTEGRATION_AUTH_ERROR",
    "INTEGRATION_RATE_LIMITED",
    "INTEGRATION_POLICY_REJECTED",
    "INTEGRATION_REDIRECT_REJECTED",
    "INTEGRATION_RESPONSE_LIMIT",
]
ExtensionCode = Literal[
    "BUDGET_EXCEEDED",
    "CONTEXT_INTEGRITY",
    "CONTEXT_WINDOW_OVERFLOW",
    "INTERNAL_ERROR",
    "INVALID_ANSWER",
    "INVALID_LOG",
    "INVALID_USAGE",
    "LEDGER_UNAVAILABLE",
    "REPLAY_DIFFERED",
    "REPLAY_MISSED",
    "STORE_UNAVAILABLE",
    "UNKNOWN_TOOL",
]
Code = ContractCode | ExtensionCode


class KajiError(Exception):
    """`message` names the cause and `hint` the cure. Programs should branch on `code`."""

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        hint: str = "",
        retryable: bool = False,
        outcome: Outcome | None = None,
        phase: Phase | None = None,
        path: str | None = None,
    ) -> None:
        self.code = code
        self.message = redact(message)
        self.hint = redact(hint)
        self.retryable = retryable
        self.outcome = outcome
        self.phase = phase
        self.path = path
        self.turn: Any = None
        """The `Turn` that this error ended, if it ended one."""
        super().__init__(code, self.message)

    def __str__(self) -> str:
        return explain(self.message, self.hint)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by state, since each subclass has a constructor of its own."""
        return _blank, (type(self), *self.args), self.__dict__

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"KajiError: {self}"]


def _blank(kind: type[KajiError], *args: object) -> KajiError:
    return kind.__new__(kind, *args)


def usage(message: str, hint: str = "") -> KajiError:
    return KajiError("INVALID_USAGE", message, hint=hint)


def invalid(error: "ValidationError", subject: str, takes: Mapping[str, str] | None = None) -> KajiError:
    """The first complaint, without the value, which may be a secret. `takes` words what each field takes."""
    fault = error.errors()[0]
    name = str(fault["loc"][0]) if fault["loc"] else ""
    hint = (
        f"It takes {takes[name]}." if takes and name in takes else fault["msg"].removeprefix("Value error, ")
    )
    return usage(
        f"{subject} `{name}` is not valid" if name else f"{subject} is not valid", hint.rstrip(".") + "."
    )


def explain(message: str, hint: str) -> str:
    """Join a cause and its cure."""
    return f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} {hint}" if hint else message
