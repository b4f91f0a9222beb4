"""The charts of plotly and Altair, as their marks, axes and ranges of data.

A chart is read from its object, or from the JSON that it is displayed as. Both have the same fields.
"""

import array
import base64
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from kaji_nb.core.text import clip
from kaji_nb.notebook.values.adapters.plots import Plot
from kaji_nb.notebook.values.text import listed

MAX_MARKS = 12
MAX_READ = 20_000
"""Of one column."""

_CHANNELS = ("x", "y", "z", "labels", "values", "lat", "lon", "r", "theta", "locations", "low", "high")
_TYPE_CODES = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "f4": "f", "f8": "d"}
_SHORTHAND = re.compile(r"(?:(?P<function>\w+)\()?(?P<field>.*?)\)?(?::(?:[QONTG]|[a-z]{7,12}))?")
_VEGA_IN_HTML = re.compile(r'\}\)\((?=\{")')


def displayed_chart(bundle: dict[str, Any]) -> str:
    """Empty, if the bundle holds no chart that we know."""
    for kind, form in bundle.items():
        if kind.startswith("application/vnd.plotly"):
            return _plotly(form.get("data", []), form.get("layout", {}))
        if kind.startswith("application/vnd.vegalite"):
            return _altair(form)
    page = str(bundle.get("text/html", ""))
    if "vegaEmbed" in page and (start := _VEGA_IN_HTML.search(page)):
        return _altair(json.JSONDecoder().raw_decode(page, start.end())[0])
    return ""


def _plotly(traces: list[dict[str, Any]], layout: dict[str, Any]) -> str:
    axes = [(name.replace("axis", " axis ").strip(), axis) for name, axis in layout.items() if "axis" in name]
    facts = [_title(layout), *(f"{name} {words}" for name, axis in axes[:8] if (words := _axis(axis)))]
    marks = listed(map(_trace, traces[:MAX_MARKS]), len(traces), 3_000)
    return ", ".join(filter(None, ["plotly", *facts, f"traces: {marks}"]))


def _axis(axis: dict[str, Any]) -> str:
    return f"{_title(axis)}{' (log)' * (axis.get('type') == 'log')}".strip()


def _trace(trace: dict[str, Any]) -> str:
    name = repr(trace["name"]) if trace.get("name") else ""
    start = " ".join(filter(None, [trace.get("type", "scatter"), trace.get("mode"), name]))
    ranges = "; ".join(f"{channel}: {_range(trace[channel])}" for channel in _CHANNELS if channel in trace)
    return f"{start} [{ranges}]"


def _altair(chart: Any) -> str:
    top = _fields(chart)
    marks = list(islice(_marks(top, {}, top.get("datasets", {})), MAX_MARKS))
    return ", ".join(filter(None, ["Altair", _title(top), f"marks: {listed(marks, len(marks), 3_000)}"]))


def _marks(view: dict[str, Any], outer: dict[str, Any], datasets: dict[str, Any]) -> Iterator[str]:
    """A view takes its data and encodings from those around it."""
    encoding = {**outer.get("encoding", {}), **_fields(view.get("encoding", {}))}
    transforms = [*outer.get("transform", ()), *view.get("transform", ())]
    view = {"data": outer.get("data"), **view, "encoding": encoding, "transform": transforms}
    inner = [each for name in ("layer", "hconcat", "vconcat", "concat") for each in view.get(name, ())]
    for each in [view["spec"]] if "spec" in view else inner:
        yield from _marks(_fields(each), view, datasets)
    if mark := view.get("mark"):
        data = _fields(view["data"]) or view["data"]
        data = datasets.get(data.get("name", ""), data.get("values")) if type(data) is dict else data
        channels = "; ".join(
            f"{name}: {words}" for name, c in encoding.items() if (words := _channel(c, data))
        )
        note = "; ranges are of the data before its transforms" * bool(transforms)
        yield f"{_fields(mark).get('type', mark)} [{channels}{note}]"


def _channel(channel: Any, data: Any) -> str:
    own = {"shorthand": channel} if type(channel) is str else _fields(channel)
    short = _SHORTHAND.fullmatch(own["shorthand"]) if type(own.get("shorthand")) is str else None
    field = own.get("field") or (short["field"] if short else "")
    function = own.get("aggregate") or own.get("timeUnit") or (short and short["function"])
    function = function or ("bin" if own.get("bin") else "")
    words = [f"{function}({field})" if function else field, _title(own) or _title(_fields(own.get("axis")))]
    words.append("(log)" * (_fields(own.get("scale")).get("type") == "log"))
    if type(data) is list:
        column = [row[field] for row in data if field in row]
    else:
        column = data[field] if field in list(getattr(data, "columns", ())) else []
    words.append(f"from {_range(column)}" if len(column) else "")
    return " ".join(filter(None, words))


def _fields(node: Any) -> dict[str, Any]:
    found = node if type(node) is dict else vars(node).get("_kwds", {}) if hasattr(node, "_kwds") else {}
    return {name: item for name, item in found.items() if type(item).__name__ != "UndefinedType"}


def _title(node: dict[str, Any]) -> str:
    text = _fields(title := node.get("title")).get("text", title)
    return repr(clip(text, 100)) if type(text) is str and text else ""


def _range(column: Any) -> str:
    if type(column) is dict:  # plotly packs an array of numbers.
        column = array.array(_TYPE_CODES[column["dtype"]], base64.b64decode(column["bdata"]))
    column = column.ravel() if getattr(column, "ndim", 1) > 1 else column
    step = len(column) // MAX_READ + 1
    items = column.iloc[::step] if hasattr(column, "iloc") else column[::step]
    items = items.to_numpy() if hasattr(items, "to_numpy") else items
    items = [each for item in items for each in (item if type(item) in (list, tuple) else [item])]
    known = [item for item in items if item is not None and str(item != item) == "False"]
    if not known:
        return "no values"
    if all(isinstance(item, str) for item in known) and not re.match(r"\d{4}-\d\d", known[0]):
        names = list(dict.fromkeys(map(str, known)))
        shown = listed((repr(clip(name, 40)) for name in names), len(names), 140)
        return f"{len(names):,}{'+' * (step > 1)} distinct, {shown}"
    low, high = (f"{end:.6g}" if isinstance(end, float) else str(end) for end in (min(known), max(known)))
    return f"{'about ' * (step > 1)}{low} to {high}"


CLASSES = {
    "plotly.BaseFigure": Plot("chart", lambda figure: _plotly(figure._data, figure._layout)),
    "altair.TopLevelMixin": Plot("other", _altair),
}
