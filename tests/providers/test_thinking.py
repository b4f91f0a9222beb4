"""Thinking goes back to the model that wrote it, and history stays fit for caches and for other vendors."""

from itertools import pairwise, permutations

import pytest

from kaji_nb import Limits
from tests.support.vendor import Call, Thinking
from tests.support.vendor_agents import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Adder,
    chunk,
    each_format,
    events,
    history,
    sent,
    thinking,
)


def tool_turn(vendor, agent, thought="count first", id=None):
    vendor.answer(Thinking(thought), "Wait.", Call("add", {"a": 1}, id))
    vendor.answer(Thinking("now say it"), "One.")
    return agent.run("go")


@each_format
def test_thinking_is_streamed_stored_and_sent_back(vendor, spec):
    turn = tool_turn(vendor, Adder(spec))
    assert "".join(event.delta for event in events(turn, "agent.thinking.delta")) == "count firstnow say it"
    assert (thinking(turn), turn.text) == ("count firstnow say it", "Wait.\n\nOne.")
    assert "count first" in sent(vendor) and vendor.refusals == []


@each_format
def test_each_request_extends_the_one_before(vendor, spec):
    agent = Adder(spec)
    for _ in range(3):
        tool_turn(vendor, agent)
    for before, after in pairwise(vendor.requests):
        known = len(history(before))
        assert repr(history(after)[:known]) == repr(history(before))
        assert repr(after | {"messages": 0, "input": 0}) == repr(before | {"messages": 0, "input": 0})
    assert sent(vendor).count("count first") == 3


@each_format
def test_a_plain_answer_stores_next_to_nothing(vendor, spec):
    vendor.answer("Hello.")
    (ended,) = events(Adder(spec).run("hi"), "agent.response.ended")
    assert len(str(ended.provider_data)) < 100


@pytest.mark.parametrize("spec", [RESPONSES, MESSAGES])
def test_interleaved_parts_go_back_in_order(vendor, spec):
    vendor.answer(Thinking("t1"), "s1", Call("add", id="c1"), Thinking("t2"), "s2", Call("add", id="c2"))
    vendor.answer("ok")
    Adder(spec).run("go")
    places = [sent(vendor).index(f'"{mark}"') for mark in ("t1", "s1", "c1", "t2", "s2", "c2")]
    assert places == sorted(places)
    assert spec == MESSAGES or sent(vendor).count('"phase": "commentary"') == 2


def test_textless_and_redacted_thinking_go_back_unchanged(vendor):
    redacted = {"type": "redacted_thinking", "data": "opaque"}
    vendor.raw({"type": "message", "content": [redacted, {"type": "tool_use", "id": "c", "name": "add"}]})
    vendor.answer(Thinking(""), Call("add"))
    vendor.answer("ok")
    Adder(MESSAGES).run("go")
    first, second = (message["content"][0] for message in history(vendor.requests[-1])[1::2])
    assert (first, second["thinking"], vendor.refusals) == (redacted, "", [])


@pytest.mark.parametrize("edit", ["system", "tools", "window"])
def test_thinking_is_dropped_once_its_prefix_changes(vendor, edit):
    agent = Adder(MESSAGES, limits=Limits(history_turns=2))
    tool_turn(vendor, agent, "old")
    if edit == "window":
        agent._runtime.summarises = False
        tool_turn(vendor, agent, "old")
    elif edit == "system":
        agent._runtime.system = "Variables: z"
    else:
        agent._runtime.tools = {}
    tool_turn(vendor, agent, "new")
    assert '"new"' in sent(vendor) and '"old"' not in sent(vendor)
    assert vendor.refusals == []


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (CHAT, "property 'reasoning_content' is unsupported"),
        (RESPONSES, "The encrypted content could not be verified"),
        (MESSAGES, "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
def test_thinking_that_is_refused_is_left_out_from_then_on(vendor, spec, complaint):
    vendor.rules.append(lambda body: "stale" in str(body) and complaint)
    agent = Adder(spec)
    tool_turn(vendor, agent, "stale")
    tool_turn(vendor, agent, "fresh")
    assert "fresh" in sent(vendor) and vendor.refusals == [complaint]


@each_format
def test_inline_tags_are_thinking(vendor, spec):
    vendor.answer("<thi", "nk>plan</th", "ink>\n\nWait.", Call("add"))
    vendor.answer("<think>done</think>Zero.")
    turn = Adder(spec).run("go")
    assert (thinking(turn), turn.text) == ("plandone", "Wait.\n\nZero.")
    assert ("<think>plan</think>Wait." in sent(vendor)) == (spec == CHAT)


def test_signed_details_in_pieces_go_back_whole(vendor):
    def detail(**fields):
        return [{"type": "reasoning.text", "index": 0, **fields}]

    sealed = {"type": "reasoning.encrypted", "data": "x"}
    vendor.raw(
        chunk(reasoning="a", reasoning_details=detail(text="a", signature="")),
        chunk(reasoning="b", reasoning_details=detail(text="b")),
        chunk(reasoning_details=[*detail(signature="s"), sealed]),
        chunk("tool_calls", tool_calls=[{"function": {"name": "add"}}]),
    )
    vendor.answer("ok")
    assert thinking(Adder(CHAT).run("go")) == "ab"
    assert history(vendor.requests[-1])[2]["reasoning_details"] == [*detail(text="ab", signature="s"), sealed]


@pytest.mark.parametrize("last", ["", "ab"])
def test_claudes_blocks_go_back_whole_through_a_gateway(vendor, last):
    def block(words, **fields):
        return [{"type": "thinking", "thinking": words, **fields}]

    vendor.raw(
        *(chunk(reasoning_content=words, thinking_blocks=block(words)) for words in "ab"),
        chunk(thinking_blocks=block(last, signature="s"), extra_content={"half": "\ud83e"}),
        chunk("tool_calls", tool_calls=[{"function": {"name": "add"}}]),
    )
    vendor.answer("ok")
    assert thinking(Adder(CHAT).run("go")) == "ab"
    message = history(vendor.requests[-1])[2]
    assert message["thinking_blocks"] == block("ab", signature="s")
    assert message["extra_content"] == {"half": "\ufffd"}


@pytest.mark.parametrize("name", ["deepseek-reasoner", "gemini-3.5-flash"])
def test_demanding_models_get_their_own_thinking_back_at_the_first_try(vendor, name):
    assert tool_turn(vendor, Adder(f"openai-chat:{name}")).value == "One."
    assert vendor.refusals == [] and "skip_thought" not in sent(vendor)


SPECS = [CHAT, RESPONSES, MESSAGES, "openai-chat:deepseek-reasoner", "openai-chat:gemini-3.5-flash"]


@pytest.mark.parametrize(
    ("first", "second"), [*permutations(SPECS, 2), (MESSAGES, "anthropic:other"), (RESPONSES, "openai:other")]
)
def test_switching_model_midway_and_back(vendor, first, second):
    agent = Adder(first)
    tool_turn(vendor, agent, "private", id="functions.add:0|" + "x" * 70)
    agent.switch(second)
    assert tool_turn(vendor, agent).value == "One."
    assert "private" not in sent(vendor) and sent(vendor).count("Wait.") == 2
    agent.switch(first)
    assert tool_turn(vendor, agent).value == "One."
    assert len(vendor.refusals) <= sum(spec in SPECS[3:] for spec in (first, second))
