"""A conversation as the messages of Chat Completions."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from kaji_nb.events.extensions import Image
from kaji_nb.providers.quirks import Quirk
from kaji_nb.providers.wire.parts import Json
from kaji_nb.providers.wire.writing import call_id, content_of, data_url, kept_for
from kaji_nb.runtime.provider import Message

_SHORT_ID = re.compile("[A-Za-z0-9]{9}")
# Gemini's word for a call that it did not make itself.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def chat_history(system: str, messages: Sequence[Message], spec: str, quirks: frozenset[Quirk]) -> list[Json]:
    role = "user" if Quirk.NO_SYSTEM_ROLE in quirks else "system"
    written: list[Json] = [{"role": role, "content": system}] if system else []
    if quirks.isdisjoint((Quirk.ALTERNATING_ROLES, Quirk.NO_SYSTEM_ROLE)):
        return [*written, *_conversation(messages, spec, quirks)]
    for message in _conversation(messages, spec, quirks):
        if message["role"] == "user" and written and written[-1]["role"] in ("user", "tool"):
            written.append({"role": "assistant", "content": "Go on."})
        written.append(message)
    return written


def _conversation(messages: Sequence[Message], spec: str, quirks: frozenset[Quirk]) -> Iterator[Json]:
    for role, group in groupby(messages, lambda message: message.role):
        if role == "user":
            yield from (_user(content_of(message), message.images) for message in group)
        elif role == "assistant":
            yield from (_assistant(m, spec, quirks) for m in group if m.content.strip() or m.tool_calls)
        else:
            pictures = []  # A result cannot hold images here, and nothing may come between the results.
            for result in group:
                id = _id(result.tool_call_id, quirks)
                yield {"role": "tool", "tool_call_id": id, "content": content_of(result)}
                if result.images:
                    pictures.append(_user(f"Images from {result.name}, call {id}:", result.images))
            yield from pictures


def _assistant(message: Message, spec: str, quirks: frozenset[Quirk]) -> Json:
    kept = kept_for(spec, message)
    content = kept.get("markup", "") + message.content
    nothing = "" if Quirk.NO_NULL_CONTENT in quirks else None
    written: Json = {"role": "assistant", "content": content if content.strip() else nothing}
    if Quirk.REASONING_REQUIRED in quirks:
        written["reasoning_content"] = " "
    unsigned = _UNSIGNED if Quirk.SIGNATURE_REQUIRED in quirks and "extras" not in kept else None
    written.update(kept.get("fields", ()))
    for position, call in enumerate(message.tool_calls):
        function = {"name": call.name, "arguments": call.arguments_text}
        entry = {"id": _id(call.id, quirks), "type": "function", "function": function}
        if (extra := kept.get("extras", {}).get(str(position), unsigned)) is not None:
            entry["extra_content"] = extra
        written.setdefault("tool_calls", []).append(entry)
    return written


def _id(id: str, quirks: frozenset[Quirk]) -> str:
    return call_id(id, _SHORT_ID) if Quirk.SHORT_IDS in quirks else id


def _user(text: str, images: tuple[Image, ...]) -> Json:
    if not images:
        return {"role": "user", "content": text}
    pictures = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *pictures]}
