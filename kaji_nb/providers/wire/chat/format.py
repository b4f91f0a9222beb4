"""Chat Completions, as OpenAI defined it and as compatible servers really speak it."""

from functools import cached_property
from itertools import takewhile
from typing import Any

from kaji_nb.providers.failures import Failure
from kaji_nb.providers.quirks import Concessions, Quirk
from kaji_nb.providers.schemas import for_openai
from kaji_nb.providers.wire.base import Model, WireFormat
from kaji_nb.providers.wire.chat.calls import Calls
from kaji_nb.providers.wire.chat.history import chat_history
from kaji_nb.providers.wire.chat.thinking import Thinking
from kaji_nb.providers.wire.framing import DONE
from kaji_nb.providers.wire.parts import Json, Part
from kaji_nb.providers.wire.usage import openai_usage
from kaji_nb.providers.wire.writing import schema_of
from kaji_nb.runtime.provider import Reply, Request


class ChatFormat(WireFormat):
    path = "/chat/completions"

    def __init__(self, model: Model, request: Request, concessions: Concessions, reply: Reply) -> None:
        super().__init__(model, request, concessions, reply)
        self._calls = Calls(self)
        self._thinking = Thinking()
        self._has_no_deltas = False

    def fields(self) -> Json:
        settings, schema = self.model.settings, self.output_schema
        tools = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": schema_of(tool),
                },
            }
            for tool in self.request.tools
        ]
        cap = "max_completion_tokens" if Quirk.COMPLETION_CAP in self.quirks else "max_tokens"
        wants_usage = settings.stream and Quirk.NO_STREAM_OPTIONS not in self.quirks
        return {
            "messages": chat_history(self.system, self.request.messages, self.model.spec, self.quirks),
            "tools": tools or None,
            "tool_choice": "none" if self.forbids_calls else None,
            "response_format": schema and {"type": "json_schema", "json_schema": for_openai(schema)},
            "stream_options": {"include_usage": True} if wants_usage else None,
            cap: settings.max_tokens,
            "reasoning_effort": self.effort,
        }

    def read(self, event: Json) -> None:
        if not self.served_by:
            self.served_by = str(event.get("model") or "")
        for choice in event.get("choices") or ():
            if choice and choice.get("index") in (0, None, "0"):
                self._read_choice(choice)
        if counts := event.get("usage") or (self.reason and (event.get("x_groq") or {}).get("usage")):
            self.usage = openai_usage(counts) or self.usage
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
        if not calls and not any(this_turn):
            return {}  # Vendors want thinking back only from turns that used tools.
        kept = {
            "fields": self._thinking.fields("".join(p.text for p in self.parts if p.kind == "thinking")),
            "markup": self.text.markup if calls else None,
            "extras": {str(n): call.data["extra"] for n, call in enumerate(calls) if "extra" in call.data},
        }
        return {name: value for name, value in kept.items() if value}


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
