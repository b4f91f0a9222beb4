"""xarray's arrays and data sets. What is on disk or in Dask stays there."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.numpy import figures
from kaji_nb.notebook.values.adapters.tables import CELL, MAX_CELLS, MAX_DESCRIBED, column_name
from kaji_nb.notebook.values.kinds import Adapter
from kaji_nb.notebook.values.summaries import named_preview, preview
from kaji_nb.notebook.values.text import listed


class Labelled(Adapter):
    kind = "shaped"

    def schema(self, value: Any, room: int, columns: int) -> str:
        sizes = ", ".join(f"{column_name(name)}={size:,}" for name, size in value.sizes.items())
        start = f"xarray {type(value).__name__} ({sizes})"
        coordinates = f"; coordinates: {listed(map(column_name, value.coords), len(value.coords), room // 4)}"
        coordinates *= bool(value.coords)
        if _is_array(value):
            return f"{start}, {value.dtype}{coordinates}"
        names = (_heading(*pair) for pair in islice(_data(value).items(), columns))
        room -= len(start + coordinates) + 13
        return f"{start}, variables: {listed(names, len(value), room)}{coordinates}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        data = _data(value)
        yield secrets.mask(self.schema(value, room // 3, 200))
        for title, variables in (("Coordinates:", value.coords.variables), ("Data:", data)):
            yield from [title] * bool(variables)
            for name, variable in islice(variables.items(), MAX_DESCRIBED):
                facts = [] if secret_name(str(name)) else _facts(variable, secrets, len(variables))
                yield f"- {secrets.mask(_heading(name, variable))}: {'; '.join(facts)}"
        if value.attrs and not _is_array(value):
            yield f"Attributes: {preview(value.attrs, 600, secrets)}"

    def sample(self, value: Any, room: int) -> list[Any] | None:
        variables = {**value.coords.variables, **_data(value)}
        if len(variables) > 4 or not all(variable._in_memory for variable in variables.values()):
            return None
        return [{str(name): [variable.dims, variable.values] for name, variable in variables.items()}]


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "variable")


def _data(value: Any) -> dict[Any, Any]:
    if _is_array(value):
        return {"values" if value.name is None else value.name: value.variable}
    return {name: value.variables[name] for name in value.data_vars}


def _heading(name: object, variable: Any) -> str:
    return f"{column_name(name)} ({', '.join(map(str, variable.dims))}; {variable.dtype})"


def _facts(variable: Any, secrets: Secrets, among: int) -> list[str]:
    if not variable._in_memory:
        facts = ["not loaded"]
    elif variable.dtype.kind in "biuf":
        facts = [figures(variable.values, secrets, MAX_CELLS // among)]
    else:
        ends = (
            variable[{name: [0, -1] for name in variable.dims}].values.flat[[0, -1]] if variable.size else ()
        )
        facts = [" … ".join(preview(end, CELL, secrets) for end in ends)]
    attributes = islice(variable.attrs.items(), 4)
    return facts + [f"{name}: {named_preview(name, item, CELL, secrets, 1)}" for name, item in attributes]


CLASSES = dict.fromkeys(("xarray.DataArray", "xarray.Dataset"), Labelled())
