"""What compatible servers send in place of the documented events."""

import pytest

from tests.support.vendor import Cut, Gate
from tests.support.vendor_agents import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Adder,
    chunk,
    events,
    notices,
    sent,
    thinking,
)

ONE, TWO = '{"a": 1}', '{"a": 2}'
DONE = b"data: [DONE]\n\n"


def piece(arguments=None, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


CHAT_CALLS = {
    "no index": ([piece(ONE, "add", id="a"), piece(TWO, "add", id="b")], [1, 2]),
    "reused index": ([piece(ONE, "add", id="a", index=0), piece(TWO, "add", id="b", index=0)], [1, 2]),
    "neither id nor index": ([piece(ONE, "add"), piece('{"a"', "add"), piece(": 2}")], [1, 2]),
    "one id, no index": ([piece(ONE, "add", id="a"), piece(TWO, "add", id="a")], [1, 2]),
    "interleaved by index": (
        [
            piece("{", "add", index=0),
            piece("{", "add", index=1),
            piece('"a":1}', index=0),
            piece('"a":2}', index="1"),
        ],
        [1, 2],
    ),
    "interleaved by id": (
        [
            piece("{", "add", id="a"),
            piece("{", "add", id="b"),
            piece('"a":1}', id="a"),
            piece('"a":2}', id="b"),
        ],
        [1, 2],
    ),
    "id and name on every piece": (
        [piece(text, "add", id="a", index=0) for text in ("", "{", '"a":1}', "")],
        [1],
    ),
    "a new id on every piece": ([piece("{", "add", id="a", index=0), piece('"a":1}', id="b", index=0)], [1]),
    "a new index on every piece": ([piece("{", "add", id="a", index=0), piece('"a":1}', index=1)], [1]),
    "name in pieces": (
        [piece(None, "a", id=7, index=0), piece(None, "dd", index=0), piece(ONE, index=0)],
        [1],
    ),
    "name last": ([piece(ONE, id="a", index=0), piece(None, "add", index=0)], [1]),
    "arguments as an object": ([piece({"a": 1}, "add", id="a")], [1]),
    "braces first": ([piece("{}", "add", id="a", index=0), piece(ONE, index=0)], [1]),
    "two calls without arguments": ([piece("{}", "add"), piece("{}", "add")], [0, 0]),
    "said again at the end": ([piece("{", "add", id="a"), piece('"a": 1}'), piece(ONE, "add", id="a")], [1]),
    "an empty fragment": ([piece(ONE, "add", index=0), piece("", "", index=1, id="")], [1]),
    "function_call": ([chunk(function_call={"name": "add"}), chunk(function_call={"arguments": ONE})], [1]),
}


def item(event, **fields):
    return {
        "type": f"response.output_item.{event}",
        "item": {"type": "function_call", "name": "add", **fields},
    }


def arguments(delta, **fields):
    return {"type": "response.function_call_arguments.delta", "delta": delta, **fields}


def completed(*output):
    return {"type": "response.completed", "response": {"output": list(output)}}


RESPONSES_CALLS = {
    "only done events": [
        item("done", id="a", arguments=ONE),
        item("done", id="b", arguments=TWO),
        completed(),
    ],
    "only done events, no ids": [item("done", arguments=ONE), item("done", arguments=TWO), completed()],
    "only the last event": [completed(item("", arguments=ONE)["item"], item("", arguments={"a": 2})["item"])],
    "deltas that stop short": [
        *(item("added", id="a"), item("added", id="b"), arguments("{", item_id="a")),
        completed(item("", arguments=ONE)["item"], item("", arguments=TWO)["item"]),
    ],
    "ids that keep changing": [
        *(item("added", id="a") | {"output_index": 0}, arguments(ONE, item_id="b", output_index=0)),
        item("done", id="c", arguments=ONE) | {"output_index": 0},
        item("done", id="d", arguments=TWO) | {"output_index": 0},
        completed(item("", id="e", arguments=ONE)["item"], item("", id="f", arguments=TWO)["item"]),
    ],
}


def calls_of(vendor, spec, *stream):
    vendor.raw(*stream)
    vendor.answer("ok")
    agent = Adder(spec)
    turn = agent.run("go")
    assert (turn.value, events(turn, "tool.call.failed")) == ("ok", [])
    return [a for a, _ in agent.ran]


@pytest.mark.parametrize("case", CHAT_CALLS)
def test_chat_calls(vendor, case):
    stream, expected = CHAT_CALLS[case]
    assert calls_of(vendor, CHAT, *stream, chunk("tool_calls")) == expected


@pytest.mark.parametrize("case", RESPONSES_CALLS)
def test_responses_calls(vendor, case):
    assert calls_of(vendor, RESPONSES, *RESPONSES_CALLS[case]) == [1, 2]


def test_messages_input_that_comes_whole_and_blocks_that_are_not_ours(vendor):
    def start(type, input):
        return {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": type, "name": "add", "input": input},
        }

    theirs = {"type": "content_block_delta", "index": 0, "delta": {"partial_json": TWO}}
    stream = [start("tool_use", {"a": 1}), {"type": "ping"}, start("server_tool_use", {}), theirs]
    assert calls_of(vendor, MESSAGES, *stream, {"type": "message_stop"}) == [1]


TEXTS = {
    "blocks": (CHAT, chunk("stop", content=[{"type": "text", "text": "ok"}])),
    "nulls": (
        CHAT,
        {"choices": None, "usage": None, "error": None},
        chunk("STOP", content="ok", tool_calls=None),
    ),
    "only an end marker": (CHAT, chunk(content="ok"), DONE),
    "message repeats deltas": (
        CHAT,
        chunk(content="ok"),
        {"choices": [{"message": {"content": "ok"}}]},
        DONE,
    ),
    "a second choice": (
        CHAT,
        {"choices": [{"index": 1, "delta": {"content": "no"}}]},
        chunk("stop", content="ok"),
    ),
    "dropped after the reason": (CHAT, chunk("stop", content="ok"), b'data: {"usa', Cut(clean=False)),
    "held open after the end": (CHAT, chunk("stop", content="ok"), DONE, Gate()),
    "plain chat": (CHAT, b'{\n "choices": [\n  {"message": {"content": "ok"}}\n ]\n}'),
    "plain responses": (RESPONSES, b'{"output": [{"type": "message", "content": [{"text": "ok"}]}]}'),
    "plain messages": (MESSAGES, b'{"content": [{"type": "text", "text": "ok"}]}'),
    "a bare text delta": (
        RESPONSES,
        {"type": "response.output_text.delta", "delta": "ok"},
        completed(),
        DONE,
    ),
    "types only as event names": (
        MESSAGES,
        b'event: content_block_delta\ndata: {"delta": {"text": "ok"}}\n\nevent: message_stop\ndata: {}\n\n',
    ),
}


@pytest.mark.parametrize("case", TEXTS)
def test_text(vendor, case):
    spec, *stream = TEXTS[case]
    vendor.raw(*stream)
    assert Adder(spec, retries=0).run("hi").text == "ok"


UNFINISHED = {
    "an end marker alone": (CHAT, DONE),
    "an end marker after a name": (CHAT, piece("", "add"), DONE),
    "a call after the reason": (CHAT, chunk("stop", content="x"), piece("", "add")),
    "the server gave up": (CHAT, piece(ONE, "add"), chunk("error"), DONE),
    "half a document": (CHAT, b'{"choices": [{"message": {"content": "o'),
    "a damaged event": (CHAT, b'data: {"choices": [}\n\n', chunk("stop", content="x")),
    "choices of the wrong type": (CHAT, {"choices": "none"}, chunk("stop")),
    "responses without an end": (RESPONSES, item("done", arguments=ONE), DONE),
    "a failed response": (
        RESPONSES,
        item("done", arguments=ONE),
        {"type": "response.failed", "response": {}},
    ),
}


@pytest.mark.parametrize("case", UNFINISHED)
def test_what_is_unclear_is_an_error(vendor, case):
    spec, *stream = UNFINISHED[case]
    vendor.raw(*stream)
    agent = Adder(spec, retries=0)
    assert agent.fails().turn.status == "failed"
    assert (agent.ran, len(vendor.requests)) == ([], 1)


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": "9", "completion_tokens": 4.0, "prompt_tokens_details": None, "cached_tokens": 2},
        {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 13, "prompt_cache_hit_tokens": 2},
    ],
)
@pytest.mark.parametrize("in_choice", [True, False])
def test_usage(vendor, usage, in_choice):
    vendor.raw(
        chunk("stop", content="ok"), {"choices": [{"usage": usage}]} if in_choice else {"usage": usage}
    )
    counted = Adder(CHAT).run("hi").usage
    assert (counted.input, counted.output, counted.cache_read) == (9, 4, 2)


def test_thinking_in_content_blocks(vendor):
    block = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    vendor.raw(chunk(content=[block]), chunk("stop", content="ok"))
    turn = Adder(CHAT).run("hi")
    assert (thinking(turn), turn.text) == ("hm", "ok")


def test_a_refusal_is_shown_as_one(vendor):
    vendor.raw(chunk(refusal="No."), chunk("stop"))
    vendor.raw(completed({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}))
    for spec in (CHAT, RESPONSES):
        turn = Adder(spec).run("hi")
        assert turn.text == "No." and "declined" in notices(turn)


def test_a_paused_response_is_resumed(vendor):
    vendor.answer("First, ", stop="pause_turn")
    vendor.answer("second.")
    turn = Adder(MESSAGES).run("hi")
    assert (turn.text, turn.usage.input) == ("First, second.", 200)
    assert "First, " in sent(vendor)


def test_a_context_that_fills_up_midway_names_the_cure(vendor):
    vendor.answer("So", stop="model_context_window_exceeded")
    assert "%kaji_reset" in notices(Adder(MESSAGES).run("hi"))
