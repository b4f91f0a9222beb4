"""A turn in plain words: whole for terminals, and as the headings and footer of every other look."""

import math
import re
from collections.abc import Iterable
from textwrap import indent
from typing import Any

from kaji_nb.core.text import clip, counted, plain, revealed
from kaji_nb.events.extensions import MapEnded, ResponseEnded, Usage
from kaji_nb.events.models import Event
from kaji_nb.events.turn import answered, as_recorded, total_cost, total_usage
from kaji_nb.transcript import blocks
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import Block, Call, CallState, code_argument, look_of, pretty
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.outputs import ERROR, bundle_text, printed

MARKS: dict[CallState, str] = {"done": "✓", "failed": "✗", "refused": "⊘", "stopped": "■"}
_STATES: dict[CallState, str] = {
    "writing": "writing",
    "asking": "waiting for approval",
    "refused": "not run",
    "done": "",
}
UNCHECKED = "Not found in any result, prompt or context"
MAX_GIST = 64
MAX_LISTED = 8
_SETTING_UP = re.compile(r"(?:import|from|try)\b|[@%]")
_EXCEPTION = re.compile(r"^[\w.]*?(\w{1,40})(?::|$)", re.MULTILINE)
_ENDINGS = {"failed": "Failed", "cancelled": "Stopped", "interrupted": "Interrupted"}
_MODELS = {"scripted": "scripted answers, not a model's", "a2a": "A2A agent"}


def card_text(transcript: Transcript, prompt: bool = False) -> str:
    parts = [block_text(block, transcript.ended) for block in transcript.blocks]
    asked = indent(plain(transcript.prompt), "> ") if prompt else ""
    return "\n\n".join(
        filter(None, [asked, *parts, *map(plain, doubts(transcript)), plain(footer(transcript))])
    )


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
            look = look_of(block.name)
            title, arguments = call_parts(block, look.title if look.cell else "")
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
    code, _ = code_argument(arguments) or (blocks.look_of(name).source, "")
    parts = [rest.pop(code)] if code and isinstance(rest.get(code), str) else []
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
    outcome = call.verdict or _exception(call) or _STATES.get(call.state, call.state)
    return _joined(call.approval, outcome, ran, withheld)


def _exception(call: Call) -> str:
    errors = (str(display.bundle.get(ERROR, "")) for display in call.displays.values())
    names = _EXCEPTION.findall("\n".join(errors)) if call.state == "failed" else []
    return next((f"failed: {name}" for name in reversed(names) if name.endswith(("Error", "Exception"))), "")


def call_gist(call: Call) -> str:
    """For a call with no title: its code's opening comment or longest line, else its first text."""
    arguments = call.arguments
    if code := code_argument(arguments):
        lines = [line.strip() for line in arguments[code[0]][:5_000].split("\n") if line.strip()]
        working = [line for line in lines if not _SETTING_UP.match(line)] or lines or [""]
        is_titled = working[0].startswith("# ") or code[1] != "python"
        gist = working[0].lstrip("# ") if is_titled else max(working, key=len)
    else:
        gist = next((value for value in arguments.values() if isinstance(value, str)), "")
    return revealed(clip(" ".join(gist[:200].split()), MAX_GIST))


def closing_remarks(transcript: Transcript) -> list[str]:
    """What stands beside the answer, since the steps are folded. Names stand in backticks."""
    changes = list(dict.fromkeys(change for call in transcript.calls for change in _changes(call)))
    more = f"; and {len(changes) - MAX_LISTED:,} more" * (len(changes) > MAX_LISTED)
    changed = [f"Changed: {'; '.join(changes[:MAX_LISTED])}{more}"] * bool(changes and transcript.prompt)
    skipped = sum(call.skipped is not None for call in transcript.calls)
    return [*changed, *[f"Not run again: {counted(skipped, 'step')}."] * bool(skipped), *doubts(transcript)]


def doubts(transcript: Transcript) -> list[str]:
    """Reasons not to take the answer at its word."""
    remarks, calls, numbers = [], transcript.calls, transcript.unchecked
    if (
        calls
        and calls[-1].state in ("failed", "refused")
        and transcript.status == "completed"
        and transcript.prompt
    ):
        how = "failed" if calls[-1].state == "failed" else "was not run"
        if _changes(calls[-1]):
            remarks.append(f"The last step {how} midway, and nothing was changed after it.")
        elif any(call.state == "done" or _changes(call) for call in calls):
            remarks.append(f"The last step {how}: nothing was changed by it, or after it.")
        else:
            remarks.append(f"The last step {how}, so nothing was changed.")
    if numbers:
        more = f" and {len(numbers) - MAX_LISTED:,} more" * (len(numbers) > MAX_LISTED)
        remarks.append(f"{UNCHECKED}: {'; '.join(numbers[:MAX_LISTED])}{more}")
    return remarks


def _changes(call: Call) -> list[str]:
    return [*call.changes, *(f"wrote `{path}`" for path in call.files)]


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
    mapped = map_spending(transcript.maps)
    if transcript.replayed:
        first = first_cost(transcript.responses) if not is_remote else ""
        return _joined(ending, "Replayed", model, mapped or "no request sent", first)
    if now is None and transcript.is_execution:
        return ending
    responses = answered(transcript.responses)
    spent = (
        (tokens(total_usage(responses)), dollars(total_cost([*responses, *transcript.maps])), mapped)
        if responses and not is_remote
        else ()
    )
    if now is None:
        elapsed = duration(transcript.ended - transcript.started) if transcript.started else ""
    else:
        seconds = int(now - (transcript.started or now))
        elapsed = f"{seconds} s" if seconds < 60 else duration(seconds)
    context = "" if is_remote else context_size(responses, transcript.context_tokens)
    return _joined(ending, model, transcript.host, *spent, context and f"context {context}", elapsed)


def context_size(responses: Iterable[ResponseEnded], limit: int | None) -> str:
    """Of the last request, against the model's `limit`."""
    own = [each.usage for each in responses if each.stop_reason != "summary" and not each.parent]
    if limit is None or not (own and (last := own[-1]) and last.input):
        return ""
    cached = f", {last.cache_read * 100 // last.input}% cached" if last.cache_read else ""
    return f"{last.input:,}{f' of {limit:,}' if limit else ''} tokens{cached}"


def first_cost(events: Iterable[Event]) -> str:
    """What replayed requests cost when they were recorded."""
    responses = answered(as_recorded(events))
    usage = total_usage(responses)
    return f"first run: {tokens(usage)}, {dollars(total_cost(responses))}" if usage else ""


def map_spending(maps: list[MapEnded]) -> str:
    asked = counted(sum(each.asked for each in maps), "item")
    return f"map: {asked}, {dollars(total_cost(maps))}" if maps else ""


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))
