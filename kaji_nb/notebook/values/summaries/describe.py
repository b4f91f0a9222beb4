"""Which summary a value gets."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from kaji_nb.core.text import clip
from kaji_nb.notebook.values.kinds import attempt, attributes, entries, kind_of, length
from kaji_nb.notebook.values.secrets import Secrets, secret_name
from kaji_nb.notebook.values.summaries import objects, tables
from kaji_nb.notebook.values.summaries.custom import custom_summary
from kaji_nb.notebook.values.summaries.previews import preview
from kaji_nb.notebook.values.summaries.schema import pivoted, schema
from kaji_nb.notebook.values.text import MARGIN, excerpt, listed

PREVIEW = 160
MAX_NAMED_COLUMNS = 500

_PLOTS = {"figure": objects.figure, "axes": objects.axes, "chart": objects.chart}
_DATA = ("table", "series", "array")
_CUT = "[… the rest is left out]"


def in_a_line(
    name: str, value: Any, room: int, secrets: Secrets, *, values: bool, private: bool = False
) -> str:
    """What is `private` has not even those column names that are known to be values."""
    line = (_pivoted(value, secrets) if private else "") or _schema(value, room, secrets)
    if values and not secret_name(name):
        line = attempt(_line, value, line, secrets, default=line)
    return clip(line, room)


def in_full(name: str, value: Any, room: int, secrets: Secrets, *, values: bool) -> str:
    """At most `room` characters. If describing fails halfway, what was found until then stands."""
    lines: list[str] = []

    def collect() -> None:
        left = room
        for line in _lines(value, room, secrets):
            if len(line) + len(_CUT) + 1 > left:
                lines.extend([_CUT] if lines else [clip(line, room)])
                return
            lines.append(line)
            left -= len(line) + 1

    if values and not secret_name(name):
        attempt(collect, default=None)
    elif line := _pivoted(value, secrets):
        lines.append(line)
    return clip("\n".join(lines) or _schema(value, room, secrets, MAX_NAMED_COLUMNS), room)


def _schema(value: Any, room: int, secrets: Secrets, *columns: int) -> str:
    start, colon, names = attempt(schema, value, room, *columns, default=type(value).__name__).partition(":")
    return start + colon + (secrets.mask(names) if names else "")


def _pivoted(value: Any, secrets: Secrets) -> str:
    return secrets.mask(attempt(pivoted, value, default=""))


def _line(value: Any, start: str, secrets: Secrets) -> str:
    if custom := custom_summary(value):
        return f"{type(value).__name__}, {secrets.mask(custom[:MARGIN]).splitlines()[0]}"
    match kind := kind_of(value):
        case "scalar":
            return "None" if value is None else f"{start} = {preview(value, PREVIEW, secrets)}"
        case "text" if length(value) < PREVIEW // 2:
            return f"{type(value).__name__} = {preview(value, PREVIEW, secrets)}"
        case "dict" if length(value) > 2 and any(kind_of(v) in _DATA for _, v in islice(entries(value), 5)):
            keys = (preview(key, 60, secrets) for key, _ in entries(value))
            return f"{start}, keys: {listed(keys, length(value), 3 * PREVIEW)}"
        case "series" if value.name not in (None, ""):
            return f"{start}; name: {preview(value.name, 60, secrets)}"
        case "text" | "dict" | "items" if length(value):
            return f"{start} = {preview(value, PREVIEW, secrets, 2)}"
        case "function" | "class":
            return kind + clip(objects.signature(value, secrets), 2 * PREVIEW)
        case "figure" | "axes" | "chart":
            return f"{start}, {clip(secrets.mask(_PLOTS[kind](value)), 2 * PREVIEW)}"
        case "object" if attributes(value):
            return preview(value, PREVIEW, secrets, 1)
    return start


def _lines(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    if custom := custom_summary(value):
        yield f"{type(value).__name__}, {excerpt(custom, room - 100, secrets)}"
        return
    kind = kind_of(value)
    if kind in ("table", "series"):
        yield from tables.table(value, room, secrets)
        return
    start = _schema(value, room - len(_CUT) - 1, secrets, MAX_NAMED_COLUMNS)
    match kind:
        case "text" if issubclass(type(value), str):
            yield from (start, excerpt(str.__str__(value), room - 100, secrets))
        case "text" | "dict" | "items":
            yield from (start, preview(value, room - 100, secrets))
        case "array":
            yield start
            yield from tables.array(value, room, secrets)
        case "function" | "class":
            yield attempt(_line, value, start, secrets, default=start)
            yield from objects.definition(value, room, secrets)
        case "figure" | "axes" | "chart":
            yield f"{start}, {secrets.mask(_PLOTS[kind](value))}"
        case "object":
            yield start
            yield from objects.instance(value, room, secrets)
        case _:
            yield _line(value, start, secrets)
