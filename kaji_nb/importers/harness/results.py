"""What a tool's result shows: an exit code, diffs, pictures."""

import difflib
import re
from collections.abc import Iterator

from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_list, as_object, as_text

MAX_COMPARED_LINES = 400
"""Comparing takes more than linear time. A longer change is shown as all removed, then all added."""
_MARKER = re.compile(r"\[((?:exit code|killed by signal): (?!0\])[^\]]{1,20}|timed out[^\]]{0,40})\]")


def shell_failure(text: str, meta: Row) -> str:
    """Why a command failed, if it did. The Harness says so in bracketed lines below the output."""
    if type(code := meta.get("exitCode")) is int:
        return f"exit code {code}" if code else ""
    for line in reversed(text[-4000:].rstrip().split("\n")):
        if marker := _MARKER.fullmatch(line.strip()):
            return marker[1].replace(":", "")
        if not line.startswith("["):
            break
    return ""


def diff_of(meta: Row) -> str:
    """The Harness gives each hunk's text but not its place, so there are no line numbers."""
    lines, path = [], None
    for hunk in map(as_object, as_list(meta.get("diffs"))):
        old, new = (as_text(hunk.get(key)).splitlines() for key in ("oldText", "newText"))
        lines.append("@@" if hunk.get("path") == path else f"@@ {as_text(hunk.get('path'))}")
        lines += _compared(old, new)
        path = hunk.get("path")
    return "\n".join(lines)


def _compared(old: list[str], new: list[str]) -> Iterator[str]:
    steps = [("replace", 0, len(old), 0, len(new))]
    if len(old) + len(new) <= MAX_COMPARED_LINES:
        steps = list(difflib.SequenceMatcher(None, old, new).get_opcodes())
    for verb, a, b, c, d in steps:
        yield from (f"{' ' if verb == 'equal' else '-'}{line}" for line in old[a:b])
        yield from (f"+{line}" for line in new[c:d] if verb != "equal")
