import base64

import pytest

from kaji_nb.events import models
from kaji_nb.importers.load import load
from kaji_nb.runtime.history import History
from kaji_nb.transcript.export import export
from tests.importers.kit import START, Log, child, loaded, of_kind, said, sample, turns_of, zipped

pytestmark = pytest.mark.filterwarnings("error::kaji_nb.importers.load.LogWarning")


def calls_of(session):
    return [call for turn in turns_of(session) for call in turn["tool_calls"]]


@pytest.mark.parametrize(
    ("name", "output", "meta", "status"),
    [
        ("bash", "[stderr]\nNo such file\n[exit code: 2]", {}, "failed"),
        ("bash", "[exit code: -1]\r\n[full output: /tmp/a]\n", {}, "failed"),
        ("bash", "[killed by signal: SIGKILL]", {}, "failed"),
        ("pwsh", "[exit code: 1]", {}, "failed"),
        ("bash", "no marker", {"exitCode": 3}, "failed"),
        ("bash", "fine\n[exit code: 0]", {}, "completed"),
        ("bash", "[exit code: 1]\nwas what the old log said", {}, "completed"),
        ("read", "[exit code: 1]", {}, "completed"),
    ],
)
def test_an_exit_code_makes_a_shell_call_fail(tmp_path, name, output, meta, status):
    log = Log()
    with log.turn("Go"):
        log.tool("c1", name, {"command" if name == "bash" else "file_path": "x"}, output, meta=meta)
    session = loaded(tmp_path, log)

    assert [(call["status"], call["result"]) for call in calls_of(session)] == [(status, output)]
    assert ("k-call k-failed" in export(session, "html")) == (status == "failed")


def test_an_edit_shows_its_diff(tmp_path):
    log, hunk = Log(), {"path": "a.ini", "oldText": "x=1\ny=2", "newText": "x=1\ny=3"}
    with log.turn("Go"):
        log.tool("c1", "edit", {"file_path": "a.ini"}, "Edited.", meta={"diffs": [hunk]})

    assert "```diff\n@@ a.ini\n x=1\n-y=2\n+y=3\n```" in export(loaded(tmp_path, log), "markdown")


@pytest.mark.parametrize("link", [{"callId": "c1"}, {}])
@pytest.mark.parametrize(
    ("outcome", "status"),
    {
        "allowed-once": "completed",
        "rejected": "rejected",
        "unavailable": "rejected",
        "cancelled": "cancelled",
    }.items(),
)
def test_a_call_starts_only_once_it_is_approved(tmp_path, link, outcome, status):
    log = Log()
    with log.turn("Go"):
        log.call("c1", "bash", {"command": "rm a"})
        log.add("approval/asked", {"id": "q", "toolName": "bash", "reason": "It deletes", **link})
        log.now += 60_000
        log.add("approval/decided", {"id": "q", "outcome": outcome})
        log.result("c1", "The result", failed=status != "completed")
    session = loaded(tmp_path, log)

    [call] = calls_of(session)
    assert (call["status"], call["seconds"]) == (status, 0.01 if status == "completed" else None)
    assert "It deletes" in export(session, "text")


def test_calls_of_a_log_that_breaks_off_get_results(tmp_path):
    log = Log()
    log.begin("Go")
    log.answer(calls=[("c1", "read", {}), ("c2", "read", {})])
    log.add("tool/call", {"callId": "c1", "name": "read", "arguments": "{}"})

    codes = [call["error_code"] for call in calls_of(loaded(tmp_path, log))]

    assert codes == ["TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ('{"a": ', {"unparsed_arguments": '{"a": '}),
        ("[1]", {"unparsed_arguments": "[1]"}),
        (" ", {}),
        ('{"n": 12345678901234567890, "x": 1e999}', {"n": "12345678901234567890", "x": "Infinity"}),
    ],
)
def test_odd_arguments_are_kept(tmp_path, written, read):
    log = Log()
    with log.turn("Go"):
        log.answer(calls=[("c1", "tool", written)])

    assert calls_of(loaded(tmp_path, log))[0]["arguments"] == read


def test_a_reused_id_is_renamed_and_a_replacing_result_is_no_new_call(tmp_path):
    log = Log()
    for word in ("one", "two"):
        with log.turn(word):
            log.tool("c1", "read", {}, word)
            log.result("c1", "pruned", op={"op": "replace", "startSeq": 1, "endSeq": 1})
    session = loaded(tmp_path, log)

    assert [(call["id"], call["result"]) for call in calls_of(session)] == [("c1", "one"), ("c1_2", "two")]
    assert "pruned" not in export(session, "text")


