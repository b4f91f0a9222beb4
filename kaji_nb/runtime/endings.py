"""How a turn or a response that ends badly is reported."""

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import well_formed
from kaji_nb.events import models
from kaji_nb.runtime.provider import Finish
from kaji_nb.runtime.sessions import TurnScope

CUT_OFF = {
    "length": "The answer was cut off at the model's output cap. Raise `max_tokens`, or ask it to go on.",
    "refusal": "The model, or its vendor's content filter, declined to answer in full. "
    "Later requests leave this turn out.",
}


def logged(scope: TurnScope, cause: Exception) -> KajiError:
    error = (
        cause
        if isinstance(cause, KajiError)
        else KajiError("INTERNAL_ERROR", f"{type(cause).__name__}: {cause}")
    )
    scope.emit(
        models.TurnFailed(
            error=models.brief(error.message or error.code),
            error_code=error.code,
            phase=error.phase or scope.phase,
            retryable=error.retryable,
            outcome=error.outcome,
            metadata={"detail": well_formed(str(error))[:10_000]},
        )
    )
    error.turn = scope.turn
    return error


def timed_out(scope: TurnScope) -> KajiError:
    return KajiError(
        "TURN_TIMEOUT",
        "Agent turn timed out",
        hint="Raise the limit `turn_timeout` to give it longer.",
        phase=scope.phase,
        retryable=scope.phase != "tool",
        outcome="not_started" if scope.phase in ("queue", "approval") else "unknown",
    )


def calls_cut_off(finish: Finish) -> KajiError:
    hint = "Nothing ran. Make the call again, shorter if need be."
    cause = "at the output cap (max_tokens)" if finish.reason == "length" else "by a refusal"
    message = f"The response was cut off {cause}"
    return KajiError("INVALID_TOOL_ARGUMENTS", message, hint=hint, outcome="not_started")
