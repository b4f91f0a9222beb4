"""What the adapters of frames and arrays share: how columns, figures and rows are put in words."""

import re
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from math import gcd, prod
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.values.copier import Copier, Outline
from kaji_nb.notebook.values.kinds import Adapter, Kind, attempt, kind_of
from kaji_nb.notebook.values.namespace import secret_cells
from kaji_nb.notebook.values.summaries import named_preview, preview
from kaji_nb.notebook.values.text import fitting, listed

MAX_DESCRIBED = 30
MAX_ROWS = 5
WHOLE = 100
"""A table with so few values is shown whole."""
MAX_CELLS = 300_000
"""Past this many, figures come from a sample of the rows."""
SAMPLE = 10_000
CELL = 50
COMMONEST = 6
MAX_DIGESTED = 100
"""Columns."""
MAX_SEARCHED = 20_000_000
"""In a frame of more values, changed columns are found only if its rows can be paired."""

_MISREAD = re.compile(r"^ | $|,|^([-\d.: ]*|True|False|None)$")


class Table(Adapter, Copier, ABC):
    """A library's frames, or its series. A subclass says how to get at their columns and rows."""

    prefix = ""
    """Before the name of the class."""
    effort = 4_000
    edition = 1

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    @abstractmethod
    def frame(self, value: Any) -> Any: ...

    @abstractmethod
    def column_types(self, frame: Any, most: int) -> list[tuple[Any, Any]]: ...

    @abstractmethod
    def facts(self, column: Any, step: int, secrets: Secrets) -> Iterator[str]:
        """Figures of one column, from every `step`th row."""

    @abstractmethod
    def rows(self, head: Any, frame: Any, names: list[Any]) -> tuple[list[Any], Iterable[Any]]:
        """The titles, and the rows of `head` in the first columns, which have these `names`."""

    @abstractmethod
    def column(self, frame: Any, number: int) -> Any: ...

    @abstractmethod
    def plain(self, column: Any, room: int) -> list[Any]:
        """A column as `sample` gives it."""

    @abstractmethod
    def differs(self, new: Any, old: Any) -> bool:
        """Of two columns with the same rows."""

    @abstractmethod
    def lacks(self, column: Any, some: Any) -> bool:
        """Whether the short column `some` has a value that is nowhere in `column`."""

    def paired(self, new: Any, old: Any) -> tuple[Any, Any] | None:
        """The rows that two frames have in common, side by side. None, if they cannot be told."""
        return (new, old) if len(new) == len(old) else None

    def schema(self, value: Any, room: int, columns: int) -> str:
        name = type(value).__name__
        if self.kind == "series":
            return f"{name}, shape {value.shape}, {dtype_name(value.dtype)}"
        start, types = f"{self.prefix}{name}, {value.shape[0]:,} rows ×", self.column_types(value, columns)
        return with_columns(start, types, value.shape[1], room)

    def remark(self, value: Any, secrets: Secrets) -> str:
        is_named = self.kind == "series" and value.name not in (None, "")
        return f"; name: {preview(value.name, 60, secrets)}" if is_named else ""

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        rows, width = (frame := self.frame(value)).shape
        yield f"{self.prefix}{type(value).__name__}, {counted(rows, 'row')} × {counted(width, 'column')}"
        yield from self.contents(value, frame, room, secrets)

    def contents(self, value: Any, frame: Any, room: int, secrets: Secrets) -> Iterator[str]:
        if not (types := self.column_types(frame, MAX_DESCRIBED)):
            return
        step = sampling_step(len(frame), MAX_CELLS // max(len(types), 3))

        def columns() -> Iterator[str]:
            for n, (name, dtype) in enumerate(types):
                if secret_cells(frame, name):
                    facts = "looks like secrets, which are not shown"
                else:
                    facts = attempt(", ".join, self.facts(self.column(frame, n), step, secrets), default="")
                yield f"- {secrets.mask(column_name(name))} ({dtype_name(dtype)})" + (facts and f": {facts}")

        lines = fitting(columns(), room * 3 // 5)
        yield "Columns:" if step == 1 else f"Columns (figures are of a sample, 1 row in {step:,}):"
        yield from lines
        if rest := frame.shape[1] - len(lines):
            others = value.columns[len(lines) : len(lines) + 200]
            names = listed((secrets.mask(column_name(name)) for name in others), rest, room // 8)
            yield f"{counted(rest, 'more column')} left out: {names}"
        if len(frame) and lines:
            head = frame if len(frame) * len(types) <= WHOLE else frame.head(MAX_ROWS)
            titles, rows = self.rows(head, frame, [name for name, _ in types[: len(lines)]])
            yield "Rows:" if len(head) == len(frame) else f"First rows, of {len(frame):,}:"
            yield secrets.mask(" | ".join(map(column_name, titles)))
            for row in rows:
                yield " | ".join(
                    named_preview(n, _short(v), CELL, secrets, 1) for n, v in zip(titles, row, strict=True)
                )

    def sample(self, value: Any, room: int) -> Iterator[Any]:
        rows, width = (frame := self.frame(value)).shape
        yield f"{rows} {width} {list(map(str, frame.columns[:1_000]))!a}"
        numbers = range(0, width, width // min(MAX_DIGESTED, room // 200 + 1) + 1)
        for number in numbers:
            yield from self.plain(self.column(frame, number), room // len(numbers) + 1)

    def changed_columns(self, value: Any, copy: Any) -> list[str]:
        if self.kind == "series":
            return []
        new, old = (pair := self.paired(value, copy)) or sorted((value, copy), key=len)
        if not pair and (not len(new) or prod(old.shape) > MAX_SEARCHED):
            return []

        def has_changed(ours: Any, theirs: Any) -> bool:
            return self.differs(ours, theirs) if pair else self.lacks(theirs, ours[:: len(ours) // 1_000 + 1])

        places = {name: number for number, name in enumerate(unique_names(old.columns))}
        return [
            name
            for number, name in enumerate(unique_names(new.columns))
            if name in places
            and attempt(has_changed, self.column(new, number), self.column(old, places[name]), default=False)
        ]

    def outline(self, value: Any) -> Outline:
        if self.kind == "series":
            return Outline(value.shape, "row")
        types = list(value.dtypes)
        distinct = {id(dtype): dtype for dtype in types}  # Naming a type is slow, and there are few.
        words = {key: str(dtype).partition("(")[0] for key, dtype in distinct.items()}
        pairs = zip(unique_names(value.columns), types, strict=True)
        return Outline(value.shape, "row", {name: words[id(dtype)] for name, dtype in pairs})


def column_name(name: object) -> str:
    """Quoted where it could be misread, as with a space at its end, or as a number."""
    if type(name) is str and name.isprintable() and not _MISREAD.search(name):
        return clip(name, 60)
    return clip(repr(name) if kind_of(name) in ("text", "scalar", "items") else type(name).__name__, 60)


def dtype_name(dtype: object) -> str:
    text = str(dtype)
    if "categories=" in text or text.startswith(("Sparse[", "ENUM(")):  # These name values.
        return re.split(r"[(\[]", text)[0]
    return clip(re.sub(r"(?s)ENUM\(.*", "ENUM…", text), 80)


def with_columns(start: str, types: list[tuple[Any, Any]], width: int, room: int) -> str:
    start = f"{start} {width:,} columns"
    names = listed((f"{column_name(n)} ({dtype_name(t)})" for n, t in types), width, room - len(start) - 2)
    return f"{start}: {names}" if "(" in names else start


def unique_names(columns: Any) -> Iterator[str]:
    """The second column that is called `a` is `a (2)`."""
    seen = Counter[str]()
    for name in map(str, columns):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def sampling_step(size: int, most: int) -> int:
    """1 up to `most`. Past it, one that does not fall in with weeks, hours or other cycles in the data."""
    return 1 if size <= most else next(step for step in count(size // SAMPLE + 2) if gcd(step, 210) == 1)


def spread(numbers: Any, secrets: Secrets) -> str:
    with warnings.catch_warnings(action="ignore"):  # Of infinities and overflow.
        figures = numbers.min(), numbers.max(), float(numbers.mean())
    low, high, mean = (f"{n:.6g}" if isinstance(n, float) else preview(n, CELL, secrets) for n in figures)
    return f"{low} to {high}, mean {mean}"


def commonest(top: list[tuple[Any, int]], distinct: int, secrets: Secrets) -> str:
    if top[0][1] == 1 and distinct > COMMONEST:
        return "all distinct"
    shown = ", ".join(f"{preview(item, CELL, secrets)} ×{number:,}" for item, number in top)
    return f"{distinct:,} distinct, {'most often ' if distinct > COMMONEST else ''}{shown}"


def _short(item: Any) -> Any:
    """Seventeen digits cost tokens, and tell no more than eight."""
    return float(f"{item:.8g}") if type(item) is float and abs(item) < 1e5 else item
