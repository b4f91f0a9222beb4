"""Arrays of which only the shape and the type are told."""

from typing import Any

from kaji_nb.notebook.values.kinds import Adapter, library_of


class Shaped(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        name = f"{library_of(value)} {type(value).__name__}".removeprefix("pandas ")
        return f"{name}, shape {tuple(value.shape)}, {value.dtype}"


CLASSES = dict.fromkeys(
    ("torch.Tensor", "jax.Array", "jaxlib.ArrayImpl", "scipy._spbase", "xarray.DataArray"), Shaped()
)
