"""A magic's line, as people really type it."""

import pytest

from kaji_nb import KajiError
from kaji_nb.notebook.config.lines import parse_command, parse_turn


@pytest.mark.parametrize(
    ("line", "cell", "options"),
    [
        ("--allow a,b --allow c, d why?", None, {"allow": ["a", "b", "c", "d"]}),
        ("-v a, b, --cell", "why?", {"variables": ["a", "b"], "cell": True}),
        ("-f a,b[.csv why?", None, {"files": ["a,b[.csv"]}),
        ("--type dict[str, int] | None --into x why?", None, {"type": "dict[str, int] | None", "into": "x"}),
        ("--budget $0.50 why?", None, {"budget": 0.5}),
        ("--live # for now", "why?", {"live": True}),
        ("--live \\", "  -s a \\\r\n  --cell\r\nwhy?\r\n", {"live": True, "session": "a", "cell": True}),
    ],
)
def test_options_end_where_the_prompt_begins(line, cell, options):
    assert parse_turn(line, cell) == (options, "why?")


@pytest.mark.parametrize(
    "prompt",
    ["-5 is odd?", "- a point", "# of rows?", "a -- b", "what is --cell for", "explain grep -v x", '"so"'],
)
def test_a_prompt_may_look_like_options(prompt, capsys):
    assert parse_turn(prompt, None) == ({}, prompt) and not capsys.readouterr().err


def test_options_behind_the_prompt_stay_text_and_are_pointed_out(capsys):
    assert parse_turn("count --into n --live", None) == ({}, "count --into n --live")
    assert capsys.readouterr().err.startswith("--into n --live is part of the prompt")
    assert parse_turn("-- explain --dry-run", None) == ({}, "explain --dry-run")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("count the rows --dry-run", "Nothing was sent"),
        ("-inf is in my data", "put -- before it"),
        ("-mopenai:gpt-5.4 hi", "a space before its value"),
        ("-into x hi", "Did you mean --into?"),
        ("\u2014no-tools hi", "Did you mean --no-tools?"),
        ("--live=false hi", "takes no value"),
        ("--max-steps many hi", "cannot be 'many'"),
        ("--help", "run %kaji?"),
    ],
)
def test_what_was_meant_as_an_option_is_not_sent_as_a_prompt(line, words):
    with pytest.raises(KajiError) as error:
        parse_turn(line, None)
    assert words in str(error.value)


def test_a_command_may_end_in_a_comment():
    assert parse_command("kaji_save", '"a # b.md" -s x # it\'s --done') == ({"session": "x"}, ["a # b.md"])
