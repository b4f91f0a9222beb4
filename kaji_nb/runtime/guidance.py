"""What follows a result for a small model's sake: values that its code did not print, and a hint."""

import re

PYTHON = {"contentMediaType": "text/x-python"}
"""In a parameter's schema, it says that a model may as well write the argument as a block of code."""

_VALUES = "[Variables]"
_EDIT = re.compile(r"Begin with `([^`]+)`\.|Write `([^`]+)`, not `([^`]+)`\.")
_HINT = re.compile(r"\n\[Hint: (.*)\]\Z")


def guided(result: str, values: str, hint: str) -> str:
    parts = [result, values and f"{_VALUES}\n{values}", hint and f"[Hint: {' '.join(hint.splitlines())}]"]
    return "\n".join(filter(None, parts))


def split_hint(result: str) -> tuple[str, str]:
    """A result that has a hint calls for another try."""
    found = _HINT.search(result)
    return (result[: found.start()], found[1]) if found else (result, "")


def mended(code: str, hint: str) -> str:
    """`code` after the exact edits that the hint names. A small model tends to overlook them."""
    for start, new, old in _EDIT.findall(hint):
        code = f"{start}\n{code}" if start else code.replace(old, new)
    return code


def findings(recorded: str, now: str) -> tuple[str, str]:
    """What a replay compares: no hint, since that is our wording, and values only if both can have them."""
    recorded, now = split_hint(recorded)[0], split_hint(now)[0]
    return recorded, now if _VALUES in recorded else now.partition(f"{_VALUES}\n")[0]
