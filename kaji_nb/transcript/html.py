"""A finished turn as one piece of HTML, which must read well in viewers that strip its styles or tags."""

import re
from functools import cache
from html import escape
from pathlib import Path

from kaji_nb.transcript.block_html import block_html, prompt_html, with_names
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.layout import Exhibits, arranged, plots
from kaji_nb.transcript.outputs import text_html
from kaji_nb.transcript.text import closing_remarks, footer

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
