"""JAX's arrays and Dask's collections, of which only the shape and the types are told."""

from typing import Any

from kaji_nb.notebook.values.adapters.tables import with_columns
from kaji_nb.notebook.values.kinds import Adapter, library_of


class Shaped(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        name = f"{library_of(value)} {type(value).__name__}".removeprefix("pandas ")
        return f"{name}, shape {tuple(value.shape)}, {value.dtype}"


class Lazy(Adapter):
    kind = "lazy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        start = f"{library_of(value)} {type(value).__name__}, not computed,"
        empty = value._meta  # Dask's stand-in without rows.
        if empty.ndim == 1:
            return f"{start} {empty.dtype}"
        return with_columns(start, list(empty.dtypes.items())[:columns], empty.shape[1], room)


_ARRAYS = ("jax.Array", "jaxlib.ArrayImpl", "dask.Array")
_FRAMES = ("dask.DataFrame", "dask.Series", "dask_expr.DataFrame", "dask_expr.Series")
CLASSES = dict.fromkeys(_ARRAYS, Shaped()) | dict.fromkeys(_FRAMES, Lazy())
