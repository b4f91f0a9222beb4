import json
import subprocess
import sys

import pytest

from kaji_nb import Agent, KajiError
from kaji_nb.events.extensions import Notice
from kaji_nb.events.models import UserMessage
from kaji_nb.events.session import Session
from kaji_nb.formats import jsonl
from kaji_nb.importers import load as loading
from kaji_nb.importers.load import LogWarning, load
from kaji_nb.transcript.export import export
from tests.importers.kit import Log, child, loaded, sample, zipped, zstd

pytestmark = pytest.mark.filterwarnings("error::kaji_nb.importers.load.LogWarning")

TEXT = sample().data.decode()
FORMS = {
    "zstd, a frame to a line": b"".join(sample().frames),
    "zstd, one frame": zstd.compress(TEXT.encode()),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "blank lines": ("\n \n" + TEXT.replace("\n", "\n\n")).encode(),
    "a title": f"[draft] Monday's run\n\n{TEXT}".encode(),
    "a Markdown fence": f"```json\n{TEXT}```\n".encode(),
    "counts as floats and text": TEXT.replace('Tokens":5', 'Tokens":5.0')
    .replace('s":100', 's":"100"')
    .encode(),
    "no last line feed": TEXT.rstrip().encode(),
    "pretty": "\n".join(json.dumps(row, indent=2, sort_keys=True) for row in sample().rows).encode(),
    "an array": json.dumps(sample().rows).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_log_reads_like_the_clean_one(tmp_path, form):
    assert loaded(tmp_path, FORMS[form]).events == loaded(tmp_path, sample()).events


def test_a_windows_code_page_is_read_with_a_warning(tmp_path):
    with pytest.warns(LogWarning, match="Line 4 is not UTF-8"):
        assert "caf\ufffd" in loaded(tmp_path, TEXT.encode("cp1252")).turns[0].prompt


def test_a_folder_gives_its_highest_version_with_the_subagents_beside_it(tmp_path):
    folder = tmp_path / "--home-work--" / "s1"
    old = Log(0)
    for path, data in {
        folder / "session.jsonl": old.data,
        folder / "session.v4.jsonl.zstd": b"".join(sample().frames),
        folder / "session.v2.jsonl": Log(2).data,
        folder.with_name("kid") / "session.v4.jsonl": child("Help", "Helped.").data,
        folder.with_name("other") / "session.v4.jsonl": child("Help", "Elsewhere.", "s2", "other").data,
        folder.with_name("broken") / "session.v4.jsonl.zstd": b"\x28\xb5\x2f\xfd" * 50,
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    text = export(load(folder), "text")

    assert "41 rows" in text and "Helped." in text and "Elsewhere." not in text


@pytest.mark.parametrize("older", [Log(0, id="a").data, b"\x28\xb5\x2f\xfd" * 50], ids=["renamed", "damaged"])
def test_an_older_version_does_not_count_whatever_it_holds(tmp_path, older, recwarn):
    (tmp_path / "session.jsonl").write_bytes(older)
    (tmp_path / "session.v3.jsonl").write_bytes(sample(3).data)
    (tmp_path / "session.v4.jsonl").touch()

    assert len(load(tmp_path).turns) == 2 and not recwarn


@pytest.mark.parametrize("id", ["a", "s1"])
def test_a_stray_subagent_does_not_take_the_place_of_the_session(tmp_path, id, recwarn):
    logs = {"subagents/a/session.jsonl": child("?", "!", "gone", id).data, "session.jsonl": sample().data}

    assert load(zipped(tmp_path / "export", logs)).turns[-1].prompt == "Thanks"
    assert len(recwarn) == (id != "s1")


def test_one_of_several_harness_sessions_is_picked(tmp_path):
    logs = {"b/session.jsonl": sample(id="b"), "a/session.jsonl": sample(id="a"), "c": child("?", "!", "a")}
    archive = zipped(tmp_path / "all.txt", {name: log.data for name, log in logs.items()})

    with pytest.warns(LogWarning, match=r"'a', 'b'\. 'a' was loaded"):
        assert load(archive).id == "a"
    assert load(archive, "b").id == "b" and load(archive, "kid").turns[0].text == "!"


def own(*names):
    sessions = [Session(name) for name in names]
    for session in sessions:
        session.append(UserMessage(content=session.id), "t1")
    return "".join(map(jsonl.dump, sessions)).encode()


def test_one_of_several_own_sessions_is_picked(tmp_path):
    with pytest.warns(LogWarning, match="'default' was loaded"):
        assert loaded(tmp_path, own("side", "default")).turns[0].prompt == "default"
    with pytest.warns(LogWarning, match="'z' was loaded"):
        assert loaded(tmp_path, own("z", "a")).id == "z"
    assert loaded(tmp_path, own("z", "a"), session="a").id == "a"
    with pytest.raises(KajiError, match=r"no session 'b'\. Choose from 'z', 'a'"):
        loaded(tmp_path, own("z", "a"), session="b")


def test_own_formats_may_be_compressed_too(tmp_path):
    archive = zipped(tmp_path / "a.zip", {"a": zstd.compress(own("mine")), "__MACOSX/._a": b"\0"})

    assert load(archive).id == "mine"


def test_an_imported_session_survives_our_own_format(tmp_path):
    log = sample()
    log.add("session/title", {"title": "Rows"})
    log.add("odd/event", {"type": "user/message"}, ignorable=True)
    first = loaded(tmp_path, log)
    first.append(Notice(text="Added today"))

    assert loaded(tmp_path, jsonl.dump(first).encode()).events == first.events


def test_an_own_log_that_breaks_off_in_a_call_is_closed(tmp_path):
    whole = jsonl.dump(loaded(tmp_path, sample()))
    with pytest.warns(LogWarning):
        session = loaded(tmp_path, whole[: whole.index("tool.call.completed")].encode())

    assert session.turns[0].status == "interrupted" and "outcome is unknown" in export(session, "text")


def test_a_model_goes_on_from_a_log_that_broke_off(tmp_path, vendor):
    log = sample()
    log.begin("Delete it")
    log.call("c1", "bash", {"command": "rm café.csv"})
    agent = Agent("anthropic:m")
    for event in loaded(tmp_path, log).events:
        agent.session().restore(event)
    vendor.answer("I do not know.")

    turn = agent.run("Did it work?")

    assert turn.text == "I do not know." and not vendor.refusals
    assert "the outcome is unknown" in json.dumps(vendor.requests[-1])


def test_keys_in_a_log_are_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "sk-logged-1234567890")
    log = Log()
    with log.turn("Go"):
        log.tool("c1", "bash", {"command": "env"}, "ACME_API_KEY=sk-logged-1234567890")

    assert "ACME_API_KEY=[redacted]" in export(loaded(tmp_path, log), "json")


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n", b"\x89PNG\r\n\x1a\n\0", b'{"a": 1}\n', b"[]", b'{"type":"session","timestamp":"x"}'],
)
def test_a_file_that_is_no_log_names_the_formats(tmp_path, content):
    with pytest.raises(KajiError, match=r"not a log.*DeepSeek Harness.*A2A"):
        loaded(tmp_path, content)


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(KajiError, match=r"Cannot read .*gone"):
        load(tmp_path / "gone")
    with pytest.raises(KajiError, match="not a log"):
        load(tmp_path)


def test_only_a_large_log_has_a_progress_bar(tmp_path, monkeypatch, capsys):
    loaded(tmp_path, sample())
    assert not capsys.readouterr().err
    monkeypatch.setattr(loading, "_PROGRESS_FROM", 100)
    loaded(tmp_path, sample())
    assert "Loading log" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="it has no /dev/stdin")
def test_the_command_reads_a_pipe_and_writes_utf_8_whatever_the_locale():
    script = "import sys; sys.stdout.reconfigure(encoding='ascii'); from kaji_nb.cli import main; main()"
    command = [sys.executable, "-c", script, "replay", "/dev/stdin", "--format", "json"]

    done = subprocess.run(command, input=sample().data[:-20], capture_output=True, check=True)

    assert json.loads(done.stdout)["turns"][0]["prompt"] == "How many rows has café.csv?"
    assert done.stderr.startswith(b"kaji-nb: warning: ") and b"torn" in done.stderr
