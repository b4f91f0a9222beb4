"""Values in a few words."""

from collections.abc import Callable
from typing import Any


def summarizer(kind: type) -> Callable[[Callable[[Any], str]], Callable[[Any], str]]:
    return lambda function: function
