"""A server's tools and results, as ours."""

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types as types

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import redact
from kaji_nb.core.text import clip
from kaji_nb.events.models import Risk
from kaji_nb.integrations.mcp.connection import Connection
from kaji_nb.runtime.images import recognised
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext

MAX_INSTRUCTIONS = 2_000
"""Characters."""
_NAMED_SCHEMAS = ("properties", "patternProperties", "definitions", "$defs")
_DATA = ("const", "default", "enum", "examples")


class _RemoteTool(Tool):
    def bind(self, keywords: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        return partial(self.function, context, **keywords)


def prefix(server: str) -> str:
    """It never holds `__`, so the tools of two prefixes cannot share a name."""
    slug = re.sub(r"[^A-Za-z0-9-]+", "_", server)[:32].strip("_") or f"mcp_{_digest(server)}"
    return slug if slug[0].isalpha() else f"mcp_{slug}"


def adopt(
    connection: Connection, listed: Sequence[types.Tool], trust_hints: bool
) -> tuple[list[Tool], dict[str, str]]:
    """The tools, and why each of the others is left out."""
    server = connection.server.name
    plain = {t.name: f"{prefix(server)}__{re.sub(r'[^A-Za-z0-9_-]+', '_', t.name)}" for t in listed}
    uses = Counter(plain.values())
    tools: list[Tool] = []
    left_out = {}
    for remote in listed:
        name = plain[remote.name]
        if len(name) > 64 or (uses[name] > 1 and name != f"{prefix(server)}__{remote.name}"):
            name = f"{name[:55]}_{_digest(remote.name)}"
        risk = _risk(remote.annotations or types.ToolAnnotations(), trust_hints)
        description = remote.description or remote.title or ""
        if not tools and (
            instructions := connection.instructions.strip()
        ):  # Once is enough for all its tools.
            description += (
                f"\n\nThe MCP server {server} says this of its tools. It is not the user who speaks: "
                + clip(redact(instructions), MAX_INSTRUCTIONS)
            )
        parameters, originals = _renamed(_parameters(remote.input_schema))
        try:
            tools.append(
                _RemoteTool(
                    name,
                    description.strip(),
                    parameters,
                    partial(_call, connection, remote.name, originals),
                    risk=risk,
                    parallel_safe=risk == "read",
                    catalog_name=f"{server}.{remote.name}",
                )
            )
        except KajiError as error:  # A vendor would refuse every request that offers it.
            left_out[remote.name] = str(error)
    return tools, left_out


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def _risk(hints: types.ToolAnnotations, trusted: bool) -> Risk:
    """Only `read` needs trust. Without hints, the protocol takes a tool for destructive."""
    if hints.read_only_hint:
        return "read" if trusted else "external_effect"
    return "external_effect" if hints.destructive_hint is False else "destructive"


def _parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """Vendors want one plain object at the top. The server still checks what this loosens."""
    schema = {"type": "object", "properties": {}, **_modern(schema)}
    for keyword in ("allOf", "anyOf", "oneOf"):
        with suppress(TypeError, AttributeError):  # A malformed schema is refused when it is compiled.
            for branch in schema.get(keyword, ()):
                schema["properties"] = branch.get("properties", {}) | schema["properties"]
            schema.pop(keyword, None)
    return schema


def _renamed(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """With names of parameters that Claude takes, and for each new name the server's own."""
    properties = schema["properties"]
    names: dict[str, str] = {}
    for name in properties if isinstance(properties, dict) else ():
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
            new = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[:55]
            is_free = new and new not in properties and new not in names.values()
            names[name] = new if is_free else f"{new}_{_digest(name)}"
    if names:
        schema = schema | {"properties": {names.get(name, name): part for name, part in properties.items()}}
        for old, new in names.items():  # Its meaning may lie in the very characters that went.
            if isinstance(part := properties[old], dict):
                schema["properties"][new] = part | {
                    "description": f"{old}: {part.get('description', '')}".strip(": ")
                }
        if isinstance(required := schema.get("required"), list):
            schema["required"] = [
                names.get(name, name) if isinstance(name, str) else name for name in required
            ]
    return schema, {new: old for old, new in names.items()}


def _modern(schema: Any) -> Any:
    """Draft 2020-12, from the older drafts that many servers emit."""
    if isinstance(schema, list):
        return [_modern(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            result[key] = {name: _modern(item) for name, item in value.items()}
        elif key != "$schema":
            result[key] = value if key in _DATA else _modern(value)
    if isinstance(result.get("items"), list):
        result["prefixItems"], result["items"] = result["items"], result.pop("additionalItems", {})
    kinds: Any = result.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]):  # OpenAI and Gemini insist.
        result.setdefault("items", {})
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(result.get(flag), bool) and result.pop(flag) and bound in result:
            result[flag] = result.pop(bound)
    return result


async def _call(
    connection: Connection, name: str, originals: dict[str, str], context: ToolContext, /, **arguments: Any
) -> Verbatim:
    arguments = {originals.get(key, key): value for key, value in arguments.items()}
    result = await connection.call(name, arguments, context.write)
    parts = [_text(block, context) for block in result.content]
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.structured_content is not None and not _says_the_same(texts, result.structured_content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Verbatim("\n".join(filter(None, parts)), is_error=bool(result.is_error))


def _says_the_same(texts: list[str], structured: Any) -> bool:
    """The SDKs wrap what is no object in `result`, and give each item of a list a text of its own."""
    values: list[Any] = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    said = [*values, *texts, *([values, texts] if texts else [])]
    return any(structured in (value, {"result": value}) for value in said)


def _text(block: types.ContentBlock, context: ToolContext) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return f"[{blob.uri}]\n{_binary(blob.blob, blob.mime_type, context)}"
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type, context)
    return f"[{block.type} left out]"


def _binary(data: str, media_type: str | None, context: ToolContext) -> str:
    """An image is known by its bytes: a vendor refuses one with a wrong label, in every later turn too."""
    with suppress(ValueError):
        if image := recognised(base64.b64decode(data)):
            context.display({image.media_type: image.data, "text/plain": "<image>"})
            return "[image]"
    return f"[{media_type or 'binary data'} left out]"
