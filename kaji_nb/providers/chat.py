"""Chat Completions, as OpenAI defined it and as compatible servers really speak it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from kaji_nb.events.canonical import well_formed
from kaji_nb.events.extensions import Image
from kaji_nb.providers.exchange import (
    Exchange,
    Json,
    Part,
    Reason,
    arguments_text,
    call_id,
    content_of,
    data_url,
    is_whole,
    openai_usage,
    schema_of,
)
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.framing import DONE
from kaji_nb.providers.quirks import Quirk
from kaji_nb.providers.schemas import for_openai
from kaji_nb.runtime.provider import Message

_REASONS: dict[str, Reason] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "prohibited_content"), "refusal"),
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource", "malformed_function_call")
# Gemini's word for a call that it did not make itself.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatExchange(Exchange):
    path = "/chat/completions"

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
        wants_usage = settings.stream and Quirk.NO_STREAM_OPTIONS not in self.quirks
        return {
            "messages": self._messages(),
            "tools": tools or None,
            "tool_choice": "none" if self.forbids_calls else None,
            "response_format": schema and {"type": "json_schema", "json_schema": for_openai(schema)},
            "stream_options": {"include_usage": True} if wants_usage else None,
            "max_completion_tokens"
            if Quirk.COMPLETION_CAP in self.quirks
            else "max_tokens": settings.max_tokens,
            "reasoning_effort": settings.effort,
        }

    def _messages(self) -> list[Json]:
        role = "user" if Quirk.NO_SYSTEM_ROLE in self.quirks else "system"
        written = [{"role": role, "content": self.system}] if self.system else []
        takes_turns = self.quirks & {Quirk.ALTERNATING_ROLES, Quirk.NO_SYSTEM_ROLE}
        for message in self._conversation():
            if (
                takes_turns
                and message["role"] == "user"
                and written
                and written[-1]["role"] in ("user", "tool")
            ):
                written.append({"role": "assistant", "content": "Go on."})
            written.append(message)
        return written

    def _conversation(self) -> Iterator[Json]:
        for role, group in groupby(self.request.messages, lambda message: message.role):
            messages = list(group)
            if role == "user":
                yield from (_user(content_of(message), message.images) for message in messages)
            elif role == "assistant":
                yield from (self._assistant(m) for m in messages if m.content.strip() or m.tool_calls)
            else:
                for result in messages:
                    id = self._id(result.tool_call_id)
                    yield {"role": "tool", "tool_call_id": id, "content": content_of(result)}
                # A result cannot hold images here, and nothing may come between the results.
                for result in filter(lambda result: result.images, messages):
                    yield _user(
                        f"Images from {result.name}, call {self._id(result.tool_call_id)}:", result.images
                    )

    def _assistant(self, message: Message) -> Json:
        kept = self.kept(message)
        content = kept.get("markup", "") + message.content
        nothing = "" if Quirk.NO_NULL_CONTENT in self.quirks else None
        written: Json = {"role": "assistant", "content": content if content.strip() else nothing}
        if Quirk.REASONING_REQUIRED in self.quirks:
            written["reasoning_content"] = " "
        unsigned = _UNSIGNED if Quirk.SIGNATURE_REQUIRED in self.quirks and "extras" not in kept else None
        written.update(kept.get("fields", ()))
        for position, call in enumerate(message.tool_calls):
            function = {"name": call.name, "arguments": call.arguments_text}
            entry = {"id": self._id(call.id), "type": "function", "function": function}
            if (extra := kept.get("extras", {}).get(str(position), unsigned)) is not None:
                entry["extra_content"] = extra
            written.setdefault("tool_calls", []).append(entry)
        return written

    def _id(self, id: str) -> str:
        return call_id(id, "[A-Za-z0-9]{9}") if Quirk.SHORT_IDS in self.quirks else id

    def read(self, event: Json) -> None:
        if counts := event.get("usage"):
            self.usage = openai_usage(counts) or self.usage
        if not self.served_by:
            self.served_by = str(event.get("model") or "")
        for choice in event.get("choices") or ():
            if choice.get("index") in (0, None, "0"):
                self._read_choice(choice)
        if event.get("type") == DONE:
            self.end_without_reason()

    def _read_choice(self, choice: Json) -> None:
        if delta := choice.get("delta"):
            self._read_delta(delta)
        elif (message := choice.get("message")) and not self.parts:  # After deltas, it only repeats them.
            calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
            self._read_delta({**message, "tool_calls": calls})
            self.reason = self.reason or (None if "delta" in choice else "stop")
        if reason := choice.get("finish_reason"):
            reason = str(reason).lower()
            if reason in _BROKEN_OFF:
                raise Failure.from_body(choice.get("error") or f"the model stopped with {reason}", 502)
            if self.reason in (None, "stop") and reason not in ("null", "none"):
                self.reason = _REASONS.get(reason, "stop")
        if counts := choice.get("usage"):
            self.usage = openai_usage(counts) or self.usage

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        if len(delta) == 1 and isinstance(content, str):  # Nearly every chunk.
            return self._say(content)
        if len(delta) == 1 and isinstance(calls := delta.get("tool_calls"), list) and len(calls) == 1:
            return self._read_call(calls[0])
        for name in ("reasoning_content", "reasoning"):
            if (thought := delta.get(name)) and isinstance(thought, str):
                self._reasoning.data["field"] = name
                self.extend(self._reasoning, thought)
                break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, dict) and block.get("type") == "thinking":
                self.reply.thinking(_text_of(block.get("thinking")))
            else:
                self._say(_text_of(block))
        if refusal := delta.get("refusal"):
            self._say(refusal)
            self._answer.data["refused"] = True
        calls = delta.get("tool_calls") or ([{"function": f}] if (f := delta.get("function_call")) else ())
        for fragment in [calls] if isinstance(calls, dict) else calls:
            self._read_call(fragment)
        return None

    def _say(self, piece: str) -> None:
        if piece:
            self.extend(self._answer, piece)

    @cached_property
    def _answer(self) -> Part:
        return self.open("text")

    @cached_property
    def _reasoning(self) -> Part:
        return self.open("thinking", details=[])

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        details = self._reasoning.data["details"]
        name = next((name for name in ("text", "summary") if detail.get("type") == f"reasoning.{name}"), None)
        if name and details and all(details[-1].get(key) == detail.get(key) for key in ("type", "index")):
            whole = (details[-1].get(name) or "") + (detail.get(name) or "")
            details[-1] |= {key: value for key, value in detail.items() if value} | {name: whole}
        else:
            details.append(dict(detail))

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index = None if fragment.get("index") is None else str(fragment["index"])
        id, name = str(fragment.get("id") or ""), function.get("name") or ""
        piece = arguments_text(function.get("arguments"))
        call = self._call_continued_by(index, id, name, piece)
        if call is None:
            if not (id or name or piece):
                return
            call = self.open("call", index=index, id="", name="")
            if self.reason == "stop":  # Some servers say it after each call, so it must come again.
                self.reason = None
        elif id and name and piece == "".join(call.pieces):
            piece = ""  # The whole call, said once more.
        if name and not call.pieces and name != call.data["name"]:
            call.data["name"] += name.removeprefix(call.data["name"])
        call.data["name"] = call.data["name"] or name
        call.data["id"] = call.data["id"] or id
        if extra := fragment.get("extra_content"):
            call.data["extra"] = extra
        if id or not call.pieces:
            self.reply.call(call.position, id=id)
        if piece == "{}" and not call.pieces:  # Some servers open with this, and send the real ones after.
            call.data["arguments"] = piece
        else:
            self.extend(call, piece)

    def _call_continued_by(self, index: str | None, id: str, name: str, piece: str) -> Part | None:
        """Indexes and ids may each be missing or reused, so the state of the arguments decides too."""
        calls = [p for p in reversed(self.parts) if p.kind == "call" and index in (None, p.data["index"])]
        if not calls:
            latest = next((part for part in reversed(self.parts) if part.kind == "call"), None)
            stray = piece and not (id or name) and latest and not is_whole(latest)
            return latest if stray else None
        call = next((call for call in calls if id and call.data["id"] == id), calls[0])
        if id and call.data["id"] not in ("", id):
            return call if piece and not name and not is_whole(call) else None
        if not name:
            return call
        if name != call.data["name"] and call.data["name"] and (index is None or is_whole(call)):
            return None
        is_repeat = id and (piece == "".join(call.pieces) or not call.pieces)
        return None if piece.lstrip().startswith("{") and not is_repeat and is_whole(call) else call

    def keep(self) -> Json:
        calls = [part for part in self.parts if part.kind == "call"]
        for call in calls:
            self.reply.call(call.position, name=call.data["name"])
        if any(part.data.get("refused") for part in self.parts):
            self.reason = "refusal"
        this_turn = takewhile(lambda message: message.role != "user", reversed(self.request.messages))
        if not calls and not any(this_turn):
            return {}  # Vendors want thinking back only from turns that used tools.
        thought = self._reasoning
        details = [
            {k: well_formed(v) if isinstance(v, str) else v for k, v in d.items()}
            for d in thought.data["details"]
        ]
        fields = {"reasoning_details": details} if details else {thought.data.get("field"): thought.text}
        kept = {
            "fields": fields if details or thought.pieces else None,
            "markup": well_formed(self.text.markup) if calls else None,
            "extras": {str(n): call.data["extra"] for n, call in enumerate(calls) if "extra" in call.data},
        }
        return {name: value for name, value in kept.items() if value}


def _user(text: str, images: tuple[Image, ...]) -> Json:
    if not images:
        return {"role": "user", "content": text}
    pictures = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *pictures]}


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    if isinstance(content, dict):
        return _text_of(content.get("text"))
    return "" if content is None else str(content)
