"""Dask's frames and arrays, which are never computed."""

from typing import Any

from kaji_nb.notebook.values.adapters.pandas import Pandas
from kaji_nb.notebook.values.adapters.shaped import Shaped
from kaji_nb.notebook.values.adapters.tables import with_columns
from kaji_nb.notebook.values.kinds import Adapter, library_of


class Lazy(Adapter):
    kind = "lazy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        start = f"{library_of(value)} {type(value).__name__}, not computed,"
        empty = value._meta  # Dask's stand-in without rows.
        if empty.ndim == 1:
            return f"{start} {empty.dtype}"
        return with_columns(start, Pandas("table").column_types(empty, columns), empty.shape[1], room)


CLASSES = {
    "dask.Array": Shaped(),
    **dict.fromkeys(("dask.DataFrame", "dask.Series", "dask_expr.DataFrame", "dask_expr.Series"), Lazy()),
}
