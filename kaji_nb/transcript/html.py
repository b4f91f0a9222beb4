"""A turn as HTML, whole or block by block. It must read well in viewers that strip its styles or tags."""

import re
from dataclasses import replace
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from kaji_nb.core.text import clip, revealed
from kaji_nb.events.numbers import NUMBER
from kaji_nb.transcript import blocks
from kaji_nb.transcript.artifacts import RemoteBlock
from kaji_nb.transcript.blocks import Block, Call, code_argument, look_of, pretty
from kaji_nb.transcript.code import code_html, growing_code_html
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.layout import Answer, Exhibits, Step, arranged, plots, step_of
from kaji_nb.transcript.markdown import StreamedMarkdown, markdown_html
from kaji_nb.transcript.outputs import DIFF, bundle_html, foldable, printed, printed_html, text_html
from kaji_nb.transcript.text import (
    MARKS,
    UNCHECKED,
    call_gist,
    call_parts,
    call_remarks,
    call_summary,
    closing_remarks,
    footer,
    retry_text,
)

# The last two keep MathJax from typesetting prices.
ROOT_CLASSES = "kaji tex2jax_ignore mathjax_ignore"

# `nbconvert --sanitize-html` prints all but a few tags as text. It keeps classes and drops `style`, so it
# alone hides what has this class of Jupyter's stylesheet.
_HIDDEN = "jp-FileSize-hidden"
_UNLESS_SANITISED = f'<div class="{_HIDDEN}" style="display:block;line-height:1.35">{{}}</div>'
_PLAINEST_TAGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"</p>\s*<p>", "<div>\N{NO-BREAK SPACE}</div>"),
        (r"<p>", '<div class="k-p">'),
        (r'<p class="', '<div class="k-p '),
        (r"<h([1-6])>", r'<div class="k-heading" role="heading" aria-level="\1"><b>'),
        (r"</h[1-6]>", "</b></div>"),
        (r"</p>", "</div>"),
        (r"<br>", "<div></div>"),
        (r"<hr>", '<div class="k-rule" role="separator"></div>'),
        (r"(?s)<thead>.*?</thead>", lambda head: re.sub(r"<th\b", '<td role="columnheader"', head[0])),
        (r"<th\b", '<td role="rowheader"'),
        (r'<td role="\w+"[^>]*>', r"\g<0><b>"),
        (r"</th>", "</b></td>"),
        (r"</?t(?:head|body|foot)>", ""),
        (r"<small>", '<span style="font-size:smaller">'),
        (r"</small>", "</span>"),
        (r'<span class="k-math"', f'<span class="k-math {_HIDDEN}"'),
    )
]
# Inline, since an untrusted notebook keeps no stylesheet. Where even this is stripped, a quote stands apart.
_ANSWER_STYLE = "margin:10px 0;padding:1px 0 1px 12px;border-left:3px solid #1976d2;color:inherit"
_EXHIBIT_STYLE = "max-height:16em;line-height:1.1;overflow:auto"
_UNMARKED = re.compile(r"(<(?:pre|math)\b.*?</(?:pre|math)>|<[^>]*>|&#?\w+;)", re.DOTALL)
_CONTEXT_IS_GONE = "It is not saved with the notebook. %kaji_history --context shows it."


def card_html(transcript: Transcript, prompt: bool = False) -> str:
    return standalone(turn_html(transcript, prompt))


def turn_html(transcript: Transcript, prompt: bool = False) -> str:
    drawn = (block_html(block, transcript.ended) for block in arranged(transcript))
    return "".join([prompt_html(transcript.prompt) if prompt else "", *drawn, _ending(transcript)])


def cell_html(transcript: Transcript) -> str:
    """The card as a cell's output. Its plots follow it, and its prompt shows only where inputs are hidden."""
    blocks, outside = arranged(transcript), plots(transcript)
    for exhibits in (block for block in blocks if isinstance(block, Exhibits)):
        exhibits.displays = [display for display in exhibits.displays if display not in outside]
    asked = f'<blockquote class="k-asked" hidden="hidden">{text_html(transcript.prompt)}</blockquote>'
    parts = [*(block_html(block, transcript.ended) for block in blocks), _ending(transcript)]
    body = "".join(_UNLESS_SANITISED.format(p) if p.startswith("<details") else _plainest(p) for p in parts)
    return standalone(asked + body, transcript.id) if transcript.prompt else standalone(body)


