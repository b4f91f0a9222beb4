import json
import os
from pathlib import Path

import pytest

from kaji_nb.core.errors import KajiError
from kaji_nb.events.remote import TaskAnswered, TaskUpdated, artifacts
from kaji_nb.importers.a2a import capture
from kaji_nb.importers.load import load as load_file
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.text import card_text
from tests.importers.a2a.forms import (
    FORMS,
    PROMPT,
    artifact,
    chunk,
    exchanges,
    http,
    line,
    load,
    message,
    task,
    turns,
    update,
)

LOGS = Path(__file__).parents[4] / "shared/data/logs"


def rpc(id, **fields):
    return {"jsonrpc": "2.0", "id": id, **fields}


def send(id, sent):
    return rpc(id, method="SendMessage", params={"message": sent})


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_turn(form, version, tmp_path):
    text = FORMS[form](exchanges(version=version))
    (tmp_path / "capture").write_bytes(f"\ufeffMy capture\n\n{text}".replace("\n", "\r\n").encode())
    for (turn,) in (load(text).turns, load_file(tmp_path / "capture").turns):
        log, total = turn.artifacts
        assert (turn.prompt, turn.status, turn.text) == ("Survey the café sales", "completed", "41 cups")
        assert (log.name, log.text, turn.value) == ("log.txt", "one\ntwo\nthree\n", {"cups": 41})
        assert total.files[0].content == b"a,b"
        assert [event.answer for event in turn.events if isinstance(event, TaskAnswered)] == ["March"]
        assert turn.events[-1].timestamp - turn.events[0].timestamp == 9
        assert artifacts(event for event in turn.events if not event.fragment)[0].text == log.text


@pytest.mark.parametrize(
    "name", ["a2a-input-required.http", "a2a-resubscribe.events.json", "a2a-test-run.txt"]
)
def test_published_captures(name):
    if not (LOGS.exists() or os.getenv("KAJI_REQUIRE_SHARED")):
        pytest.skip("The published captures are not beside this checkout")
    expected = json.loads((LOGS / "expected.json").read_text())[name]
    (turn,) = load_file(LOGS / name).turns
    states = [
        f"TASK_STATE_{e.state.upper().replace('-', '_')}" for e in turn.events if isinstance(e, TaskUpdated)
    ]
    assert states == expected["states"]
    assert {made.id: made.text for made in turn.artifacts} == expected["artifacts"]
    assert turn.text == expected["last_status_text"]


@pytest.mark.parametrize(
    ("state", "status"),
    [
        ("failed", "failed"),
        ("rejected", "failed"),
        ("canceled", "cancelled"),
        ("input_required", "waiting"),
        ("auth_required", "waiting"),
        ("working", "interrupted"),
        ("unspecified", "interrupted"),
    ],
)
def test_the_last_state_is_the_status(state, status):
    (turn,) = turns(task("working", "Busy"), update(state, "Last words"))
    assert (turn.status, turn.text) == (status, "Last words")


def test_interleaved_tasks_are_separate_turns():
    first, second = turns(
        send(1, message("user", "A")),
        send(2, message("user", "B")),
        rpc(2, result=task("working", id="b")),
        rpc(1, result=task("working", id="a")),
        rpc(2, result=update("completed", "Did B", id="b")),
        rpc(1, result=update("completed", "Did A", id="a")),
    )
    assert [(turn.prompt, turn.text) for turn in (first, second)] == [("A", "Did A"), ("B", "Did B")]


def test_each_lone_message_is_a_turn():
    said = [
        {"message": message(role, text)}
        for role, text in [("user", "Hi"), ("agent", "Hello"), ("agent", "Bye")]
    ]
    assert [(turn.prompt, turn.text) for turn in turns(*said)] == [("Hi", "Hello"), ("", "Bye")]


