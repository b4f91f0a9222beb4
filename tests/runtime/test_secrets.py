"""A key in the environment reaches neither the log nor the model."""

import asyncio
import json
import os

import pytest

import kaji_nb
from kaji_nb import Agent, Decision, KajiError, Limits, SQLiteLedger, ToolContext, ToolError, tool
from kaji_nb.core import keys
from kaji_nb.core.text import cut_middle
from kaji_nb.runtime.output import Clip
from kaji_nb.testing import ScriptedProvider, call
from kaji_nb.transcript.fold import Transcript
from tests.parity.clock import advance, idle, manual_time
from tests.runtime.kit import Speaking, as_tool, calling, of_type

KEY = "fake-Qz7Lw2Xv9Kp4Rj8Tm3Yb6Hn"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("EXAMPLE_API_KEY", KEY)


def assert_clean(*things):
    """Not even six characters of it."""
    text = repr(things)
    assert not [KEY[start : start + 6] for start in range(len(KEY) - 5) if KEY[start : start + 6] in text]


def fail(error):
    raise error


@pytest.mark.parametrize(
    "function",
    [
        lambda: dict(os.environ),
        lambda: {KEY: (KEY.encode(),)},
        lambda: fail(ValueError(KEY)),
        lambda: fail(ToolError("x" * 185 + KEY)),
    ],
)
def test_not_through_results_errors_prompts_or_answers(function):
    provider = ScriptedProvider([*KEY, call("act")], KEY)
    turn = Agent(provider, tools=[as_tool(function)], system=KEY).run(f"use {KEY}")
    assert_clean(turn.events, provider.requests)
    assert turn.value == KEY and turn.text.endswith("[redacted:EXAMPLE_API_KEY]")


def test_not_through_a_reason_that_is_cut():
    agent, provider = calling(as_tool(dict, risk="write"), approve=lambda _: Decision.reject("x" * 185 + KEY))
    assert_clean(agent.run("go").events, provider.requests)


def test_not_through_a_default_in_a_schema():
    @tool(risk="read")
    def fetch(token: str = KEY):
        return token == KEY

    assert_clean(fetch.parameters)
    assert of_type(calling(fetch)[0].run("go"), "tool.call.completed")[0].result is True


@manual_time
async def test_not_when_it_is_streamed_in_slow_pieces():
    async def trickle(write):
        for piece in f"<{KEY}>":
            write(piece)
            await idle()
            advance(0.1)

    @tool(risk="read")
    async def act(context: ToolContext):
        await trickle(context.write)

    async def speak(reply):
        await trickle(reply.thinking)
        await trickle(reply.text)
        reply.call(0, name="act")

    turn = await Agent(Speaking(speak), tools=[act], max_steps=1).turn("go")
    for kind in ("tool.output.delta", "agent.message.delta", "agent.thinking.delta"):
        assert "".join(event.delta for event in of_type(turn, kind)) == "<[redacted]>"


def test_not_when_it_straddles_a_cut():
    for shift in range(len(KEY) + 1):
        text = "x" * shift + KEY * 5000
        clip = Clip(300)
        for start in range(0, len(text), 1013):
            clip.add(text[start : start + 1013])
        assert_clean(clip.text(), cut_middle(text, 100))


def test_not_when_a_tool_has_only_just_loaded_it(monkeypatch):
    monkeypatch.delenv("EXAMPLE_API_KEY")

    @tool(risk="read")
    def load(context: ToolContext):
        monkeypatch.setenv("OTHER_TOKEN", KEY)
        context.display({"text/plain": KEY})
        context.write(KEY)
        return "x" * 80 + KEY + "x" * 999

    agent, provider = calling(load, limits=Limits(result_bytes=240))
    assert_clean(agent.run("go").events, provider.requests)


