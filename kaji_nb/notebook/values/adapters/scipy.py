"""SciPy's sparse arrays and matrices, which are never made dense."""

from collections.abc import Iterator
from typing import Any

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.numpy import figures
from kaji_nb.notebook.values.kinds import Adapter

_FLAT = ("csr", "csc", "coo", "bsr")
"""The formats whose `data` is an array of just the stored values."""


class Sparse(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return (
            f"scipy {type(value).__name__}, shape {value.shape}, {value.dtype}, {value.nnz:,} stored values"
        )

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield self.schema(value, room, 0)
        if value.format in _FLAT and (found := figures(value.data, secrets)):
            yield f"Stored values: {found}"

    def sample(self, value: Any, room: int) -> list[Any] | None:
        if value.format not in ("csr", "csc"):
            return None
        return [value.format, value.shape, value.data, value.indices, value.indptr]


CLASSES = dict.fromkeys(("scipy._spbase", "scipy.spmatrix"), Sparse())
