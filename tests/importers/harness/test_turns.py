import json

import pytest

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.importers.harness import response
from kaji_nb.importers.load import LogWarning
from kaji_nb.runtime.history import History
from kaji_nb.transcript.export import export
from kaji_nb.transcript.fold import Transcript
from tests.importers.kit import EARLY, START, USAGE, VERSIONS, Log, loaded, of_kind, said, sample, turns_of

pytestmark = pytest.mark.filterwarnings("error::kaji_nb.importers.load.LogWarning")


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_gives_the_same_conversation(tmp_path, version):
    session = loaded(tmp_path, sample(version))

    assert [(m.role, m.content) for m in History(session.events).messages] == [
        ("user", "How many rows has café.csv?"),
        ("assistant", ""),
        ("tool", "42 café.csv\n"),
        ("assistant", "It has 41 rows."),
        ("user", "Thanks"),
        ("assistant", "You are welcome."),
    ]
    assert session.usage == ext.Usage(input=330, output=15, cache_read=300)
    assert [event.thinking for event in of_kind(session, ext.ResponseEnded)][1] == "One line is the header."
    assert turns_of(session)[0]["model"] == "deepseek-v4-flash"
    times = [event.timestamp for event in session.events[1:]]
    assert times == sorted(times) and times[0] > START / 1000


@pytest.mark.parametrize("version", VERSIONS)
def test_arguments_fill_in_frame_by_frame(tmp_path, version):
    transcript, commands = Transcript(), []
    for event in loaded(tmp_path, sample(version)).turns[0].events:
        transcript.apply(event)
        if isinstance(event, ext.ArgumentsDelta):
            commands.append(transcript.blocks[-1].arguments.get("command"))

    assert commands[2:5] == [None, "wc ", "wc -l c"] and commands[-1] == "wc -l café.csv"


def test_a_long_log_has_fewer_frames_but_all_text(tmp_path, monkeypatch):
    monkeypatch.setattr(response, "FREE_FRAMES", 5)
    log = Log()
    with log.turn("Go"):
        log.answer("word " * 400)

    deltas = [event.delta for event in of_kind(loaded(tmp_path, log), models.MessageDelta)]

    assert "".join(deltas) == "word " * 400 and 5 < len(deltas) < 15


def test_cost_is_the_list_price_of_the_day(tmp_path):
    assert loaded(tmp_path, sample()).cost == pytest.approx(3 * (10 * 0.14 + 100 * 0.0028 + 5 * 0.28) / 1e6)


def test_a_fixture_has_no_times_and_so_no_cost(tmp_path):
    log = sample()
    for row in log.rows[1:]:
        del row["seq"], row["time"]
    session = loaded(tmp_path, log)

    assert {event.timestamp for event in session.events} == {0} and session.cost is None
    assert " s\n" not in export(session, "text")


@pytest.mark.parametrize(
    ("reason", "status"),
    {
        "completed": "completed",
        "aborted": "cancelled",
        "blocked": "failed",
        "error": "failed",
        "max-tokens": "exhausted",
        "interrupted": "interrupted",
        "forked": "interrupted",
        "novel": "interrupted",
    }.items(),
)
def test_how_a_turn_ends(tmp_path, reason, status):
    log = Log()
    with log.turn("Go", reason, error={"message": "Quota is used up", "code": "QUOTA"}):
        pass
    session = loaded(tmp_path, log)

    assert session.turns[0].status == status
    assert ("Quota is used up" in export(session, "text")) == (status == "failed")


def test_injected_context_is_folded_away_and_kept_from_a_resumed_model(tmp_path):
    log = Log(EARLY)
    with log.turn("Go"):
        log.add("system/message", {"message": {"content": said("You are the Harness.")}})
        log.add("context/message", {"content": said("It is Monday."), "source": {"kind": "user"}})
        log.answer("Done.")
    session = loaded(tmp_path, log)

    assert [event.text for event in of_kind(session, ext.Annotated)] == [
        "You are the Harness.",
        "It is Monday.",
    ]
    assert [message.content for message in History(session.events).messages] == ["Go", "Done."]


def test_a_turn_that_no_person_began_has_its_cause_for_a_resumed_model(tmp_path):
    log = Log()
    with log.turn(None):
        log.user("The build has finished.", source="plugin:jobs")
        log.answer("Good.")
    session = loaded(tmp_path, log)

    assert session.turns[0].prompt == ""
    assert History(session.events).messages[0].content.strip() == "The build has finished."


