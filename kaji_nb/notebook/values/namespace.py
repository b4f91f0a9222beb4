"""The user's variables, and the secrets among them."""

import re
from collections import deque
from itertools import islice
from typing import Any

from kaji_nb.core import keys
from kaji_nb.core.errors import usage
from kaji_nb.core.secret_patterns import is_key, secret_cell, secret_name, secret_pair
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import closest
from kaji_nb.notebook.values.kinds import attempt, attributes, entries, kind_of

MAX_VISITS = 2_000
"""How many values inside containers are searched for secrets."""
PRINTED_ROWS = 30
"""At each end of a frame."""

_IPYTHONS = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")


def all_variables(shell: Any) -> dict[str, Any]:
    """All but IPython's own, oldest first."""
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if type(name) is str
        and not (name in hidden and hidden[name] is value)
        and not (name.startswith("_") and _IPYTHONS.fullmatch(name))
    }


def user_variables(shell: Any) -> dict[str, Any]:
    """Those that the model hears of."""
    return {n: v for n, v in all_variables(shell).items() if not n.startswith("_") and kind_of(v) != "tool"}


def is_secret(name: str, value: Any, secrets: Secrets) -> bool:
    """A frame or a function with a secret's name is none, though its values are not shown either."""
    kind = kind_of(value)
    if kind != "text":
        return kind in ("scalar", "dict", "items", "object") and secret_pair(name, value)
    text = _text(value)
    return secret_pair(name, text) or name.lower() in ("token", "auth") or secrets.knows(text.strip())


def holds_secrets(name: str, value: Any) -> bool:
    """Under a secret's name, only measurements and ordinary labels are shown."""
    if not secret_name(name) or kind_of(value) not in ("series", "array"):
        return secret_pair(name, value)
    return attempt(
        lambda: any(secret_pair(name, item) for item in list(islice(value, PRINTED_ROWS))), default=True
    )


def look_up(shell: Any, name: str, secrets: Secrets) -> Any:
    """The variable that the user or the model asked to see."""
    if not name.isidentifier():
        raise usage(f"{name[:80]!r} is not a variable's name", "Give a bare name, not an expression.")
    if name not in shell.user_ns:
        close = closest(name, user_variables(shell))
        hint = f"Did you mean {close}?" if close else "Run the cell that makes it first."
        raise usage(f"There is no variable {name[:80]}", hint)
    if is_secret(name, value := shell.user_ns[name], secrets):
        raise usage(f"{name} looks like a secret, so it is never shown", "Code can still use it by name.")
    return value


def find_secrets(shell: Any) -> Secrets:
    """Those of the environment and the kernel, so that each is masked even where a cell printed them bare."""
    secrets = Secrets()
    secrets.learn_environment()
    learn_variables(shell, secrets)
    return secrets


def learn_variables(shell: Any, secrets: Secrets) -> None:
    queue = deque((name, name, value, False) for name, value in reversed(all_variables(shell).items()))
    secrets.variables.update(name for name, *_ in queue)
    room = MAX_VISITS
    while queue:
        path, name, value, within = queue.popleft()
        if kind_of(value) == "text":
            text = _text(value).strip()
            # Not all that `credentials` holds is secret: a plain word is more likely a database's name.
            if (
                secret_pair(name, text)
                or text in keys.typed
                or (within and len(text) >= 8 and not text.isalpha())
            ):
                secrets.learn(path, text)
            elif len(text) >= 12 and (path == name or "://" in text[:30] or is_key(text)):
                secrets.learn_by_form(path, text)
        elif room > 0 or within or secret_name(name):
            parts = attempt(_parts, value, default=list[tuple[str, Any]]()) if room > -MAX_VISITS else []
            room -= 10 if kind_of(value) == "table" else len(parts)
            within = within or (secret_name(name) and kind_of(value) != "table")
            queue.extend((f"{path}.{key}", key, part, within) for key, part in parts)


def secret_cells(table: Any, column: object, rows: int = PRINTED_ROWS) -> list[Any]:
    """The secrets in so many rows at each end of a column."""
    if type(column) is not str or not secret_name(column):
        return []
    ends = attempt(
        lambda: [*_items(table[column].head(rows)), *_items(table[column].tail(rows))], default=list[Any]()
    )
    return [item for item in ends if secret_cell(column, item)]


def _items(column: Any) -> Any:
    """Of two columns with one name, pandas gives a frame."""
    return column.to_numpy().flat if len(column.shape) == 2 else column


def _parts(value: Any) -> list[tuple[str, Any]]:
    match kind_of(value):
        case "dict":
            return [(key, item) for key, item in islice(entries(value), 100) if type(key) is str]
        case "items":
            return [("", item) for item in islice(entries(value), 10)]
        case "object" if type(value).__name__ == "Password":  # A widget.
            return [("password", value.value)]
        case "object":
            return list(attributes(value).items())
        case "table" if value.shape[1] <= 200:
            columns = value.columns if type(value.columns) is list else value.columns.tolist()
            return [(column, str(item)) for column in columns for item in secret_cells(value, column)]
    return []


def _text(value: Any) -> str:
    if issubclass(type(value), str):
        return str.__getitem__(value, slice(5_001))
    return str(memoryview(value)[:5_001], "latin-1")