def test_not_in_a_ledger_file_or_an_error(tmp_path):
    ledger = SQLiteLedger(tmp_path / "ledger.db")
    done = kaji_nb.execute(as_tool(dict), {"token": KEY}, principal="sales", key="k", ledger=ledger)
    with pytest.raises(KajiError) as caught:
        asyncio.run(Agent(ScriptedProvider(RuntimeError(KEY))).turn("go"))
    assert_clean(done.result, done.events, ledger.path.read_bytes(), caught.value, caught.value.turn.events)


def test_not_when_json_would_escape_it(monkeypatch):
    monkeypatch.setenv("ODD_SECRET", odd := 'fake"quoted\\secret')
    turn = Agent(ScriptedProvider("ok")).run(f"{odd} {json.dumps(odd)}")
    assert turn.prompt == '[redacted] "[redacted]"'


@pytest.mark.parametrize(
    "result",
    [
        {"password": "plum-4417", "port": 5432},
        {"db": {"credentials": {"host": "db", "phrase": "plum-4417"}}, "port": 5432},
        ["port: 5432", "url: postgresql://app:plum-4417@db/x"],
        {"columns": ["port", "password"], "data": [[5432, "plum-4417"]]},
        '{"port": 5432, "api_key": "plum-4417"}',
        ToolError("port 5432 refused password=plum-4417"),
    ],
)
def test_any_tools_result_is_masked_as_an_attachment_is(result):
    agent, provider = calling(as_tool(lambda: fail(result) if isinstance(result, Exception) else result))
    sent = repr((agent.run("go").events, provider.requests))
    assert "plum" not in sent and "5432" in provider.requests[-1].messages[-1].content


def test_ids_that_a_model_must_pass_back_stay():
    result = {"id": (random := "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms"), "nextPageToken": random[::-1]}
    assert of_type(calling(as_tool(lambda: result))[0].run("go"), "tool.call.completed")[0].result == result


def test_code_gets_what_a_tool_returned_and_the_log_does_not():
    done = kaji_nb.execute(
        as_tool(lambda: {"password": "plum-4417"}), {}, principal="me", key=os.urandom(8).hex()
    )
    assert done.result == {"password": "plum-4417"} and "plum" not in repr(done.events)


def test_a_call_runs_with_what_the_model_wrote():
    got = []

    @tool(risk="read")
    def act(text: str):
        got.append(text)

    turn = Agent(ScriptedProvider(call("act", text=KEY), "ok"), tools=[act]).run("go")
    assert got == [KEY] and turn.tool_calls[0].arguments == {"text": "[redacted:EXAMPLE_API_KEY]"}


def test_a_model_cannot_ask_for_a_secret_by_its_mask():
    mask, got = "[redacted:EXAMPLE_API_KEY]", []

    @tool(risk="read")
    def act(text: str):
        got.append(text)

    turn = Agent(ScriptedProvider(call("act", text=mask), mask), tools=[act]).run("go")
    assert not got and turn.value == mask and turn.text == keys.MASK


def test_a_plain_word_is_not_masked_in_data(monkeypatch):
    monkeypatch.setenv("JWT_SECRET", "development")
    provider = ScriptedProvider(call("act"), "development")
    turn = Agent(provider, tools=[as_tool(lambda: ["development"])]).run("Count development.")
    assert turn.value == "development" and "redacted" not in repr((turn.events, provider.requests))


@manual_time
async def test_a_secret_that_streams_in_pieces_is_taken_off_the_card():
    @tool(risk="read")
    async def act(context: ToolContext):
        for piece in ("one\npassword", ": plum-4417\ntwo"):
            context.write(piece)
            await idle()
            advance(0.1)
            await idle()

    turn = await calling(act)[0].turn("go")
    (row,) = (block for block in Transcript(turn.events).blocks if hasattr(block, "outputs"))
    assert [output.text for output in row.outputs] == ["one\npassword: [redacted]\ntwo"]


def test_a_placeholder_is_no_secret(monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "anything")
    assert Agent(ScriptedProvider("Ask me anything")).run("hi").text == "Ask me anything"
