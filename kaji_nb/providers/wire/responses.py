"""OpenAI's Responses API, with nothing stored on the server."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from kaji_nb.providers.failures import Failure
from kaji_nb.providers.quirks import Quirk
from kaji_nb.providers.schemas import for_openai
from kaji_nb.providers.wire.base import (
    WireFormat,
    call_id,
    content_of,
    data_url,
    function_of,
    in_order,
    kept_for,
    present,
)
from kaji_nb.providers.wire.framing import DONE
from kaji_nb.providers.wire.reading import Json, Kind, Part, arguments_text, openai_usage
from kaji_nb.runtime.provider import Message

_ITEMS: dict[str, Kind] = {"message": "text", "reasoning": "thinking", "function_call": "call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "call",
}
_ENDINGS = ("response.completed", "response.done", "response.incomplete", "response.failed")
_REASONING_MODEL = re.compile(r"gpt-[5-9]|o\d")
BREAK = "\n\n"
"""Stands between the texts of one response."""


class ResponsesFormat(WireFormat):
    path = "/responses"

    def fields(self) -> Json:
        settings, schema = self.model.settings, self.output_schema
        # Strict, the default, makes every optional argument required.
        lax = {} if Quirk.NO_STRICT in self.quirks else {"strict": False}
        tools = [{"type": "function", **function_of(tool), **lax} for tool in self.request.tools]
        reasons = self.effort != "none" and (self.effort or _REASONING_MODEL.match(self.model.name))
        summary = "auto" if reasons and Quirk.NO_SUMMARY not in self.quirks else None
        return {
            "instructions": self.system or None,
            "input": list(_input_items(self.request.messages, self.model.spec)),
            "tools": tools or None,
            "tool_choice": "none" if self.forbids_calls else None,
            "text": schema and {"format": {"type": "json_schema", **for_openai(schema)}},
            "store": False,
            "include": None if Quirk.NO_INCLUDE in self.quirks else ["reasoning.encrypted_content"],
            "max_output_tokens": settings.max_tokens,
            "reasoning": present({"effort": self.effort, "summary": summary}) or None,
        }

    def read(self, event: Json) -> None:
        type = event.get("type", "")
        if kind := _DELTAS.get(type):
            self._write(self._find(kind, event.get("item_id"), event.get("output_index")), event.get("delta"))
        elif type in ("response.output_item.added", "response.output_item.done"):
            item, index = event["item"], event.get("output_index")
            if kind := _kind_of(item):
                if type.endswith("added"):
                    self._describe(self._open(kind, item.get("id"), index), item)
                else:
                    self._complete(self._find(kind, item.get("id"), index), item)
        elif type == "response.function_call_arguments.done":
            call = self._find("call", event.get("item_id"), event.get("output_index"))
            self._describe(call, {"name": event.get("name"), "call_id": event.get("call_id")})
            self._catch_up(call, arguments_text(event.get("arguments")))
        elif type == "response.output_text.done" and not self.text.has_answer:
            text = self._find("text", event.get("item_id"), event.get("output_index"))
            self._catch_up(text, event.get("text") or "")
        elif type == "response.error":
            raise Failure.from_body(event)
        elif type == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self._write(self._find("thinking", event.get("item_id"), event.get("output_index")), BREAK)
        elif type in _ENDINGS:
            self._end({"status": type.removeprefix("response."), **present(event.get("response") or {})})
        elif type == DONE:
            self.is_over = True
        elif "output" in event:
            self._end(event)

    @cached_property
    def _known(self) -> dict[tuple[object, ...], Part]:
        return {}

    def _open(self, kind: Kind, id: object, index: object) -> Part:
        part = self.open(kind, is_nameless=id is None and index is None)
        for key in ((kind, id, index), (kind, id, None), (kind, None, index), (kind, None, None)):
            self._known[key] = part
        return part

    def _find(self, kind: Kind, id: object, index: object) -> Part:
        """Servers leave out the index or the id, and some proxies change the id with every event."""
        if part := self._known.get((kind, id, index)):
            if not part.is_closed or id is not None:
                return part
        elif id is not None and index is not None:
            part = self._known.get((kind, id, None)) or self._known.get((kind, None, index))
        if part is None and (latest := self._known.get((kind, None, None))) and latest.data["is_nameless"]:
            part = latest
        return part if part and not part.is_closed else self._open(kind, id, index)

    def _write(self, part: Part, piece: str | None) -> None:
        if part.kind == "call":
            return self.add_arguments(part, piece)
        if (
            piece
            and not part.pieces
            and any(other.kind == part.kind and other.pieces for other in self.parts)
        ):
            part.data["lead"] = BREAK
            self.settle(part)
            self.extend(part, BREAK)
        return self.extend(part, piece)

    def _describe(self, part: Part, item: Json) -> None:
        part.data |= present(item)
        if part.kind == "call":
            self.reply.call(part.position, id=str(item.get("call_id") or ""), name=item.get("name") or "")

    def _complete(self, part: Part, item: Json) -> None:
        self._describe(part, item)
        part.is_closed = True
        if part.kind == "call":
            self._catch_up(part, arguments_text(item.get("arguments")))
        elif isinstance(content := item.get("summary") or item.get("content") or (), str):
            self._catch_up(part, content)
        else:
            pieces = [block.get("text") or block.get("refusal") or "" for block in content]
            self._catch_up(part, (BREAK if part.kind == "thinking" else "").join(pieces))
            part.data["refused"] = any(block.get("type") == "refusal" for block in content)

    def _catch_up(self, part: Part, whole: str) -> None:
        """Pass on what the deltas left out, which with some servers is everything."""
        if whole:  # It stands in for any pieces that were in doubt.
            part.snapshots = None
        streamed = part.text.removeprefix(part.data.get("lead", ""))
        if whole.startswith(streamed):
            self._write(part, whole[len(streamed) :])
        elif (
            part.kind == "call"
            and whole not in ("", "{}")
            and part.is_whole
            and not part.has_arguments(whole)
        ):
            raise Failure("the pieces of a call do not add up to it", problem="dropped")

    def _end(self, response: Json) -> None:
        status = response.get("status")
        if status in ("failed", "cancelled", "queued", "in_progress"):
            raise Failure.from_body(response.get("error") or f"the response is {status}")
        for kind in _ITEMS.values():
            items = [item for item in response.get("output") or () if _kind_of(item) == kind]
            parts = [part for part in self.parts if part.kind == kind]
            for item, part in zip(items, parts, strict=False):
                if not part.is_closed:
                    self._complete(part, item)
        seen = [part.kind for part in self.parts]
        for item in response.get("output") or ():
            if (found := _kind_of(item)) in seen:
                seen.remove(found)
            elif found:
                self._complete(self.open(found), item)
        cause = (response.get("incomplete_details") or {}).get("reason")
        if cause == "content_filter" or any(part.data.get("refused") for part in self.parts):
            self.reason = "refusal"
        elif status == "incomplete" or any(part.data.get("status") == "incomplete" for part in self.parts):
            self.reason = "length"
        else:
            self.reason = "stop"
        self.usage = openai_usage(response.get("usage") or {})
        self.served_by = str(response.get("model") or "")
        self.is_over = True

    def keep(self) -> Json:
        layout: list[Json] = []
        for part in self.parts:
            if part.kind == "call":
                layout.append({"call": True})
            elif part.kind == "text":
                layout.append(present({"length": len(part.text), "phase": part.data.get("phase")}))
            elif part.is_closed and (part.data.get("encrypted_content") or part.data.get("content")):
                names = ("id", "encrypted_content", "content")
                item = {name: part.data[name] for name in names if part.data.get(name)}
                layout.append({"type": "reasoning", "summary": part.data.get("summary", []), **item})
        return {"layout": layout} if any("type" in entry or "phase" in entry for entry in layout) else {}


def _kind_of(item: Json) -> Kind | None:
    return _ITEMS.get(item.get("type") or ("message" if "role" in item else ""))


def _input_items(messages: Sequence[Message], spec: str) -> Iterator[Json]:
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
