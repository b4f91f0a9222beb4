"""Whatever a file holds, it gives a session that can be shown and resumed, or our own error."""

import copy
import json
import os
import random
from contextlib import suppress

import pytest

from kaji_nb import KajiError
from kaji_nb.formats import jsonl
from kaji_nb.importers.load import load
from kaji_nb.runtime.history import History
from kaji_nb.transcript.export import export
from tests.importers.kit import VERSIONS, child, loaded, said, sample, zipped

pytestmark = pytest.mark.filterwarnings("ignore::kaji_nb.importers.load.LogWarning")

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "80"))
ODD = [
    None,
    True,
    -1,
    2**70,
    1e308,
    0.5,
    "",
    "c1",
    "\ud800",
    "\x1b[2J<script>",
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
TASK = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
PARTS = [{"text": "Hi"}, {"data": {"n": 1}}, {"raw": "aGk=", "filename": "a.txt"}]
A2A = [
    {"jsonrpc": "2.0", "id": 1, "result": result}
    for result in (
        {"task": TASK},
        {"artifactUpdate": {"taskId": "t", "artifact": {"artifactId": "a", "parts": PARTS}, "append": True}},
        {
            "statusUpdate": {
                "taskId": "t",
                "status": {"state": "TASK_STATE_FAILED", "message": {"parts": PARTS}},
            }
        },
    )
]


def busy(version):
    log = sample(version)
    inner = {"parentCallId": "c2", "subCallId": "n", "name": "ls", "arguments": {}}
    with log.turn("More", "error", error={"message": "No", "code": "X"}):
        log.add("llm/retry", {"retry": 1, "delayMs": 5, "failure": {"message": "Busy"}})
        log.call("c2", "subagent", {"prompt": "Help"})
        log.add("approval/asked", {"id": "q", "toolName": "subagent", "callId": "c2"})
        log.add("approval/decided", {"id": "q", "outcome": "allowed-once"})
        log.add("tool/ptc-dispatch-start", inner)
        log.add(
            "tool/ptc-dispatch", {**inner, "content": [{"type": "image", "attachment": {"mediaType": "a"}}]}
        )
        log.result("c2", "Done", meta={"diffs": [{"path": "a", "oldText": None, "newText": "b"}]})
        log.add("compaction/summary", {"summary": said("S"), "shadowedSeqs": [2], "shadowedTokenCount": 1})
        log.add("todo/write", {"todos": [{"content": "A", "status": "pending"}]})
        log.add("odd/event", {"a": 1})
    return log


def places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def reshaped(rows, chance):
    rows = copy.deepcopy(rows)
    for holder, key in chance.sample(list(places(rows)), chance.randint(1, 12)):
        holder[key] = copy.deepcopy(chance.choice(ODD)) if holder is not rows else holder[key]
    for _ in range(chance.randint(0, 6)):
        row = chance.choice(rows[1:])
        rows.insert(chance.randint(1, len(rows)), row)
        if chance.random() < 0.7:
            rows.remove(row)
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def scrambled(data, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 1, 1, 20, len(data)])
        data = data[:start] + chance.randbytes(chance.randint(0, 2)) + data[end:]
    return data


def survives(path, resumes=True):
    session = None
    with suppress(KajiError):
        session = load(path)
    if session is None:
        return False
    for format in ("text", "json", "markdown", "html", "python"):
        export(session, format).encode()
    if resumes:
        History(session.events).window(None, None)
    return True


@pytest.mark.parametrize("kind", ["harness", "a2a", "own"])
def test_fields_of_any_type_and_rows_in_any_order(tmp_path, kind):
    chance, path, loads = random.Random(7), tmp_path / "fuzzed", 0
    own = [json.loads(line) for line in jsonl.dump(loaded(tmp_path, busy(4))).splitlines()]
    seeds = {"harness": [busy(version).rows for version in VERSIONS], "a2a": [A2A], "own": [own]}[kind]
    for _ in range(ROUNDS):
        path.write_bytes(reshaped(chance.choice(seeds), chance))
        loads += survives(path, resumes=kind != "own")

    assert 0 < loads < ROUNDS


@pytest.mark.parametrize("form", ["plain", "zstd", "zip", "trace", "sse"])
def test_any_bytes(tmp_path, form):
    chance, path, log = random.Random(11), tmp_path / "fuzzed", busy(1)
    data = {
        "plain": log.data,
        "zstd": b"".join(log.frames),
        "zip": zipped(path, {"session.jsonl": log.data, "kid": child("Help", "!").data}).read_bytes(),
        "trace": json.dumps(log.rows[1:], indent=1).encode(),
        "sse": "".join(f"data: {json.dumps(frame)}\r\n\r\n" for frame in A2A).encode(),
    }[form]
    path.write_bytes(data)
    assert survives(path)
    for _ in range(ROUNDS):
        path.write_bytes(scrambled(data, chance))
        survives(path)
