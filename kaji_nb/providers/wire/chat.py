"""Chat Completions, as OpenAI defined it and as compatible servers really speak it."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from kaji_nb.events.extensions import Image
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.quirks import Quirk, Workarounds
from kaji_nb.providers.schemas import for_openai
from kaji_nb.providers.wire.base import (
    Model,
    WireFormat,
    call_id,
    content_of,
    data_url,
    function_of,
    kept_for,
)
from kaji_nb.providers.wire.framing import DONE
from kaji_nb.providers.wire.reading import Json, Part, arguments_text, openai_usage
from kaji_nb.runtime.provider import Message, Reply, Request

_PLAIN_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_SHORT_ID = re.compile("[A-Za-z0-9]{9}")
# Gemini's word for a call that it did not make itself.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatFormat(WireFormat):
    path = "/chat/completions"

    def __init__(self, model: Model, request: Request, workarounds: Workarounds, reply: Reply) -> None:
        super().__init__(model, request, workarounds, reply)
        self._calls = _Calls(self)
        self._thinking = _Thinking()
        self._has_no_deltas = False

    @property
    def marks_cache(self) -> bool:
        is_claude = self._is_openrouter and self.model.name.removeprefix("~").startswith("anthropic/")
        return is_claude and Quirk.NO_CACHE_CONTROL not in self.quirks

    @property
    def _is_openrouter(self) -> bool:
        return self.model.vendor.service == "openrouter" or self.model.endpoint.host == "openrouter.ai"

    def fields(self) -> Json:
        settings, schema = self.model.settings, self.output_schema
        tools = [{"type": "function", "function": function_of(tool)} for tool in self.request.tools]
        cap = "max_completion_tokens" if Quirk.COMPLETION_CAP in self.quirks else "max_tokens"
        switches_off = self.effort == "none" and self.model.vendor.service == "deepseek"
        wants_usage = settings.stream and Quirk.NO_STREAM_OPTIONS not in self.quirks
        return {
            **self.with_cache_marker(
                _history(self.system, self.request.messages, self.model.spec, self.quirks)
            ),
            "tools": tools or None,
            "tool_choice": "none" if self.forbids_calls else None,
            "response_format": schema and {"type": "json_schema", "json_schema": for_openai(schema)},
            "stream_options": {"include_usage": True} if wants_usage else None,
            cap: settings.max_tokens,
            "reasoning_effort": None if switches_off else self.effort,
            "thinking": {"type": "disabled"} if switches_off else None,
        }

    def read(self, event: Json) -> None:
        if not self.served_by:
            self.served_by = str(event.get("model") or "")
        for choice in event.get("choices") or ():
            if choice and choice.get("index") in (0, None, "0"):
                self._read_choice(choice)
        if counts := event.get("usage") or (self.reason and (event.get("x_groq") or {}).get("usage")):
            self.usage = openai_usage(counts) or self.usage
            if self._is_openrouter:  # Others may mean another currency by the same field.
                self.charged = _charged(counts)
        if "type" in event and event["type"] == DONE:
            self.end_without_reason()

    def _read_choice(self, choice: Json) -> None:
        if delta := choice.get("delta"):
            self._read_delta(delta)
        elif text := choice.get("text"):
            self._say(text)
        if "message" in choice and (message := choice["message"]):
            self._read_message(message, is_alone="delta" not in choice)
        if reason := choice.get("finish_reason"):
            if error := choice.get("error"):
                raise Failure.from_body(error, 502)
            self.stop(reason)
        if "usage" in choice and (counts := choice["usage"]):
            self.usage = openai_usage(counts) or self.usage

    def _read_message(self, message: Json, is_alone: bool) -> None:
        """A whole message, or after deltas a summary of them that may hold what they left out."""
        self._has_no_deltas |= is_alone and not self.parts
        known = () if self._has_no_deltas else {part.kind for part in self.parts}
        if "thinking" not in known:
            self._read_thinking(message)
        if "text" not in known:
            self._read_content(message)
        if "call" not in known:
            for index, call in enumerate(_calls_in(message)):
                self._calls.read({**call, "index": index})
        if self._has_no_deltas:
            self.stop("stop")

    def _read_delta(self, delta: Json) -> None:
        if len(delta) == 1 or (len(delta) == 2 and "role" in delta):  # Nearly every chunk.
            if (content := delta.get("content")) and isinstance(content, str):
                return self.extend(self._answer, content)
            if isinstance(calls := delta.get("tool_calls"), list) and len(calls) == 1 and calls[0]:
                return self._calls.read(calls[0])
        self._read_thinking(delta)
        self._read_content(delta)
        for fragment in _calls_in(delta):
            self._calls.read(fragment)
        return None

    def _read_thinking(self, delta: Json) -> None:
        if words := self._thinking.read(delta):
            self.extend(self._thought, words)

    def _read_content(self, delta: Json) -> None:
        content = [] if delta.get("content") is None else delta["content"]
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, dict) and block.get("type") in ("thinking", "reasoning"):
                self.extend(self._thought, _text_of(block.get("thinking") or block.get("summary") or block))
            else:
                self._say(_text_of(block))
        if refusal := delta.get("refusal"):
            self._say(refusal)
            self._answer.data["refused"] = True

    def _say(self, piece: str) -> None:
        if piece:
            self.extend(self._answer, piece)

    @cached_property
    def _answer(self) -> Part:
        return self.open("text")

    @cached_property
    def _thought(self) -> Part:
        return self.open("thinking")

    def keep(self) -> Json:
        calls = self._calls.all
        for call in calls:
            self.reply.call(call.position, name=call.data["name"])
        if any(part.data.get("refused") for part in self.parts):
            self.reason = "refusal"
        this_turn = takewhile(lambda message: message.role != "user", reversed(self.request.messages))
        wants_all = Quirk.REASONING_REQUIRED in self.quirks or self.model.vendor.service == "deepseek"
        if not (calls or any(this_turn) or (wants_all and self.request.tools)):
            return {}  # Most vendors want thinking back only from turns that used tools.
        kept = {
            "fields": self._thinking.fields("".join(p.text for p in self.parts if p.kind == "thinking")),
            "markup": self.text.markup if calls else None,
            "extras": {str(n): call.data["extra"] for n, call in enumerate(calls) if "extra" in call.data},
        }
        return {name: value for name, value in kept.items() if value}


def _charged(counts: Json) -> float | None:
    """With the user's own key at the model's vendor, `cost` is only the router's fee."""
    amounts = [counts.get("cost")]
    if counts.get("is_byok"):
        amounts.append((counts.get("cost_details") or {}).get("upstream_inference_cost"))
    dollars = [amount for amount in amounts if isinstance(amount, int | float) and 0 <= amount < math.inf]
    return round(float(sum(dollars)), 10) if dollars == amounts else None


