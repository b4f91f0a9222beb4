"""The list of variables: which have changed, and which of those get a line when not all can."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from typing import Any

from kaji_nb.notebook.context.fingerprints import QUICK, THOROUGH, fingerprint
from kaji_nb.notebook.context.kinds import attempt, kind_of
from kaji_nb.notebook.context.secrets import Secrets
from kaji_nb.notebook.context.summaries.describe import in_a_line
from kaji_nb.notebook.context.text import clip, count, fitting, listed

MAX_THOROUGH = 16
"""So many variables are checked closely for changes in place."""
MAX_LINE = 1_500

_RANKS = {"table": 0, "lazy": 0, "series": 1, "array": 1, "shaped": 1}


@dataclass(frozen=True)
class Mark:
    """A variable as it was at a turn."""

    quick: int
    thorough: int | None

    def differs(self, other: "Mark") -> bool:
        comparable = None not in (self.thorough, other.thorough)
        return self.quick != other.quick or (comparable and self.thorough != other.thorough)


def ranked(variables: dict[str, Any], asked: Collection[str] = (), used: Collection[str] = ()) -> list[str]:
    """Those in the prompt, those in recent cells, data, and the rest. Among equals, the newest first."""

    def rank(name: str) -> tuple[int, ...]:
        kind = kind_of(value := variables[name])
        magnitude = attempt(lambda: len(str(prod(value.shape))), default=0) if kind == "table" else 0
        return name not in asked, name not in used, _RANKS.get(kind, 2), -magnitude

    newest_first = list(variables)[::-1]
    return sorted(newest_first, key=rank)


def marks(variables: dict[str, Any]) -> dict[str, Mark]:
    """The order ignores the prompt, so that the same variables are checked closely from turn to turn."""
    found, left = {}, MAX_THOROUGH
    for name in ranked(variables):
        value = variables[name]
        closely = left > 0 and kind_of(value) in ("table", "series", "array", "dict", "items", "object")
        found[name] = Mark(fingerprint(value, QUICK), fingerprint(value, THOROUGH) if closely else None)
        left -= closely
    return found


def is_import(value: Any) -> bool:
    kind = kind_of(value)
    if kind not in ("function", "class"):
        return kind == "module"
    made_here = type(value).__name__ in ("partial", "method")
    return not made_here and attempt(lambda: value.__module__, default=None) != "__main__"


def imports(variables: dict[str, Any], room: int) -> str:
    def spelled(name: str, value: Any) -> str:
        origin = vars(value).get("__name__", name) if kind_of(value) == "module" else name
        return name if origin == name else f"{origin} as {name}"

    modules_first = sorted(variables.items(), key=lambda pair: kind_of(pair[1]) != "module")
    return "Imported: " + listed((spelled(*pair) for pair in modules_first), len(variables), room - 10)


def lines(
    variables: dict[str, Any], names: list[str], room: int, secrets: Secrets, *, values: bool
) -> dict[str, str]:
    """A line for as many of the first `names` as fit, in the order in which the variables were made."""
    most = min(MAX_LINE, room if len(names) == 1 else room // 2)

    def line(name: str) -> str:
        start = f"- {clip(name, 80)}: "
        return start + in_a_line(name, variables[name], most - len(start), secrets, values=values)

    kept = dict(zip(names, fitting(map(line, names), room), strict=False))
    return {name: kept[name] for name in variables if name in kept}


def left_out(names: list[str], room: int) -> str:
    start = f"{count(len(names), 'variable')} left out: "
    return start + listed(names, len(names), room - len(start))
