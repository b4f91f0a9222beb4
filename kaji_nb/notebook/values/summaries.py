"""A value as a model hears of it: in one line, in full, or as a short and safe `repr`.

An unknown class's own `repr` is never called: it may be slow or broken, or run a query.
"""

import inspect
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import MASK
from kaji_nb.core.secret_patterns import secret_name, secret_pair
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip
from kaji_nb.notebook.values.kinds import (
    Focus,
    adapter_of,
    attempt,
    attributes,
    base_of,
    entries,
    kind_of,
    length,
    library_of,
)
from kaji_nb.notebook.values.namespace import holds_secrets
from kaji_nb.notebook.values.text import MARGIN, excerpt, listed

MAX_COLUMNS = 40
MAX_DEPTH = 3
MAX_ITEMS = 50
PREVIEW = 160
MAX_NAMED_COLUMNS = 500

_DATA = ("table", "series", "array")
_CUT = "[… the rest is left out]"
_METHODS = ("function", "method_descriptor", "cython_function_or_method", "_AvailableIfDescriptor")

F = TypeVar("F", bound=Callable[[Any], str])

# By name, so that a summary outlives running its class's cell again.
_registered: dict[tuple[str, str], Callable[[Any], str]] = {}


def summarizer(kind: type, /) -> Callable[[F], F]:
    """Describe values of this type, and of its subclasses, with the decorated function.

    It takes the value and returns text. The list of variables shows the first line, and a fuller
    summary all of it. With `Kaji.share = "schema"` it is not called.
    """
    if not isinstance(kind, type):
        raise usage(
            f"summarizer takes a class, not a {type(kind).__name__}",
            "Write @kaji_nb.summarizer(YourClass) above a function of one value.",
        )

    def register(function: F) -> F:
        _registered[kind.__module__, kind.__qualname__] = function
        return function

    return register


