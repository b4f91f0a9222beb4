"""Answers as data and as code."""

import pytest

from tests.support.book import Page, python

INVOICE = "from pydantic import BaseModel\nclass Invoice(BaseModel):\n    total: float"


def inserted(cell):
    return [payload["text"] for payload in cell.reply["payload"] if payload["source"] == "set_next_input"]


def test_into_binds_the_answer_and_a_type_validates_it_also_on_replay(book):
    book.add(INVOICE)
    book.add("%kaji --into word say it", "Hello.")
    book.add(
        '%%kaji --into bills --type "list[Invoice]"\nlist', '[{"total": "many"}]', '{"value": [{"total": 2}]}'
    )
    assert "total: Input should be a valid number" in book.sent
    book.add("%kaji --type dict[str, Literal[1, 2]] --into counts count", '{"a": 2}')
    for _ in range(2):
        assert book.kernel.value("word, [bill.total for bill in bills], counts") == (
            "Hello.",
            [2.0],
            {"a": 2},
        )
        book.reopen()
        book.run_all()
    assert not book.model.requests


def test_when_no_answer_fits_the_variable_keeps_its_value_and_the_cell_fails(book):
    book.add("n = 1")
    book.add("%kaji --into n --type int how many", "some", "a few", "lots")
    assert "does not fit its type" in book.last.error
    book.add("%kaji --into n --max-steps 1 --allow write go", python("pass"))
    assert "`n` is unchanged" in book.last.error
    assert book.kernel.value("n") == 1


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--into 2x hi", "cannot be a variable's name"),
        ("--type Missing hi", "name 'Missing' is not defined"),
        ("--cell --type int hi", "one of the two"),
        ("-v missing hi", "missing"),
        ("-f missing.txt hi", "missing.txt"),
    ],
)
def test_mistakes_are_named_before_anything_is_sent(kernel, model, line, said):
    error = kernel.run(f"%kaji {line}").error
    assert said in error and "\n" not in error
    assert not model.requests


def test_cell_writes_code_below_and_runs_nothing_and_a_replay_inserts_nothing(book):
    book.add("%%kaji --cell\nset x", "Here:\n```python\nx = 1\n```")
    assert inserted(book.last) == ["x = 1"]
    assert "tools" not in book.model.requests[-1]
    assert book.kernel.value("'x' in dir()") is False
    book.reopen()
    [cell] = book.run_all()
    assert "Replayed" in cell.text and not inserted(cell)


def test_history_keeps_every_statement_that_ran(book):
    book.add(
        "%%kaji\ngo",
        python("rate = 0.2; 1 / 0; never = 1"),
        python("a = 1; exit(); never = 1"),
        python("b = 2"),
        "Done.",
        clicks=["approve", "approve", "edit b = 3"],
    )
    assert inserted(book.run(Page("%kaji_history --code"))) == ["rate = 0.2\n\na = 1\n\nb = 3"]


def test_fix_sends_the_error_with_its_cell_and_offers_the_correction(book):
    assert "No cell has failed" in book.run(Page("%kaji_fix")).error
    broken = book.add("total = sum([1, '2'])")
    fix = book.add("%kaji_fix", "```python\ntotal = sum([1, 2])\n```")
    assert "This cell failed" in book.sent and "unsupported operand" in book.sent
    assert inserted(book.last) == ["total = sum([1, 2])"]

    for source in (broken.source, "typo\n"):
        book.run(Page(source))
        if source != broken.source:
            book.run(Page("pass"))
        assert "Replayed" in book.run(fix).text

    book.run(Page("{}['other']"))
    assert inserted(book.run(fix, "```python\n{}.get('other')\n```")) == ["{}.get('other')"]

    broken.source = "total = sum([1, 2])"
    book.reopen()
    cell = book.run_all()[-1]
    assert "Replayed" in cell.text and "stale" not in cell.text and not inserted(cell)
