"""A turn as LaTeX."""

import re

import pytest

from kaji_nb import Agent, tool
from kaji_nb.testing import ScriptedProvider, call
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.latex import card_latex


@tool(risk="read")
def look(title: str):
    """Look."""
    return "a long result"


def latex(answer, title="Look at it"):
    turn = Agent(ScriptedProvider(call("look", title=title), answer), tools=[look]).run("go")
    return card_latex(Transcript(turn.events))


def test_steps_take_a_line_and_the_answer_is_typeset():
    text = latex("## Up 5%\n\n- **a_b** costs $3, and $\\bar x^{2}$\n\n| a | b |\n|---|---|\n| 1 | [2] |")
    assert "Look at it (" in text and "a long result" not in text
    for part in (r"\textbf{Up 5\%}", r"\item \textbf{a\_b} costs \$3", r"$\bar x^{2}$", "1 & {[}2]"):
        assert part in text


@pytest.mark.parametrize(
    "attack",
    [r"\input{x}", r"$\input{x}$", "$^^5cinput{x}$", r"`\input{x}`", "```\n\\end{verbatim}\\input{x}\n```"],
)
def test_a_models_text_is_never_a_command(attack):
    outside = re.sub(r"(?s)\\begin{verbatim}.*?\\end{verbatim}", "", latex(attack, attack))
    assert "input" in outside and "\\input" not in outside and "^^" not in outside
