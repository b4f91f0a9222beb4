"""One request and its response. Each wire format fills in how they are written and read."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from kaji_nb.events.canonical import well_formed
from kaji_nb.events.extensions import Image, Usage
from kaji_nb.providers.failures import Failure, ended_early
from kaji_nb.providers.quirks import Concessions, Quirk
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.think_tags import ThinkTags
from kaji_nb.providers.vendors import Endpoint, Vendor
from kaji_nb.runtime.provider import Finish, Message, Reply, Request, ToolCall, ToolSpec

Json = dict[str, Any]
Reason = Literal["stop", "length", "refusal"]

_COUNT = re.compile(r"(\d{1,12})(\.0*)?")


@dataclass(frozen=True)
class Model:
    spec: str
    name: str
    vendor: Vendor
    endpoint: Endpoint
    settings: ModelSettings

    @property
    def is_at_vendor(self) -> bool:
        """A vendor without an address of its own, such as Azure, is wherever the user says."""
        return self.vendor.url in ("", self.endpoint.url)


@dataclass
class Part:
    """A stretch of a response: text, thinking or one call."""

    kind: Literal["text", "thinking", "call"]
    position: int
    data: Json = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    is_closed: bool = False

    @property
    def text(self) -> str:
        return well_formed("".join(self.pieces))


class Exchange(ABC):
    path: ClassVar[str]

    def __init__(self, model: Model, request: Request, concessions: Concessions, reply: Reply) -> None:
        self.model = model
        self.request = concessions.apply(request)
        self.system = well_formed(request.system)
        self.quirks = concessions.quirks
        self.reply = reply
        self.text = ThinkTags(reply)
        self.parts: list[Part] = []
        self.reason: Reason | None = None
        self.usage: Usage | None = None
        self.served_by = ""
        self.is_over = False
        """The stream's last event has come."""

    def body(self) -> Json:
        settings = self.model.settings
        temperature = None if Quirk.NO_TEMPERATURE in self.quirks else settings.temperature
        common = {"model": self.model.name, "stream": settings.stream, "temperature": temperature}
        return _merged(present(common | self.fields()), settings.extra_body)

    @property
    def output_schema(self) -> Json | None:
        """The answer's schema, unless it would keep the model from calling tools first."""
        may_call = self.request.tools and not self.request.answer_now
        if may_call and not (self.model.vendor.schema_with_tools and self.model.is_at_vendor):
            return None
        return self.request.output_schema

    @property
    def forbids_calls(self) -> bool:
        return bool(
            self.request.answer_now and self.request.tools and Quirk.NO_TOOL_CHOICE not in self.quirks
        )

    def receive(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error" or event.get("object") == "error":
            raise Failure.from_body(event)
        try:
            self.read(event)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Failure(json.dumps(event), problem="unreadable") from None

    def finish(self) -> Finish:
        self.text.close()
        if self.reason is None:
            raise ended_early()
        kept = self.keep()
        if self.reason == "stop" and any(map(_is_cut_short, self.parts)):  # Mislabelled as finished.
            self.reply.notice(
                "A call broke off, most likely at the output cap. If it recurs, raise `max_tokens`."
            )
        return Finish(
            self.reason, self.usage, provider_data={"by": self.model.spec, **kept} if kept else None
        )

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

    def kept(self, message: Message) -> Json:
        """What `keep` stored. To any other model it is at best meaningless."""
        data = message.provider_data or {}
        return data if data.get("by") == self.model.spec else {}

    def open(self, kind: Literal["text", "thinking", "call"], **data: Any) -> Part:
        self.parts.append(Part(kind, len(self.parts), data))
        return self.parts[-1]

    def extend(self, part: Part, piece: str | None) -> None:
        if not piece:
            return
        if not isinstance(piece, str):
            raise TypeError
        part.pieces.append(piece)
        if part.kind == "text":
            self.text.add(piece)
        elif part.kind == "thinking":
            self.reply.thinking(piece)
        else:
            self.reply.call(part.position, name=part.data.get("name") or "", arguments=piece)

    def end_without_reason(self) -> None:
        """An end marker is as good as a stop reason, unless the answer looks unfinished."""
        self.is_over = True
        answer = [part for part in self.parts if part.kind != "thinking"]
        if self.reason is None and answer and all(p.kind == "text" or is_whole(p) for p in answer):
            self.reason = "stop"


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


def is_whole(call: Part) -> bool:
    try:
        json.loads("".join(call.pieces) or call.data.get("arguments", ""), strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _is_cut_short(part: Part) -> bool:
    return part.kind == "call" and part.text.lstrip().startswith("{") and not part.text.rstrip().endswith("}")


def arguments_text(arguments: object) -> str:
    """Some servers send an object where the format has a string."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def content_of(message: Message) -> str:
    """Vendors refuse an empty prompt or result."""
    if message.content.strip():
        return message.content
    return "(no output)" if message.role == "tool" else "(no text)"


def schema_of(tool: ToolSpec) -> Json:
    return {"type": "object", **tool.parameters}


def call_id(id: str, allowed: str = r"[A-Za-z0-9_-]{1,64}") -> str:
    """Another vendor may have made the id. Nine letters and digits suit them all."""
    return id if re.fullmatch(allowed, id) else hashlib.sha256(id.encode()).hexdigest()[:9]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def count(counts: object, *names: str) -> int | None:
    """The first of these that is a number, even one written as a string or a float."""
    if not isinstance(counts, dict):
        return None
    for name in names:
        if name in counts and (number := _COUNT.fullmatch(str(counts[name]))):
            return int(number[1])
    return None


def openai_usage(counts: Json) -> Usage | None:
    """Usage in either of OpenAI's formats. Zeros throughout mean that the server does not count."""
    input = count(counts, "prompt_tokens", "input_tokens")
    output = count(counts, "completion_tokens", "output_tokens")
    if input is None or output is None or not input + output:
        return None
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
    return Usage(
        input=input,
        output=max(output, (count(counts, "total_tokens") or 0) - input),  # Gemini's thinking is only here.
        cache_read=count(details, "cached_tokens")
        or count(counts, "prompt_cache_hit_tokens", "cached_tokens")
        or 0,
        cache_write=count(details, "cache_write_tokens") or 0,
    )


def _merged(body: Json, extra: Mapping[str, Any]) -> Json:
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(body.get(name), dict):
            same_kind = value.get("type") in (None, body[name].get("type"))
            merged[name] = _merged(body[name], value) if same_kind else value
        else:
            merged[name] = value
    return merged
