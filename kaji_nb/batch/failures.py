"""Whether a failure is one item's own, or would befall every item."""

import re

from kaji_nb.events.errors import KajiError
from kaji_nb.runtime.provider import ProviderError

LONGEST_WAIT = 120
SHORTEST_STREAK = 20

_BUSY = re.compile(r"\((429|503|529)\b")
_HOPELESS = re.compile(
    r"Cannot reach |[^(]* (has no model|is out of credit|will not stream|needs the Responses)"
)


def is_busy(reason: str) -> bool:
    """Whether the reason for a retry is that the server has too much to do."""
    return _BUSY.search(reason) is not None


def wait_asked_for(error: KajiError) -> float:
    wait = re.match(r"Wait (\d+) s", error.hint)
    return float(wait[1]) if wait else 0


def dooms_all(error: KajiError) -> bool:
    if not isinstance(error, ProviderError):
        return False
    status = error.status or 0
    if error.type == "auth":  # A content filter may answer 403 to one item.
        return not (status == 403 and re.search("flagged|moderat|content", error.message, re.IGNORECASE))
    return (
        error.type == "config"
        or status in (402, 404, 405)
        or 300 <= status < 400
        or (status == 400 and "refused the key" in error.message)
        or wait_asked_for(error) > LONGEST_WAIT
        or _HOPELESS.match(error.message) is not None
    )


def detached(error: KajiError) -> KajiError:
    """Without the turn and the traceback, which would keep kilobytes alive for each failed item."""
    if getattr(error, "overflow", False) or error.code == "CONTEXT_WINDOW_OVERFLOW":
        message = error.message.replace("conversation", "item", 1)
        return KajiError("CONTEXT_WINDOW_OVERFLOW", message, hint="Shorten it, or choose another model.")
    return KajiError(error.code, error.message, hint=error.hint, retryable=error.retryable)


class Streak:
    """Notices a doomed run by its failures: it never gets an answer, or the server has gone down."""

    def __init__(self, concurrency: int) -> None:
        # Slow failures gather until they fill every lane, so one round of them means nothing.
        self._limit = max(SHORTEST_STREAK, 2 * concurrency)
        self._length = 0
        self._has_worked = False

    def end(self) -> None:
        self._length, self._has_worked = 0, True

    def extend(self, error: KajiError) -> None:
        is_own = error.code in ("CONTEXT_WINDOW_OVERFLOW", "EVENT_PAYLOAD_TOO_LARGE")
        self._length += error.retryable or not (self._has_worked or is_own)
        if self._length >= self._limit:
            message = f"{self._limit} items in a row failed, so the rest were not asked. {error.message}"
            hint = f"{error.hint} If the cause lies in those items, call again to go on past them."
            raise KajiError(error.code, message, hint=hint.strip(), retryable=error.retryable)
