"""Frames, series and arrays in full: what each column holds, and the first rows."""

import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from itertools import count as upwards
from math import gcd
from typing import Any

from kaji_nb.core.text import counted
from kaji_nb.notebook.values.kinds import attempt, kind_of, library_of, pandas
from kaji_nb.notebook.values.secrets import Secrets, secret_name
from kaji_nb.notebook.values.summaries.previews import named_preview, preview
from kaji_nb.notebook.values.summaries.schema import column_name, column_types, dtype_name, schema
from kaji_nb.notebook.values.text import fitting, listed

MAX_COLUMNS = 30
MAX_ROWS = 5
WHOLE = 100
"""A table with so few values is shown whole."""
MAX_CELLS = 300_000
"""Past this many, figures come from a sample of the rows."""
SAMPLE = 10_000
CELL = 50
COMMONEST = 6


def table(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    polars = library_of(value) == "polars"
    frame = value
    if kind_of(value) == "series":
        frame = value.to_frame() if polars or hasattr(value, "iloc") else value.to_frame(index=False)
    rows, width = frame.shape
    yield f"{'polars ' * polars}{type(value).__name__}, {counted(rows, 'row')} × {counted(width, 'column')}"
    if not polars and not _is_numbering(frame.index):
        names = ", ".join(column_name(name) for name in frame.index.names if name is not None)
        yield f"Index: {names or 'unnamed'} ({type(frame.index).__name__}, {dtype_name(frame.index.dtype)})"
        labels = chain(frame.index.names, *_levels(frame.index[:WHOLE]))
        if any(type(label) is str and secret_name(label) for label in labels):
            yield schema(value, room // 2) + ". Some rows look like secrets, so none are shown."
            return
    types = column_types(frame, MAX_COLUMNS)
    if not types:
        return
    frame = frame[:, :MAX_COLUMNS] if polars else frame.iloc[:, :MAX_COLUMNS]
    step = _step(rows, MAX_CELLS // max(len(types), 3))
    sample = frame.gather_every(step) if polars else frame.iloc[::step]

    def columns() -> Iterator[str]:
        for n, (name, dtype) in enumerate(types):
            column = sample.to_series(n) if polars else sample.iloc[:, n]
            facts = attempt(_facts, name, column, secrets, default="")
            yield f"- {secrets.mask(column_name(name))} ({dtype_name(dtype)}){': ' if facts else ''}{facts}"

    lines = fitting(columns(), room * 3 // 5)
    yield "Columns:" if step == 1 else f"Columns (figures are of a sample, 1 row in {step:,}):"
    yield from lines
    if rest := width - len(lines):
        others = value.columns[len(lines) : len(lines) + 200]
        names = listed((secrets.mask(column_name(name)) for name in others), rest, room // 8)
        yield f"{counted(rest, 'more column')} left out: {names}"
    if rows and lines:
        yield from _rows(frame, [name for name, _ in types[: len(lines)]], secrets)


def array(value: Any, room: int, secrets: Secrets) -> Iterator[str]:
    if value.size and value.dtype.kind in "biuf":
        step = _step(value.size, MAX_CELLS)
        sample = value.flat[::step]
        known = sample[sample == sample]
        facts = [f"{sample.size - known.size:,} NaN"] if known.size < sample.size else []
        facts += [_spread(known, secrets)] if known.size else []
        yield ("" if step == 1 else f"Of a sample, 1 value in {step:,}: ") + ", ".join(facts)
    edges = {0: (), 1: (20,), 2: (MAX_ROWS, 10)}.get(value.ndim, (*[1] * (value.ndim - 2), 3, 6))
    corner = value[(*(slice(edge) for edge in edges), ...)]
    if value.dtype.names and any(map(secret_name, value.dtype.names)):
        return
    items = (corner.astype(str) if value.dtype.kind in "mM" else corner).tolist()
    label = "Values" if corner.size == value.size else f"First values, of shape {corner.shape}"
    yield f"{label}: {preview(items, room - 200, secrets, value.ndim + 1)}"


def _step(size: int, most: int) -> int:
    """1 up to `most`. Past it, one that does not fall in with weeks, hours or other cycles in the data."""
    return 1 if size <= most else next(step for step in upwards(size // SAMPLE + 2) if gcd(step, 210) == 1)


def _is_numbering(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step, index.name) == (0, 1, None)


def _levels(index: Any) -> list[Any]:
    """Iterating over even a few rows of a MultiIndex makes an object of every label in the whole frame."""
    return [index.get_level_values(level) for level in range(index.nlevels)]


def _facts(name: object, column: Any, secrets: Secrets) -> str:
    if isinstance(name, str) and secret_name(name):
        return "looks like secrets, which are not shown"
    polars = library_of(column) == "polars"
    known = column.drop_nulls() if polars else column.dropna()
    facts = [f"{len(column) - len(known):,} missing"] if len(known) < len(column) else []
    dtype = column.dtype
    if polars and dtype.is_float() and (nans := known.is_nan().sum()):
        facts.append(f"{nans:,} NaN")
        known = known.drop_nans()
    if not len(known) or (polars and (dtype.is_nested() or dtype.is_object())):
        pass
    elif dtype.is_numeric() if polars else dtype.kind in "iuf":
        facts.append(_spread(known, secrets))
    elif dtype.is_temporal() if polars else dtype.kind in "mM":
        facts.append(f"{known.min()} to {known.max()}")
    elif (
        not polars
        and dtype == "object"
        and pandas().api.types.infer_dtype(known) not in ("string", "boolean")
    ):
        kinds = Counter(map(type, known)).most_common(COMMONEST)
        facts.append("holds " + ", ".join(f"{kind.__name__} ×{number:,}" for kind, number in kinds))
    else:
        facts.append(_commonest(known, secrets))
    return ", ".join(facts)


def _spread(numbers: Any, secrets: Secrets) -> str:
    with warnings.catch_warnings(action="ignore"):  # Of infinities and overflow.
        figures = numbers.min(), numbers.max(), float(numbers.mean())
    low, high, mean = (f"{n:.6g}" if isinstance(n, float) else preview(n, CELL, secrets) for n in figures)
    return f"{low} to {high}, mean {mean}"


def _commonest(column: Any, secrets: Secrets) -> str:
    if library_of(column) == "polars":
        counts = column.alias("value").value_counts().sort("count", "value", descending=[True, False])
        top = counts.head(COMMONEST).rows()
    else:
        counts = column.value_counts()
        counts = counts[counts > 0]
        top = list(counts.head(COMMONEST).items())
    if top[0][1] == 1 and len(counts) > COMMONEST:
        return "all distinct"
    shown = ", ".join(f"{preview(item, CELL, secrets)} ×{number:,}" for item, number in top)
    return f"{len(counts):,} distinct, {'most often ' if len(counts) > COMMONEST else ''}{shown}"


def _rows(frame: Any, names: list[Any], secrets: Secrets) -> Iterator[str]:
    head = frame if len(frame) * frame.shape[1] <= WHOLE else frame.head(MAX_ROWS)
    if library_of(frame) == "polars":
        rows = head[:, : len(names)].rows()
    else:
        rows = head.iloc[:, : len(names)].itertuples(index=False, name=None)
        if not _is_numbering(frame.index):
            labels = zip(*_levels(head.index), strict=True)
            rows = (label + row for label, row in zip(labels, rows, strict=True))
            names = [*("(index)" if name is None else name for name in head.index.names), *names]
    yield "Rows:" if len(head) == len(frame) else f"First rows, of {len(frame):,}:"
    yield secrets.mask(" | ".join(map(column_name, names)))
    for row in rows:
        yield " | ".join(
            named_preview(n, _short(v), CELL, secrets, 1) for n, v in zip(names, row, strict=True)
        )


def _short(item: Any) -> Any:
    """Seventeen digits cost tokens, and tell no more than eight."""
    return float(f"{item:.8g}") if type(item) is float and abs(item) < 1e5 else item
