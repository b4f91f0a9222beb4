"""What a call printed or displayed, as safe HTML."""

import base64
import re
from html import escape
from typing import Any

from kaji_nb.core.text import as_printed, plain
from kaji_nb.events.extensions import IMAGE_TYPES
from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.sanitize import sanitize

ERROR = "application/vnd.jupyter.stderr"
DIFF = "text/x-diff"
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
    return f'<pre class="k-out{" k-bad" if error else ""}">{text}</pre>' if text else ""


def bundle_text(bundle: dict[str, Any]) -> str:
    return str(bundle.get(ERROR) or bundle.get(DIFF) or bundle.get("text/plain", ""))


def picture_of(bundle: dict[str, Any]) -> str:
    """The bundle's picture as a `data:` address, if it has one."""
    for kind in (*IMAGE_TYPES, "image/svg+xml"):
        if (data := bundle.get(kind)) and isinstance(data, str):
            if kind == "image/svg+xml":  # Inside an <img>, an SVG runs no script and loads nothing.
                data = base64.b64encode(data.encode()).decode()
            return f"data:{kind};base64,{re.sub(r'[^A-Za-z0-9+/=]', '', data)}"
    return ""


def bundle_html(bundle: dict[str, Any], place: str = "") -> str:
    if address := picture_of(bundle):
        label = escape(as_printed(bundle_text(bundle))[:200] or "Image")
        return f'<div class="k-rich"><img data-place="{place}" src="{address}" alt="{label}"></div>'
    data = {kind: value for kind, value in bundle.items() if value and isinstance(value, str)}
    if DIFF in data:
        return code_html(printed(data[DIFF]), "diff")
    if "text/html" in data:
        html = sanitize(plain(data["text/html"]))
    elif markdown := data.get("text/markdown") or data.get("text/latex"):
        html = markdown_html(markdown)
    else:
        html = ""
    return (
        f'<div class="k-rich">{html}</div>'
        if html.strip()
        else printed_html(bundle_text(bundle), ERROR in data)
    )


def text_html(text: str) -> str:
    return escape(plain(text))


def foldable(classes: str, head: str, body: str, opened: bool) -> str:
    return f'<details class="{classes}"{" open" if opened else ""}><summary>{head}</summary>{body}</details>'
