"""Ways in which a server departs from its wire format, and what is sent to suit it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from kaji_nb.events.extensions import Image
from kaji_nb.providers.failures import CAP_TOO_LARGE, UNKNOWN_FIELD
from kaji_nb.providers.schemas import Schema, plain
from kaji_nb.runtime.provider import Message, Request, ToolSpec

IMAGE_LEFT_OUT = "[An image was left out here, because the model refused it.]"

_UNWANTED = r"support|deprecated|not (permitted|allowed)|unknown|unrecogni[sz]ed|unavailable"
_SYSTEM_ROLE = r"system.? (role|message|prompt)|role\b.{0,30}system"
_NEEDED = r"missing|required|passed back"
_ABOUT_IMAGES = re.compile(r"image|vision|multi-?modal|content.{0,40}\bstring", re.IGNORECASE)
_ABOUT_THINKING = re.compile(r"signature|thinking|reasoning|encrypted|extra_content", re.IGNORECASE)
_ABOUT_SCHEMAS = re.compile(r"schema|format|grammar|\bjson|structured|guided|strict", re.IGNORECASE)
_SCHEMA_FIELDS = r"response_format|json_schema|text\.format|output_config|output.format|structured output"


def _both(first: str, second: str) -> str:
    return f"^(?=.*({first}))(?=.*({second}))"


class Quirk(Enum):
    """Each value matches the refusal by which a server gives that quirk away."""

    COMPLETION_CAP = "max_completion_tokens"
    SMALL_CAP = CAP_TOO_LARGE
    SHORT_IDS = r"tool.?call.?id|tool_calls\[\d+\]\.id"
    ALTERNATING_ROLES = "must alternate|after role|successive user"
    REASONING_REQUIRED = _both("reasoning_content", _NEEDED)
    SIGNATURE_REQUIRED = _both("thought_signature", _NEEDED)
    NO_SYSTEM_ROLE = _both(_SYSTEM_ROLE, _UNWANTED) + "|developer instruction|only user and assistant"
    NO_NULL_CONTENT = _both(r"content\b", f"string|null|none|{_NEEDED}")
    NO_STREAM_OPTIONS = "stream_options|include_usage"
    NO_SUMMARY = r"reasoning.summar|parameter: .reasoning\b"
    NO_INCLUDE = _both(r"\binclude\b|encrypted content", _UNWANTED)
    NO_CACHE_CONTROL = "cache_control"
    NO_EAGER_INPUT = "eager_input_streaming"
    THINKS_BETWEEN_TOOLS = "between_tools"
    ALWAYS_THINKS = r"effort|support thinking|thinking.{0,30}disabled|\bnone\b.{0,30}support"
    NO_ADAPTIVE_THINKING = r"adaptive|thinking\.(type|display)|(?<![.\w])thinking: "
    NO_TEMPERATURE = "temperature"
    NO_EFFORT = "effort|support thinking"
    NO_STRICT = r"\bstrict\b"
    PLAIN_TOOL_SCHEMAS = (
        r"function_declarations|additionalProperties|missing properties|\$(ref|defs)|tools\b.{0,30}parameters"
        "|missing items"
    )
    NO_OUTPUT_SCHEMA = r"^(?!.*(invalid.{0,6}schema|format\.schema))" + _both(_SCHEMA_FIELDS, _UNWANTED)
    NO_TOOL_CHOICE = "tool.choice"
    NO_TOOL_HISTORY = "tool"

    __hash__ = object.__hash__  # Enum's own is slow, and quirks are looked up for each message.


_UNASKED = {
    Quirk.NO_STREAM_OPTIONS,
    Quirk.NO_SUMMARY,
    Quirk.NO_INCLUDE,
    Quirk.NO_CACHE_CONTROL,
    Quirk.NO_EAGER_INPUT,
}
"""Fields that we add by ourselves, and can do without."""


class _PlainTool(NamedTuple):
    name: str
    description: str
    parameters: Schema


@dataclass(frozen=True)
class Workarounds:
    """All that is done to suit one server."""

    quirks: frozenset[Quirk] = frozenset()
    withheld: frozenset[int] = frozenset()
    """Hashes of the images, stored thinking and schemas that were refused. Others get their own chance."""

    def after(self, refusal: str, request: Request) -> Iterator["Workarounds"]:
        """What might be tried next, the mildest first."""
        for quirk in Quirk:
            if quirk not in self.quirks and re.search(quirk.value, refusal, re.IGNORECASE):
                yield replace(self, quirks=self.quirks | {quirk})
        if _ABOUT_IMAGES.search(refusal):
            images = {hash(image.data) for message in request.messages for image in message.images}
            yield replace(self, withheld=self.withheld | images)
        if _ABOUT_THINKING.search(refusal):
            thoughts = {_thought(message) for message in request.messages if message.provider_data}
            yield replace(self, withheld=self.withheld | thoughts)
        if request.output_schema and _ABOUT_SCHEMAS.search(refusal):
            yield replace(self, withheld=self.withheld | {_schema(request)})
        if re.search(UNKNOWN_FIELD, refusal, re.IGNORECASE):  # It may not say which.
            yield replace(self, quirks=self.quirks | _UNASKED)

    def for_any_settings(self) -> "Workarounds":
        """A server that refuses one temperature or effort may take another."""
        return replace(self, quirks=self.quirks - {Quirk.NO_TEMPERATURE, Quirk.NO_EFFORT})

    def apply(self, request: Request) -> Request:
        if self.withheld:
            request = replace(request, messages=[self._trimmed(message) for message in request.messages])
        if Quirk.NO_OUTPUT_SCHEMA in self.quirks or (self.withheld and _schema(request) in self.withheld):
            request = replace(request, output_schema=None)
        if Quirk.NO_TOOL_HISTORY in self.quirks and not request.tools:
            request = replace(request, messages=[_as_prose(message) for message in request.messages])
        if Quirk.PLAIN_TOOL_SCHEMAS in self.quirks:
            request = replace(request, tools=[_plain_tool(tool) for tool in request.tools])
        return request

    def withholds_image(self, message: Message) -> bool:
        return any(hash(image.data) in self.withheld for image in message.images)

    def _trimmed(self, message: Message) -> Message:
        if message.provider_data and _thought(message) in self.withheld:
            return replace(message, provider_data=None)
        if self.withholds_image(message):
            kept = tuple(image for image in message.images if hash(image.data) not in self.withheld)
            return without_images(message, kept)
        return message


def without_images(message: Message, kept: tuple[Image, ...] = ()) -> Message:
    return replace(message, content=f"{message.content}\n\n{IMAGE_LEFT_OUT}".lstrip(), images=kept)


def _plain_tool(tool: ToolSpec) -> ToolSpec:
    return _PlainTool(tool.name, tool.description, {"properties": {}} | plain(tool.parameters))


def _thought(message: Message) -> int:
    return hash(repr(message.provider_data))


def _schema(request: Request) -> int:
    return hash(repr(request.output_schema))


def _as_prose(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"[{message.name} returned] {message.content}", message.images)
    if not message.tool_calls:
        return message
    calls = [f"[Called {call.name} with {json.dumps(call.arguments)}]" for call in message.tool_calls]
    return Message("assistant", "\n".join([message.content, *calls]).strip())
