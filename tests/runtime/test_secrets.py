"""A key in the environment reaches neither the log nor the model."""

import asyncio
import json
import os

import pytest

import kaji_nb
from kaji_nb import Agent, Decision, KajiError, Limits, SQLiteLedger, ToolContext, ToolError, tool
from kaji_nb.core import keys
from kaji_nb.core.text import cut_middle
from kaji_nb.runtime.output import Clip, fitted
from kaji_nb.testing import ScriptedProvider, call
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
    assert turn.value == keys.MASK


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
        assert_clean(clip.text(), cut_middle(text, 100), fitted(text, 200))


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


def test_a_placeholder_is_no_secret(monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "anything")
    assert Agent(ScriptedProvider("Ask me anything")).run("hi").text == "Ask me anything"
