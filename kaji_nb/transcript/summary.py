"""The few words that sum up a call or a turn."""

from typing import Any

from kaji_nb.core.text import revealed
from kaji_nb.events.extensions import Usage
from kaji_nb.events.turn import answered, total_cost, total_usage
from kaji_nb.transcript.blocks import Call, CallState
from kaji_nb.transcript.fold import Transcript

MARKS: dict[CallState, str] = {"done": "✓", "failed": "✗", "refused": "⊘", "stopped": "■"}
_STATES: dict[CallState, str] = {
    "writing": "writing",
    "asking": "waiting for approval",
    "refused": "not run",
    "done": "",
}
_ENDINGS = {"failed": "Failed", "cancelled": "Stopped", "interrupted": "Interrupted"}
_MODELS = {"scripted": "scripted answers, not a model's", "a2a": "A2A agent"}


def duration(seconds: float) -> str:
    if seconds >= 60:
        return f"{int(seconds // 60)} min {int(seconds % 60)} s"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s" if seconds >= 0.1 else "<0.1 s"


def tokens(usage: Usage | None) -> str:
    if usage is None:
        return "tokens unknown"
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    return f"{usage.input:,} in{cached}, {usage.output:,} out"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    if cost < 0.0001:
        return "free" if cost == 0 else "<$0.0001"
    return f"${cost:.4f}" if cost < 1 else f"${cost:,.2f}"


def call_summary(call: Call) -> str:
    ran = duration(call.ended - call.started) if call.started and call.ended else ""
    withheld = "not sent to the model" if call.withheld and call.ended else ""
    return _joined(call.approval, call.verdict or _STATES.get(call.state, call.state), ran, withheld)


def call_remarks(call: Call) -> list[str]:
    """The lines below a call's output. Names stand in backticks."""
    reason = call.reason and f"Approval was asked for: {call.reason}"
    return list(filter(None, [reason, "; ".join(call.changes), call.skipped]))


def call_parts(call: Call, fallback: str = "") -> tuple[str, dict[str, Any]]:
    """Its title, else the argument `fallback`, and the arguments that this does not show in full."""
    arguments = dict(call.arguments)
    name = call.title or fallback
    title = arguments.get(name)
    if not isinstance(title, str):
        return "", arguments
    if len(title) <= 72 and title.isprintable():
        del arguments[name]
    return revealed(" ".join(title[:200].split())), arguments


def footer(transcript: Transcript, now: float | None = None) -> str:
    """`now` is given while the turn runs."""
    is_remote = transcript.model.startswith("a2a")
    waits = is_remote and now is None and transcript.status == "waiting"
    ending = "Waiting" if waits else _ENDINGS.get(transcript.status, "")
    model = _MODELS.get(transcript.model, transcript.model)
    if transcript.replayed:
        return _joined(ending, "Replayed", model, "no request sent")
    if now is None and transcript.is_execution:
        return ending
    responses = answered(transcript.responses)
    spent = (
        (tokens(total_usage(responses)), dollars(total_cost(responses)))
        if responses and not is_remote
        else ()
    )
    if now is None:
        elapsed = duration(transcript.ended - transcript.started) if transcript.started else ""
    else:
        seconds = int(now - (transcript.started or now))
        elapsed = f"{seconds} s" if seconds < 60 else duration(seconds)
    return _joined(ending, model, transcript.host, *spent, elapsed)


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))
