"""The runtime's objects, spelled as the snapshots spell them. Nothing here decides a value."""

import json
from dataclasses import asdict
from pathlib import Path

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "parity"

_MASKS = {"request_id": "<request>", "trace_id": "<trace>"}


def cases(name):
    return json.loads((DATA / f"{name}-cases.json").read_text(encoding="utf-8"))


def snapshot(result, events=(), **parts):
    empty = {"replay": {}, "operation_trace": [], "provider_requests": [], "provider_responses": []}
    return normalised({**empty, **parts, "result": result, "events": [event.to_json() for event in events]})


def normalised(value):
    if isinstance(value, list):
        return [normalised(item) for item in value]
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if key not in ("timestamp", "duration_ms")}
        return {key: _MASKS.get(key) or normalised(item) for key, item in kept.items()}
    return value


def pick(source, *names):
    return {name: getattr(source, name) for name in names}


def declaration_error(error):
    return pick(error, "code", "message", "path", "retryable", "outcome")


def message(source):
    spelled = pick(source, "role", "content")
    if source.tool_calls:
        spelled["tool_calls"] = [asdict(call) for call in source.tool_calls]
    if source.role == "tool":
        spelled |= pick(source, "name", "tool_call_id")
    return spelled


def request(source):
    return {
        "messages": [{"role": "system", "content": source.system}, *map(message, source.messages)],
        "tools": [pick(tool, "name", "description", "parameters") for tool in source.tools],
    }
