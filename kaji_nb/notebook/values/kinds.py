"""Telling what a value is, and looking inside it, without running any of its own code."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from types import MemberDescriptorType
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Kind = Literal[
    "scalar", "text", "dict", "items", "table", "series", "array", "shaped", "lazy",
    "figure", "axes", "chart", "image", "function", "class", "module", "tool", "iterator", "object",
]  # fmt: skip

# By library and class name, so that no library is imported.
_KNOWN: dict[Kind, str] = {
    "scalar": "builtins.NoneType builtins.int builtins.float builtins.complex builtins.range enum.Enum "
    "datetime.date datetime.time datetime.timedelta decimal.Decimal fractions.Fraction uuid.UUID "
    "pathlib.PurePath re.Pattern numpy.number numpy.bool numpy.bool_ numpy.datetime64 "
    "pandas.NAType pandas.Period pandas.Interval",
    "text": "builtins.str builtins.bytes builtins.bytearray",
    "dict": "builtins.dict",
    "items": "builtins.list builtins.tuple builtins.set builtins.frozenset collections.deque",
    "table": "pandas.DataFrame polars.DataFrame",
    "series": "pandas.Series pandas.Index polars.Series",
    "array": "numpy.ndarray",
    "shaped": "torch.Tensor jax.Array jaxlib.ArrayImpl scipy._spbase xarray.DataArray dask.Array "
    "pyarrow.Table pandas.ExtensionArray",
    "lazy": "polars.LazyFrame dask.DataFrame dask.Series dask_expr.DataFrame dask_expr.Series",
    "figure": "matplotlib.Figure",
    "axes": "matplotlib.Axes",
    "chart": "plotly.BaseFigure",
    "image": "PIL.Image",
    "function": "builtins.function builtins.method builtins.builtin_function_or_method functools.partial "
    "functools._lru_cache_wrapper numpy.ufunc numpy._ArrayFunctionDispatcher",
    "class": "builtins.type",
    "module": "builtins.module",
    "tool": "kaji_nb.Tool",
}
_KINDS = {name: kind for kind, names in _KNOWN.items() for name in names.split()}
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset, deque, str, bytes, bytearray)


def attempt(function: Callable[..., T], *args: Any, default: T) -> T:
    """Whatever a user's object does, the turn goes on. A panic in polars is not even an `Exception`."""
    try:
        return function(*args)
    except KeyboardInterrupt:
        raise
    except BaseException:
        return default


def kind_of(value: object) -> Kind:
    return _classify(value)[0]


def library_of(value: object) -> str:
    """The library of the known class that `value` derives from."""
    return _classify(value)[1]


def _classify(value: object) -> tuple[Kind, str]:
    try:
        return _classify_type(type(value))  # type: ignore[arg-type]
    except Exception:  # Its metaclass is odd.
        return "object", ""


@lru_cache(maxsize=1024)
def _classify_type(cls: type) -> tuple[Kind, str]:
    for base in cls.__mro__:
        library = base.__module__.partition(".")[0]
        if kind := _KINDS.get(f"{library}.{base.__name__}"):
            return kind, library
    return "iterator" if hasattr(cls, "__next__") or hasattr(cls, "__anext__") else "object", ""


def is_estimator(cls: type) -> bool:
    """By scikit-learn's convention, which other libraries follow."""
    return hasattr(cls, "fit") and hasattr(cls, "get_params")


def base_of(container: object) -> Any:
    """Its built-in class, whose methods a subclass cannot have made lazy."""
    cls = type(container)
    return cls if cls in _CONTAINERS else next(base for base in _CONTAINERS if issubclass(cls, base))


def length(container: object) -> int:
    return int(base_of(container).__len__(container))


def entries(container: Any) -> Iterator[Any]:
    """The items of a list or the like, or the pairs of a dict."""
    base = base_of(container)
    found: Iterable[Any] = dict.items(container) if base is dict else base.__iter__(container)
    return iter(found)


def attributes(value: object, limit: int = 200) -> dict[str, Any]:
    """The public ones that it stores. Properties are not read."""
    found = attempt(
        lambda: dict(islice(object.__getattribute__(value, "__dict__").items(), limit)), default={}
    )
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if type(slot) is MemberDescriptorType:
                    found[name] = attempt(slot.__get__, value, default=None)
    return {name: item for name, item in found.items() if type(name) is str and not name.startswith("_")}


def pandas() -> Any:
    """Only for use on a pandas object, whose library is therefore loaded."""
    return sys.modules["pandas"]