def test_steering_stays_in_its_turn_and_waits_for_open_calls(tmp_path):
    log = Log(EARLY)
    with log.turn("Go"):
        log.call("c1", "read", {})
        log.add("steering/message", {"content": said("Be brief."), "source": {"kind": "user"}})
        log.result("c1", "alpha")
        log.answer("Done.")
    session = loaded(tmp_path, log)

    assert [m.content for m in History(session.events).messages] == ["Go", "", "alpha", "Be brief.", "Done."]
    assert [turn.prompt for turn in session.turns] == ["Go"] and "> Be brief." in export(session, "text")


@pytest.mark.parametrize("version", [1, 2])
def test_a_failed_try_is_void_but_its_tokens_count(tmp_path, version):
    log = Log(version)
    with log.turn("Go"):
        if stream := log.stream(said("Half an ans"), "error"):
            log.add("assistant/attempt", {"stream": stream})
        log.add("llm/retry", {"retry": 1, "delayMs": 500, "failure": {"message": "Overloaded"}})
        log.answer("A whole answer.")
    session = loaded(tmp_path, log)
    text = export(session, "text")

    assert "Half" not in text and "Overloaded" in text and session.usage.output == 10


def test_chunks_without_a_message_are_kept_as_far_as_they_came(tmp_path):
    log = Log(0)
    log.begin("Go")
    log.stream(said("I was about to"))
    session = loaded(tmp_path, log)

    assert session.turns[0].status == "interrupted" and "I was about to" in export(session, "text")


@pytest.mark.parametrize("name", ["compact", "compaction"])
@pytest.mark.parametrize("between", [False, True])
def test_compaction_is_marked_and_a_resumed_model_gets_the_summary(tmp_path, name, between):
    def compact():
        summary = {"summary": said("They said one."), "shadowedSeqs": [2, ends[0]], "shadowedTokenCount": 266}
        log.add(f"{name}/summary", {**summary, "usage": USAGE})
        log.user("<checkpoint>", source="compact-checkpoint", surfaceOp={"op": "replace"})
        log.add(f"{name}/end")

    log, ends = Log(), []
    for word in ("one", "two"):
        with log.turn(word):
            ends.append(log.answer(word.upper()))
    if between:
        compact()
    with log.turn("three"):
        if not between:
            compact()
        log.answer("THREE")
    session = loaded(tmp_path, log)
    sent, text = History(session.events).window(None, None), export(session, "text")

    assert [message.content for message in sent[1:]] == ["TWO", "three", "THREE"]
    assert "They said one." in sent[0].content and session.usage.output == 20
    assert "ONE" in text and "summarised for the model: 266 tokens" in text and "Injected" not in text


def test_the_latest_title_and_todos_win(tmp_path):
    log = Log()
    with log.turn("Go"):
        for title, status in (("First", "pending"), ("Second", "completed")):
            log.add("session/title", {"title": title})
            log.add("todo/write", {"todos": [{"content": "Count", "status": status}]})
    markdown = export(loaded(tmp_path, log), "markdown")

    assert markdown.startswith("# Second\n") and "☑ Count" in markdown and "☐" not in markdown


def test_unknown_events_are_shown_raw_with_one_warning(tmp_path):
    log = sample()
    log.add("weather/report", {"sky": "clear", "big": 2**70})
    log.add("weather/report")
    log.add("mood/report", {"mood": "fine"}, ignorable=True)
    with pytest.warns(LogWarning, match=r"shown raw: weather/report\. ") as warnings:
        text = export(loaded(tmp_path, log), "text")

    assert [warning.category for warning in warnings].count(LogWarning) == 1
    assert '"sky": "clear"' in text and '"mood": "fine"' in text


def test_events_of_a_log_without_turns_are_shown(tmp_path):
    log = Log()
    log.add("command/run", {"name": "model", "args": " pro"})

    assert "[/model pro]" in export(loaded(tmp_path, log), "text")


def test_a_newer_version_is_read_by_its_fields(tmp_path):
    with pytest.warns(LogWarning, match="Version 6"):
        assert loaded(tmp_path, sample(6)).turns[0].text == "It has 41 rows."


