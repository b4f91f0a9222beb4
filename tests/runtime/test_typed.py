import json
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema_rs
import pandas as pd
import pytest
from pydantic import AfterValidator

from kaji_nb import Agent, KajiError
from kaji_nb.runtime.provider import Finish
from kaji_nb.runtime.typed import AnswerType, Misfit
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.answer_types import CASES, Mood, Reading, Score, Tree, each_type
from tests.runtime.kit import Speaking, as_tool, told


@each_type
def test_what_the_schema_asks_for_becomes_the_value(case):
    kind, text, value = CASES[case]
    provider = ScriptedProvider(text)
    answer = Agent(provider).run("go", type=kind).value
    assert (answer, type(answer)) == (value, type(value))
    schema = provider.requests[0].output_schema
    assert schema["type"] == "object" and schema["properties"]
    assert json.loads(told(provider).partition("Schema: ")[2], parse_constant=pytest.fail) == schema
    jsonschema_rs.validate(schema, json.loads(text))


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (int, " 42\n", 42),
        (str, "42", "42"),
        (str, "It is [1] or so", "It is [1] or so"),
        (bool, "True", True),
        (bool, "False.", False),
        (Mood, "sad", Mood.SAD),
        (Mood | None, "**Sad**.", Mood.SAD),
        (Literal["spam", "ham"], '{"value": "Spam"}', "spam"),
        (Literal["spam", "ham"], '"SPAM"', "spam"),
        (Literal["spam", "ham"], "```\nspam\n```", "spam"),
        (Literal["us", "US"], "US", "US"),
        (Decimal, '{"value": 19.99}', Decimal("19.99")),
        (dict[str, int], '{"a": 1, "value": 2}', {"a": 1, "value": 2}),
        (list[int], "Here you are: [1, 2].", [1, 2]),
        (list[int], 'As [1] says: {"value": [2, 3]}', [2, 3]),
        (list[int], "As note [1] says: [4, 9]", [4, 9]),
        (list[int], 'It is 5" wide [a].\n[4, 9]\nSee also [2].', [4, 9]),
        (int, '{"value": 3} I hope that helps.', 3),
        (str, r'{"value": "\frac{1}{2} \times \nu"}', r"\frac{1}{2} \times \nu"),
        (str, r'{"value": "so $a \to b$"}', r"so $a \to b$"),
        (str, r'{"value": "\\frac{1}{2}\nu = 3"}', "\\frac{1}{2}\nu = 3"),
        (str, r'{"value": "a\textra\ni = 0\r\nnot this"}', "a\textra\ni = 0\r\nnot this"),
        (str, '{"value": "one\ntwo"}', "one\ntwo"),
        (dict[str, list[str]], 'Here:\n{"a": ["one\n\ttwo"]}', {"a": ["one\n\ttwo"]}),
        (list[Reading], 'So [{"value": 1}]', [Reading(value=1)]),
        (int, 'First\n```json\n{"value": 1}\n```\nNo:\n```json\r\n{"value": 2}\r\n```', 2),
    ],
)
def test_an_answer_whose_meaning_is_clear_needs_no_repair(kind, text, value):
    assert AnswerType(kind).parse(text) == value


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (str, ""),
        (str, '{"value": "cut'),
        (str, 'Sure: {"value": "cut'),
        (str, '{"type": "object", "value": "a"}'),
        (str, '{"value": 1}'),
        (int, "between 3 and 4"),
        (list[int], "[" * 100_000),
        (Tree, '{"value": 1}'),
        (Literal["spam", "ham"], "not spam"),
        (Literal["us", "US"], "Us"),
        (list[int], "As note [1] says, the sizes are 4 and 9."),
        (list[int], "The sizes are 4 and 9 [1]."),
        (list[int], "[1] says that they are 4 and 9."),
        (int, 'You might expect {"value": 3} here, but it is 4.'),
        (list[int], '{"sizes": [4, 9],, "notes": [1]\n}'),
    ],
    ids=range(15),
)
def test_an_unclear_answer_is_not_guessed_at(kind, text):
    with pytest.raises(Misfit):
        AnswerType(kind).parse(text)


@pytest.mark.parametrize("kind", [5, "nonsense here", ScriptedProvider, list["Missing"]])  # noqa: F821
def test_a_type_that_json_cannot_fill_is_refused_before_any_request(kind):
    with pytest.raises(KajiError, match="An answer cannot be of the type"):
        Agent(ScriptedProvider()).run("go", type=kind)


def test_a_frame_as_the_type_is_shown_the_way():
    with pytest.raises(KajiError, match=r"JSON has no form for it.*list\[Row\].*pd.DataFrame"):
        AnswerType(pd.DataFrame)


def test_a_misfit_is_repaired_without_tools_and_beyond_the_last_step():
    provider = ScriptedProvider(call("act"), '{"stars": 9}', '{"stars": 4}')
    turn = Agent(provider, tools=[as_tool(lambda: 1)], max_steps=2).run("go", type=Score)
    assert turn.value == Score(stars=4)
    assert "stars: Input should be less than or equal to 5" in told(provider)
    assert [request.answer_now for request in provider.requests] == [False, False, True]


@pytest.mark.parametrize("tools", [[], [as_tool(lambda: 1)]])
def test_a_small_model_hears_of_the_schema_before_its_prompt_or_after_its_calls(tools):
    provider = ScriptedProvider("It is 3.", "3")
    provider.info = replace(provider.info, small=True)
    assert Agent(provider, tools=tools).run("go", type=int).value == 3
    prompt = provider.requests[0].messages[0].content
    assert prompt.endswith("go") and ("integer" in prompt) is not bool(tools)
    assert '{"type":"integer"}' in told(provider)


def test_repairs_are_bounded_and_the_session_goes_on():
    agent = Agent(ScriptedProvider("a", "b", "c", "fine"))
    with pytest.raises(KajiError) as caught:
        agent.run("go", type=int)
    assert (caught.value.code, caught.value.turn.value) == ("INVALID_ANSWER", None)
    assert agent.run("next").value == "fine"


def test_what_an_earlier_step_said_is_no_answer():
    tools = [as_tool(lambda: 1)]
    assert Agent(ScriptedProvider(["1", call("act")], "", "2"), tools=tools).run("go", type=int).value == 2
    turn = Agent(ScriptedProvider(["1", call("act")]), tools=tools, max_steps=1).run("go", type=int)
    assert (turn.status, turn.value) == ("exhausted", None)


@pytest.mark.parametrize(("reason", "cause"), [("length", "max_tokens"), ("refusal", "refusal")])
def test_a_cut_off_answer_is_no_value_even_if_it_fits(reason, cause):
    async def half(reply):
        reply.text("12")
        return Finish(reason)

    with pytest.raises(KajiError, match=cause):
        Agent(Speaking(half)).run("go", type=int)


def test_a_validator_that_crashes_fails_the_turn_with_its_exception():
    with pytest.raises(KajiError) as caught:
        Agent(ScriptedProvider("0")).run("go", type=Annotated[int, AfterValidator(lambda n: 1 / n)])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
