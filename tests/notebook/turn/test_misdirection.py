"""If it is unclear where the user wants their data to go, nothing is sent."""

import pytest

from kaji_nb import KajiError
from kaji_nb.notebook.config.lines import parse_turn


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("", "--dry-run\nSummarise pay"),
        ("", "Summarise pay\n--dry-run\n"),
        ("", "Summarise pay --dry-run"),
        ("", "Summarise pay\n  --live --dry_run\nPlease."),
        ("Summarise pay —dry-run", None),
        ("Summarise `pay` -m ollama:qwen3", None),
        ("Summarise it --model=local please", None),
        ("", "-m ollama:qwen3\nSummarise pay"),
        ("", "Summarise pay\n--model 'ollama:qwen3'"),
        ("", "%config Kaji.share = 'schema'\nSummarise pay"),
    ],
)
def test_a_misplaced_safeguard_stops_the_turn(line, body):
    with pytest.raises(KajiError, match="Nothing was sent"):
        parse_turn(line, body)


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("Explain `pytest -m slow`", None),
        ("Explain python -m http.server and python -m a:b", None),
        ("--", "Summarise pay --dry-run"),
        ("", "What does --dry-run do in rsync?"),
        ("", "Explain:\n```sh\nrsync a b --dry-run\n```"),
    ],
)
def test_talk_of_options_is_a_prompt(line, body):
    assert parse_turn(line, body)[0] == {}


@pytest.mark.parametrize(
    ("attempt", "cure"),
    [
        ("%config kaji.share = 'schema'", "%config Kaji.share = 'schema'"),
        ("%config Kaji.shaer = 'schema'", "%config Kaji.share = 'all'"),
        ("%config Kaji.share = schema", "%config Kaji.share = 'none'"),
        ("%config Kaji.share = 'shema'", "%config Kaji.share = 'schema'"),
        ("%env KAJI_SHAR=none", "%env KAJI_SHARE=None"),
        ("%config Kaji.modle = 'ollama:qwen3'", "%config Kaji.model = 'openai-chat:other'"),
        ("%config Kaji.model = ollama:qwen3", "%config Kaji.model = 'openai-chat:other'"),
        ("%env KAJI_BUDGIT=1", "%config Kaji.budget = None"),
    ],
)
def test_a_mistyped_setting_sends_nothing_until_it_is_set(book, attempt, cure):
    book.add(attempt)
    book.add("%kaji Hello.")
    assert "Nothing was sent" in book.last.error and not book.model.requests
    book.add(cure)
    book.add("%kaji Hello.", "Hi.")
    assert book.last.status == "ok", book.last.error
    book.kernel.run("get_ipython().config.pop('kaji', None)")


def test_a_variables_quotes_and_case_do_not_count(book):
    book.add('%env KAJI_ALLOW="run_python"\n%env KAJI_SHARE=None\n%kaji_status')
    assert "read tools, run_python\n" in book.last.text and "none\n" in book.last.text.split("shares")[1]


@pytest.mark.parametrize("click", ["approve", "reject", None])
def test_turns_that_stayed_on_this_machine_leave_it_only_with_a_yes(book, click):
    (book.folder / "private.txt").write_text("tulip-canary")
    book.add("import os\nos.environ['OLLAMA_HOST'] = os.environ['OPENAI_BASE_URL']")
    book.add("%kaji -m ollama:qwen3 -f private.txt Summarise it.", "Flowers.")
    book.add("%kaji What is 2 + 2?", "4", clicks=[click] if click else [], allow_stdin=bool(click))
    assert ("tulip-canary" in book.sent) == ("Flowers." in book.sent) == (click == "approve")
    book.add("%kaji And 3 + 3?", "6", allow_stdin=bool(click))
    assert ("tulip-canary" in book.sent) == (click == "approve")
    book.add("%kaji -m ollama:qwen3 And again?", "Yes.")
    assert "tulip-canary" in book.sent