@pytest.mark.parametrize("indent", [None, 2])
def test_a_desktop_trace(tmp_path, indent):
    call = {"id": "a", "name": "ls", "arguments": "{}"}
    rows = [
        {"_mock": True},
        {"type": "turn/end", "seq": 90, "data": {}},
        {"type": "user/message", "seq": 93, "data": {"content": said("List")}},
        {"type": "tool/call", "data": {"callId": "a", **call}},
        {"type": "assistant/message", "data": {"content": [{"type": "tool-call", **call}]}},
        {"type": "step/end"},
        {"type": "tool/result", "data": {"callId": "a", "content": "a.txt"}},
        {"type": "turn/end", "data": {"reason": {"kind": "stop"}}},
        {"type": "user/message", "data": {"content": "Again"}},
        {"type": "turn/start"},
        {"type": "assistant/message", "data": {"content": said("No.")}},
    ]
    turns = turns_of(loaded(tmp_path, f"traces/one.json\n\n{json.dumps(rows, indent=indent)}".encode()))

    assert [(t["prompt"], t["status"], t["text"]) for t in turns] == [
        ("List", "completed", ""),
        ("Again", "interrupted", "No."),
    ]
    assert [call["result"] for call in turns[0]["tool_calls"]] == ["a.txt"]


def test_half_an_emoji_in_a_chunk_is_no_damage(tmp_path):
    log = Log(0)
    with log.turn("Go"):
        for half in ("\ud83d", "\ude00"):
            log.add("assistant/chunk", {"chunk": {"type": "text-delta", "index": 0, "text": half}})
        log.answer("😀", streams=False)

    assert loaded(tmp_path, log).turns[0].text == "😀"


def test_steering_stays_in_its_turn_though_a_trace_has_no_start(tmp_path):
    kinds = ["user/message", "assistant/message", "steering/message", "assistant/message", "turn/end"]
    rows = [{"type": kind, "data": {"content": str(n)}} for n, kind in enumerate(kinds)]

    (turn,) = turns_of(loaded(tmp_path, json.dumps(rows).encode()))

    assert (turn["prompt"], turn["status"], turn["text"]) == ("0", "completed", "3")


CALL = {"id": "a", "name": "ls", "arguments": "{}"}
TRACE_ROWS = {
    "step": ("step/start", {}),
    "/step": ("step/end", {}),
    "chunk": ("assistant/chunk", {"chunk": {"type": "text-delta", "index": 0, "text": "Look."}}),
    "message": ("assistant/message", {"content": said("Look.")}),
    "request": ("assistant/message", {"content": [*said("Look."), {"type": "tool-call", **CALL}]}),
    "call": ("tool/call", {"callId": "a", **CALL}),
    "result": ("tool/result", {"callId": "a", "content": "a.txt"}),
}


@pytest.mark.parametrize(
    "order",
    [
        "step request call /step step result",
        "step request /step step call result",
        "step call request result",
        "step chunk call result request",
        "step chunk call /step step result",
        "step chunk /step",
        "step chunk /step step call result",
        "step chunk /step message",
    ],
)
def test_a_trace_may_be_loose_about_steps_and_messages(tmp_path, order):
    steps = [("user/message", {"content": "Go"}), *map(TRACE_ROWS.get, order.split()), ("turn/end", {})]
    session = loaded(tmp_path, json.dumps([{"type": kind, "data": data} for kind, data in steps]).encode())

    (turn,) = turns_of(session)
    assert (turn["text"], export(session, "text").count("Look.")) == ("Look.", 1)
    assert [call["result"] for call in turn["tool_calls"]] == ["a.txt"] * ("call" in order)


def test_a_call_without_a_result_is_closed_before_the_next_answer(tmp_path):
    log = Log()
    with log.turn("Go"):
        log.call("c1", "read", {})
        log.add("step/start")
        log.answer("Never mind.")

    roles = [message.role for message in History(loaded(tmp_path, log).events).messages]

    assert roles == ["user", "assistant", "tool", "assistant"]


def test_a_trace_of_unknown_events_is_known_by_its_mark(tmp_path):
    with pytest.warns(LogWarning, match="shown raw: weather/report"):
        loaded(tmp_path, json.dumps([{"_mock": True}, {"type": "weather/report"}]).encode())


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_times_in_any_unit(tmp_path, unit):
    rows = [
        {"type": "turn/start", "time": 1_785_000_000 * unit},
        {"type": "user/message", "data": {"content": "Hi"}},
        {"type": "turn/end", "time": 1_785_000_030 * unit},
    ]
    [turn] = loaded(tmp_path, "\n".join(map(json.dumps, rows)).encode()).turns
    assert [turn.events[at].timestamp for at in (0, -1)] == [1_785_000_000, 1_785_000_030]
