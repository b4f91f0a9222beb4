"""The user's variables, and the secrets among them."""

import os
import re
from collections import deque
from itertools import islice
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect_environment
from kaji_nb.core.text import closest
from kaji_nb.notebook.values.kinds import attempt, attributes, entries, kind_of
from kaji_nb.notebook.values.secrets import Secrets, is_category, secret_name, secret_pair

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
        return kind in ("scalar", "dict", "items", "object") and secret_name(name)
    text = _text(value)
    return secret_pair(name, text) or secrets.knows(text.strip())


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


def find_secrets(shell: Any, known: Secrets | None = None) -> Secrets:
    """Learn the secrets in the kernel, so that they are masked even where a cell printed them bare."""
    protect_environment()
    secrets = known or Secrets()
    for name, text in list(os.environ.items()):
        if len(text) >= 8 and secret_pair(name, text):
            secrets.learn(name, text)
    variables = [(name, value) for name, value in list(shell.user_ns.items()) if type(name) is str]
    queue = deque(
        (name, value, False)
        for name, value in reversed(variables)
        if name not in shell.user_ns_hidden and not name.startswith("__")
    )
    room = MAX_VISITS
    while queue:
        name, value, within = queue.popleft()
        if kind_of(value) == "text":
            text = _text(value)
            # Not all that `credentials` holds is secret: a plain word is more likely a database's name.
            if secret_pair(name, text) or (within and len(text) >= 8 and not text.isalpha()):
                secrets.learn(name, text)
            elif len(text) >= 12:
                secrets.learn_by_form(text.strip(), is_variable=shell.user_ns.get(name) is value)
        elif room > 0 or within or secret_name(name):
            parts = attempt(_parts, value, default=list[tuple[str, Any]]()) if room > -MAX_VISITS else []
            room -= 10 if kind_of(value) == "table" else len(parts)
            queue.extend((key, part, within or secret_name(name)) for key, part in parts)
    return secrets


def _parts(value: Any) -> list[tuple[str, Any]]:
    match kind_of(value):
        case "dict":
            return [(key, item) for key, item in islice(entries(value), 100) if type(key) is str]
        case "items":
            return [("", item) for item in islice(entries(value), 10)]
        case "object":
            return list(attributes(value).items())
        case "table" if value.shape[1] <= 200:
            columns = value.columns if type(value.columns) is list else value.columns.tolist()
            return [
                (column, item)
                for column in columns
                if type(column) is str and secret_name(column)
                for item in (*value[column].head(PRINTED_ROWS), *value[column].tail(PRINTED_ROWS))
                if type(item) is str and not is_category(column, item)
            ]
    return []


def _text(value: Any) -> str:
    if issubclass(type(value), str):
        return str.__getitem__(value, slice(5_001))
    return str(memoryview(value)[:5_001], "latin-1")