def _ending(transcript: Transcript) -> str:
    remarks = (
        f'<p class="k-closing"><small>{with_names(remark)}</small></p>'
        for remark in closing_remarks(transcript)
    )
    facts = text_html(footer(transcript))
    return "".join(remarks) + (facts and f'<p class="k-foot"><small>{facts}</small></p>')


def _plainest(html: str) -> str:
    for pattern, replacement in _PLAINEST_TAGS:
        html = pattern.sub(replacement, html)
    return html


def block_html(block: Block, now: float = 0) -> str:
    match block:
        case blocks.Prose():
            text, is_json = block.shown()
            draw = code_html if block.done else growing_code_html
            return prose_html(draw(text, "json") if is_json else markdown_html(text))
        case Answer():
            html = _marked(block_html(block.prose), block.unchecked)
            return (
                f'<blockquote class="k-answer" style="{_ANSWER_STYLE}">{html}</blockquote>'
                if block.follows_steps
                else html
            )
        case blocks.Thinking():
            last = block.text.rstrip().rpartition("\n")[2][-100:]
            label, detail = ("Thought", "") if block.done else ("Thinking", last)
            return _collapsed(label, detail, block.text.strip(), "k-aside k-thought")
        case Call():
            return block_html(step := step_of(block)) + block_html(Exhibits(step.apart))
        case Step():
            return _step(block)
        case Exhibits():
            shown = "".join(map(_exhibit, block.displays))
            return shown and f'<div class="k-exhibits">{shown}</div>'
        case blocks.Note():
            return f'<p class="k-note k-{block.tone}">{text_html(block.text)}</p>'
        case blocks.Retry():
            return block_html(blocks.Note(retry_text(block, now), "warning"))
        case blocks.Collapsed():
            classes = "k-aside k-break" if isinstance(block, blocks.Compaction) else "k-aside"
            return _collapsed(block.label, block.detail, printed(block.text), classes)
        case blocks.Prompt():
            return prompt_html(block.text)
        case blocks.NestedBlock():
            body = f'<div class="k-nest">{"".join(block_html(b, now) for b in block.inner.blocks)}</div>'
            return (
                foldable("k-call", f"<b>{text_html(block.label)}</b>", body, False) if block.label else body
            )
        case RemoteBlock():
            return block.html()
        case blocks.Context():
            text = "\n\n".join(block.texts) or _CONTEXT_IS_GONE
            return _collapsed(block.label, "; ".join(block.summaries), text, "k-aside k-context")
        case blocks.Raw():
            return foldable("k-aside", text_html(block.label), code_html(block.json, "json"), False)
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


