"""numpy's arrays."""

import sys
import zlib
from collections.abc import Collection, Hashable, Iterator
from typing import Any

from kaji_nb.notebook.values.adapters.tables import MAX_CELLS, MAX_ROWS, dtype_name, sampling_step, spread
from kaji_nb.notebook.values.kinds import Adapter, ItemHasher, item_share
from kaji_nb.notebook.values.secrets import Secrets, secret_name
from kaji_nb.notebook.values.snapshot import Copier, Outline, Weights, identities
from kaji_nb.notebook.values.summaries import preview, schema


class Array(Adapter, Copier):
    kind = "array"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"{type(value).__name__}, shape {value.shape}, {dtype_name(value.dtype)}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield secrets.mask(schema(value, room))
        if value.size and value.dtype.kind in "biuf":
            step = sampling_step(value.size, MAX_CELLS)
            sample = value.flat[::step]
            known = sample[sample == sample]
            facts = [f"{sample.size - known.size:,} NaN"] if known.size < sample.size else []
            facts += [spread(known, secrets)] if known.size else []
            yield ("" if step == 1 else f"Of a sample, 1 value in {step:,}: ") + ", ".join(facts)
        edges = {0: (), 1: (20,), 2: (MAX_ROWS, 10)}.get(value.ndim, (*[1] * (value.ndim - 2), 3, 6))
        corner = value[(*(slice(edge) for edge in edges), ...)]
        if value.dtype.names and any(map(secret_name, value.dtype.names)):
            return
        items = (corner.astype(str) if value.dtype.kind in "mM" else corner).tolist()
        label = "Values" if corner.size == value.size else f"First values, of shape {corner.shape}"
        yield f"{label}: {preview(items, room - 200, secrets, value.ndim + 1)}"

    def fingerprint(self, value: Any, effort: int, hash_items: ItemHasher) -> object:
        if type(value).__name__ == "memmap":  # Reading it would be disk work.
            return None
        if value.dtype.hasobject:
            return hash_items(value.flat[:: value.size // item_share(effort) + 1].tolist())
        most = max(effort * 8 // max(value.itemsize, 8), 1)
        if value.size <= most:
            return value.dtype.str, zlib.crc32(value.tobytes("A"))
        return value.dtype.str, zlib.crc32(value.flat[:: value.size // min(most, 2_000) | 1].tobytes())

    def takes(self, value: Any) -> bool:
        return type(value) is sys.modules["numpy"].ndarray

    def parts(self, value: Any) -> Collection[Any]:
        return list(value.flat) if value.dtype.kind == "O" else ()

    def outline(self, value: Any) -> Outline:
        return Outline(value.shape)

    def weigh(self, value: Any) -> Weights:
        return {id(value): value.nbytes}

    def copy(self, value: Any) -> Any:
        return value.copy(order="K")

    def same(self, value: Any, copy: Any) -> bool:
        return self.digest(value) == self.digest(copy)

    def digest(self, value: Any) -> Hashable:
        return value.shape, str(value.dtype), checksum(value)

    def restore(self, value: Any, copy: Any) -> None:
        if value.shape != copy.shape:
            value.resize(copy.shape)  # It refuses where a view could be left pointing at freed memory.
        sys.modules["numpy"].copyto(value, copy, casting="no")


def checksum(array: Any) -> int:
    """Of a numpy array's contents, whatever their layout, and in little memory."""
    if array.dtype.kind == "O":
        return identities(array.ravel().tolist())
    if array.dtype.hasobject:  # Records with objects in them, or strings of any length.
        return hash(tuple(map(repr, array.ravel().tolist())))
    if array.dtype.names:  # The padding between fields holds anything.
        return hash(tuple(checksum(array[name]) for name in array.dtype.names))
    flags = ["external_loop", "buffered", "zerosize_ok"]
    total = 0
    for piece in sys.modules["numpy"].nditer(array, flags, order="C", buffersize=2**16):
        total = zlib.crc32(piece.tobytes(), total)
    return total


ARRAY = Array()
CLASSES = {"numpy.ndarray": ARRAY}
