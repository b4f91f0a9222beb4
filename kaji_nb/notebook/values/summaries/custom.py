"""Summaries that users register for their own types."""

from collections.abc import Callable
from typing import Any, TypeVar

from kaji_nb.core.errors import usage

F = TypeVar("F", bound=Callable[[Any], str])

# By name, so that a summary outlives running its class's cell again.
_registered: dict[tuple[str, str], Callable[[Any], str]] = {}


def summarizer(kind: type, /) -> Callable[[F], F]:
    """Describe values of this type, and of its subclasses, with the decorated function.

    It takes the value and returns text. The list of variables shows the first line, and a fuller
    summary all of it. With `Kaji.share = "schema"` it is not called.
    """
    if not isinstance(kind, type):
        raise usage(
            f"summarizer takes a class, not a {type(kind).__name__}",
            "Write @kaji_nb.summarizer(YourClass) above a function of one value.",
        )

    def register(function: F) -> F:
        _registered[kind.__module__, kind.__qualname__] = function
        return function

    return register


def custom_summary(value: object) -> str | None:
    for cls in type(value).__mro__ if _registered else ():
        if function := _registered.get((cls.__module__, cls.__qualname__)):
            try:
                return str(function(value)).strip()
            except Exception as error:
                return f"(its registered summary raised {type(error).__name__})"
    return None
