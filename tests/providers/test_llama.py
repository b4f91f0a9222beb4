"""Each wire format through a whole tool turn with a real llama.cpp server."""

import pytest

from kaji_nb.runtime.provider import Message, ToolCall
from tests.support.vendor_agents import Adder

pytestmark = [
    pytest.mark.xdist_group("llama"),
    pytest.mark.timeout(900),
    pytest.mark.parametrize("prefix", ["openai-chat", "openai", "anthropic"]),
]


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


def test_a_tool_turn(prefix):
    agent = Adder(f"{prefix}:smol", temperature=0, max_tokens=60)
    agent._runtime.examples = [*example(2, 3), *example(40, 9)]
    turn = agent.run("Add 317 and 425.")
    assert agent.ran == [(317, 425)] and "742" in turn.value
    assert turn.usage.cache_read > 0 and turn.cost is None


def test_an_overflow_names_the_cure(prefix):
    assert "%kaji_reset" in str(Adder(f"{prefix}:smol").fails("1 2 3 " * 5000))


def test_an_image_for_a_model_without_eyes(prefix):
    agent = Adder(f"{prefix}:smol", max_tokens=2, max_steps=1)
    turn = agent.run("Hi", images=[b"\x89PNG\r\n\x1a\n" + prefix.encode()])
    assert any("refused an image" in getattr(event, "text", "") for event in turn.events)
