"""One conversation, in each version of A2A and each way of capturing it."""

import json

from kaji_nb.events.session import Session
from kaji_nb.importers.a2a import capture


def message(role, *parts, id=None, **ids):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": id or f"{role}-{parts[0]}", "role": f"ROLE_{role.upper()}", "parts": parts, **ids}


def status(state, *parts, second=0):
    said = {"message": message("agent", *parts)} if parts else {}
    return {"state": f"TASK_STATE_{state.upper()}", "timestamp": f"2026-03-01T10:00:{second:02}Z", **said}


def task(state, *parts, id="t1", history=(), artifacts=()):
    fields = {"status": status(state, *parts), "history": list(history), "artifacts": list(artifacts)}
    return {"task": {"id": id, "contextId": "c1", **fields}}


def update(state, *parts, id="t1", second=0):
    return {"statusUpdate": {"taskId": id, "contextId": "c1", "status": status(state, *parts, second=second)}}


def artifact(id, *parts, **labels):
    return {"artifactId": id, "parts": message("agent", *parts)["parts"], **labels}


def chunk(made, append=False, id="t1"):
    return {"artifactUpdate": {"taskId": id, "contextId": "c1", "artifact": made, "append": append}}


PROMPT = message("user", "Survey the café sales")
ANSWER = message("user", "March", taskId="t1")
CONVERSATION = [
    (
        ("SendStreamingMessage", {"message": PROMPT}),
        [task("submitted", history=[PROMPT]), update("input_required", "Which month?", second=1)],
    ),
    (
        ("SendStreamingMessage", {"message": ANSWER}),
        [update("working", "Adding up"), chunk(artifact("log", "one\n", name="log.txt"))],
    ),
    (
        ("SubscribeToTask", {"id": "t1"}),
        [
            task(
                "working",
                "Adding up",
                history=[PROMPT, ANSWER],
                artifacts=[artifact("log", "one\n", "two\n")],
            ),
            chunk(artifact("log", "three\n"), append=True),
            chunk(artifact("sum", {"data": {"cups": 41}}, {"raw": "YSxi", "filename": "a.csv"})),
            update("completed", "41 cups", second=9),
        ],
    ),
]
_KINDS = {"task": "task", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}


def legacy(value):
    """The same in A2A 0.3."""
    if isinstance(value, list):
        return [legacy(item) for item in value]
    if isinstance(value, str) and value.startswith(("TASK_STATE_", "ROLE_")):
        return value.removeprefix("TASK_STATE_").removeprefix("ROLE_").lower().replace("_", "-")
    if not isinstance(value, dict):
        return {"SendStreamingMessage": "message/stream", "SubscribeToTask": "tasks/resubscribe"}.get(
            value, value
        )
    if (key := next(iter(value))) in _KINDS:
        return {**legacy(value[key]), "kind": _KINDS[key]}
    if key == "raw":
        return {"kind": "file", "file": {"bytes": value["raw"], "name": value["filename"]}}
    return {"kind": key, **value} if key in ("text", "data") else {k: legacy(v) for k, v in value.items()}


def exchanges(conversation=CONVERSATION, version="1.0"):
    spell = legacy if version == "0.3" else lambda value: value
    return [
        {
            "exchange": id,
            "request": spell({"jsonrpc": "2.0", "id": id, "method": method, "params": params}),
            "events": [spell({"jsonrpc": "2.0", "id": id, "result": result}) for result in results],
        }
        for id, ((method, params), results) in enumerate(conversation, 1)
    ]


def line(value, **options):
    return json.dumps(value, ensure_ascii=False, **options) + "\n"


def sse(events):
    return "".join(f": ping\n\nevent: message\ndata: {line(event)}\n" for event in events)


def http(exchange):
    return (
        f"### {exchange['exchange']}\nPOST /rpc HTTP/1.1\nHost: localhost\n\n"
        f"{line(exchange['request'], indent=2)}\n"
        f"HTTP/1.1 200 OK\nContent-Type: text/event-stream\n\n{sse(exchange['events'])}(closed)\n\n"
    )


FORMS = {
    "array": lambda all: line(all, indent=2),
    "sorted array": lambda all: line(all, sort_keys=True),
    "annotated array": lambda all: line([{"note": "x", **exchange} for exchange in all]),
    "lines": lambda all: "".join(line(item) for e in all for item in (e["request"], *e["events"])),
    "sse": lambda all: "".join(sse(exchange["events"]) for exchange in all),
    "folded sse": lambda all: "".join(
        "".join(f"data: {part}\n" for part in line(event, indent=1).splitlines()) + "\n"
        for exchange in all
        for event in exchange["events"]
    ),
    "http": lambda all: "".join(map(http, all)),
}


def load(text, warnings=None):
    """Without a list for warnings, there must be none."""
    session, warned = Session(), [] if warnings is None else warnings
    for event in capture.read(text.splitlines(keepends=True), warned.append):
        session.append(event)
    assert warnings is not None or not warned
    return session


def turns(*documents):
    return load("".join(map(line, documents))).turns
