"""The payloads of all versions, told apart by their fields. A field of the wrong type counts as missing."""

import difflib
import json
import math
import re
from collections.abc import Iterator
from typing import Any, cast

from kaji_nb.events.canonical import MAX_SAFE_INTEGER
from kaji_nb.events.extensions import Usage
from kaji_nb.importers.harness.rows import Row, parse

PACKED = {
    "text-chunks": ("text-delta", "texts"),
    "reasoning-chunks": ("reasoning-delta", "texts"),
    "tool-call-chunks": ("tool-call-delta", "args"),
}
"""For each packed row, the chunk that it repeats and the field that holds the pieces."""
_YEAR_2001 = 978_307_200
_YEAR_3000 = 32_503_680_000
MAX_COMPARED_LINES = 400
"""Comparing takes more than linear time. A longer change is shown as all removed, then all added."""
_MARKER = re.compile(r"\[((?:exit code|killed by signal): (?!0\])[^\]]{1,20}|timed out[^\]]{0,40})\]")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_object(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_count(value: object) -> int:
    """A log that passed through another tool may say 12.0 or "12"."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value <= MAX_SAFE_INTEGER else 0


def seconds(milliseconds: object) -> float:
    is_sane = isinstance(milliseconds, int | float) and 0 < milliseconds < _YEAR_3000 * 1000
    return cast(float, milliseconds) / 1000 if is_sane else 0


def moment(time: object) -> float:
    """The Harness counts milliseconds. A log that passed through another tool may count in another unit."""
    if isinstance(time, int | float):
        for unit in (1, 10**3, 10**6, 10**9):
            if _YEAR_2001 * unit <= time < _YEAR_3000 * unit:
                return time / unit
    return seconds(time)


def data_of(row: Row) -> Row:
    return as_object(row.get("data"))


def message_of(row: Row) -> Row:
    """Early logs and user messages have no `message` around their fields."""
    return as_object(data_of(row).get("message")) or data_of(row)


def width(row: Row) -> int:
    """How many sequence numbers a row takes."""
    return len(as_list(data_of(row).get(PACKED[row["type"]][1]))) if row["type"] in PACKED else 1


def kind_of(value: object) -> str:
    return as_text(value) or as_text(as_object(value).get("kind"))


def is_human(row: Row) -> bool:
    spoken = row["type"] in ("user/message", "steering/message") and not replaces(row)
    return spoken and kind_of(message_of(row).get("source")) in ("user", "")


def replaces(row: Row) -> bool:
    """It takes the place of earlier messages for the model. A transcript keeps the originals."""
    return as_object(row.get("surfaceOp")).get("op") == "replace"


def blocks(content: object, kind: str | None = None) -> list[Row]:
    found = [{"type": "text", "text": content}] if isinstance(content, str) else as_list(content)
    return [block for block in found if isinstance(block, dict) and kind in (None, block.get("type"))]


def words(content: object, between: str = "\n") -> str:
    """What a message says. Attachments are references, so they are named."""
    spoken = (block for block in blocks(content) if block.get("type") not in ("reasoning", "tool-call"))
    return between.join(filter(None, (as_text(block.get("text")) or _named(block) for block in spoken)))


def _named(block: Row) -> str:
    kind, attachment = as_text(block.get("type")), as_object(block.get("attachment")) or block
    if kind == "text":
        return ""
    name = next(filter(None, (as_text(attachment.get(key)) for key in ("name", "toolName", "mediaType"))), "")
    return f"[{kind or 'block'}: {name}]" if name else f"[{kind or 'block'}]"


def result_of(row: Row) -> tuple[str, Row]:
    """A result's call id, and whichever object holds its `content` and `isError`."""
    message = message_of(row)
    result = next(iter(blocks(message.get("content"), "tool-result")), message)
    ids = result.get("toolCallId"), data_of(row).get("callId"), as_object(message.get("source")).get("callId")
    return next(filter(None, map(as_text, ids)), ""), result


def usage_of(value: object) -> Usage | None:
    counts = as_object(value)
    if not counts.keys() & {"inputTokens", "outputTokens"}:
        return None
    read, written = as_count(counts.get("cacheReadTokens")), as_count(counts.get("cacheWriteTokens"))
    total = as_count(counts.get("inputTokens")) + read + written
    return Usage(
        input=total, output=as_count(counts.get("outputTokens")), cache_read=read, cache_write=written
    )


def arguments_of(value: object) -> Row:
    """What the model wrote is kept even where it is not a JSON object."""
    try:
        parsed = parse(value.strip() or "{}") if isinstance(value, str) else {} if value is None else value
    except ValueError:
        parsed = None
    return as_object(storable(parsed if isinstance(parsed, dict) else {"unparsed_arguments": value}))


def storable(value: Any) -> Any:
    """Numbers that JSON cannot carry exactly become text."""
    if isinstance(value, dict):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item) for item in value]
    if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER:
        return str(value)
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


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
