"""A JSON Schema, cut down to what a vendor takes.

Constraints may be dropped, since the prompt states them and the answer is validated. Shapes may not.
"""

import json
import re
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any

Schema = dict[str, Any]

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems")


class _Inexpressible(Exception):
    """The vendor's subset would forbid answers that the schema allows."""


def for_openai(schema: Schema) -> Schema:
    """The fields of a `json_schema` format, in either of OpenAI's APIs."""
    try:
        return {"name": "answer", "schema": _closed(schema, _openai_node), "strict": True}
    except _Inexpressible:
        return {"name": "answer", "schema": schema, "strict": False}


def for_anthropic(schema: Schema) -> Schema | None:
    """Anthropic has no lax mode, and takes no recursion."""
    references = {
        name: re.findall(r'"\$ref": "#/\$defs/([^"]+)"', json.dumps(part))
        for name, part in schema.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(references).prepare()
        return {"type": "json_schema", "schema": _closed(schema, _anthropic_node)}
    except (_Inexpressible, CycleError):
        return None


def plain(schema: Schema) -> Schema:
    """A tool's parameters in the keywords that every server knows. Its arguments are validated in full."""

    def simplified(node: Any, within: tuple[str, ...]) -> Schema:
        if not isinstance(node, dict):
            return {}
        if name := str(node.get("$ref", "")).rpartition("/")[2]:
            target = {"type": "object"} if name in within else schema.get("$defs", {}).get(name)
            return simplified(target, (*within, name)) | _only(node, "description")
        choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
        kept = simplified(choices[0], within) if len(choices) == 1 else {}
        kept |= _only(node, "type", "description", "enum", "required")
        if len(choices) > 1:
            kept["anyOf"] = [simplified(choice, within) for choice in choices]
        if "const" in node:
            kept["enum"] = [node["const"]]
        if "items" in node or "array" in str(node.get("type")):  # Gemini wants a type for them.
            kept["items"] = simplified(node.get("items"), within) or {"type": "string"}
        if "properties" in node:
            kept["properties"] = {key: simplified(part, within) for key, part in node["properties"].items()}
        return kept

    return simplified(schema, ())


def _openai_node(node: Schema, original: Schema) -> Schema:
    if "properties" in node:  # Each field is required, so one can be left out only where null says the same.
        for name, field in original["properties"].items():
            if name not in node["required"] and field.get("default", ...) is not None:
                raise _Inexpressible
        node["required"] = list(node["properties"])
    return node | _only(original, *_BOUNDS)


def _anthropic_node(node: Schema, original: Schema) -> Schema:
    if "enum" in node or "const" in node:  # As its SDK does.
        node.pop("type", None)
    return node


def _closed(schema: Schema, adapt: Callable[[Schema, Schema], Schema]) -> Schema:
    if not isinstance(schema, dict):
        raise _Inexpressible
    if "$ref" in schema:
        return _only(schema, "$ref")
    node = _only(schema, "type", "enum", "const", "title", "description")
    if schema.get("format") in _FORMATS:
        node["format"] = schema["format"]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        node["anyOf"] = [_closed(choice, adapt) for choice in choices]
    if not node.keys() & {"type", "anyOf", "enum", "const"} or "prefixItems" in schema:
        raise _Inexpressible
    if schema.get("type") == "array":
        node["items"] = _closed(schema.get("items", {}), adapt)
    if schema.get("type") == "object":
        if "properties" not in schema or schema.get("additionalProperties", False) is not False:
            raise _Inexpressible
        node |= {"required": schema.get("required", []), "additionalProperties": False}
    for group in ("properties", "$defs"):
        if group in schema:
            node[group] = {name: _closed(part, adapt) for name, part in schema[group].items()}
    return adapt(node, schema)


def _only(schema: Schema, *keywords: str) -> Schema:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}