def test_polling_and_listing_repeat_nothing():
    done = task("completed", "Done", history=[PROMPT], artifacts=[artifact("a", "x")])["task"]
    (turn,) = turns(
        task("working"), rpc(2, result=done), rpc(3, result={"tasks": [done]}), update("working", "Late")
    )
    assert (turn.prompt, turn.status, turn.text) == ("Survey the café sales", "completed", "Done")
    assert len(turn.events) == len(turns(task("working"), done)[0].events)


def test_an_artifact_is_replaced_unless_appended_to():
    (turn,) = turns(
        chunk(artifact("a", "draft", name="first")),
        chunk(artifact("a", "final")),
        chunk(artifact("a", "!", name="second"), append=True),
        chunk(artifact("f", {"raw": "YQ", "filename": "f.bin"}), append=True),
        chunk(artifact("f", {"raw": "-_8"}), append=True),
    )
    text, file = turn.artifacts
    assert (text.name, text.text, file.files[0].content) == ("first", "final!", b"a\xfb\xff")


def test_a_long_stream_keeps_all_its_text(monkeypatch):
    monkeypatch.setattr(capture, "MAX_FRAGMENTS", 10)
    pieces = [f"{n:100}" for n in range(100)]
    (turn,) = turns(*(chunk(artifact("a", piece), append=True) for piece in pieces))
    assert turn.artifacts[0].text == "".join(pieces)
    assert sum(event.fragment for event in turn.events) == 10


def test_a_growing_snapshot_adds_only_what_is_new():
    (turn,) = turns(
        *(task("working", artifacts=[artifact("a", *parts)]) for parts in (["ab"], "abc", ["abcd"]))
    )
    assert [event.parts[0].text for event in turn.events if event.fragment] == ["c", "d"]


def test_a_refused_message_fails_its_turn_but_spoils_no_finished_task():
    error = {"code": -32004, "message": "The task is over"}
    refused, done = turns(
        send(1, message("user", "A")),
        rpc(1, error={"code": -32005, "message": "Wrong type"}),
        rpc(2, result=task("completed", "Done")),
        send(3, message("user", "More", taskId="t1")),
        rpc(3, error=error),
    )
    assert (refused.status, done.status, done.text) == ("failed", "completed", "Done")
    assert "The task is over (-32004)" in str(done.events)


@pytest.mark.parametrize("side", ["request", "response"])
def test_only_one_side_may_have_kept_its_envelope(side):
    documents = []
    for id in (1, 2):
        sent, done = message("user", f"Q{id}"), task("completed", f"A{id}", id=f"t{id}")
        documents += [send(id, sent), done] if side == "request" else [sent, rpc(id, result=done)]
    assert [(turn.prompt, turn.text) for turn in turns(*documents)] == [("Q1", "A1"), ("Q2", "A2")]


def test_a_transcript_of_rest_with_refusals():
    request = f"POST /message:send HTTP/1.1\n\n{line({'message': PROMPT})}\n"
    text = (
        f'{request}HTTP/1.1 401 Unauthorized\nWWW-Authenticate: Bearer realm="a"\n\n'
        'POST /rpc HTTP/1.1\n\n{"jsonrpc": "2.0", "id":\n\nHTTP/1.1 200 OK\n\n'
        f"{line(rpc(None, error={'code': -32700, 'message': 'Parse error'}))}\n"
        f"{request}HTTP/1.1 200 OK\n\n{line(task('completed', 'Done'), indent=2)}"
    )
    refused, done = load(text).turns
    assert (refused.status, done.prompt, done.text) == ("failed", "Survey the café sales", "Done")
    assert "401 Unauthorized" in str(refused.events)


def test_what_is_unknown_is_kept_raw():
    (turn,) = turns(
        {"name": "Barista", "skills": []}, task("working"), rpc(1, result={"moodUpdate": {"mood": 7}})
    )
    raw = [event.to_json()["body"] for event in turn.events if event.type == "a2a.other"]
    assert raw == [{"name": "Barista", "skills": []}, {"moodUpdate": {"mood": 7}}]


