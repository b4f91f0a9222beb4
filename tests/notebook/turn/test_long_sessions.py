import re

import pytest

from kaji_nb.events.extensions import ResponseEnded, Usage
from kaji_nb.transcript.text import context_size
from tests.support.book import python
from tests.support.vendor import Call, Thinking

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
TRIMMED = "Older results are now stubs"


def fill(book, turns=4, options="", clicks=(), lead=()):
    """Each prints 18,000 characters with a number in their middle, and shows a picture."""
    for n in range(turns):
        code = f"print('row\\n' * 2250, {n} * 1111 + 70707, 'row\\n' * 2250)"
        code += f"\ndisplay({{'image/png': '{PNG}'}}, raw=True)"
        line = f"%kaji --allow run_python {options} Look at part {n}."
        book.model.answer(*lead, python(code))
        book.add(line, f"Seen {n}.", clicks=clicks[n : n + 1])
        assert book.last.status == "ok", book.last.error


def test_old_results_become_stubs_that_can_be_read_again_and_replay(book):
    fill(book)
    assert book.sent.count(PNG) > 4 and "70707 row" in book.sent
    book.add("%kaji --dry-run What was in part 0?")
    assert "read_result(3)" in book.last.text
    book.delete(book.cells[-1])
    page = book.add("%kaji What was in part 0?", Call("read_result", {"number": 1}), "70707 and 71818.")
    before, after = (str(request["messages"]) for request in book.model.requests[-2:])
    assert re.findall(r"characters, 1 picture: read_result\((\d)\)", before) == ["1", "2", "3"]
    assert all(
        f"part {n}." in before and f"Seen {n}." in before and f"{n} * 1111" in before for n in range(4)
    )
    assert "70707 row" not in before and "74040 row" in before and "70707 row" in after
    assert after.count(f"base64,{PNG}") == before.count(f"base64,{PNG}") + 1 == 2
    assert TRIMMED in page.text and "Not found" not in page.text
    first = [each.outputs[0]["data"] for each in book.cells[1:]]
    book.reopen()
    book.run_all()
    assert [each.outputs[0]["data"] for each in book.cells[1:]] == first and not book.model.requests
    assert TRIMMED not in book.add("%kaji And now?", "No more.").text and "read_result(3)" in book.sent


def test_a_result_that_was_withheld_or_undone_cannot_be_read(book):
    book.add("%config Kaji.share = 'schema'")
    fill(book, 5, clicks=("reject", *["approve"] * 4))
    book.model.answer(*(Call("read_result", {"number": n}) for n in (1, 4)))
    book.add("%kaji Read them.", "Read.", clicks=("approve", "approve"))
    assert "71818 row" in book.sent and "70707 row" not in book.sent and "has the number 4" in book.sent
    for _ in range(3):
        book.add("%kaji_undo")
    book.add("%kaji Read on.", Call("read_result", {"number": 3}), "Gone.", clicks=["approve"])
    assert "has the number 3" in book.sent and "74040 row" not in book.sent


def test_thinking_stays_valid_across_a_trim(book):
    """The vendor refuses thinking whose past has changed."""
    fill(book, 5, "-m anthropic:claude-sonnet-5", lead=[Thinking("Hmm.")])
    assert TRIMMED in book.cells[-1].text
    assert book.model.requests[-1]["messages"][-2]["content"][0]["type"] == "thinking"


def test_the_footer_and_the_status_show_the_context(book):
    page = book.add("%kaji -m openai-chat:gpt-4o Hello", "Hi.")
    assert "context 100 of 128,000 tokens" in page.text
    book.reopen()
    book.run_all()
    book.add("%kaji_status")
    assert re.search(r"context +100 of 128,000 tokens", book.last.text)


def test_the_context_is_that_of_the_last_request():
    usages = [("stop", 10, 0), ("stop", 2000, 1850), ("summary", 5, 0)]
    responses = [
        ResponseEnded(stop_reason=why, usage=Usage(input=n, output=1, cache_read=c)) for why, n, c in usages
    ]
    assert context_size(responses, 0) == "2,000 tokens, 92% cached"
    assert context_size(responses, None) == ""


@pytest.fixture
def compacted(book):
    for word in ("apples", "pears", "plums"):
        book.add(f"%kaji Count the {word}.", "Counted.")
    return book.add("%kaji_compact", "Two fruits were counted.")


def test_compact_summarises_now_and_replays(book, compacted):
    assert "apples" in book.sent and "plums" not in book.sent
    first = compacted.text
    assert "2 turns" in first and "Two fruits" in first
    book.add("%kaji_status")
    assert "3 turns" in book.last.text and "400 in" in book.last.text
    for restart in (book.reopen, book.model.requests.clear):
        restart()
        book.run_all()
        assert compacted.text == first and not book.model.requests
        book.add("%kaji --live What next?", "Nothing.")
        assert "Two fruits" in book.sent and "plums" in book.sent and "apples" not in book.sent
        book.cells[-1].source = "%kaji What next?"


@pytest.mark.parametrize(
    "change", ["%kaji Count the figs.", "%config Kaji.share = 'none'\n%kaji Count the apples."]
)
def test_a_summary_is_not_replayed_where_it_no_longer_holds(book, compacted, change):
    book.cells[1].source = change
    book.reopen()
    for _ in range(1 + ("figs" in change)):
        book.model.answer("Counted.")
    book.run_all()
    book.add("%kaji What next?")
    assert "Not summarised" in compacted.text and "Two fruits" not in book.sent and "pears" in book.sent


def test_compact_with_nothing_to_do_or_no_record(book):
    book.add("%kaji Hello", "Hi.")
    assert "no older turns" in book.add("%kaji_compact").text
    book.add("%config Kaji.replay = 'only'\n%kaji_compact")
    assert "no record" in book.last.error and len(book.model.requests) == 1


def test_the_card_and_the_log_say_when_a_small_model_loses_turns(book):
    book.add("""
from dataclasses import replace
from kaji_nb.testing import ScriptedProvider
import kaji_nb
tiny = ScriptedProvider(lambda request: "word " * 500)
tiny.info = replace(tiny.info, small=True)
%config Kaji.model = tiny
%config Kaji.share = 'none'
""")
    pages = [book.add(f"%kaji Talk {n}.") for n in range(4)]
    assert ["not sent the oldest 1 turn," in page.text for page in pages] == [False, False, False, True]
    assert "Talk 0" not in book.kernel.value("str(tiny.requests[-1].messages)")
    assert book.kernel.value("[e.turns for e in kaji_nb.session().events if 'dropped' in e.type]") == [1]
    book.add("%kaji_compact")
    assert "too small" in book.last.error


def test_a_compacted_session_is_saved_loaded_forked_and_undone(book, compacted):
    for line in ("save s.jsonl", "save s.html", "load s.jsonl -s loaded", "fork other", "replay", "history"):
        book.add(f"%kaji_{line}")
        assert book.last.status == "ok", book.last.error
    for name in ("loaded", "other"):
        book.add(f"%kaji -s {name} What next?", "Nothing.")
        assert "plums" in book.sent and ("apples" in book.sent or "Two fruits" in book.sent)
    book.add("%kaji_undo")
    book.add("%kaji_undo")
    book.add("%kaji What next?", "Nothing.")
    assert "apples" in book.sent and "Two fruits" not in book.sent and "pears" not in book.sent
