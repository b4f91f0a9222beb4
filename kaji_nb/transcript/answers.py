"""An answer that is bare JSON, which Markdown would run into one paragraph."""

import json
import re
from contextlib import suppress

from kaji_nb.core.text import well_formed
from kaji_nb.transcript.blocks import Prose
from kaji_nb.transcript.code import pretty

_OBJECTS = re.compile(r"\s*(\[\s*)?\{")
_VALUE = re.compile(r"\s*[{\[]")
# Vendors take only an object, so a value of any other type is asked for as its one field.
_WRAPPER = re.compile(r'\s*\{\s*"value"\s*:\s*')


def as_data(prose: Prose) -> tuple[str, bool]:
    """What to show of it, and whether that is JSON."""
    text = prose.text
    if not (_VALUE if prose.is_typed else _OBJECTS).match(text):
        return text, False
    if prose.is_typed and not prose.done:
        return text[wrapper.end() :] if (wrapper := _WRAPPER.match(text)) else text, True
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if prose.is_typed and isinstance(value, dict) and list(value) == ["value"]:
            value = value["value"]
        is_text = isinstance(value, str) and bool(value.strip())
        return well_formed(value if is_text else pretty(value)), not is_text
    return text, False
