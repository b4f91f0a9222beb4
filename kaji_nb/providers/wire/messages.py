"""Anthropic's Messages API."""

import hashlib
import re
from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from kaji_nb.core.text import clip, well_formed
from kaji_nb.events.extensions import Usage
from kaji_nb.providers.failures import MAKE_ROOM
from kaji_nb.providers.quirks import Quirk, Workarounds
from kaji_nb.providers.schemas import for_anthropic
from kaji_nb.providers.wire.base import (
    Model,
    WireFormat,
    call_id,
    content_of,
    function_of,
    in_order,
    kept_for,
    present,
    text_block,
)
from kaji_nb.providers.wire.reading import Json, Part, arguments_text, count
from kaji_nb.runtime.provider import Message, Reply, Request

DEFAULT_MAX_TOKENS = 20_000
SMALL_MAX_TOKENS = 4096
MAX_PAUSES = 5

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_THINKING_MODEL = re.compile(r"claude-[a-z]+-[5-9]\b")


class MessagesFormat(WireFormat):
    path = "/v1/messages"

    def __init__(self, model: Model, request: Request, workarounds: Workarounds, reply: Reply) -> None:
        super().__init__(model, request, workarounds, reply)
        self._blocks: dict[object, Part | None] = {}
        self._counts: list[dict[str, int]] = [{}]
        """One for each leg of a response that paused."""
        self._is_paused = False
        # Without this, a long argument arrives only once it is whole.
        is_eager = model.settings.stream and Quirk.NO_EAGER_INPUT not in self.quirks
        eager = {"eager_input_streaming": True} if is_eager else {}
        self._tools = [function_of(tool, "input_schema") | eager for tool in self.request.tools]
        self._history = _SignedHistory(self.system, self._tools, self.request.messages, model.spec)

    @property
    def marks_cache(self) -> bool:
        return Quirk.NO_CACHE_CONTROL not in self.quirks

    def fields(self) -> Json:
        settings, schema = self.model.settings, self.output_schema
        effort = None if self.effort == "none" else self.effort
        cap = SMALL_MAX_TOKENS if Quirk.SMALL_CAP in self.quirks else DEFAULT_MAX_TOKENS
        so_far = [_thought(p) or text_block(p.text) for p in self.parts if _thought(p) or p.text.strip()]
        return {
            "system": self.system or None,
            **self.with_cache_marker(
                self._history.messages + ([{"role": "assistant", "content": so_far}] if so_far else [])
            ),
            "tools": self._tools or None,
            "tool_choice": {"type": "none"} if self.forbids_calls else None,
            "max_tokens": settings.max_tokens or cap,
            "thinking": self._thinking(),
            "output_config": present({"effort": effort, "format": schema and for_anthropic(schema)}) or None,
        }

    def _thinking(self) -> Json | None:
        settings = self.model.settings
        if self.effort == "none":
            return {"type": "between_tools" if Quirk.THINKS_BETWEEN_TOOLS in self.quirks else "disabled"}
        by_default = _THINKING_MODEL.search(self.model.name) and settings.temperature is None
        if (self.effort or by_default) and Quirk.NO_ADAPTIVE_THINKING not in self.quirks:
            return {"type": "adaptive", "display": "summarized"}
        return None

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._read_delta(event.get("index"), event.get("delta") or {})
            case "content_block_start":
                self._blocks[event.get("index")] = self._blocks[None] = self._start(event["content_block"])
            case "message_start":
                self._read_message(event.get("message") or {})
                self.reason = self.reason if self.parts else None  # Before any content, it is only filler.
            case "message_delta":
                self._read_message(event.get("delta") or {})
            case "message_stop":
                self.end_without_reason()
            case "message" | None if "content" in event:
                self._read_message(event)
                self.reason = self.reason or "stop"
        if counts := event.get("usage"):
            self._count(counts)

    def _read_message(self, message: Json) -> None:
        content = message.get("content") or ()
        for block in [text_block(content)] if isinstance(content, str) else content:
            self._start(block)
        self.served_by = self.served_by or str(message.get("model") or "")
        self._count(message.get("usage"))
        if reason := message.get("stop_reason"):
            self.stop(reason)
            self._is_paused = reason == "pause_turn"
            details = (message.get("stop_details") or {}) if reason == "refusal" else {}
            if why := ": ".join(str(details[key]) for key in ("category", "explanation") if details.get(key)):
                self.reply.notice(f"The reason given for the refusal: {clip(well_formed(why), 1000)}")
            if reason == "model_context_window_exceeded":
                self.reply.notice(f"The conversation has filled the model's context. {MAKE_ROOM}")

    def _start(self, block: Json) -> Part | None:
        match block.get("type"):
            case "text":
                self.extend(part := self.open("text"), block.get("text"))
            case "thinking":
                part = self.open("thinking", signature=block.get("signature") or "")
                self.extend(part, block.get("thinking"))
            case "redacted_thinking":
                part = self.open("thinking", redacted=block)
            case "tool_use":
                part = self.open("call", arguments=arguments_text(block.get("input") or None))
                self.reply.call(part.position, id=str(block.get("id") or ""), name=block.get("name") or "")
            case _:
                return None  # The vendor's own tools, for example: nothing to run here.
        return part

    def _read_delta(self, index: object, delta: Json) -> None:
        """Gateways get indexes wrong, and send each field of every kind of delta, empty."""
        part = self._blocks[index] if index in self._blocks else self._blocks.get(None)
        if piece := delta.get(kind := "text") or delta.get(kind := "thinking"):
            if part is None or part.kind != kind:  # Its start was left out.
                part = self._blocks[index] = self._start({"type": kind})
            if part:
                self.extend(part, piece)
        elif part and (arguments := delta.get("partial_json")):
            call = part if part.kind == "call" else [part for part in self.parts if part.kind == "call"][-1]
            self.add_arguments(call, arguments)
        elif part and part.kind == "thinking":
            part.data["signature"] = part.data.get("signature", "") + (delta.get("signature") or "")

    def _count(self, counts: object) -> None:
        """Counts are running totals, so the last of each holds. A 0 after a number is only filler."""
        latest = self._counts[-1]
        for name in _COUNTS:
            if (number := count(counts, name)) is not None:
                latest[name] = number or latest.get(name, 0)
        input, output, read, written = (sum(leg.get(name, 0) for leg in self._counts) for name in _COUNTS)
        if "input_tokens" in latest and "output_tokens" in latest and input + read + written:
            self.usage = Usage(
                input=input + read + written, output=output, cache_read=read, cache_write=written
            )

    def resume(self) -> bool:
        if not self._is_paused or len(self._counts) > MAX_PAUSES or any(p.kind == "call" for p in self.parts):
            return False
        for part in self.parts:
            self.settle(part)
        self._counts.append({})
        self._blocks, self._is_paused, self.reason, self.is_over = {}, False, None, False
        return True

    def keep(self) -> Json:
        layout: list[Json] = []
        for part in self.parts:
            if part.kind == "call":
                layout.append({"call": True})
            elif part.kind == "text":
                layout.append({"length": len(part.text)})
            elif thought := _thought(part):
                layout.append(thought)
        has_thinking = any("type" in entry for entry in layout)
        return {"prefix": self._history.fingerprint, "layout": layout} if has_thinking else {}


def _thought(part: Part) -> Json | None:
    if part.kind != "thinking" or not (part.pieces or any(part.data.values())):
        return None
    return part.data.get("redacted") or {
        "type": "thinking",
        "thinking": part.text,
        "signature": part.data["signature"],
    }


class _SignedHistory:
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
