"""Blocks as HTML. It is plain enough to read well where a viewer strips the styles."""

import math
import re
from collections.abc import Mapping
from html import escape
from typing import Any

from kaji_nb.core.text import plain, revealed
from kaji_nb.transcript.answers import as_data
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import (
    Aside,
    Block,
    Call,
    Compaction,
    Context,
    NestedBlock,
    Note,
    Prompt,
    Prose,
    Raw,
    Retry,
    Stream,
    Thinking,
    code_argument,
)
from kaji_nb.transcript.code import code_html, growing_code_html, pretty
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.outputs import DIFF, bundle_html, printed, printed_html
from kaji_nb.transcript.styles import standalone
from kaji_nb.transcript.summary import MARKS, call_parts, call_remarks, call_summary, footer


def text_html(text: str) -> str:
    return escape(plain(text))


def block_html(block: Block, now: float = 0, opened: bool | None = None) -> str:
    """`opened` overrides whether a foldable block is open."""
    match block:
        case Prose():
            text, is_json = as_data(block)
            draw = code_html if block.done else growing_code_html
            return prose_html(draw(text, "json") if is_json else markdown_html(text))
        case Thinking():
            last = block.text.rstrip().rpartition("\n")[2][-100:]
            line = "Thought" if block.done else f"Thinking{_meta(last)}"
            return _foldable("k-aside", line, f"<p>{text_html(block.text.strip())}</p>", bool(opened))
        case Call():
            return _call(block, opened is not False or block.state == "asking")
        case Note():
            return f'<p class="k-note k-{block.tone}">{text_html(block.text)}</p>'
        case Retry():
            return block_html(Note(retry_text(block, now), "warning"))
        case Aside():
            classes = "k-aside k-break" if isinstance(block, Compaction) else "k-aside"
            head = text_html(block.label) + _meta(block.detail)
            return _foldable(classes, head, f"<p>{text_html(printed(block.text))}</p>", bool(opened))
        case Prompt():
            return _prompt(block.text)
        case NestedBlock():
            body = f'<div class="k-nest">{"".join(block_html(b, now) for b in block.inner.blocks)}</div>'
            head = f"<b>{text_html(block.label)}</b>"
            return _foldable("k-call", head, body, opened is not False) if block.label else body
        case RemoteBlock():
            return block.html(opened)
        case Context():
            label = block.label + _meta("; ".join(block.summaries))
            text = (
                "\n\n".join(block.texts)
                or "It is not saved with the notebook. %kaji_history --context shows it."
            )
            return _foldable("k-aside", label, f"<p>{text_html(text)}</p>", bool(opened))
        case Raw():
            return _foldable(
                "k-aside", text_html(block.label), code_html(pretty(block.data), "json"), bool(opened)
            )
    raise TypeError(block)


def retry_text(retry: Retry, now: float) -> str:
    seconds = math.ceil(retry.due - now)
    return f"{retry.reason.rstrip('.')}. Trying again{f' in {seconds} s.' if seconds > 0 else '…'}"


def prose_html(html: str) -> str:
    return f'<div class="k-prose">{html}</div>'


def arguments_html(arguments: dict[str, Any], language: str = "", is_growing: bool = False) -> str:
    """All of the arguments, with nothing cut."""
    rest = dict(arguments)
    code = code_argument(arguments)
    draw = growing_code_html if is_growing else code_html
    html = draw(rest.pop(code[0]), language or code[1]) if code else ""
    texts = {name: rest.pop(name) for name, value in list(rest.items()) if "\n" in str(value)}
    html += code_html(pretty(rest), "json") if rest else ""
    return html + "".join(_caption(revealed(name)) + code_html(text) for name, text in texts.items())


def card_html(transcript: Transcript, opened: Mapping[str, bool] | None = None, prompt: bool = False) -> str:
    """A turn that stands alone, with only the styles that it uses."""
    return standalone(turn_html(transcript, opened, prompt))


def turn_html(transcript: Transcript, opened: Mapping[str, bool] | None = None, prompt: bool = False) -> str:
    blocks = (
        block_html(block, transcript.ended, (opened or {}).get(block.key)) for block in transcript.blocks
    )
    facts = text_html(footer(transcript))
    foot = facts and f'<p class="k-foot"><small>{facts}</small></p>'
    return "".join([_prompt(transcript.prompt) if prompt else "", *blocks, foot])


def _call(call: Call, opened: bool) -> str:
    is_repeated = _repeats_arguments(call)
    title, arguments = call_parts(call, _subject(call) if is_repeated or call.state != "asking" else "")
    about = f' <span class="k-title">{escape(title)}</span>' if title else ""
    head = (
        f'<span class="k-mark" aria-hidden="true">{MARKS.get(call.state, "●")}</span> '
        f"<b>{escape(revealed(call.name))}</b>{about}{_meta(call_summary(call))}"
    )
    body = arguments_html(arguments, call.language, call.state == "writing")
    if title and body and is_repeated:
        body = _foldable("k-aside", "Arguments", body, False)
    if call.proposed is not None:
        body += _foldable("k-aside", "As the model proposed it", arguments_html(call.proposed), False)
    body += block_html(call.nest) if call.nest else ""
    result = "".join(
        printed_html(o.text) if isinstance(o, Stream) else bundle_html(o.bundle, o.picture)
        for o in call.outputs
    )
    result += printed_html(call.result, error=bool(call.verdict))
    result += printed_html(call.problem, error=call.state == "failed")
    if call.recorded is not None:
        recorded = _caption("Recorded") + printed_html(call.recorded)
        result = f'<div class="k-beside"><div>{recorded}</div><div>{_caption("Now")}{result}</div></div>'
    for remark in call_remarks(call):
        named = re.sub(r"`([^`]+)`", r"<code>\1</code>", text_html(remark))
        result += f'<p class="k-remark">{named}</p>'
    # A quote stands apart from the code even where styles are stripped.
    body += result and f'<blockquote class="k-result">{result}</blockquote>'
    terminal = " k-term" if code_argument(arguments) == ("command", "bash") else ""
    return _foldable(f"k-call k-{call.state}{terminal}", head, body, opened)


def _subject(call: Call) -> str:
    """The argument that reads well in the row's heading."""
    return "name" if call.name == "inspect_variable" else "path"


def _repeats_arguments(call: Call) -> bool:
    """A diff, or a subagent's prompt, says the same and says it better."""
    delegates = call.nest and call.nest.inner.prompt == call.arguments.get("prompt")
    previewed = call.is_previewed and call.state in ("asking", "queued") and call.proposed is None
    return bool(delegates) or previewed or any(DIFF in display.bundle for display in call.displays.values())


def _prompt(text: str) -> str:
    return f'<blockquote class="k-prompt">{text_html(text)}</blockquote>' if text else ""


def _meta(text: str) -> str:
    return f' <small class="k-meta">{text_html(text)}</small>' if text else ""


def _caption(text: str) -> str:
    return f'<p class="k-caption">{text_html(text)}</p>'


def _foldable(classes: str, head: str, body: str, opened: bool) -> str:
    return f'<details class="{classes}"{" open" if opened else ""}><summary>{head}</summary>{body}</details>'
