"""Telling what a value is, and looking inside it, without running any of its own code."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from itertools import islice
from types import MemberDescriptorType, NoneType
from typing import Any, Literal, TypeVar

from kaji_nb.core.secrets import Secrets

T = TypeVar("T")
Kind = Literal[
    "scalar", "text", "dict", "items", "table", "series", "array", "shaped", "lazy", "database",
    "figure", "axes", "chart", "image", "function", "class", "module", "tool", "iterator", "object", "other",
]  # fmt: skip

ADAPTERS = {
    "numpy": "numpy",
    "pandas": "pandas",
    "polars": "polars",
    "pyarrow": "pyarrow",
    "pyspark": "pyspark",
    "scipy": "scipy",
    "sklearn": "sklearn",
    "sqlalchemy": "sqlalchemy",
    "sqlite3": "sqlite",
    "statsmodels": "statsmodels",
    "torch": "torch",
    "xarray": "xarray",
    **dict.fromkeys(("duckdb", "_duckdb"), "duckdb"),
    **dict.fromkeys(("matplotlib", "PIL"), "plots"),
    **dict.fromkeys(("plotly", "altair"), "charts"),
    **dict.fromkeys(("jax", "jaxlib", "dask", "dask_expr"), "shaped"),
    **dict.fromkeys(("enum", "types", "typing"), "python"),
}
"""For each library, its module in `adapters/`. That has `CLASSES`: an `Adapter` for each `library.Class`."""

QUICK = 64
"""The effort of a fingerprint that is taken of hundreds of variables."""
MAX_FINGERPRINTED = 64
"""Columns."""
SCALARS = frozenset({NoneType, bool, int, float, complex, str, bytes})

# These need no adapter. They go by name, so that no library is imported.
_KNOWN: dict[Kind, str] = {
    "scalar": "builtins.NoneType builtins.int builtins.float builtins.complex builtins.range enum.Enum "
    "datetime.date datetime.time datetime.timedelta decimal.Decimal fractions.Fraction uuid.UUID "
    "pathlib.PurePath re.Pattern numpy.number numpy.bool numpy.bool_ numpy.datetime64 "
    "pandas.NAType pandas.Period pandas.Interval",
    "text": "builtins.str builtins.bytes builtins.bytearray",
    "dict": "builtins.dict",
    "items": "builtins.list builtins.tuple builtins.set builtins.frozenset collections.deque",
    "function": "builtins.function builtins.method builtins.builtin_function_or_method functools.partial "
    "functools._lru_cache_wrapper numpy.ufunc numpy._ArrayFunctionDispatcher",
    "class": "builtins.type",
    "module": "builtins.module",
    "tool": "kaji_nb.Tool",
}
_KINDS = {name: kind for kind, names in _KNOWN.items() for name in names.split()}
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset, deque, str, bytes, bytearray)


ItemHasher = Callable[[list[Any]], object]


@dataclass(frozen=True)
class Focus:
    """What is wanted of a value that has more parts than fit, as a database has tables."""

    variable: str
    prompt: str = ""
    part: str = ""


class Adapter:
    """How to read a library's class and its subclasses. It never imports the library.

    Only `schema` is needed. For undo to take back changes in place, inherit from `copier.Copier` too.
    """

    kind: Kind = "other"
    edition = 2
    """Of its wording. Raise it when that changes, or recorded summaries turn their answers stale."""

    def schema(self, value: Any, room: int, columns: int) -> str:
        """Its type, shape and first `columns` column names, and nothing of what it holds."""
        return type(value).__name__

    def private_schema(self, value: Any) -> str:
        """What to say instead, if even its column names are values."""
        return ""

    def remark(self, value: Any, secrets: Secrets) -> str:
        """What follows the schema in the list of variables, where values may be shown."""
        return ""

    def summary(self, value: Any, room: int, secrets: Secrets) -> Iterable[str] | None:
        """The lines of a fuller summary, with secrets masked. None, if the schema says it all."""
        return None

    def overview(self, value: Any, room: int, focus: Focus, values: bool) -> list[str]:
        """In place of all the above: lines on its parts, those in `focus` first. With `values` or without."""
        return []

    def fingerprint(self, value: Any, effort: int, hash_items: ItemHasher) -> object:
        """Something hashable that changes with the value, from about `effort` of its numbers."""
        return None

    def sample(self, value: Any, room: int) -> Iterable[Any] | None:
        """What `content_digest` reads: about `room` plain values that are alike on every machine."""
        return None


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


def adapter_of(value: object) -> Adapter | None:
    return _classify(value)[2]


def _classify(value: object) -> tuple[Kind, str, Adapter | None]:
    try:
        return _classify_type(type(value))  # type: ignore[arg-type]
    except Exception:  # Its metaclass is odd.
        return "object", "", None


@lru_cache(maxsize=1024)
def _classify_type(cls: type) -> tuple[Kind, str, Adapter | None]:
    for base in cls.__mro__:
        library = base.__module__.partition(".")[0]
        if kind := _KINDS.get(name := f"{library}.{base.__name__}"):
            return kind, library, None
        module = ADAPTERS.get(library)
        if module and (adapter := import_module(f"{__package__}.adapters.{module}").CLASSES.get(name)):
            return adapter.kind, library, adapter
    if issubclass(cls, Mapping):
        return "object", "", import_module(f"{__package__}.adapters.python").MAPPING
    return "iterator" if hasattr(cls, "__next__") or hasattr(cls, "__anext__") else "object", "", None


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
    return iter(dict.items(container) if base is dict else base.__iter__(container))


def attributes(value: object) -> dict[str, Any]:
    """The public ones that it stores. Properties are not read."""
    found = stored(value, 200)
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if type(slot) is MemberDescriptorType:
                    found[name] = attempt(slot.__get__, value, default=None)
    return {name: item for name, item in found.items() if type(name) is str and not name.startswith("_")}


def stored(value: object, limit: int | None = None) -> dict[str, Any]:
    """Its `__dict__`, with private attributes too."""
    return attempt(
        lambda: dict(islice(object.__getattribute__(value, "__dict__").items(), limit)), default={}
    )


def item_share(effort: int) -> int:
    """How many of Python's own values a fingerprint reads. They cost more than an array's numbers."""
    return max(effort // 40, min(effort, 16))
