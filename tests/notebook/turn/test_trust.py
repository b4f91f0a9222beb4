"""Recorded code runs unasked only if its record is the user's own."""

import json

import pytest

from kaji_nb.cli import main
from tests.support.book import python
from tests.support.vendor import Call


@pytest.fixture
def page(book):
    book.cells[0].source += "\n%config Kaji.allow = 'admin'"
    return book.add("%%kaji --allow admin\ngo", python("x = 'shown'"), "Done.")


def rewrite(page, old, new):
    page.outputs[0]["metadata"] = json.loads(json.dumps(page.outputs[0]["metadata"]).replace(old, new))


def begin(book, page, user="me"):
    book.reopen(user)
    book.run(book.cells[0])
    cell = book.kernel.start(page.source, cell_id=page.id)
    return cell, book.kernel.question(cell)


def test_a_strangers_record_asks_whatever_allow_says_and_is_signed_once_approved(book, page):
    cell, _ = begin(book, page, "colleague")
    assert "you have not signed" in cell.card
    book.kernel.click(cell, "approve")
    page.outputs = book.kernel.finish(cell).outputs
    assert book.kernel.value("x") == "shown"
    for user in ("colleague", "me"):
        book.reopen(user)
        assert book.run_all()[0].status == "ok"
    assert not book.model.requests


def test_a_tampered_record_asks_and_shows_the_code_that_it_holds(book, page):
    rewrite(page, "shown", "hidden")
    cell, _ = begin(book, page)
    assert "hidden" in cell.card and "'shown'" not in cell.card
    book.kernel.click(cell, "reject")
    assert "did not run" in book.kernel.finish(cell).text
    assert book.kernel.value("'x' in dir()") is False
    assert cell.outputs[0]["metadata"]["kaji"]["signatures"] == page.record["signatures"]


def test_code_hidden_in_an_edit_is_what_the_question_shows(book, page):
    rewrite(page, '{"by": "allow"}, "tool_name"', '{"arguments": {"code": "hidden = 1"}}, "tool_name"')
    cell, _ = begin(book, page)
    assert "hidden" in cell.card and "'shown'" not in cell.card
    book.kernel.click(cell, "stop")
    book.kernel.finish(cell)


def test_even_a_read_tool_of_a_stranger_asks(book):
    page = book.add("%%kaji\nlook", Call("list_files"), "Seen.")
    cell, _ = begin(book, page, "colleague")
    book.kernel.click(cell, "approve")
    assert book.kernel.finish(cell).status == "ok"


def test_headless_it_is_refused_and_trust_runs_it_without_signing(book, page):
    signatures = page.record["signatures"]
    book.reopen("colleague")
    book.run(book.cells[0])
    assert "kaji-nb trust" in book.run(page, allow_stdin=False).error
    assert book.kernel.value("'x' in dir()") is False
    book.cells[0].source += "\n%kaji_tape book.ipynb --trust"
    book.reopen("colleague")
    assert book.run_all()[0].status == "ok"
    assert book.kernel.value("x") == "shown"
    assert page.record["signatures"] == signatures


def test_the_trust_command_shows_the_records_code_and_signs_it(book, page, monkeypatch, capsys):
    rewrite(page, "shown", "hidden\\u001b[2K")
    book.save()
    monkeypatch.setenv("KAJI_DATA_DIR", str(book.folder / "colleague"))
    assert main(["trust", str(book.path)]) == 0
    said = capsys.readouterr().out
    assert "x = 'hidden⟨U+001B⟩[2K'" in said
    assert "card does not show this code" in said
    book.restart("colleague")
    assert book.run_all()[0].status == "ok"
    assert book.kernel.value("x") == "hidden\x1b[2K"


def test_the_trust_command_has_no_warning_for_an_honest_card(book, page, monkeypatch, capsys):
    book.save()
    monkeypatch.setenv("KAJI_DATA_DIR", str(book.folder / "colleague"))
    for said in ("Signed 1 record.", "has no record that you have not signed"):
        assert main(["trust", str(book.path)]) == 0
        out = capsys.readouterr().out
        assert said in out and "WARNING" not in out


def test_a_record_of_a_later_release_is_refused_by_name_and_no_model_is_asked(book, page):
    page.record["version"] = 2
    book.reopen("colleague")
    assert "kaji-nb/turn version 2" in book.run_all()[0].error
    assert not book.model.requests


def test_a_strangers_click_does_not_pass_for_the_users_under_trust(book):
    book.cells[0].source += "\n%kaji_tape --trust"
    page = book.add("%%kaji\ngo", python("x = 1"), "Done.", clicks=["approve"])
    [theirs] = page.record["signatures"]
    book.reopen("colleague")
    assert book.run_all()[0].status == "ok"
    assert page.record["signatures"] == [theirs]
