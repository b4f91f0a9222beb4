"""Blocks as HTML. It is plain enough to read well where a viewer strips the styles."""

import re
from collections.abc import Mapping
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from kaji_nb.core.text import revealed
from kaji_nb.transcript import blocks
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import Block, Call, code_argument, look_of, pretty
from kaji_nb.transcript.code import code_html, growing_code_html
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.markdown import StreamedMarkdown, markdown_html
from kaji_nb.transcript.outputs import DIFF, bundle_html, foldable, printed, printed_html, text_html
from kaji_nb.transcript.text import MARKS, call_parts, call_remarks, call_summary, footer, retry_text

# The last two keep MathJax from typesetting prices.
ROOT_CLASSES = "kaji tex2jax_ignore mathjax_ignore"
_CONTEXT_IS_GONE = "It is not saved with the notebook. %kaji_history --context shows it."


def block_html(block: Block, now: float = 0, opened: bool | None = None) -> str:
    """`opened` overrides whether a foldable block is open."""
    match block:
        case blocks.Prose():
            text, is_json = block.shown()
            draw = code_html if block.done else growing_code_html
            return prose_html(draw(text, "json") if is_json else markdown_html(text))
        case blocks.Thinking():
            last = block.text.rstrip().rpartition("\n")[2][-100:]
            label, detail = ("Thought", "") if block.done else ("Thinking", last)
            return _collapsed(label, detail, block.text.strip(), opened)
        case Call():
            return _call(block, opened is not False or block.state == "asking")
        case blocks.Note():
            return f'<p class="k-note k-{block.tone}">{text_html(block.text)}</p>'
        case blocks.Retry():
            return block_html(blocks.Note(retry_text(block, now), "warning"))
        case blocks.Collapsed():
            classes = "k-aside k-break" if isinstance(block, blocks.Compaction) else "k-aside"
            return _collapsed(block.label, block.detail, printed(block.text), opened, classes)
        case blocks.Prompt():
            return _prompt(block.text)
        case blocks.NestedBlock():
            body = f'<div class="k-nest">{"".join(block_html(b, now) for b in block.inner.blocks)}</div>'
            head = f"<b>{text_html(block.label)}</b>"
            return foldable("k-call", head, body, opened is not False) if block.label else body
        case RemoteBlock():
            return block.html(opened)
        case blocks.Context():
            text = "\n\n".join(block.texts) or _CONTEXT_IS_GONE
            return _collapsed(block.label, "; ".join(block.summaries), text, opened)
        case blocks.Raw():
            return foldable("k-aside", text_html(block.label), code_html(block.json, "json"), bool(opened))
    raise TypeError(block)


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
    return standalone(turn_html(transcript, opened, prompt))


def turn_html(transcript: Transcript, opened: Mapping[str, bool] | None = None, prompt: bool = False) -> str:
    drawn = (
        block_html(block, transcript.ended, (opened or {}).get(block.key)) for block in transcript.blocks
    )
    facts = text_html(footer(transcript))
    foot = facts and f'<p class="k-foot"><small>{facts}</small></p>'
    return "".join([_prompt(transcript.prompt) if prompt else "", *drawn, foot])


def _call(call: Call, opened: bool) -> str:
    is_repeated = _repeats_arguments(call)
    subject = look_of(call.name).title if is_repeated or call.state != "asking" else ""
    title, arguments = call_parts(call, subject)
    about = f' <span class="k-title">{escape(title)}</span>' if title else ""
    head = (
        f'<span class="k-mark" aria-hidden="true">{MARKS.get(call.state, "●")}</span> '
        f"<b>{escape(revealed(call.name))}</b>{about}{_meta(call_summary(call))}"
    )
    body = arguments_html(arguments, call.language, call.state == "writing")
    if title and body and is_repeated:
        body = foldable("k-aside", "Arguments", body, False)
    if call.proposed is not None:
        body += foldable("k-aside", "As the model proposed it", arguments_html(call.proposed), False)
    body += block_html(call.nest) if call.nest else ""
    result = "".join(
        printed_html(o.text) if isinstance(o, blocks.Stream) else bundle_html(o.bundle, o.picture)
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
    return foldable(f"k-call k-{call.state}{terminal}", head, body, opened)


def _repeats_arguments(call: Call) -> bool:
    """A diff, or a subagent's prompt, says the same and says it better."""
    delegates = call.nest and call.nest.inner.prompt == call.arguments.get("prompt")
    previewed = call.is_previewed and call.state in ("asking", "queued") and call.proposed is None
    return bool(delegates) or previewed or any(DIFF in display.bundle for display in call.displays.values())


def _collapsed(label: str, detail: str, text: str, opened: bool | None, classes: str = "k-aside") -> str:
    return foldable(classes, text_html(label) + _meta(detail), f"<p>{text_html(text)}</p>", bool(opened))


def _prompt(text: str) -> str:
    return f'<blockquote class="k-prompt">{text_html(text)}</blockquote>' if text else ""


def _meta(text: str) -> str:
    return f' <small class="k-meta">{text_html(text)}</small>' if text else ""


def _caption(text: str) -> str:
    return f'<p class="k-caption">{text_html(text)}</p>'


def standalone(body: str) -> str:
    """With only the rules of the stylesheet that it uses."""
    html = f'<div class="{ROOT_CLASSES}">{body}</div>'
    return f"<style>{styles_for(html)}</style>{html}"


def styles_for(html: str) -> str:
    used = {
        *re.findall(r"<(\w+)", html),
        *(f".{name}" for names in re.findall(r'class="([^"]*)"', html) for name in names.split()),
    }
    return "".join(rule for needs, rule in _rules() if any(need <= used for need in needs))


@cache
def asset(name: str) -> str:
    """A file of `widgets/`, which lies inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "widgets" if (package / "widgets").is_dir() else package.parent / "widgets"
    return (folder / name).read_text(encoding="utf-8")


@cache
def _rules() -> list[tuple[list[set[str]], str]]:
    """Each rule of the stylesheet, with the classes and tags that each of its selectors needs."""
    css = re.sub(
        r"\s*([{};,>]|:(?=\s))\s*", r"\1", re.sub(r"/\*.*?\*/", "", asset("card.css"), flags=re.DOTALL)
    )
    return [
        (
            [set(re.findall(r"\.[\w-]+|(?<=[ >])\w+", selector)) for selector in selectors.split(",")],
            f"{selectors}{{{body}}}",
        )
        for selectors, body in re.findall(r"\s*([^{}]+)\{([^}]*?);?\}", css)
    ]


class LiveParts:
    """A growing turn as keyed parts of HTML. Only the blocks that have changed are drawn again."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._markdown: dict[Block, StreamedMarkdown] = {}
        self._drawn: dict[Block, dict[str, str]] = {}

    def of(self, block: Block, now: float) -> dict[str, str]:
        if block in self._transcript.changed or isinstance(block, blocks.Retry):
            self._transcript.changed.discard(block)
            if isinstance(block, blocks.Prose) and not block.is_typed:
                pieces = enumerate(self._pieces(block))
                self._drawn[block] = {f"{block.key}.{n}": prose_html(html) for n, html in pieces}
            else:
                self._drawn[block] = {block.key: block_html(block, now)}
        return self._drawn[block]

    def _pieces(self, prose: blocks.Prose) -> list[str]:
        # A finished message may differ from what streamed.
        if prose not in self._markdown or not prose.text.startswith(self._markdown[prose].text):
            self._markdown[prose] = StreamedMarkdown()
        return self._markdown[prose].update(prose.text)
