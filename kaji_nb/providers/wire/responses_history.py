"""A conversation as the input items of the Responses API."""

from collections.abc import Iterator, Sequence

from kaji_nb.providers.wire.parts import Json
from kaji_nb.providers.wire.writing import call_id, content_of, data_url, in_order, kept_for, present
from kaji_nb.runtime.provider import Message

BREAK = "\n\n"
"""Stands between the texts of one response."""


def input_items(messages: Sequence[Message], spec: str) -> Iterator[Json]:
    for message in messages:
        if message.role == "user":
            yield {"role": "user", "content": _content(message)}
        elif message.role == "tool":
            id = call_id(message.tool_call_id)
            yield {"type": "function_call_output", "call_id": id, "output": _content(message)}
        else:
            yield from _assistant(message, spec)


def _assistant(message: Message, spec: str) -> Iterator[Json]:
    reasoning: list[Json] = []  # It is refused without the item that it led to.
    for said, entry in in_order(message, kept_for(spec, message).get("layout", ())):
        if said is None:
            reasoning.append(entry)
            continue
        yield from reasoning
        reasoning = []
        if isinstance(said, str):
            # As a list, the content would need an id and a status, which vLLM insists on.
            content, phase = said.removeprefix(BREAK), entry.get("phase")
            yield present({"type": "message", "role": "assistant", "content": content, "phase": phase})
        else:
            id, arguments = call_id(said.id), said.arguments_text
            yield {"type": "function_call", "call_id": id, "name": said.name, "arguments": arguments}


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return content_of(message)
    images = [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in message.images
    ]
    return [{"type": "input_text", "text": content_of(message)}, *images]
