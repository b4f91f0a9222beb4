import json
import os
import signal
import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator

import kaji_nb
from tests.batch.oracle import MODEL, Held, Status, typed
from tests.support.waiting import until

SCRIPT = f"""
import kaji_nb, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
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


def test_a_tape_replays_for_another_model_and_says_so(oracle, shout, tape, forget):
    shout(["a"], tape=tape)
    written = tape.read_text()
    forget()
    with pytest.warns(UserWarning, match=f"Answers of {MODEL} are reused. To ask anthropic:x, pass live"):
        assert shout(["a"], model="anthropic:x", tape=tape).values == ["A"]
    assert tape.read_text() == written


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


def test_an_interrupt_loses_no_finished_item(oracle):
    with start_and_hold(oracle, "try: call()\nexcept KeyboardInterrupt: print(len(call()))") as process:
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == "30\n"
    assert sorted(map(int, oracle.asked)) == list(range(20, 30))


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
