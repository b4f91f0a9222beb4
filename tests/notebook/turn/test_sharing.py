"""What leaves the kernel. The canary is a value that the model must not see."""

import json

import pytest

from tests.support.book import Page, python

CANARY = "canary" + "7731"
DATA = f"import pandas as pd\npatients = pd.DataFrame({{'surname': [{CANARY!r}], 'age': [40]}})\npatients"
LEAKS = ["patients", "int(patients.surname[0])", "patients.plot.bar(x='surname');"]


def everything_sent(book):
    return json.dumps(book.model.requests)


@pytest.mark.parametrize("share", ["schema", "none"])
def test_headless_nothing_but_the_schema_leaves(book, share):
    book.add(f"%config Kaji.share = {share!r}")
    book.add(DATA)
    book.add(f"raise ValueError({CANARY!r})")
    cell = book.run(
        Page("%%kaji --allow write\nsee `patients`"), *map(python, LEAKS), "Blind.", allow_stdin=False
    )
    assert cell.status == "ok"
    assert cell.text.count("not sent to the model") == 3 and CANARY in cell.text
    assert ("surname" in str(book.model.requests[0])) == (share == "schema")
    assert "not sent" in book.run(Page("%kaji -v patients and now"), "Still.", allow_stdin=False).text
    assert "Nothing was sent" in book.run(Page("%kaji_fix"), allow_stdin=False).error
    assert CANARY not in everything_sent(book) and "image" not in everything_sent(book).replace(
        "at an image", ""
    )


def test_each_result_waits_until_it_is_released_and_replay_keeps_to_that(book):
    book.add("%config Kaji.share = 'schema'")
    data = book.add(DATA)
    calls = [python("patients.surname[0]"), python("int(patients.age[0] + 2)")]
    book.add("%%kaji --allow write\nlook", *calls, "42.", clicks=["reject", "approve"])
    for _ in range(2):
        book.run(Page("%%kaji --live\nand?"), "Nothing.")
        results = [m["content"] for m in book.model.requests[-1]["messages"] if m["role"] == "tool"]
        assert "has not released" in results[0] and results[1] == "42"
        assert CANARY not in everything_sent(book)
        book.reopen()
        book.run_all()
    data.source = DATA.replace("40", "7729")
    book.reopen()
    book.run_all()
    book.run(Page("%%kaji --live\nand?"), "Nothing.")
    assert "7731" not in everything_sent(book)


def test_turns_from_before_the_setting_stay_in_when_replayed_or_loaded(book):
    book.add(DATA)
    book.add("%%kaji --allow write\nsee `patients`", python("patients"), "Seen.")
    assert CANARY in book.sent
    book.kernel.run("%kaji_save old.jsonl")
    book.cells[0].source += "\n%config Kaji.share = 'schema'"
    book.reopen()
    book.run_all()
    book.add("%kaji_load old.jsonl -s loaded")
    for session in ("default", "loaded"):
        book.add(f"%%kaji -s {session}\nand?", "Nothing.")
        assert book.sent.count("Seen.") == 1
    assert CANARY not in everything_sent(book)


@pytest.mark.parametrize("spec", ["openai-chat:m", "openai:m", "anthropic:m"])
def test_a_dry_run_shows_the_very_request_and_changes_nothing(book, spec):
    book.add(f"%%kaji -m {spec}\nfirst", "One.")
    book.add(DATA)
    line = f"%%kaji -m {spec} -v patients --type int"
    shown = book.run(Page(f"{line} --dry-run\nhow old?")).text
    assert len(book.model.requests) == 1 and book.model.key not in shown
    book.add(f"{line}\nhow old?", "40")
    assert json.loads(shown.partition("\n")[2]) == book.model.requests[-1]


def test_the_card_says_what_was_sent_and_the_history_shows_all_of_it(book):
    book.add(DATA)
    book.add("%%kaji\nsee `patients`", "Seen.")
    assert "Context sent" in book.last.html and CANARY not in book.last.html
    assert CANARY not in book.kernel.run("%kaji_history").html
    assert CANARY in book.kernel.run("%kaji_history --context").html


def test_a_long_session_is_summarised_with_a_marker_and_replays(book):
    book.add("%config Kaji.limits = {'history_characters': 4000}\nrevenue = [1]")
    cards = []
    while not any("summarised" in card for card in cards):
        assert len(cards) < 10
        book.add(f"%%kaji\nturn {len(cards)}", *["word " * 150] * 4)
        cards.append(book.last.text)
    book.add("%%kaji\nlast")
    assert "<earlier_turns>" in book.sent and "turn 0" not in book.sent
    assert "revenue" in book.model.requests[-1]["messages"][-1]["content"]
    book.reopen()
    assert sum("summarised" in cell.text for cell in book.run_all()) >= 1
    assert not book.model.requests


def test_a_release_does_not_carry_over_to_a_new_warning_or_a_new_plot(book):
    data = book.add("%config Kaji.share = 'schema'\nimport warnings, matplotlib.pyplot as p\nname = 'a'")
    calls = python("warnings.warn(name)"), python("p.title(name);")
    book.add("%%kaji --allow write\nlook", *calls, "Seen.", clicks=["approve", "approve"])
    assert "base64" in book.sent
    data.source = data.source.replace("'a'", repr(CANARY))
    book.reopen()
    book.run_all()
    book.add("%%kaji\nand?", "Nothing.")
    assert CANARY not in book.sent and "base64" not in book.sent


def test_a_cell_that_runs_again_does_not_pass_on_the_columns_that_it_made(book):
    book.add("%config Kaji.share = 'schema'")
    book.add(DATA)
    call = python("patients[patients.surname[0]] = 1")
    page = book.add("%%kaji --live --allow write\nflag them", call, "Done.", clicks=["reject"])
    book.add("patients = patients[['age']]")
    book.run(page, "Again.")
    assert "has run before" in book.sent and CANARY not in book.sent
