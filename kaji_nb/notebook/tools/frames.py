"""A frame as text for the model. Our cap decides how much of it that is, and no display option does."""

import sys
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.kinds import library_of
from kaji_nb.notebook.values.namespace import secret_cells

CUTS = ((40, 200, 200), (20, 60, 100), (10, 20, 50), (4, 8, 30))
"""Rows, columns and characters of a value, for a frame that does not fit whole. The first to fit is used."""


def whole_text(table: Any, room: int, secrets: Secrets) -> str:
    """`table` is a frame or a series of pandas or polars. A cut says what is missing."""
    rows, columns = len(table), table.shape[1] if len(table.shape) == 2 else 1
    if 2 * rows * columns <= room:
        for name in table.columns if len(table.shape) == 2 else ():
            for secret in secret_cells(table, name, rows):
                secrets.learn(name, str(secret))
        if len(text := _printed(table, rows, columns, room)) <= room:
            return text
    for most_rows, most_columns, width in CUTS:
        if len(text := _printed(table, most_rows, most_columns, width)) <= room - 200:
            break
    missing = [f"{rows - most_rows:,} of {rows:,} rows"] * (rows > most_rows)
    missing += [f"{columns - most_columns:,} of {columns:,} columns"] * (columns > most_columns)
    missing += [f"any value's text past {width} characters"]
    return (
        f"{text}\n[Left out: {', '.join(missing)}. To see more, print a slice, a selection or an aggregate.]"
    )


def _printed(table: Any, rows: int, columns: int, width: int) -> str:
    library = sys.modules[name := library_of(table)]
    if name == "polars":
        limits = {"tbl_rows": rows, "tbl_cols": columns, "fmt_str_lengths": width, "tbl_width_chars": 65_535}
        with library.Config(restore_defaults=True, fmt_table_cell_list_len=width // 3, **limits):
            return repr(table)
    options = {
        "max_rows": max(rows, 1),
        "min_rows": max(rows, 1),
        "max_columns": max(columns, 1),
        "max_colwidth": width,
        "max_seq_items": width // 3,
        "expand_frame_repr": False,
        "large_repr": "truncate",
        "precision": 6,
        "float_format": None,
        "chop_threshold": None,
    }
    with library.option_context(
        *(part for key, value in options.items() for part in (f"display.{key}", value))
    ):
        return repr(table)
