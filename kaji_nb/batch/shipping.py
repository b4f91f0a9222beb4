"""A task on its way to Dask's workers. No key goes with it."""

import io
import pickle
from importlib import import_module
from typing import Any

from kaji_nb.batch.task import Task
from kaji_nb.core.errors import usage
from kaji_nb.providers.settings import protect_headers


def pack(task: Task) -> bytes:
    settings = task.settings
    if not isinstance(task.model, str | None) or settings.client or protect_headers(settings.headers):
        hint = "Name the model by its spec, and set the key in each worker's environment."
        raise usage("A provider, a client or a header may hold a key, and no key is sent to Dask", hint)
    left_behind: set[int] = set()

    class Packer(import_module("cloudpickle").Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """A model that was defined in a function remembers all its variables, keys and sockets too."""
            if isinstance(value, type) and (variables := vars(value).get("__pydantic_parent_namespace__")):
                left_behind.add(id(variables))
            return "variables" if id(value) in left_behind else None

    try:
        Packer(packed := io.BytesIO()).dump(task)
    except (pickle.PicklingError, TypeError) as error:
        hint = "Define it in a module that the workers can import."
        raise usage(f"The type cannot be sent to Dask: {error}", hint) from None
    return packed.getvalue()


def unpack(packed: bytes) -> Task:
    task: Task = _Unpacker(io.BytesIO(packed)).load()
    return task


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, name: Any) -> None:
        return None
