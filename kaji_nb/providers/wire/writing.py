"""What the three wire formats share in writing a request."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kaji_nb.events.extensions import Image
from kaji_nb.providers.wire.parts import Json
from kaji_nb.runtime.provider import Message, ToolCall, ToolSpec

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def kept_for(spec: str, message: Message) -> Json:
    """What this model's `WireFormat.keep` stored. To any other model it is at best meaningless."""
    data = message.provider_data or {}
    return data if data.get("by") == spec else {}


def in_order(message: Message, layout: Sequence[Json]) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """A message's text and calls, set back among its thinking (None) as `layout` recorded them.

    An entry with `length` stands for that much of the text, and one with `call` for the next call.
    """
    text, calls = message.content, iter(message.tool_calls)
    last_text = next((entry for entry in reversed(layout) if "length" in entry), None)
    if last_text is None:
        layout = [*layout, last_text := {"length": 0}]
    for entry in layout:
        if "length" in entry:
            size = len(text) if entry is last_text else entry["length"]
            piece, text = text[:size], text[size:]
            if piece.strip():
                yield piece, entry
        elif "call" not in entry:
            yield None, entry
        elif call := next(calls, None):
            yield call, entry
    yield from ((call, {}) for call in calls)


def content_of(message: Message) -> str:
    """Vendors refuse an empty prompt or result."""
    if message.content.strip():
        return message.content
    return "(no output)" if message.role == "tool" else "(no text)"


def schema_of(tool: ToolSpec) -> Json:
    return {"type": "object", **tool.parameters}


def call_id(id: str, allowed: re.Pattern[str] = _CALL_ID) -> str:
    """Another vendor may have made the id. Nine letters and digits suit them all."""
    return id if allowed.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:9]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def merged(body: Json, extra: Mapping[str, Any]) -> Json:
    whole = dict(body)
    for name, value in extra.items():
        if value is None:
            whole.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(body.get(name), dict):
            same_kind = value.get("type") in (None, body[name].get("type"))
            whole[name] = merged(body[name], value) if same_kind else value
        else:
            whole[name] = value
    return whole
