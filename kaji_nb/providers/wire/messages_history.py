"""A conversation as Anthropic's messages."""

import hashlib
from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from kaji_nb.providers.wire.parts import Json
from kaji_nb.providers.wire.writing import call_id, content_of, in_order, kept_for
from kaji_nb.runtime.provider import Message


class SignedHistory:
    """Thinking is signed together with all that came before it, and is refused once any of that changes."""

    def __init__(self, system: str, tools: list[Json], messages: Sequence[Message], spec: str) -> None:
        self._spec = spec
        self._prefix = hashlib.sha256(to_json([system, tools]))
        self.messages: list[Json] = []
        for message in messages:
            self._append(message)

    @property
    def fingerprint(self) -> str:
        return self._prefix.hexdigest()[:16]

    def _append(self, message: Message) -> None:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = list(self._assistant(message)) if role == "assistant" else _user(message)
        if not any(block["type"] in ("text", "tool_use", "tool_result") for block in blocks):
            return
        self._prefix.update(to_json([role, blocks]))
        if self.messages and self.messages[-1]["role"] == role:
            self.messages[-1]["content"] += blocks
        else:
            self.messages.append({"role": role, "content": blocks})

    def _assistant(self, message: Message) -> Iterator[Json]:
        kept = kept_for(self._spec, message)
        layout = kept.get("layout", ()) if kept.get("prefix") == self.fingerprint else ()
        said = list(in_order(message, layout))
        while said and said[-1][0] is None:  # A message may not end with thinking.
            said.pop()
        for part, entry in said:
            if part is None:
                yield entry
            elif isinstance(part, str):
                yield text_block(part)
            else:
                yield {"type": "tool_use", "id": call_id(part.id), "name": part.name, "input": part.arguments}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _user(message: Message) -> list[Json]:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}
        for image in message.images
    ]
    blocks = [text_block(content_of(message)), *images]
    if message.role == "user":
        return blocks
    result = {
        "type": "tool_result",
        "tool_use_id": call_id(message.tool_call_id),
        "content": blocks if images else content_of(message),
    }
    # A result that is marked as an error may hold only text. Its words say that it failed.
    return [{**result, "is_error": True} if message.is_error and not images else result]