def with_names(text: str) -> str:
    """Names stand in backticks."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", text_html(text))


def _step(step: Step) -> str:
    call = step.call
    is_repeated = _repeats_arguments(call)
    look = look_of(call.name)
    # What is approved is shown whole, and a heading may be cut.
    title, arguments = call_parts(
        call, look.title if is_repeated or look.cell or call.state != "asking" else ""
    )
    body = arguments_html(arguments, call.language, call.state == "writing")
    if title and body and is_repeated:
        body = foldable("k-aside", "Arguments", body, False)
    if call.proposed is not None:
        body += foldable("k-aside", "As the model proposed it", arguments_html(call.proposed), False)
    body += block_html(call.nest) if call.nest else ""
    # A quote stands apart from the code even where styles are stripped.
    body += (result := _result(step)) and f'<blockquote class="k-result">{result}</blockquote>'
    lead_in = "".join(map(block_html, step.lead_in))
    body = (lead_in and f'<div class="k-lead">{lead_in}</div>') + body
    terminal = " k-term" if code_argument(arguments) == ("command", "bash") else ""
    classes = f"k-call k-{call.state}{terminal}{' k-repaired' * step.is_repaired}"
    return foldable(classes, _heading(call, title), f'<div class="k-body">{body}</div>', step.is_open)


def _heading(call: Call, title: str) -> str:
    words = [f'<span class="k-mark" aria-hidden="true">{MARKS.get(call.state, "●")}</span>']
    gist = "" if title or call.state in ("writing", "asking") else call_gist(call)
    if not (look_of(call.name).cell and (title or gist)) or call.state == "asking":
        words.append(f"<b>{escape(revealed(call.name))}</b>")
    if title or gist:
        is_code = bool(gist) and f"# {gist[:20]}" not in str(call.arguments)
        words.append(f'<span class="k-title{" k-gist" * is_code}">{escape(title or gist)}</span>')
    reply = clip(" ".join(call.result[:200].split()), 60) if look_of(call.name).shows_result else ""
    # Most steps of a long turn are allowed in advance, so that is said inside.
    summary = call_summary(replace(call, approval="") if call.approval == "allowed" else call)
    return " ".join(words) + _meta(reply or summary)


def _result(step: Step) -> str:
    call = step.call
    result = "".join(
        printed_html(output.text)
        if isinstance(output, blocks.Stream)
        else bundle_html(output.bundle, output.picture)
        for output in call.outputs
        if output not in step.apart
    )
    result += printed_html(call.result, error=bool(call.verdict))
    result += printed_html(call.problem, error=call.state == "failed")
    if call.recorded is not None:
        recorded = _caption("Recorded") + printed_html(call.recorded)
        result = f'<div class="k-beside"><div>{recorded}</div><div>{_caption("Now")}{result}</div></div>'
    remarks = [*call_remarks(call), *["It was allowed to run unasked."] * (call.approval == "allowed")]
    return result + "".join(f'<p class="k-remark">{with_names(remark)}</p>' for remark in remarks)


def _exhibit(display: blocks.Display) -> str:
    return bundle_html(display.bundle, display.picture, _EXHIBIT_STYLE)


def _marked(html: str, unchecked: list[str]) -> str:
    def mark(match: re.Match[str]) -> str:
        is_marked = match["number"] in unchecked
        return f'<abbr class="k-unchecked" title="{UNCHECKED}">{match[0]}</abbr>' if is_marked else match[0]

    if not unchecked:
        return html
    return "".join(
        piece if n % 2 else NUMBER.sub(mark, piece) for n, piece in enumerate(_UNMARKED.split(html))
    )


def _repeats_arguments(call: Call) -> bool:
    """A diff, or a subagent's prompt, says the same and says it better."""
    delegates = call.nest and call.nest.inner.prompt == call.arguments.get("prompt")
    previewed = call.is_previewed and call.state in ("asking", "queued") and call.proposed is None
    return bool(delegates) or previewed or any(DIFF in display.bundle for display in call.displays.values())


def _collapsed(label: str, detail: str, text: str, classes: str) -> str:
    return foldable(classes, text_html(label) + _meta(detail), f"<p>{text_html(text)}</p>", False)


def prompt_html(text: str) -> str:
    return f'<blockquote class="k-prompt">{text_html(text)}</blockquote>' if text else ""


def _meta(text: str) -> str:
    return f' <small class="k-meta">&ensp;{text_html(text)}</small>' if text else ""


def _caption(text: str) -> str:
    return f'<p class="k-caption">{text_html(text)}</p>'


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
            elif isinstance(block, Call):
                step = step_of(block)
                parts = {block.key: block_html(step), f"{block.key}.plots": block_html(Exhibits(step.apart))}
                self._drawn[block] = {key: html for key, html in parts.items() if html}
            else:
                self._drawn[block] = {block.key: block_html(block, now)}
        return self._drawn[block]

    def _pieces(self, prose: blocks.Prose) -> list[str]:
        # A finished message may differ from what streamed.
        if prose not in self._markdown or not prose.text.startswith(self._markdown[prose].text):
            self._markdown[prose] = StreamedMarkdown()
        return self._markdown[prose].update(prose.text)


def standalone(body: str, turn_id: str = "") -> str:
    """With only the rules of the stylesheet that it uses."""
    root = f'<div class="{ROOT_CLASSES}"' + (f' data-turn="{escape(turn_id)}">' if turn_id else ">")
    styles = f'<div class="{_HIDDEN}"><style>{styles_for(root + body)}</style></div>'
    # In a Markdown export, a blank line would end the HTML.
    return re.sub(r"\n(?=[ \t]*\n)", "&#10;", f"{root}{styles}{body}</div>")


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
    """Each rule of the stylesheet, with our classes and the tags that each of its selectors needs."""
    css = re.sub(
        r"\s*([{};,>]|:(?=\s))\s*", r"\1", re.sub(r"/\*.*?\*/", "", asset("card.css"), flags=re.DOTALL)
    )
    return [
        (
            [set(re.findall(r"\.k[\w-]+|(?<=[ >])\w+", selector)) for selector in selectors.split(",")],
            f"{selectors}{{{body}}}",
        )
        for selectors, body in re.findall(r"\s*([^{}]+)\{([^}]*?);?\}", css)
    ]