def _calls_in(delta: Json) -> list[Json]:
    if not (calls := delta.get("tool_calls") or delta.get("function_call")):
        return []
    return [calls] if isinstance(calls, dict) else list(filter(None, calls))


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict):
        return _text_of(content.get("text"))
    return "" if content is None else str(content)


class _Calls:
    """Which call a fragment belongs to. Indexes and ids may each be missing or reused."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire = wire
        self.all: list[Part] = []
        self._named_again: Part | None = None
        """A whole call whose name came once more: an echo, or the start of another."""

    def read(self, fragment: Json) -> None:
        function = fragment.get("function") or fragment
        index = None if fragment.get("index") is None else str(fragment["index"])
        id, name = str(fragment.get("id") or ""), function.get("name") or ""
        if name:  # Servers let the markup of gpt-oss and Kimi through.
            name = name.partition("<|")[0].removeprefix("functions.")
        piece = arguments_text(function.get("arguments"))
        call = self._continued_by(index, id, name, piece)
        if call and call is self._named_again and not name and piece.lstrip().startswith("{"):
            name, call = call.data["name"], None
        if call is None:
            if not (id or name or piece):
                return
            call = self._open(index)
        elif name and not piece and call.pieces and call.is_whole:
            self._named_again = call
        if name and not call.pieces and name != call.data["name"]:
            call.data["name"] += name.removeprefix(call.data["name"])
        call.data["name"] = call.data["name"] or name
        call.data["id"] = call.data["id"] or id
        if extra := fragment.get("extra_content"):
            call.data["extra"] = extra
        if id or not call.pieces:
            self._wire.reply.call(call.position, id=id)
        self._wire.add_arguments(call, piece)

    def _open(self, index: str | None) -> Part:
        self.all.append(self._wire.open("call", index=index, id="", name=""))
        if self._wire.reason == "stop":  # Some servers say it after each call, so it must come again.
            self._wire.reason = None
        return self.all[-1]

    def _continued_by(self, index: str | None, id: str, name: str, piece: str) -> Part | None:
        calls = [call for call in reversed(self.all) if index in (None, call.data["index"])]
        if not calls:
            is_stray = piece and not (id or name) and self.all and not self.all[-1].is_whole
            return self.all[-1] if is_stray else None
        call = next((call for call in calls if call.data["id"] == id), calls[0]) if id else calls[0]
        if id and call.data["id"] not in ("", id):
            return call if piece and not name and not call.is_whole else None
        if not name:
            return call
        if name != call.data["name"] and call.data["name"] and (index is None or call.is_whole):
            return None
        if not (piece.lstrip().startswith("{") and call.is_whole):
            return call
        return call if id and (not call.pieces or call.has_arguments(piece)) else None


class _Thinking:
    """The format has no field for thinking: each server has its own, and wants that back."""

    def __init__(self) -> None:
        self._field = ""
        self._details: list[Json] = []
        self._blocks: list[Json] = []
        self._extra: Any = None

    def read(self, delta: Json) -> str:
        """The words to show. A delta may hold the same ones in several fields."""
        words = ""
        for name in _PLAIN_FIELDS:
            if (value := delta.get(name)) and isinstance(value, str):
                self._field, words = name, value
                break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
            if not self._field:
                words += detail.get("text") or detail.get("summary") or ""
        for block in delta.get("thinking_blocks") or ():
            self._add_block(block)
        self._extra = delta.get("extra_content") or self._extra
        return words

    def fields(self, words: str) -> Json:
        """What goes back in the assistant's message."""
        fields = {
            self._field: words if self._field and not self._details else "",
            "reasoning_details": self._details,
            "thinking_blocks": self._blocks,
            "extra_content": self._extra,
        }
        return {name: value for name, value in fields.items() if value}

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        name = next((name for name in ("text", "summary") if detail.get("type") == f"reasoning.{name}"), None)
        if name and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            whole = (last.get(name) or "") + (detail.get(name) or "")
            last |= {key: value for key, value in detail.items() if value} | {name: whole}
        else:
            self._details.append(dict(detail))

    def _add_block(self, block: Json) -> None:
        """So does LiteLLM, for Claude. The signature ends a block, with or without all its words again."""
        last = self._blocks[-1] if self._blocks else {}
        if not (last.get("type") == block.get("type") == "thinking") or last.get("signature"):
            self._blocks.append(dict(block))
            return
        said, piece = last.get("thinking") or "", block.get("thinking") or ""
        last |= block | {"thinking": said if block.get("signature") and piece == said else said + piece}


def _history(system: str, messages: Sequence[Message], spec: str, quirks: frozenset[Quirk]) -> list[Json]:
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
