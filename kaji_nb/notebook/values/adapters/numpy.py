"""numpy's arrays."""

import hashlib
import sys
import zlib
from collections.abc import Collection, Hashable, Iterator
from typing import Any

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.tables import MAX_CELLS, MAX_ROWS, dtype_name, sampling_step, spread
from kaji_nb.notebook.values.copier import Copier, Outline, Weights
from kaji_nb.notebook.values.kinds import Adapter, ItemHasher, item_share
from kaji_nb.notebook.values.snapshot import identities
from kaji_nb.notebook.values.summaries import preview, schema

NUMBERS = 15
"""So many numbers in an array cost a digest as much as one of Python's own values."""

_IN_PIECES = ["external_loop", "buffered", "zerosize_ok"]


class Array(Adapter, Copier):
    kind = "array"
    edition = 1

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"{type(value).__name__}, shape {value.shape}, {dtype_name(value.dtype)}"

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterator[str]:
        yield secrets.mask(schema(value, room))
        if found := figures(value, secrets):
            yield found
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

    def sample(self, value: Any, room: int) -> list[Any] | None:
        kind = value.dtype.kind
        if type(value).__name__ == "MaskedArray":
            return [value.data[~value.mask] if value.mask.ndim else value.data, value.mask]
        items = value.flat[:: value.size // (max(room, 1) * (NUMBERS if kind in "biufmM" else 1)) | 1]
        return [repr(value.shape), steady_numbers(items) if kind in "biufmM" else items.tolist()]

    def takes(self, value: Any) -> bool:
        return type(value) is sys.modules["numpy"].ndarray

    def parts(self, value: Any) -> Collection[Any]:
        return value.ravel() if value.dtype.kind == "O" else ()

    def outline(self, value: Any) -> Outline:
        return Outline(value.shape)

    def weigh(self, value: Any) -> Weights:
        return {id(value): value.nbytes}

    def copy(self, value: Any) -> Any:
        return value.copy(order="K")

    def same(self, value: Any, copy: Any) -> bool:
        return same_bits(value, copy)

    def digest(self, value: Any) -> Hashable:
        return value.shape, str(value.dtype), checksum(value)

    def restore(self, value: Any, copy: Any) -> None:
        if value.dtype != copy.dtype or not value.flags.writeable:
            raise ValueError
        if value.shape != copy.shape:
            value.resize(copy.shape)  # It refuses where a view could be left pointing at freed memory.
        sys.modules["numpy"].copyto(value, copy, casting="no")


def figures(array: Any, secrets: Secrets, most: int = MAX_CELLS) -> str:
    """The gaps and the range of an array of numbers. Empty, for any other."""
    if not array.size or array.dtype.kind not in "biuf":
        return ""
    step = sampling_step(array.size, most)
    sample = array.flat[::step]
    known = sample[sample == sample]
    facts = [f"{sample.size - known.size:,} NaN"] if known.size < sample.size else []
    facts += [spread(known, secrets)] if known.size else []
    return ("" if step == 1 else f"Of a sample, 1 value in {step:,}: ") + ", ".join(facts)


def steady_numbers(numbers: Any) -> str:
    """A digest of flat numbers or times that their width, byte order and last digits do not change."""
    numpy, kind = sys.modules["numpy"], numbers.dtype.kind
    if kind == "f":
        with numpy.errstate(all="ignore"):
            fractions, exponents = numpy.frexp(numbers.astype("f8"))
            rounded = numpy.ldexp(numpy.rint(fractions * 2**30), exponents - 30) + 0.0
        numbers = numpy.where(numpy.isnan(rounded), numpy.nan, rounded).astype("<f8")
    else:
        numbers = (numbers.astype(f"{kind}8[us]") if kind in "mM" else numbers).astype("<i8")
    return hashlib.sha256(numbers.tobytes()).hexdigest()


def same_bits(ours: Any, theirs: Any) -> bool:
    """Objects are the same only if they are the very same."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.dtype.names or ours.dtype.kind == "T":
        return checksum(ours) == checksum(theirs)
    pieces = sys.modules["numpy"].nditer([ours, theirs], [*_IN_PIECES, "refs_ok"], buffersize=2**14)
    return all(left.tobytes() == right.tobytes() for left, right in pieces)


def checksum(array: Any) -> int:
    """Of a numpy array's contents, whatever their layout, and in little memory."""
    if array.dtype.kind == "O":
        return identities(array.ravel().tolist())
    if array.dtype.hasobject:  # Records with objects in them, or strings of any length.
        return hash(tuple(map(repr, array.ravel().tolist())))
    if array.dtype.names:  # The padding between fields holds anything.
        return hash(tuple(checksum(array[name]) for name in array.dtype.names))
    total = 0
    for piece in sys.modules["numpy"].nditer(array, _IN_PIECES, order="C", buffersize=2**16):
        total = zlib.crc32(piece.tobytes(), total)
    return total


ARRAY = Array()
CLASSES = {"numpy.ndarray": ARRAY}
