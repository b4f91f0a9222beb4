import json
import os
import signal
import subprocess
import sys
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator

import kaji_nb
from kaji_nb.batch.throttle import Throttle
from kaji_nb.formats import jsonl
from tests.batch.oracle import MODEL, Held, Status, typed
from tests.support.waiting import until

SCRIPT = f"""
import kaji_nb
def call(**more):
    return kaji_nb.map(range(30), "Shout it.", model={MODEL!r}, concurrency=4, **more).values
"""


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape.jsonl"


def start_and_hold(oracle, code):
    """Once each lane waits on an item from 20 on, the 20 before are finished."""
    oracle.reply = lambda item: Held(item) if int(item) >= 20 else item
    process = subprocess.Popen([sys.executable, "-c", SCRIPT + code], stdout=subprocess.PIPE, text=True)
    until(lambda: len(oracle.held) == 4)
    oracle.reply = str
    oracle.asked.clear()
    return process


def test_a_second_call_asks_only_for_new_and_failed_items(oracle, shout):
    oracle.reply = lambda item: Status(400) if item == "b" else item
    shout(["a", "b"])
    oracle.reply, oracle.asked = str.upper, []
    assert shout(["c", "b", "a"]).values == ["C", "B", "a"]
    assert sorted(oracle.asked) == ["b", "c"]
    assert shout(["a"], live=True).values == shout(["a"]).values == ["A"]


def test_another_prompt_or_type_asks_again(oracle, shout):
    assert [shout([1]).values, shout([1], type=int).values, shout([1], prompt="Other").values] == [
        ["1"],
        [1],
        ["1"],
    ]
    assert len(oracle.asked) == 3


def test_calls_that_compare_models_each_keep_their_own_answers(oracle, shout, tape, forget, monkeypatch):
    def compare(**options):
        return [
            shout(["a"], model=model, **options).values for model in (None, "openai-chat:x", "openai-chat:y")
        ]

    monkeypatch.setenv("KAJI_MODEL", MODEL)
    oracle.reply = lambda item: str(len(oracle.asked))
    assert compare(tape=tape) == compare() == [["1"], ["2"], ["3"]]
    forget()
    monkeypatch.setenv("KAJI_MODEL", "openai-chat:y")
    assert compare(tape=tape) == [["1"], ["2"], ["3"]]


def test_a_call_that_names_another_model_gets_its_answers(oracle, shout, tape, forget):
    oracle.reply = lambda item: str(len(oracle.asked))
    for _ in range(2):
        for number, model in enumerate([MODEL, "openai-chat:big"], 1):
            forget()
            assert shout(["a"], model=model, tape=tape).values == [str(number)]


def test_a_default_counts_only_once_it_changes_within_a_process(oracle, shout, tape, forget, monkeypatch):
    def under(model):
        monkeypatch.setenv("KAJI_MODEL", model)
        return shout(["a"], model=None, tape=tape).values[0]

    oracle.reply = lambda item: str(len(oracle.asked))
    assert under("openai-chat:x") == "1"
    forget()
    assert under("anthropic:a-colleagues") == "1"
    for _ in range(2):
        forget()
        assert [under(f"openai-chat:{name}") for name in "xyx"] == ["1", "2", "1"]


def test_the_settings_of_a_call_count_if_they_change_an_answer(oracle, shout, tape, forget):
    oracle.reply = lambda item: str(len(oracle.asked))
    calls = [
        {"temperature": 0},
        {"temperature": 1},
        {"effort": "high"},
        {},
        {"temperature": 0.0, "retries": 1},
    ]
    for _ in range(2):
        assert [shout(["a"], tape=tape, **settings).values[0] for settings in calls] == list("12341")
        forget()


def test_an_entry_that_does_not_say_its_settings_matches_any(oracle, shout, tape, forget):
    shout(["a"], tape=tape, temperature=1)
    tape.write_text(json.dumps({k: v for k, v in json.loads(tape.read_text()).items() if k != "settings"}))
    forget()
    assert shout(["a"], tape=tape, temperature=1).values == ["A"] and oracle.asked == ["a"]


