"""`version_1/` is as the first release wrote it, with scripted answers. Its files never change."""

import hashlib
import json
import shutil
from pathlib import Path

import nbformat
import pytest

import kaji_nb
from kaji_nb.cli import main
from tests.support.book import Page

FILES = Path(__file__).with_name("version_1")
KEY = "1" * 64
"""It signed the records."""
ANSWERS = ["It is 7.50 €.", "Doubled.", "Done."]


@pytest.mark.filterwarnings("ignore:.*It holds the sessions")
@pytest.mark.parametrize("name", ["notebook.ipynb", "tape.jsonl", "session.jsonl"])
def test_it_opens_whole(name):
    session = kaji_nb.load(FILES / name)
    assert [turn.value for turn in session.turns] == ANSWERS
    assert session.usage.input == 1000
    calls = session.to_frame("tool_calls")
    assert list(calls.status) == ["completed", "completed", "rejected", "failed", *["completed"] * 3]
    assert repr(calls.arguments[4]) == "{'by': {'year': 1.0, 'mass': -1}}"
    [picture] = [event.data for event in session.events if "image/png" in getattr(event, "data", ())]
    assert picture["image/png"].startswith("iVBORw0KGgo")


def test_a_session_keeps_every_field():
    _, *lines = (FILES / "session.jsonl").read_text(encoding="utf-8").splitlines()
    events = kaji_nb.load(FILES / "session.jsonl").events
    for line, event in zip(lines, events, strict=True):
        assert json.loads(line).items() <= event.to_json().items()


def holds(new, old):
    """Whether JSON `new` has all of `old`. It may have more fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_export_of_a_session_keeps_every_field(capsys):
    assert main(["replay", str(FILES / "session.jsonl"), "--format", "json"]) == 0
    exported = json.loads((FILES / "transcript.json").read_text(encoding="utf-8"))
    assert (exported["format"], len(exported["turns"])) == ("kaji-nb/transcript", 3)
    assert holds(json.loads(capsys.readouterr().out), exported)


@pytest.fixture
def pages(book):
    shutil.copytree(FILES, book.folder, dirs_exist_ok=True)
    (book.folder / "me").mkdir(exist_ok=True)
    (book.folder / "me" / "signing-key").write_text(KEY)
    book.restart()
    book.kernel.run("%env KAJI_REPLAY=only")
    return [Page(cell.source, cell.id) for cell in nbformat.read(FILES / "notebook.ipynb", 4).cells]


@pytest.mark.parametrize("tape", ["notebook.ipynb", "tape.jsonl", "session.jsonl --trust"])
def test_it_replays_unasked_with_no_difference_and_the_conversation_goes_on(book, pages, tape):
    pages[0].source += f"\n%kaji_tape {tape}"
    for page in pages[: -1 if "session" in tape else None]:
        cell = book.run(page, allow_stdin=False)
        assert (cell.error, "have changed" in cell.text) == ("", False)
    assert book.kernel.value("total, doubled, prices") == (7.5, 15, [4.5, 3])
    assert (book.folder / "note.txt").read_text() == "Noted.\n"
    book.add("%env KAJI_REPLAY=auto\n%kaji -m anthropic:scripted And then?", "More.")
    sent = json.dumps(book.model.requests, ensure_ascii=False)
    assert all(words in sent for words in (*ANSWERS, "total * 2", "Keep them.", "in euros"))


def test_the_cache_fills_a_gap(book, pages):
    name = hashlib.sha256(json.dumps(str(book.path.resolve())).encode()).hexdigest()[:32]
    (folder := book.folder / "me" / "records" / name).mkdir(parents=True)
    shutil.copy(FILES / "cached.json", folder)
    book.cells = [pages[0], pages[-1]]
    assert book.run_all()[0].error == ""
    assert book.kernel.value("primes") == [2, 3]


def test_a_ledger_still_knows_its_outcomes(tmp_path):
    @kaji_nb.tool(risk="read")
    def book_boat(days: int):
        return "booked again"

    def execute(key, days):
        return kaji_nb.execute(book_boat, {"days": days}, principal="base", key=key, ledger=ledger)

    ledger = kaji_nb.SQLiteLedger(shutil.copy(FILES / "ledger.db", tmp_path))
    short, long = execute("short", 2), execute("long", 9)
    assert (short.repeated, short.result) == (True, {"booked": 2})
    assert long.repeated and "Too long" in str(long.error)
