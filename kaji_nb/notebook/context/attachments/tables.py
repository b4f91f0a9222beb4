"""A workbook or a Parquet file, as a summary of each table with the line that loads it."""

import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from itertools import islice, zip_longest
from typing import Any, BinaryIO

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import MASK
from kaji_nb.core.secret_patterns import secret_cell
from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.values.text import fitting, listed

MAX_UNPACKED = 2**30
MAX_SHARED_TEXT = 100 * 2**20
"""Bytes of a workbook's texts, which are read whole."""
READ_ROWS = 1_000
READ_COLUMNS = 200
MAX_SHEETS = 50
WHOLE = 2_000
"""A table with so few values is shown whole."""
FIRST_ROWS = 10

Row = Sequence[Any]


def is_workbook(stream: BinaryIO) -> bool:
    with zipfile.ZipFile(stream) as archive:
        return "xl/workbook.xml" in archive.namelist()


def workbook_text(path: str, stream: BinaryIO, room: int) -> str:
    import openpyxl

    with zipfile.ZipFile(stream) as archive:
        sizes = {each.filename: each.file_size for each in archive.infolist()}
    if sum(sizes.values()) > MAX_UNPACKED or sizes.get("xl/sharedStrings.xml", 0) > MAX_SHARED_TEXT:
        raise usage(
            f"{path} is too large a workbook to summarise", "Load it in a cell, and attach it with -v."
        )
    with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which are not read.
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False).worksheets
        share = max(room // min(len(sheets), MAX_SHEETS) - 200, 600)
        parts = fitting((_sheet(path, sheet, share) for sheet in sheets[:MAX_SHEETS]), room - 500, gap=2)
    if rest := [repr(sheet.title) for sheet in sheets[len(parts) :]]:
        parts.append(f"{counted(len(rest), 'more sheet')} left out: {listed(rest, len(rest), 400)}")
    return "\n\n".join([f"An Excel workbook with {counted(len(sheets), 'sheet')}.", *parts])


def parquet_text(path: str, stream: BinaryIO, room: int) -> str:
    try:
        from pyarrow import parquet
    except ImportError:
        hint = f"Run `pip install pyarrow`, or attach with -v the result of pl.read_parquet({path!r})"
        raise usage(f"{path} is a Parquet file, and reading it needs pyarrow", hint) from None
    file = parquet.ParquetFile(stream, buffer_size=2**20)
    total, fields = file.metadata.num_rows, list(file.schema_arrow)
    names = [field.name for field in fields[:READ_COLUMNS]]
    batch = next(file.iter_batches(READ_ROWS, columns=names), None)
    rows = list(zip(*map(_values, batch.columns), strict=True)) if batch else []
    start = f"A Parquet table of {counted(total, 'row')} × {counted(len(fields), 'column')}."
    types = [str(field.type) for field in fields]
    lines = _table(names, rows, len(rows) == total, room - 300, types)
    return "\n".join([start, f"To load it: pd.read_parquet({path!r})", *lines])


def _values(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):  # Times that Python's own types cannot hold.
        return list(column.cast("string").to_pylist())


def _sheet(path: str, sheet: Any, room: int) -> str:
    title = f"Sheet {sheet.title!r}" + " (hidden)" * (sheet.sheet_state != "visible")
    claimed = sheet.max_row or 0
    sheet.reset_dimensions()  # Some programs write a wrong size.
    read = list(islice(sheet.iter_rows(min_row=1, min_col=1, values_only=True), READ_ROWS + 1))
    rows = {n: row for n, row in enumerate(read[:READ_ROWS]) if _filled(row)}
    if not rows:
        return f"{title} is empty."
    header = _header(rows)
    table = [row for n, row in rows.items() if n >= header]
    used = [n for n, column in enumerate(zip_longest(*table)) if _filled(column)]
    names, *body = ([row[n] if n < len(row) else None for n in used[:READ_COLUMNS]] for row in table)
    size = counted(len(body), "row")
    if not (is_all := len(read) <= READ_ROWS):
        size = f"about {claimed - header - 1:,} rows" if claimed > READ_ROWS else f"over {size}"
    options = f", header={header}" * bool(header) + f", usecols=range({used[0]}, {used[-1] + 1})" * bool(
        used[0]
    )
    lines = [f"{title}: {size} × {counted(len(used), 'column')}."]
    lines += [f"To load it: pd.read_excel({path!r}, sheet_name={sheet.title!r}{options})"]
    if above := [_cell(value) for n, row in rows.items() if n < header for value in _filled(row)]:
        lines.append(clip(f"Above the header: {' | '.join(above)}", 500))
    titles = ["(unnamed)" if name is None else _cell(name) for name in names]
    return "\n".join([*lines, *_table(titles, body, is_all, room - sum(map(len, lines)))])


def _header(rows: dict[int, Row]) -> int:
    """Titles and notes above it are narrower than the table, though its own corner may be blank."""
    widths = {n: len(_filled(row)) for n, row in islice(rows.items(), 50)}
    usual = max(Counter(widths.values()).most_common(), key=lambda pair: (pair[0] > 1, pair[1], pair[0]))[0]
    for n, width in widths.items():
        has_blank_corner = width > 1 and width == usual - 1 and (usual > 3 or rows[n][0] is None)
        if width >= usual or (has_blank_corner and n + 1 in rows):
            return n
    return min(rows)


def _filled(row: Row) -> list[Any]:
    return [value for value in row if value is not None and value != ""]


def _table(
    names: list[str], rows: list[Any], is_all: bool, room: int, types: Sequence[str] = ()
) -> Iterator[str]:
    rows = [
        [MASK if secret_cell(*pair) else pair[1] for pair in zip(names, row, strict=True)] for row in rows
    ]
    facts = (
        f"- {clip(name, 60)} ({_facts([row[n] for row in rows], types[n] if types else '')})"
        for n, name in enumerate(names)
    )
    columns = fitting(facts, room // 2)
    yield "Columns:" if is_all else f"Columns (figures are of the first {len(rows):,} rows):"
    yield from columns
    if rest := names[len(columns) :]:
        yield f"{counted(len(rest), 'more column')}: {listed(rest, len(rest), room // 8)}"
    shown = rows if is_all and len(rows) * len(names) <= WHOLE else rows[:FIRST_ROWS]
    lines = fitting((" | ".join(map(_cell, row[: len(columns)])) for row in (names, *shown)), room // 3)
    if len(lines) > 1:
        yield "Rows:" if is_all and len(lines) > len(rows) else "First rows. Load it for the rest:"
        yield from lines


def _facts(column: list[Any], kind: str) -> str:
    known = _filled(column)
    kinds = [name for name, _ in Counter(type(value).__name__ for value in known).most_common(3)]
    facts = [clip(kind, 80) or " and ".join(kinds) or "empty"]
    if known and (set(kinds) <= {"int", "float"} or kinds in (["datetime"], ["date"])):
        known = [value for value in known if value == value]  # Without NaN.
        facts += [f"{_cell(min(known))} to {_cell(max(known))}"] if known else []
    return ", ".join(facts + [f"{len(column) - len(known):,} missing"] * (len(known) < len(column)))


def _cell(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    text = "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
    return clip(" ".join(text[:1_000].split()), 200)
