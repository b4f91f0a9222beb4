"""The payloads of all versions, told apart by their fields. A field of the wrong type counts as missing."""

import json
import math
from typing import Any

from kaji_nb.events.canonical import MAX_SAFE_INTEGER
from kaji_nb.events.extensions import Usage
from kaji_nb.importers.harness.rows import Row, parse

PACKED = {
    "text-chunks": ("text-delta", "texts"),
    "reasoning-chunks": ("reasoning-delta", "texts"),
    "tool-call-chunks": ("tool-call-delta", "args"),
}
"""For each packed row, the chunk that it repeats and the field that holds the pieces."""
_YEAR_3000 = 32_503_680_000_000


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
    return (
        milliseconds / 1000 if isinstance(milliseconds, int | float) and 0 < milliseconds < _YEAR_3000 else 0
    )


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
