"""What is kept of an item's failure, and when too many of them end the run."""

from kaji_nb.core.errors import KajiError

SHORTEST_STREAK = 20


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
