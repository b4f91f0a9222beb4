"""What has run in the kernel, as the record from which the origin of a name is told."""

import re
from dataclasses import dataclass
from pathlib import PurePath


@dataclass
class Code:
    """A cell of the user's, or an argument of a model's call."""

    source: str
    by_model: bool = False
    has_succeeded: bool = False


def names_file(text: str, file: str) -> bool:
    """In any folder, and in any case of letters."""
    return bool(re.search(rf"(?<![\w-]){re.escape(PurePath(file).name)}(?!\w)", text, re.IGNORECASE))