def test_replay_only_binds_a_script(oracle, shout, tape, forget, monkeypatch):
    oracle.reply = lambda item: Status(400, "Not that") if item == "bad" else item.upper()
    shout(["a", "bad"], tape=tape)
    forget()
    monkeypatch.setenv("KAJI_REPLAY", "only")
    replayed = shout(["a", "bad"], tape=tape)
    assert replayed.values == ["A", None] and "Not that" in str(replayed.errors[1])
    for options, said in [
        ({}, "no record of 1 of"),
        ({"tape": tape}, "no record"),
        ({"live": True}, "Remove"),
    ]:
        with pytest.raises(kaji_nb.KajiError, match=said):
            shout(["a", "new"], **options)
    monkeypatch.setenv("KAJI_REPLAY", "olny")
    with pytest.raises(kaji_nb.KajiError, match="auto, only or off"):
        shout(["new"])
    assert len(oracle.asked) == 2


def interrupt_when(*conditions):
    def wait():
        for condition in conditions:
            until(condition)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=wait).start()


@pytest.fixture
def stopping(monkeypatch):
    """Is set once a run has stopped starting items."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread can be interrupted")
    stopping, close = threading.Event(), Throttle.close
    monkeypatch.setattr(Throttle, "close", lambda self: (close(self), stopping.set()))
    monkeypatch.setattr("kaji_nb.batch.asking.GRACE", 600)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield stopping
    signal.signal(signal.SIGINT, previous)


def test_an_interrupt_starts_nothing_new_and_keeps_what_is_under_way(oracle, shout, stopping):
    oracle.reply = Held
    interrupt_when(lambda: len(oracle.held) == 4)
    threading.Thread(target=lambda: stopping.wait(60) and oracle.gate.open()).start()
    with pytest.raises(KeyboardInterrupt):
        shout(range(8), concurrency=4)
    assert len(oracle.asked) == 4
    assert shout(range(8)).values == list("01234567") and len(oracle.asked) == 8


def test_a_second_interrupt_does_not_wait(oracle, shout, stopping):
    oracle.reply = Held
    interrupt_when(lambda: oracle.held, stopping.is_set)
    with pytest.raises(KeyboardInterrupt):
        shout(["a"])
    assert oracle.gate.disconnected.wait(30)


def test_a_fatal_error_keeps_what_is_under_way(oracle, shout, stopping):
    oracle.reply = lambda item: Status(401) if len(oracle.asked) == 2 else Held(item)
    threading.Thread(target=lambda: stopping.wait(60) and oracle.gate.open()).start()
    with pytest.raises(kaji_nb.KajiError, match="refused the key"):
        shout(["a", "b"])
    assert shout(["a", "b"]).values == ["a", "b"] and len(oracle.asked) == 3


def test_a_crash_loses_no_finished_item(oracle, shout, tape):
    with start_and_hold(oracle, f"call(tape={str(tape)!r})") as process:
        process.kill()
    assert shout(range(30), tape=tape).values == list(map(str, range(30)))
    assert sorted(map(int, oracle.asked)) == list(range(20, 30))


def test_a_tape_replays_with_no_key_and_holds_no_item(oracle, shout, tape, forget, monkeypatch):
    oracle.reply = lambda item: typed(len(item))
    doubled = Annotated[int, AfterValidator(lambda n: 2 * n)]
    assert shout(["private"], type=doubled, tape=tape).values == [14]
    written = tape.read_text()
    forget()
    for name in oracle.env:
        monkeypatch.delenv(name)
    replayed = shout(["private"], type=doubled, tape=tape)
    assert (replayed.values, replayed.cost) == ([14], 0)
    assert "private" not in written and tape.read_text() == written


def test_a_new_tape_gets_what_was_only_in_memory(oracle, shout, tape, forget):
    shout(["a"])
    shout(["a", "b"], tape=tape)
    forget()
    assert shout(["a", "b"], tape=tape).values == ["A", "B"]
    assert oracle.asked == ["a", "b"]


def test_an_answer_that_no_longer_passes_is_asked_again(oracle, shout):
    def odd(number):
        assert number % 2
        return number

    shout([1, 2], type=int)
    oracle.reply = lambda item: "5"
    assert shout([1, 2], type=Annotated[int, AfterValidator(odd)]).values == [1, 5]


def test_a_torn_or_resaved_tape_costs_only_the_torn_line(oracle, shout, tape, forget):
    shout(["a", "b", "c"], tape=tape, concurrency=1)
    tape.write_bytes(b"\xef\xbb\xbf" + tape.read_bytes().replace(b"\n", b"\r\n\r\n")[:-20])
    for _ in range(2):
        forget()
        with pytest.warns(UserWarning, match="cut off"):
            assert shout(["a", "b", "c", "d"], tape=tape, concurrency=1).values == list("ABCD")
    assert oracle.asked == list("abccd")


def test_a_tape_that_was_saved_as_utf16_goes_on_in_it(oracle, shout, tape, forget):
    shout(["a"], tape=tape)
    tape.write_text(tape.read_text("utf-8"), "utf-16")
    for _ in range(2):
        forget()
        assert shout(["a", "b", "c", "d"], tape=tape, concurrency=1).values == list("ABCD")
    assert oracle.asked == list("abcd")


def test_a_damaged_entry_is_left_out(oracle, shout, tape, forget):
    shout(["a"], tape=tape)
    tape.write_text(json.dumps(json.loads(tape.read_text()) | {"answers": {"m": [[1, 2]]}}))
    forget()
    with pytest.warns(UserWarning, match="damaged"):
        assert shout(["a"], tape=tape).values == ["A"]


def test_a_bad_tape_is_refused_before_anything_is_sent(oracle, shout, tape):
    with pytest.raises(kaji_nb.KajiError, match="cannot be written"):
        shout(["a"], tape=tape / "no" / "folder.jsonl")
    for content, said in [
        ('{"my": "data"}\n', "something other"),
        ('{"format":"kaji-nb/map","version":2}', "Upgrade"),
    ]:
        tape.write_text(content)
        with pytest.raises(kaji_nb.KajiError, match=said):
            shout(["a"], tape=tape)
        assert tape.read_text() == content
    assert not oracle.asked


def test_the_disk_is_not_synced_for_each_item(shout, tape, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)
    shout(range(60), tape=tape)
    assert 2 <= len(syncs) < 30


@pytest.mark.filterwarnings("ignore:.*cut off")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
@pytest.mark.parametrize(
    "tail", ["\0" * 4096, "\0" * 99_999 + "}", "garbage", "{broken}\n\n", '{"format":"ka']
)
def test_a_tail_that_was_tolerated_stays_so(oracle, shout, tape, forget, tail, encoding):
    shout(["a"], tape=tape)
    tape.write_text("\ufeff" + tape.read_text() + tail, encoding)
    for items in ("ab", "abc", "abc"):
        forget()
        assert shout(list(items), tape=tape).values == list(items.upper())
    assert oracle.asked == list("abc")


@pytest.mark.filterwarnings("ignore:.*cut off")
@pytest.mark.parametrize("content", [b"\0" * 4096, b"\xff\xfe", b"\xef\xbb\xbf"])
def test_a_tape_that_holds_nothing_yet(oracle, shout, tape, forget, content):
    tape.write_bytes(content)
    for _ in range(2):
        forget()
        assert shout(["a"], tape=tape).values == ["A"] and oracle.asked == ["a"]


def test_a_call_parses_only_its_own_lines_and_the_new_ones(oracle, shout, tape, forget, monkeypatch):
    shout(range(50), tape=tape)
    forget()
    shout(["new"], tape=tape)
    parsed, parse = [], jsonl._parsed
    monkeypatch.setattr(jsonl, "_parsed", lambda line: parsed.append(line) or parse(line))
    assert shout([7], tape=tape).values == ["7"]
    assert len(parsed) == 2 and len(oracle.asked) == 51


def test_a_tape_that_is_edited_between_calls_is_read_anew(oracle, shout, tape):
    oracle.reply = lambda item: f"{item}é"
    shout(["a", "b"], tape=tape, concurrency=1)
    shout(["a", "b"], tape=tape)
    tape.write_text(tape.read_text("utf-8").replace("aé", "mended").replace("bé", "too"), "utf-8")
    assert shout(["a", "b"], tape=tape).values == ["mended", "too"]
