"""Tapes, saved sessions and forks."""

import json

import pytest

import kaji_nb
from tests.support.book import Page, python

TAPE = "%load_ext kaji_nb\n%kaji_tape tape.jsonl"


def test_a_jsonl_tape_records_and_replays_without_the_notebook(book):
    book.kernel.run(TAPE)
    for answer in ("Old.", "New."):
        book.model.answer(python("x = 1"))
        book.run(Page("%%kaji --allow write\ngo", "cell"), answer)
    turns = kaji_nb.load(book.folder / "tape.jsonl").to_frame()
    assert list(turns.text) == ["Old.", "New."] and list(turns.withdrawn.fillna("")) == ["rerun", ""]
    book.restart()
    book.kernel.run(TAPE)
    assert "New." in book.kernel.run("%%kaji\ngo", allow_stdin=False).text
    assert book.kernel.value("x") == 1
    assert len((book.folder / "tape.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize("where", ["missing/tape.jsonl", "full.jsonl"])
def test_a_tape_that_cannot_be_written_warns_and_the_turn_is_kept(book, where):
    book.kernel.run(f"%kaji_tape {where}")
    (book.folder / "full.jsonl").symlink_to("/dev/full")
    page = book.add("%%kaji\nhello", "Kept.")
    assert book.last.status == "ok"
    assert "cannot be written" in book.last.text and "Kept." in book.last.text
    (book.folder / "full.jsonl").unlink()
    (book.folder / "missing").mkdir()
    book.kernel.run(f"%kaji_tape {where}")
    assert "Replayed" in book.run(page).text
    assert "Kept." in (book.folder / where).read_text()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"name": "a row of data"}\n', "something other than"),
        ('{"format":"kaji-nb/turn","version":9}\n', "kaji-nb/turn version 9"),
    ],
)
def test_other_files_are_never_appended_to(book, content, said):
    (book.folder / "tape.jsonl").write_text(content)
    assert said in book.kernel.run(TAPE).error


def test_a_saved_session_round_trips_resumes_and_serves_as_a_tape(book):
    book.add("%%kaji --allow write\nremember 7", python("print('é\\u2028')"), "Seven.")
    book.kernel.run("%kaji_save 'my chat.jsonl'")
    live = book.kernel.value("[event.to_json() for event in __import__('kaji_nb').session().events]")
    assert [event.to_json() for event in kaji_nb.load(book.folder / "my chat.jsonl").events] == live

    book.restart()
    book.kernel.run("%load_ext kaji_nb")
    assert "Loaded 1 turn " in book.kernel.run("%kaji_load 'my chat.jsonl'").text
    assert "Loaded 0 turns" in book.kernel.run("%kaji_load 'my chat.jsonl'").text
    book.add("%%kaji\nwhich number?", "7")
    assert book.sent.count("Seven.") == 1

    book.restart("colleague")
    book.kernel.run("%load_ext kaji_nb\n%kaji_tape 'my chat.jsonl' --trust")
    assert "Replayed" in book.kernel.run("%kaji remember 7").text


def test_loading_a_notebook_runs_nothing(book):
    book.add("%%kaji --allow write\ngo", python("x = 1\nprint('printed')"), "Done.")
    book.reopen()
    cell = book.kernel.run("%load_ext kaji_nb\n%kaji_load book.ipynb -s old")
    assert "printed\n" in cell.text
    assert book.kernel.value("'x' in dir()") is False
    book.add("%%kaji -s old\nagain", "Fine.")
    assert "Done." in book.sent


def test_exports_and_their_errors(book):
    assert "no turns" in book.kernel.run("%kaji_save a.py").error
    book.add("%%kaji --allow write\ngo", python("broken("), python("works = 1"), "Done.")
    for name in ("a.py", "a.md", "a.html", "a.json"):
        assert f" to {name}." in book.kernel.run(f"%kaji_save {name}").text
    script = (book.folder / "a.py").read_text()
    assert "works = 1" in script and "broken" not in script
    assert json.loads((book.folder / "a.json").read_text())["turns"][0]["text"] == "Done."
    assert ".jsonl" in book.kernel.run("%kaji_save book.ipynb").error
    assert "cannot be written" in book.kernel.run("%kaji_save nowhere/a.md").error
    assert "in quotes" in book.kernel.run("%kaji_save my chat.md").error


def test_a_fork_branches_from_any_turn(book):
    for word in ("red", "green", "blue"):
        book.add(f"%%kaji\n{word}", word.upper())
    fork = book.add("%kaji_fork 2 other")
    book.add("%%kaji -s other\nyellow", "YELLOW")
    assert "GREEN" in book.sent and "BLUE" not in book.sent
    book.add("%%kaji\nblack", "BLACK")
    assert "BLUE" in book.sent and "YELLOW" not in book.sent
    assert "already" in book.run(Page("%kaji_fork other")).error
    assert "from 1 to 4" in book.run(Page("%kaji_fork 9")).error
    assert "fork1" in book.run(Page("%kaji_fork")).text
    assert book.run(fork).status == "ok"
    book.reopen()
    texts = [cell.text for cell in book.run_all()]
    assert sum("Replayed" in text for text in texts) == 5
    assert not any("have changed" in text for text in texts)


def test_a_record_that_was_approved_on_a_tape_stays_signed(book):
    book.cells[0].source = TAPE
    book.run(book.cells[0])
    page = book.add("%%kaji --allow write\ngo", python("x = 1"), "Done.")
    for clicks in (["approve"], []):
        book.restart("colleague")
        book.run(book.cells[0])
        assert "Replayed" in book.run(page, clicks=clicks).text


def test_each_session_of_a_notebook_can_be_loaded(book):
    book.add("%kaji one", "Main.")
    book.add("%kaji -s other two", "Aside.")
    book.reopen()
    assert "Aside." in book.kernel.run("%load_ext kaji_nb\n%kaji_load book.ipynb -s other").text
    said = book.kernel.run("%kaji_load book.ipynb").text
    assert "Main." in said and "use -s" in said and "LogWarning" not in said


def test_an_answer_asked_anew_replaces_the_old_one_on_a_tape_whatever_the_cells_id(book):
    for id, answer in (("first", "Old."), ("second", "Newer."), ("second", "Newest.")):
        book.kernel.run(TAPE)
        book.run(Page("%kaji --live hello", id), answer)
        book.restart()
    assert "Newest." in book.kernel.run(f"{TAPE}\n%kaji hello").text


def test_a_cell_that_asks_the_same_leaves_anothers_record_on_the_tape(book):
    book.cells[0].source = TAPE
    book.run(book.cells[0])
    book.add("%kaji hello", "First.")
    book.reopen()
    book.run(book.cells[0])
    book.add("%kaji --live hello", "Second.").source = "%kaji hello"
    for _ in range(2):
        first, second = book.run_all()
        assert "First." in first.text and "Second." in second.text
        book.reopen()


def test_a_replayed_session_serves_as_a_tape_too(book):
    book.add("%kaji one", "One.")
    book.add("%kaji --allow write two", python("x = 1"), "Two.")
    book.reopen()
    book.run_all()
    book.kernel.run("%kaji_save tape.jsonl")
    book.restart()
    book.kernel.run(TAPE)
    book.run(book.cells[1])
    assert "have changed" not in book.run(book.cells[2], clicks=["approve"]).text
    assert [turn.text for turn in kaji_nb.load(book.folder / "tape.jsonl").turns] == ["One.", "Two."]