def in_a_line(
    name: str,
    value: Any,
    room: int,
    secrets: Secrets,
    *,
    values: bool,
    private: bool = False,
    prompt: str = "",
) -> str:
    """What is `private` has not even those column names that are known to be values."""
    if lines := _overview(value, room * 7 // 8, Focus(name, prompt), values, secrets):
        return clip(" | ".join(lines), room)
    line = (_private_schema(value, secrets) if private else "") or _masked_schema(value, room, secrets)
    if values and not holds_secrets(name, value):
        line = attempt(_line, value, line, secrets, default=line)
    return clip(line, room)


def in_full(
    name: str, value: Any, room: int, secrets: Secrets, *, values: bool, prompt: str = "", part: str = ""
) -> str:
    """At most `room` characters. If describing fails halfway, what was found until then stands."""
    if lines := _overview(value, room, Focus(name, prompt, part), values, secrets):
        return clip("\n".join(lines), room)

    def collect() -> None:
        left = room
        for line in _lines(value, room, secrets):
            if len(line) + len(_CUT) + 1 > left:
                lines.extend([_CUT] if lines else [clip(line, room)])
                return
            lines.append(line)
            left -= len(line) + 1

    if values and not holds_secrets(name, value):
        attempt(collect, default=None)
    elif line := _private_schema(value, secrets):
        lines.append(line)
    return clip("\n".join(lines) or _masked_schema(value, room, secrets, MAX_NAMED_COLUMNS), room)


def schema(value: Any, room: int, columns: int = MAX_COLUMNS) -> str:
    """Its type and size, and nothing of what it holds. A small model's examples are in this format."""
    if adapter := adapter_of(value):
        return adapter.schema(value, room, columns)
    name = type(value).__name__
    match kind_of(value):
        case "module":
            return f"module {vars(value).get('__name__')}"
        case "text" | "dict" | "items":
            return f"{name}, length {length(value):,}"
        case "iterator":
            return f"{name}, an iterator that was not read"
    return name


def _overview(value: Any, room: int, focus: Focus, values: bool, secrets: Secrets) -> list[str]:
    if not (adapter := adapter_of(value)) or (values and _custom_summary(value)):
        return []
    lines = attempt(adapter.overview, value, room, focus, values, default=list[str]())
    return [secrets.mask(line, code=True) for line in lines]


def _masked_schema(value: Any, room: int, secrets: Secrets, *columns: int) -> str:
    start, colon, names = attempt(schema, value, room, *columns, default=type(value).__name__).partition(":")
    return start + colon + (secrets.mask(names) if names else "")


def _private_schema(value: Any, secrets: Secrets) -> str:
    adapter = adapter_of(value)
    return secrets.mask(attempt(adapter.private_schema, value, default="")) if adapter else ""


def _custom_summary(value: object) -> str | None:
    for cls in type(value).__mro__ if _registered else ():
        if function := _registered.get((cls.__module__, cls.__qualname__)):
            try:
                return str(function(value)).strip()
            except Exception as error:
                return f"(its registered summary raised {type(error).__name__})"
    return None


def _line(value: Any, start: str, secrets: Secrets) -> str:
    if custom := _custom_summary(value):
        return f"{type(value).__name__}, {secrets.mask(custom[:MARGIN]).splitlines()[0]}"
    if adapter := adapter_of(value):
        return start + adapter.remark(value, secrets)
    match kind := kind_of(value):
        case "scalar":
            return "None" if value is None else f"{start} = {preview(value, PREVIEW, secrets)}"
        case "text" if length(value) < PREVIEW // 2:
            return f"{type(value).__name__} = {preview(value, PREVIEW, secrets)}"
        case "dict" if length(value) > 2 and any(kind_of(v) in _DATA for _, v in islice(entries(value), 5)):
            keys = (preview(key, 60, secrets) for key, _ in entries(value))
            return f"{start}, keys: {listed(keys, length(value), 3 * PREVIEW)}"
        case "text" | "dict" | "items" if length(value):
            return f"{start} = {preview(value, PREVIEW, secrets, 2)}"
        case "function" | "class":
            return kind + clip(_signature(value, secrets), 2 * PREVIEW)
        case "object" if attributes(value):
            return preview(value, PREVIEW, secrets, 1)
    return start


def _lines(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    if custom := _custom_summary(value):
        yield f"{type(value).__name__}, {excerpt(custom, room - 100, secrets)}"
        return
    if (adapter := adapter_of(value)) and (lines := adapter.summary(value, room, secrets)) is not None:
        yield from lines
        return
    start = _masked_schema(value, room - len(_CUT) - 1, secrets, MAX_NAMED_COLUMNS)
    match kind_of(value):
        case "text" if issubclass(type(value), str):
            yield from (start, excerpt(str.__str__(value), room - 100, secrets))
        case "text" | "dict" | "items":
            yield from (start, preview(value, room - 100, secrets))
        case "function" | "class":
            yield attempt(_line, value, start, secrets, default=start)
            yield from _definition(value, room, secrets)
        case "object":
            yield start
            yield from _instance(value, room, secrets)
        case _:
            yield _line(value, start, secrets)


class _Unquoted(str):
    """Stands in a signature for a default, whose own `repr` is not safe to call."""

    def __repr__(self) -> str:
        return str(self)


def _signature(function: Any, secrets: Secrets) -> str:
    found = inspect.signature(function)
    parameters = list(found.parameters.values())
    for at, p in enumerate(parameters):
        if p.default is not p.empty:
            parameters[at] = p.replace(default=_Unquoted(named_preview(p.name, p.default, 40, secrets)))
    return str(found.replace(parameters=parameters))


def _definition(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    """The source of what the user wrote, and the documentation of the rest."""
    own = getattr(value, "__module__", None) == "__main__"
    if own and (source := attempt(inspect.getsource, value, default="")):
        yield excerpt(source, room - 300, secrets, code=True)
        return
    if isinstance(value.__doc__, str):  # Not inspect.getdoc, which would give that of a base class.
        yield excerpt(inspect.cleandoc(value.__doc__), min(room // 2, 1_500), secrets)
    if isinstance(value, type):
        yield from _members(value)


def _instance(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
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


def preview(value: Any, room: int, secrets: Secrets, depth: int = MAX_DEPTH) -> str:
    room = max(room, 20)
    return clip(attempt(_preview, value, room, secrets, depth, default=f"<{type(value).__name__}>"), room)


def named_preview(name: object, value: Any, room: int, secrets: Secrets, depth: int = MAX_DEPTH) -> str:
    """The preview of what a key, an attribute or a column holds."""
    name = name.decode("latin-1") if type(name) is bytes else name
    if isinstance(name, str) and secret_pair(name, value):
        return MASK
    return preview(value, room, secrets, depth)


def _preview(value: Any, room: int, secrets: Secrets, depth: int) -> str:
    if custom := _custom_summary(value):
        return f"<{secrets.mask(custom[: room + MARGIN]).splitlines()[0]}>"
    name = type(value).__name__
    match kind_of(value):
        case "scalar":
            return _scalar(value, secrets)
        case "text":
            return _text(value, room, secrets)
        case "dict" | "items" if depth:
            return _container(value, room, secrets, depth - 1)
        case "array" if depth and value.size <= MAX_ITEMS and value.dtype.kind in "biufOU":
            return f"array({preview(value.tolist(), room - 7, secrets, depth)})"
        case "object" if depth and (stored := attributes(value)):
            return _fields(name, stored, room, secrets, depth - 1)
        case "function" | "class":
            return f"<{name} {value.__name__}>"
    return f"<{secrets.mask(schema(value, room - 2))}>"


def _scalar(value: Any, secrets: Secrets) -> str:
    library = library_of(value)
    if isinstance(value, int) and int.bit_length(value) > 1_000:
        return f"<an integer of {int.bit_length(value):,} bits>"
    if library == "enum" or (library == "builtins" and type(value).__module__ != "builtins"):
        return f"{type(value).__name__}.{value.name}" if hasattr(value, "_name_") else repr(value.real)
    if library in ("builtins", "numpy", "datetime", "pandas"):
        return str(value)
    return secrets.mask(repr(value))


def _text(value: Any, room: int, secrets: Secrets) -> str:
    start = base_of(value).__getitem__(value, slice(room + MARGIN))
    prefix, text = ("", start) if isinstance(start, str) else ("b", start.decode("latin-1"))
    shown = prefix + (ascii if prefix else repr)(secrets.mask(text))
    if len(shown) <= room and len(start) == length(value):
        return shown
    note = f"… (length {length(value):,})"
    return shown[: max(room - len(note), 8)] + note


def _container(value: Any, room: int, secrets: Secrets, depth: int) -> str:
    base, size = base_of(value), length(value)
    each = max(room // min(size or 1, 3) - 10, 40) if size > 1 else room - 24
    items = list(islice(entries(value), MAX_ITEMS))
    if base is tuple and type(fields := getattr(type(value), "_fields", None)) is tuple:
        return _fields(type(value).__name__, dict(zip(fields, items, strict=False)), room, secrets, depth)

    def pieces() -> Iterator[str]:
        if base is dict:
            for key, item in items:
                yield f"{preview(key, 60, secrets, 1)}: {named_preview(key, item, each, secrets, depth)}"
        elif size == 2 and type(items[0]) is str and secret_name(items[0]) and secret_pair(*items):
            yield from (preview(items[0], 60, secrets), MASK)
        else:
            yield from (preview(item, each, secrets, depth) for item in items)

    opening, closing = "{}" if base in (dict, set, frozenset) else "()" if base is tuple else "[]"
    return opening + listed(pieces(), size, room - 2) + closing


def _fields(name: str, stored: dict[str, Any], room: int, secrets: Secrets, depth: int) -> str:
    each = max(room // 4, 40)
    pieces = (f"{key}={named_preview(key, item, each, secrets, depth)}" for key, item in stored.items())
    return f"{name}({listed(pieces, len(stored), room - len(name) - 2)})"
