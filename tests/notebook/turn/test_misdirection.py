"""If it is unclear where the user wants their data to go, nothing is sent."""

import pytest

from kaji_nb import KajiError
from kaji_nb.notebook.config.lines import parse_command, parse_turn
from tests.support.vendor import Call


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
        ("Should I run python -m pip? -m ollama:qwen3", None),
        ("Summarise pay with -m local, please", None),
        ("Summarise pay —model ollama:qwen3", None),
        ("Summarise pay --share schema", None),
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
        ('Explain git commit -m "local changes"', None),
        ("", "What does --dry-run do in rsync?"),
        ("", "Explain:\n```sh\nrsync a b --dry-run\n```"),
    ],
)
def test_talk_of_options_is_a_prompt(line, body):
    assert parse_turn(line, body)[0] == {}


@pytest.mark.parametrize("option", ["--dry-run", "-m ollama:qwen3"])
def test_nor_does_one_behind_the_hint_of_a_fix_pass_for_text(option):
    with pytest.raises(KajiError, match="Nothing was sent"):
        parse_command("kaji_fix", f"use pandas {option}")
    assert parse_command("kaji_fix", f"-- use pandas {option}") == ({}, [f"use pandas {option}"])


def test_a_mistyped_model_stops_a_map_too(book):
    book.add("%config Kaji.modle = 'ollama:qwen3'")
    book.add("import kaji_nb\nkaji_nb.map(['Alice'], 'Judge.')")
    book.kernel.run("%config Kaji.model = 'openai-chat:other'")
    assert "Nothing was sent" in book.last.error and not book.model.requests


@pytest.mark.parametrize(
    ("attempt", "cure"),
    [
        ("%config kaji.share = 'schema'", "%config Kaji.share = 'schema'"),
        ("%config Kaji.shaer = 'schema'", "%config Kaji.share = 'all'"),
        ("%config Kaji.share = schema", "%config Kaji.share = 'none'"),
        ("%config Kaji.share = 'shema'", "%config Kaji.share = 'schema'"),
        ("%config share = 'schema'", "%config Kaji.share = 'schema'"),
        ("%config Kaji.share 'schema'", "%config Kaji.share = 'schema'"),
        ("import kaji_nb\nkaji_nb.share = 'schema'", "%config Kaji.share = 'schema'"),
        ("level = 'shema'\n%config Kaji.share = level", "%config Kaji.share = 'schema'"),
        ("get_ipython().config.Kaji.share = 'none'", "%config Kaji.share = 'none'"),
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


@pytest.mark.parametrize(
    "source",
    [
        "import os\nos.environ['KAJI_BUDGET'] = ''",
        "level, cap = 'schema', None\n%config Kaji.share = '{level}'\n%config Kaji.budget = $cap",
        "%config Kaji.share  # What is it?",
        "%%writefile notes.txt\n%config Kaji.share = schema",
    ],
)
def test_what_is_no_mistake_stops_nothing(book, source):
    book.add(source)
    book.add("%kaji Hello.", "Hi.")
    book.kernel.run("%config Kaji.share = 'all'\n%config Kaji.budget = None")
    assert book.last.status == "ok", book.last.error


def test_a_setting_from_a_variable_that_is_gone_is_no_typo(book):
    book.add("level = 'schema'\n%config Kaji.share = level\ndel level")
    book.add("%kaji Hello.", "Hi.")
    assert book.last.status == "ok", book.last.error


def test_a_variables_quotes_and_case_do_not_count(book):
    book.add('%env KAJI_ALLOW="run_python"\n%env KAJI_SHARE=None\n%kaji_status')
    assert "read tools, run_python\n" in book.last.text and "none\n" in book.last.text.split("shares")[1]


@pytest.mark.parametrize(
    ("session", "click"), [("default", "approve"), ("default", "reject"), ("mine", None)]
)
def test_the_cell_of_a_turn_that_stays_here_is_neither_listed_nor_read(book, session, click):
    book.add("import os\nos.environ['OLLAMA_HOST'] = os.environ['OPENAI_BASE_URL']")
    book.add(f"%kaji -s {session} -m ollama:qwen3 Is Ann ill?", "She has gout.")
    book.save()
    book.add(
        "%kaji Read it all.", Call("read_cells", {"cells": []}), "Read.", clicks=[click] if click else []
    )
    assert ("Ann ill" in book.sent) == ("gout" in book.sent) == (click == "approve")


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
