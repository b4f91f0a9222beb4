"""The figures of matplotlib, and Pillow's images."""

from collections.abc import Callable, Iterator
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.values.kinds import Adapter, Kind
from kaji_nb.notebook.values.summaries import PREVIEW
from kaji_nb.notebook.values.text import listed

MAX_AXES = 12


class Plot(Adapter):
    def __init__(self, kind: Kind, describe: Callable[[Any], str]) -> None:
        self.kind = kind
        self._describe = describe

    def remark(self, value: Any, secrets: Secrets) -> str:
        return f", {clip(secrets.mask(self._describe(value)), 2 * PREVIEW)}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield f"{type(value).__name__}, {secrets.mask(self._describe(value))}"


class Image(Adapter):
    kind = "image"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"{type(value).__name__}, {value.width} × {value.height} pixels, {value.mode}"


def _figure(value: Any) -> str:
    title = value.get_suptitle()
    plots = [f"[{_axes(each)}]" for each in value.axes[:MAX_AXES]]
    return f"{f'{title!r}, ' if title else ''}{len(value.axes)} axes {listed(plots, len(value.axes), 3_000)}"


def _axes(value: Any) -> str:
    labels = {"title": value.get_title(), "x": value.get_xlabel(), "y": value.get_ylabel()}
    drawn = {
        "line": value.lines,
        "shape": value.patches,
        "collection": value.collections,
        "image": value.images,
    }
    facts = [f"{name} {text!r}" for name, text in labels.items() if text]
    facts += [counted(len(artists), noun) for noun, artists in drawn.items() if len(artists)]
    return ", ".join(facts) or "empty"


CLASSES = {
    "matplotlib.Figure": Plot("figure", _figure),
    "matplotlib.Axes": Plot("axes", _axes),
    "PIL.Image": Image(),
}
