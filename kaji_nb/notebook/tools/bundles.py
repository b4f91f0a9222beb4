"""Reading a Jupyter MIME bundle."""

import base64
import re
from itertools import islice
from typing import Any

from kaji_nb.core.text import lines_of_html, well_formed
from kaji_nb.notebook.context.attachments.pictures import fitted
from kaji_nb.notebook.values.kinds import attempt, entries, kind_of, library_of

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/svg+xml")
_STATIC = (*_IMAGES, "text/html", "text/markdown", "text/latex")
_INTERACTIVE = re.compile(r"application/(javascript|vnd\..*(widget-view|plotly|vega|bokeh|holoviews).*)")
_DRAWN = (
    "matplotlib.artist.Artist",
    "matplotlib.container.Container",
    "matplotlib.colorbar.Colorbar",
    "seaborn.axisgrid._BaseGrid",
)
_PLACEHOLDER = re.compile(r"<[\w.]+( object| at 0x\w+| object at 0x\w+)>")


def is_interactive(data: dict[str, Any]) -> bool:
    """A library's chart or widget. Bare HTML and JavaScript are only text that the code has put together."""
    if str(data.get("text/plain")).startswith(("<IPython.core.display.", "<pandas.")):
        return False
    is_page = re.search("<(script|iframe)", str(data.get("text/html")))
    return bool(is_page) or any(map(_INTERACTIVE.fullmatch, data))


def is_by_product(value: object, depth: int = 2) -> bool:
    """What a call that draws happens to return, such as axes or a list of lines. It says nothing."""
    kind = kind_of(value)
    if kind == "figure":
        return False
    if any(f"{cls.__module__}.{cls.__name__}" in _DRAWN for cls in type(value).__mro__):
        return True
    parts: Any = value
    if kind in ("dict", "items"):
        parts = dict.values(parts) if kind == "dict" else entries(parts)
    elif kind in ("array", "series") and library_of(value) != "polars" and parts.dtype == object:
        parts = parts.flat if kind == "array" else parts
    else:
        return False
    parts = list(islice(parts, 10 if depth else 0))
    has_findings = any(kind_of(part) in ("scalar", "text", "table") for part in parts)
    return not has_findings and any(is_by_product(part, depth - 1) for part in parts)


def readable(data: dict[str, Any]) -> str:
    """The text of an output. That of a styled frame or of `Markdown` names only its class."""
    text = str(data.get("text/plain", ""))
    if text and not _PLACEHOLDER.fullmatch(text):
        return text
    if source := data.get("text/markdown") or data.get("text/latex"):
        return str(source)
    if markup := data.get("text/html"):
        spaced = re.sub("</t[dh]>", " | ", " ".join(well_formed(str(markup)).split()))
        lines = lines_of_html(re.sub(r"</(tr|p|div|li|h\d)>|<br>", "\n", spaced))
        return "\n".join(filter(None, (line.rstrip(" |") for line in lines)))
    return text


def gist(data: dict[str, Any]) -> str:
    """The text of an interactive output, such as a sortable table. A widget's is only its settings."""
    from kaji_nb.notebook.values.adapters.charts import displayed_chart

    text = "" if any(map(_INTERACTIVE.fullmatch, data)) else f"{data.get('text/plain', '')}\n"
    chart = " ".join(attempt(displayed_chart, data, default="").split())
    return text + f"[The chart: {chart}]\n" * bool(chart)


def richest(data: dict[str, Any]) -> dict[str, str]:
    """The one form that the card will show, if there is any but plain text."""
    if not (kind := next((kind for kind in _STATIC if kind in data), None)):
        return {}
    form = data[kind]
    return {kind: base64.b64encode(form).decode() if isinstance(form, bytes) else well_formed(str(form))}


def sendable(rich: dict[str, str]) -> dict[str, str]:
    """A vendor that refuses a picture would refuse every later request of the session too."""
    if not (encoded := rich.get("image/png") or rich.get("image/jpeg")):
        return rich
    image, _ = fitted("in this output", attempt(base64.b64decode, encoded, default=b""))
    return {image.media_type: image.data}
