"""Functions, classes, figures and all other objects."""

import inspect
from collections.abc import Iterator
from typing import Any

from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.values.kinds import attempt, attributes
from kaji_nb.notebook.values.secrets import Secrets
from kaji_nb.notebook.values.summaries.previews import named_preview
from kaji_nb.notebook.values.text import excerpt, listed

MAX_AXES = 12

_METHODS = ("function", "method_descriptor", "cython_function_or_method", "_AvailableIfDescriptor")


class _Shown(str):
    """Stands in a signature for a default, whose own `repr` is not safe to call."""

    def __repr__(self) -> str:
        return str(self)


def signature(function: Any, secrets: Secrets) -> str:
    found = inspect.signature(function)
    parameters = [
        p
        if p.default is p.empty
        else p.replace(default=_Shown(named_preview(p.name, p.default, 40, secrets)))
        for p in found.parameters.values()
    ]
    return str(found.replace(parameters=parameters))


def definition(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    """The source of what the user wrote, and the documentation of the rest."""
    own = getattr(value, "__module__", None) == "__main__"
    if own and (source := attempt(inspect.getsource, value, default="")):
        yield excerpt(source, room - 300, secrets, code=True)
        return
    if isinstance(value.__doc__, str):  # Not inspect.getdoc, which would give that of a base class.
        yield excerpt(inspect.cleandoc(value.__doc__), min(room // 2, 1_500), secrets)
    if isinstance(value, type):
        yield from _members(value)


def instance(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    cls = type(value)
    if cls.__module__ not in ("__main__", "builtins"):
        yield f"Class: {cls.__module__}.{cls.__qualname__}"
    if cls.__module__ != "builtins" and isinstance(cls.__doc__, str) and cls.__doc__.strip():
        yield clip(secrets.mask(cls.__doc__.strip().partition("\n")[0], code=True), 200)
    yield from _members(cls)
    if issubclass(cls, BaseException):
        yield f"Arguments: {named_preview('', value.args, room // 2, secrets)}"
    stored = attributes(value)
    for name, item in stored.items():
        yield f".{name} = {named_preview(name, item, max(room // (len(stored) + 1), 120), secrets, 2)}"


def _members(cls: type) -> Iterator[str]:
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    public = {name: member for name, member in members.items() if not name.startswith("_")}
    methods = [name for name, member in public.items() if type(member).__name__ in _METHODS]
    properties = [name for name, member in public.items() if type(member) is property]
    for title, names in (("Methods", methods), ("Properties", properties)):
        if names:
            yield f"{title}: {listed(names, len(names), 400)}"


def figure(value: Any) -> str:
    title = value.get_suptitle()
    plots = [f"[{axes(each)}]" for each in value.axes[:MAX_AXES]]
    return f"{f'{title!r}, ' if title else ''}{len(value.axes)} axes {listed(plots, len(value.axes), 3_000)}"


def axes(value: Any) -> str:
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


def chart(value: Any) -> str:
    traces = (f"{trace.type} {trace.name!r}" if trace.name else trace.type for trace in value.data)
    title = value.layout.title.text
    return f"plotly, {f'{title!r}, ' if title else ''}traces: {listed(traces, len(value.data), 1_000)}"
