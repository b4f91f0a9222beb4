"""What a call printed or displayed, as safe HTML."""

import base64
import re
from html import escape
from typing import Any

from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.plain import as_printed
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


def bundle_html(bundle: dict[str, Any], place: str = "") -> str:
    data = {kind: value for kind, value in bundle.items() if value and isinstance(value, str)}
    if "image/svg+xml" in data:  # Inside an <img>, an SVG runs no script and loads nothing.
        data["image/svg+xml"] = base64.b64encode(data["image/svg+xml"].encode()).decode()
    for kind in ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"):
        if kind in data:
            source = re.sub(r"[^A-Za-z0-9+/=]", "", data[kind])
            label = escape(as_printed(bundle_text(bundle))[:200] or "Image")
            image = f'<img data-place="{place}" src="data:{kind};base64,{source}" alt="{label}">'
            return f'<div class="k-rich">{image}</div>'
    if DIFF in data:
        return code_html(printed(data[DIFF]), "diff")
    if "text/html" in data:
        html = sanitize(data["text/html"])
    elif markdown := data.get("text/markdown") or data.get("text/latex"):
        html = markdown_html(markdown)
    else:
        html = ""
    return (
        f'<div class="k-rich">{html}</div>'
        if html.strip()
        else printed_html(bundle_text(bundle), ERROR in data)
    )
