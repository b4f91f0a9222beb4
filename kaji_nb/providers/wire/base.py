"""One request and its response. Each wire format fills in how they are written and read."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from kaji_nb.core.text import well_formed
from kaji_nb.events.extensions import Image, Usage
from kaji_nb.providers.failures import Failure, ended_early
from kaji_nb.providers.quirks import Quirk, Workarounds
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import Endpoint, Vendor
from kaji_nb.providers.wire.reading import (
    Json,
    Kind,
    Part,
    Snapshots,
    ThinkTags,
    arguments_text,
    unopened_tag,
)
from kaji_nb.runtime.provider import Finish, Message, Reply, Request, ToolCall, ToolSpec

Reason = Literal["stop", "length", "refusal"]

_REASONS: dict[str, Reason] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("model_context_window_exceeded", "pause_turn"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "prohibited_content"), "refusal"),
    "schema_enforcement_failed": "refusal",
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource", "malformed_function_call")
_CALL_MARKS = ("<tool_call>", "[TOOL_CALLS]", "<function=", "<|python_tag|>")
_CALL_AS_JSON = re.compile(r'\s*(?:```\w*\s*)?\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)"')
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True)
class Model:
    """A spec, resolved: which model, where, and with what settings."""

    spec: str
    name: str
    vendor: Vendor
    endpoint: Endpoint
    settings: ModelSettings

    @property
    def is_at_vendor(self) -> bool:
        """A vendor without an address of its own, such as Azure, is wherever the user says."""
        return self.vendor.url in ("", self.endpoint.url)


class WireFormat(ABC):
    """Writes one request, and reads its response into `reply`."""

    path: ClassVar[str]

    def __init__(self, model: Model, request: Request, workarounds: Workarounds, reply: Reply) -> None:
        self.model = model
        self.request = workarounds.apply(request)
        self.system = well_formed(request.system)
        self.quirks = workarounds.quirks
        self.effort = None if Quirk.NO_EFFORT in self.quirks else model.settings.effort
        if self.effort == "none" and Quirk.ALWAYS_THINKS in self.quirks:
            self.effort = "low"
        self.reply = reply
        self.text = ThinkTags(reply)
        self.parts: list[Part] = []
        self.reason: Reason | None = None
        self.usage: Usage | None = None
        self.served_by = ""
        self.charged: float | None = None
        """US dollars, where the server says what it charged."""
        self.is_over = False
        """The stream's last event has come."""

    def body(self) -> Json:
        settings = self.model.settings
        temperature = None if Quirk.NO_TEMPERATURE in self.quirks else settings.temperature
        common = {"model": self.model.name, "stream": settings.stream, "temperature": temperature}
        return merged(present(common | self.fields()), settings.extra_body)

    @property
    def output_schema(self) -> Json | None:
        """The answer's schema, unless it would keep the model from calling tools first."""
        may_call = self.request.tools and not self.request.answer_now
        if may_call and not (self.model.vendor.schema_with_tools and self.model.is_at_vendor):
            return None
        return self.request.output_schema

    @property
    def marks_cache(self) -> bool:
        """The server caches only what a request marks, and charges extra to do so."""
        return False

    def with_cache_marker(self, messages: list[Json]) -> Json:
        """The fields `messages` and `cache_control`, as Claude takes them."""
        shared, marker = self.request.shared, {"type": "ephemeral"}
        if not self.marks_cache:
            return {"messages": messages}
        if not shared:  # At the top level it moves on with the conversation, and no message has to change.
            return {"messages": messages, "cache_control": marker}
        at, first = next((at, message) for at, message in enumerate(messages) if message["role"] == "user")
        content = first["content"]
        start, *others = [text_block(content)] if isinstance(content, str) else content
        if not (start["text"].startswith(shared) and (own := start["text"][len(shared) :]).strip()):
            return {"messages": messages}
        blocks = [text_block(shared) | {"cache_control": marker}, text_block(own), *others]
        return {"messages": [*messages[:at], first | {"content": blocks}, *messages[at + 1 :]]}

    @property
    def forbids_calls(self) -> bool:
        return bool(
            self.request.answer_now and self.request.tools and Quirk.NO_TOOL_CHOICE not in self.quirks
        )

    def receive(self, event: Json) -> None:
        if (error := event.get("error")) and not (isinstance(error, dict) and not any(error.values())):
            raise Failure.from_body(event)
        if event.get("type") == "error" or event.get("object") == "error":
            raise Failure.from_body(event)
        try:
            self.read(event)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Failure(json.dumps(event), problem="unreadable") from None

    def finish(self) -> Finish:
        for part in self.parts:
            self.settle(part)
            if part.kind == "call" and not part.pieces and self.reason:
                self.extend(part, arguments_text(part.data.get("arguments")))
        self.text.close()
        if self.reason is None:
            raise ended_early()
        kept, said = self.keep(), "".join(["".join(p.pieces) for p in self.parts if p.kind == "text"])
        if self.reason == "stop" and (remark := self._remark(said if self.text.has_answer else "")):
            self.reply.notice(remark)
        if kept:  # It is stored and sent again as it came, so half a surrogate pair may be anywhere in it.
            kept = json.loads(well_formed(json.dumps({"by": self.model.spec, **kept}, ensure_ascii=False)))
        mark = unopened_tag(said)
        if mark and (self.text.markup or any(part.kind == "thinking" for part in self.parts)):
            mark = ""  # Its thinking came some other way, so it is writing about the tag.
        return Finish(self.reason, self.usage, provider_data=kept or None, thinking_mark=mark)

    def _remark(self, said: str) -> str:
        """What is wrong with a response that claims to have ended well."""
        name, tools = self.model.name, self.request.tools
        if calls := [part for part in self.parts if part.kind == "call"]:
            cut = "A call broke off, most likely at the output cap. If it recurs, raise `max_tokens`."
            return cut if any(call.is_cut_short for call in calls) else ""
        if not said:
            is_owed = self.request.messages and self.request.messages[-1].role == "user"
            return f"{name} gave an empty answer. Ask again, or choose another model." if is_owed else ""
        named = _CALL_AS_JSON.match(said)
        is_marked = any(map(said.__contains__, _CALL_MARKS))
        if any(tool.name in said if is_marked else named and named[1] == tool.name for tool in tools):
            return (
                f"{name} wrote a call as text, so nothing ran. Check its server's tool parser and template."
            )
        return ""

    @abstractmethod
    def fields(self) -> Json:
        """The request in this format. None is left out."""

    @abstractmethod
    def read(self, event: Json) -> None:
        """Take in one event of a stream, or a whole response."""

    @abstractmethod
    def keep(self) -> Json:
        """What this model needs back with its message."""

    def resume(self) -> bool:
        """Whether the model only paused. If so, `body()` now asks it to go on."""
        return False

    def open(self, kind: Kind, **data: Any) -> Part:
        self.parts.append(Part(kind, len(self.parts), data, snapshots=Snapshots(kind)))
        return self.parts[-1]

    def extend(self, part: Part, piece: str | None) -> None:
        if not piece:
            return
        if not isinstance(piece, str):
            raise TypeError
        if part.snapshots:
            if (news := part.snapshots.news(piece)) is None:
                self.settle(part)
            elif not (piece := news):
                return
        part.pieces.append(piece)
        if part.kind == "text":
            self.text.add(piece)
        elif part.kind == "thinking":
            self.reply.thinking(piece)
        else:
            self.reply.call(part.position, name=part.data.get("name") or "", arguments=piece)

    def settle(self, part: Part) -> None:
        """From here on, its pieces are ordinary ones, and so were any that were in doubt."""
        if snapshots := part.snapshots:
            part.snapshots = None
            self.extend(part, snapshots.held)

    def add_arguments(self, call: Part, arguments: object) -> None:
        """Some servers send `{}` before or after the real ones, and some say those once more."""
        piece = arguments if isinstance(arguments, str) else arguments_text(arguments)
        if piece == "{}" and (not call.pieces or call.is_whole):
            call.data["arguments"] = call.data.get("arguments") or piece
        elif not (piece[:1] == "{" and call.pieces and call.has_arguments(piece)):
            self.extend(call, piece)

    def stop(self, word: object) -> None:
        """Take in a stop reason. Gateways pass on those of other formats."""
        word = str(word).lower()
        if word in _BROKEN_OFF:
            raise Failure(f"the model stopped with {word}", status=502)
        if self.reason in (None, "stop") and word not in ("null", "none"):
            self.reason = _REASONS.get(word, "stop")

    def end_without_reason(self) -> None:
        """An end marker is as good as a stop reason, unless the answer looks unfinished."""
        self.is_over = True
        answer = [part for part in self.parts if part.kind != "thinking"]
        if self.reason is None and answer and all(part.kind == "text" or part.is_whole for part in answer):
            self.reason = "stop"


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


def function_of(tool: ToolSpec, schema_field: str = "parameters") -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        schema_field: {"type": "object", **tool.parameters},
    }


def call_id(id: str, allowed: re.Pattern[str] = _CALL_ID) -> str:
    """Another vendor may have made the id. Nine letters and digits suit them all."""
    return id if allowed.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:9]


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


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
