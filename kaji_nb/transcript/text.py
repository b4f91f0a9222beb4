"""A turn in plain words: whole for terminals, and as the headings and footer of every other look."""

import math
from textwrap import indent
from typing import Any

from kaji_nb.core.text import plain, revealed
from kaji_nb.events.extensions import Usage
from kaji_nb.events.turn import answered, total_cost, total_usage
from kaji_nb.transcript import blocks
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import Block, Call, CallState, code_argument, pretty
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.outputs import bundle_text, printed

MARKS: dict[CallState, str] = {"done": "✓", "failed": "✗", "refused": "⊘", "stopped": "■"}
_STATES: dict[CallState, str] = {
    "writing": "writing",
    "asking": "waiting for approval",
    "refused": "not run",
    "done": "",
}
_ENDINGS = {"failed": "Failed", "cancelled": "Stopped", "interrupted": "Interrupted"}
_MODELS = {"scripted": "scripted answers, not a model's", "a2a": "A2A agent"}


def card_text(transcript: Transcript, prompt: bool = False) -> str:
    parts = [block_text(block, transcript.ended) for block in transcript.blocks]
    asked = indent(plain(transcript.prompt), "> ") if prompt else ""
    return "\n\n".join(filter(None, [asked, *parts, plain(footer(transcript))]))


def block_text(block: Block, now: float) -> str:
    match block:
        case blocks.Prose():
            return plain(block.shown()[0]).strip()
        case blocks.Thinking():
            return "(thought)"
        case Call():
            outputs = (
                o.text if isinstance(o, blocks.Stream) else bundle_text(o.bundle) for o in block.outputs
            )
            title, arguments = call_parts(block)
            head = call_text(f"{block.name}: {title}" if title else block.name, arguments)
            nested = block_text(block.nest, now) if block.nest else ""
            return "\n".join(filter(None, [head, nested, *map(printed, outputs), call_ending(block)]))
        case blocks.NestedBlock():
            inner = "\n".join(filter(None, (block_text(inner, now) for inner in block.inner.blocks)))
            return (plain(f"▸ {block.label}\n") if block.label else "") + indent(inner, "    ")
        case blocks.Prompt():
            return indent(plain(block.text), "> ")
        case RemoteBlock():
            return block.plain()
        case blocks.Note():
            return f"[{plain(block.text)}]"
        case blocks.Retry():
            return f"[{plain(retry_text(block, now))}]"
        case blocks.Collapsed():
            return plain(f"[{block.label}: {block.detail}]" if block.detail else f"[{block.label}]")
        case blocks.Context():
            return ""
        case blocks.Raw():
            return plain(f"[{block.label}] {block.json}")
    raise TypeError(block)


def call_text(name: str, arguments: dict[str, Any]) -> str:
    rest = dict(arguments)
    code = code_argument(arguments)
    parts = [rest.pop(code[0])] if code else []
    body = "\n".join([*parts, pretty(rest)] if rest else parts)
    return revealed(f"▸ {name}\n{indent(body, '│ ', lambda line: True)}".rstrip("\n"))


def call_ending(call: Call) -> str:
    verdict = f"{MARKS.get(call.state, '…')} {call_summary(call)}".rstrip()
    recorded = "" if call.recorded is None else f"The recorded result was:\n{call.recorded}"
    lines = [call.result, call.problem, recorded, *call_remarks(call), verdict]
    return "\n".join(filter(None, map(printed, lines)))


def retry_text(retry: blocks.Retry, now: float) -> str:
    seconds = math.ceil(retry.due - now)
    return f"{retry.reason.rstrip('.')}. Trying again{f' in {seconds} s.' if seconds > 0 else '…'}"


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
