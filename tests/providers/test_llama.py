"""Each wire format through a whole tool turn with a real llama.cpp server."""

from dataclasses import replace

import pytest

from kaji_nb.runtime.provider import Message, ToolCall
from tests.support.vendor_agents import Adder

pytestmark = [pytest.mark.xdist_group("llama"), pytest.mark.timeout(900)]
each_prefix = pytest.mark.parametrize("prefix", ["openai-chat", "openai", "anthropic"])


@pytest.fixture(autouse=True)
def environment(llama_server, monkeypatch):
    for vendor, url in (("OPENAI", f"{llama_server.url}/v1"), ("ANTHROPIC", llama_server.url)):
        monkeypatch.setenv(f"{vendor}_BASE_URL", url)
        monkeypatch.setenv(f"{vendor}_API_KEY", llama_server.key)


def example(a, b):
    call = ToolCall(f"example_{a}", "add", {"a": a, "b": b})
    return [
        Message("user", f"Add {a} and {b}."),
        Message("assistant", tool_calls=[call]),
        Message("tool", str(a + b), tool_call_id=call.id, name="add"),
        Message("assistant", f"The sum is {a + b}."),
    ]


@each_prefix
def test_a_tool_turn(prefix):
    agent = Adder(f"{prefix}:smol", temperature=0, max_tokens=60)
    agent._runtime.examples = [*example(2, 3), *example(40, 9)]
    turn = agent.run("Add 317 and 425.")
    assert agent.ran == [(317, 425)] and "742" in turn.value
    assert turn.usage.cache_read > 0 and turn.cost is None


@each_prefix
def test_an_overflow_names_the_cure(prefix):
    error = Adder(f"{prefix}:smol").fails("1 2 3 " * 5000)
    assert error.overflow and "Send less" in error.hint


@each_prefix
def test_an_image_for_a_model_without_eyes(prefix):
    agent = Adder(f"{prefix}:smol", max_tokens=2, max_steps=1)
    turn = agent.run("Hi", images=[b"\x89PNG\r\n\x1a\n" + prefix.encode()])
    assert any("refused an image" in getattr(event, "text", "") for event in turn.events)


def test_a_typed_answer_after_a_call():
    agent = Adder("openai-chat:smol", temperature=0, max_tokens=60)
    agent._runtime.examples = [*example(2, 3), *example(40, 9)]
    provider = agent._runtime.provider
    provider.info = replace(provider.info, small=True)
    assert agent.run("Add 317 and 425.", type=int).value == 742
    assert agent.ran == [(317, 425)]