def test_values_that_a_log_cannot_hold_are_made_fit():
    text = json.dumps(chunk(artifact("a", "half \ud83d", {"data": [2**60, float("nan"), 3.0]})))
    (made,) = load(text).turns[0].artifacts
    assert (made.text, made.data) == ("half \ufffd", [2**60, None, 3])


def test_another_log_that_quotes_a2a_is_no_capture():
    assert not capture.looks_like(line({"type": "session", "version": 4}) + line(task("working")))
    assert not capture.looks_like(line(rpc(1, method="tools/list")))
    assert capture.looks_like(line(rpc(1, error={"code": -32001, "data": [{"domain": "a2a-protocol.org"}]})))
    assert capture.looks_like(line(rpc(1, result={"kind": "message", "role": "agent", "parts": []})))


def test_a_snapshot_drops_the_artifacts_that_it_omits_unless_it_lists_none():
    made = [chunk(artifact("draft", "x")), chunk(artifact("draft", "y"), True), chunk(artifact("log", "1"))]
    done = task("completed", {"data": 7}, artifacts=[artifact("log", "12")])
    (bare,), (turn,) = turns(*made, task("working")), turns(*made, done, done)
    assert [each.id for each in bare.artifacts] == ["draft", "log"]
    assert [(each.name, each.text) for each in turn.artifacts] == [("", "12"), ("message", "")]
    assert "▸ draft\n[dropped by the agent]" in card_text(Transcript(turn.events))


@pytest.mark.parametrize("opening", [[], [task("working", artifacts=[artifact("a", "1")])]])
def test_a_second_stream_of_a_finished_task_changes_nothing(opening):
    pieces = [chunk(artifact("a", piece), append=True) for piece in "123"]
    (turn,) = turns(*pieces, chunk(artifact("b", "4")), update("completed"), *opening, pieces[1])
    assert [each.text for each in turn.artifacts] == ["123", "4"]


@pytest.mark.parametrize(
    "refusal",
    [
        line(rpc(2, method="CancelTask", params={"id": "t1"})) + line(rpc(2, error={"message": "Not now"})),
        line(send(2, message("user", "More", taskId="t1"))) + line(rpc(2, error={"message": "Not now"})),
        "GET /tasks/t2 HTTP/1.1\n\nHTTP/1.1 404 Not now\n",
    ],
)
def test_a_refusal_beside_a_running_task_does_not_fail_it(refusal):
    (turn,) = load(line(send(1, PROMPT)) + line(rpc(1, result=task("working"))) + refusal).turns
    assert turn.status == "interrupted" and "Not now" in str(turn.events)


@pytest.mark.parametrize(("second", "answers"), [(PROMPT, []), (message("user", "March"), ["March"])])
def test_a_message_that_the_agent_gives_to_a_known_task_is_no_new_turn(second, answers):
    (turn,) = turns(
        send(1, PROMPT),
        rpc(1, result=task("input_required", "Which month?")),
        send(2, second),
        rpc(2, result=task("completed", "Done")),
    )
    assert [event.answer for event in turn.events if isinstance(event, TaskAnswered)] == answers


def test_turns_of_different_captures_have_different_ids():
    ids = [turns(update("completed", id=id))[0].id for id in "aab"]
    assert ids[0] == ids[1] != ids[2]


def test_a_transcript_may_drop_a_stream_in_mid_frame_and_subscribe_again():
    first, second, third = map(http, exchanges())
    warnings, torn = [], second[: second.rindex("artifactId")]
    (turn,) = load(f"{first}{torn}\n\n{third}", warnings).turns
    assert turn.artifacts[0].text == "one\ntwo\nthree\n" and "A stream breaks off at line" in warnings[0]


def test_a_capture_may_keep_the_fence_that_it_was_copied_with():
    assert load(f"```json\n{FORMS['array'](exchanges())}```\n").turns[0].text == "41 cups"


def test_a_damaged_field_name_in_a_transcript_is_no_header():
    with pytest.raises(KajiError, match="damaged at line"):
        load(FORMS["http"](exchanges()).replace("data:", "dta:", 1))