@pytest.mark.parametrize("name", ["code", "ptc"])
def test_nested_calls_show_inside_their_parent_and_not_in_the_history(tmp_path, name):
    log = Log()
    inner = {"parentCallId": "c1", "subCallId": "c1:1", "name": "bash", "arguments": {"command": "ls"}}
    with log.turn("Go"):
        log.call("c1", "run_code", {"code": "await tools.bash()"})
        log.add(f"tool/{name}-dispatch-start", inner)
        log.add(f"tool/{name}-dispatch", {**inner, "content": said("a.txt")})
        log.add(
            f"tool/{name}-dispatch", {**inner, "subCallId": "c1:2", "content": said("No"), "isError": True}
        )
        log.result("c1", "done")
    session = loaded(tmp_path, log)

    assert [call["name"] for call in calls_of(session)] == ["run_code"]
    assert [call["status"] for call in turns_of(session)[0]["nested_calls"]] == ["completed", "failed"]
    assert "    ▸ bash\n    │ ls\n    a.txt" in export(session, "text")
    assert len(History(session.events).messages) == 3


def family(tmp_path, parent, *children):
    members = {f"subagents/{log.rows[0]['id']}/session.jsonl": log.data for log in children}
    return load(zipped(tmp_path / "export", {"session.jsonl": parent.data, **members}))


def answers_by_call(session):
    return {e.metadata["parent"]: e.content for e in of_kind(session, models.MessageCompleted) if e.metadata}


def test_subagents_are_found_by_prompt_label_or_time(tmp_path):
    log = Log()
    with log.turn("Go"):
        log.tool("by-prompt", "subagent", {"prompt": "Count a", "description": "?"}, "1")
        log.tool("by-label", "subagent", {"prompt": "?", "description": "Counter"}, "2")
        log.call("by-time", "workflow", {"script": "…"})
        made = log.now + 1
        log.result("by-time", "3")
        log.answer("Six.")
    session = family(
        tmp_path,
        log,
        child("Count c", "three", id="c", start=made),
        child("Count b", "two", id="b", label="Counter"),
        child("Count a", "one", id="a"),
        child("Count d", "four", id="d", label="Stray", start=START * 2),
    )

    assert answers_by_call(session) == {
        "by-prompt": "one",
        "by-label": "two",
        "by-time": "three",
        "subagent Stray": "four",
    }
    [turn] = turns_of(session)
    assert (turn["text"], turn["status"], turn["usage"]["output"]) == ("Six.", "completed", 5 * (4 + 4 * 2))
    assert len(History(session.events).window(None, None)) == 8
    assert "▸ subagent Stray\n    > Count d" in export(session, "text")


@pytest.mark.parametrize("version", [0, 2])
def test_what_a_fork_inherits_is_marked_alone_and_left_out_in_its_parent(tmp_path, version):
    parent, fork = sample(version), sample(version, id="kid", parentSession="s1", origin="subagent")
    fork.rows[0] |= {"isSeeded": True} if version else {"seedLength": fork.seq}
    fork.add("session/end-seed", {"inherited": True} if version else {})
    with fork.turn("Recall"):
        fork.answer("41.")
    with parent.turn("Delegate"):
        parent.tool("c9", "subagent_fork", {"prompt": "Recall"}, "41.")

    assert [turn["inherited"] for turn in turns_of(loaded(tmp_path, fork))] == [True, True, False]
    assert export(family(tmp_path, parent, fork), "text").count("You are welcome.") == 1
    assert answers_by_call(family(tmp_path, parent, fork)) == {"c9": "41."}


def test_a_subagents_subagent(tmp_path):
    log, middle = Log(), Log(id="mid", parentSession="s1", origin="subagent")
    with log.turn("Go"):
        log.tool("c1", "subagent", {"prompt": "Ask on"}, "deep")
    with middle.turn("Ask on"):
        middle.tool("c1", "subagent", {"prompt": "Dig"}, "deep")

    text = export(family(tmp_path, log, middle, child("Dig", "Bedrock.", parent="mid")), "text")

    assert "\n        Bedrock.\n" in text


def test_a_picture_is_shown_if_the_zip_has_it_and_else_named(tmp_path):
    log, digest = Log(), "ab" * 32
    picture = {"attachmentId": f"sha256:{digest}", "mediaType": "image/png", "name": "dot.png"}
    with log.turn("Go"):
        log.tool("c1", "read_image", {}, [{"type": "image", "attachment": picture}])
    archive = zipped(
        tmp_path / "export", {"session.jsonl": log.data, f"media/sha256:{digest}.png": b"pixels"}
    )

    assert f"data:image/png;base64,{base64.b64encode(b'pixels').decode()}" in export(load(archive), "html")
    assert calls_of(loaded(tmp_path, log))[0]["result"] == "[image: dot.png]"
