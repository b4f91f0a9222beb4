"""What a call printed or displayed, as safe HTML."""

import base64
import re
from html import escape
from typing import Any

from kaji_nb.core.text import as_printed, plain
from kaji_nb.transcript.blocks import Display
from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.sanitize import sanitize, with_cell_styles

ERROR = "application/vnd.jupyter.stderr"
DIFF = "text/x-diff"
IN_ITS_CELL = "application/vnd.kaji.in-its-cell"
"""Marks a picture that is for the model alone, since the notebook shows it in a cell."""
MAX_CHARACTERS = 20_000


def printed(text: str) -> str:
    """The start and the end of long output. The log has more."""
    text = as_printed(text)
    if len(text) <= MAX_CHARACTERS:
        return text
    half = MAX_CHARACTERS // 2
    return f"{text[:half]}\n[… cut …]\n{text[-half:]}"


def printed_html(text: str, error: bool = False) -> str:
    text = escape(printed(text), quote=False)
    scrolls = (
        ' tabindex="0"' if text.count("\n") + len(text) // 40 > 12 else ""
    )  # So that keys can scroll it.
    return f'<pre class="k-out{" k-bad" if error else ""}"{scrolls}>{text}</pre>' if text else ""


def bundle_text(bundle: dict[str, Any]) -> str:
    return str(bundle.get(ERROR) or bundle.get(DIFF) or bundle.get("text/plain", ""))


def picture_of(bundle: dict[str, Any]) -> str:
    """The bundle's picture as a `data:` address, if it has one."""
    if not (kind := Display(bundle).picture_type):
        return ""
    # Inside an <img>, an SVG runs no script and loads nothing.
    data = base64.b64encode(bundle[kind].encode()).decode() if kind == "image/svg+xml" else bundle[kind]
    return f"data:{kind};base64,{re.sub(r'[^A-Za-z0-9+/=]', '', data)}"


def bundle_html(bundle: dict[str, Any], place: str = "", style: str = "") -> str:
    if address := picture_of(bundle):
        label = escape(as_printed(bundle_text(bundle))[:200] or "Image")
        return f'<div class="k-rich"><img data-place="{place}" src="{address}" alt="{label}"></div>'
    data = {kind: value for kind, value in bundle.items() if value and isinstance(value, str)}
    if DIFF in data:
        return code_html(printed(data[DIFF]), "diff")
    if "text/html" in data:
        html = sanitize(with_cell_styles(plain(data["text/html"])))
    elif markdown := data.get("text/markdown") or data.get("text/latex"):
        html = markdown_html(markdown)
    else:
        html = ""
    if not html.strip():
        return printed_html(bundle_text(bundle), ERROR in data)
    styled = style and f' style="{style}"'
    return f'<div class="k-rich" tabindex="0"{styled}>{html}</div>'


def text_html(text: str) -> str:
    return escape(plain(text))


def foldable(classes: str, head: str, body: str, opened: bool) -> str:
    return f'<details class="{classes}"{" open" if opened else ""}><summary>{head}</summary>{body}</details>'
