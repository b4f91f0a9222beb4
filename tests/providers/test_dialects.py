"""What compatible servers send in place of the documented events."""

import pytest

from kaji_nb.runtime.provider import PARSE_ERROR
from tests.support.vendor import Call, Cut, Gate, sse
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
    "said again, unnamed": ([piece('{"a"', "add", id="a"), piece(":1}"), piece(ONE), piece("{}")], [1]),
    "said again, spaced otherwise": ([piece('{"a":1}', "add", id="a"), piece(ONE, "add", id="a")], [1]),
    "two starts with one id and index": (
        [p for whole in (ONE, TWO) for p in (piece("", "add", id="a", index=0), piece(whole, index=0))],
        [1, 2],
    ),
    "two starts with neither": ([piece("", "add"), piece(ONE), piece("", "add"), piece(ONE)], [1, 1]),
    "flat, beside a null": ([chunk(tool_calls=[None, {"name": "add", "arguments": ONE}])], [1]),
    "markup in the name": ([piece(ONE, "functions.add<|channel|>commentary")], [1]),
    "only in the closing message": (
        [
            chunk(content="<think>hm</think>"),
            {"choices": [{"delta": {}, "message": piece(ONE, "add")["choices"][0]["delta"]}]},
        ],
        [1],
    ),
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
    "arguments with the start": [item("added", arguments=ONE), item("added", arguments=TWO), completed()],
    "deltas that name no item": [
        *(arguments({"a": 1}), item("done", id="a", arguments=ONE)),
        {"type": "response.function_call_arguments.done", "item_id": "b", "name": "add", "arguments": TWO},
        completed(),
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


@pytest.mark.parametrize("index", [1, "1", 0, 7])
def test_messages_arguments_under_a_wrong_index_and_among_empty_fields(vendor, index):
    blocks = [{"type": "text"}, {"type": "tool_use", "name": "add"}]
    stream = [{"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(blocks)]
    for text in ("{}", ONE):
        delta = {"text": "", "thinking": None, "partial_json": text}
        stream.append({"type": "content_block_delta", "index": index, "delta": delta})
    assert calls_of(vendor, MESSAGES, *stream, {"type": "message_stop"}) == [1]


@pytest.mark.parametrize("spec", [CHAT, MESSAGES])
@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["The", "The sum", "The sum is", "The sum is", "The sum is 3."], "The sum is 3."),
        (["ha", "ha", "ha"], "hahaha"),
        (["I", "It", " is"], "IIt is"),
        (["-", "--", "---"], "------"),
    ],
)
def test_snapshots_of_text_are_told_from_pieces(vendor, spec, pieces, text):
    vendor.answer(*pieces)
    turn = Adder(spec).run("hi")
    assert turn.text == "".join(event.delta for event in events(turn, "agent.message.delta")) == text


@pytest.mark.parametrize("spec", [CHAT, MESSAGES])
@pytest.mark.parametrize(
    ("pieces", "meant"),
    [
        (['{"a"', ONE], {"a": 1}),
        (['{"a":', '{"a": 1', ONE], {"a": 1}),
        (['{"a":', '{"a":1}', "}"], {"a": {"a": 1}}),
        (['{"a":', "{}", "}"], {"a": {}}),
        (['{"a":', '{"a":1}'], {PARSE_ERROR: "invalid JSON"}),
    ],
)
def test_snapshots_of_arguments_are_told_from_pieces(vendor, spec, pieces, meant):
    vendor.answer(Call("add", pieces))
    vendor.answer("ok")
    assert events(Adder(spec).run("hi"), "tool.call.requested")[0].tool_args == meant


TEXTS = {
    "messages in place of deltas": (CHAT, *({"choices": [{"message": {"content": c}}]} for c in "ok")),
    "a message beside an empty delta": (
        CHAT,
        {"choices": [None, {"delta": {"role": "assistant"}, "message": {"content": "ok"}}]},
        DONE,
    ),
    "text as in completions": (CHAT, {"choices": [{"text": "ok"}]}, DONE),
    "an empty error": (CHAT, chunk("stop", content="ok") | {"error": {"code": 0, "message": ""}}),
    "wrapped twice": (CHAT, b"data: " + sse(chunk(content="ok")), b"data: " + DONE),
    "junk after the end": (CHAT, chunk("stop", content="ok"), DONE, b"data: {junk\n\n"),
    "only the whole text": (RESPONSES, {"type": "response.output_text.done", "text": "ok"}, completed()),
    "a message without a type": (RESPONSES, completed({"role": "assistant", "content": "ok"})),
    "snapshots of a response": (
        RESPONSES,
        *({"type": "response.output_text.delta", "delta": text} for text in ("o", "ok")),
        item("done", type="message", id="a", content="ok"),
        completed(),
    ),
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
    "pieces that are not the call": (
        RESPONSES,
        *(item("added"), arguments(ONE), item("done", arguments='{"a": 12}'), completed()),
    ),
    "a reason before any content": (
        MESSAGES,
        {"type": "message_start", "message": {"stop_reason": "end_turn"}},
        {"type": "content_block_delta", "delta": {"text": "So"}},
    ),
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
        {"prompt_tokens": 9, "total_tokens": 13, "cache_read_input_tokens": 2},
    ],
)
@pytest.mark.parametrize("in_choice", [True, False])
def test_usage(vendor, usage, in_choice):
    vendor.raw(
        chunk("stop", content="ok"), {"choices": [{"usage": usage}]} if in_choice else {"usage": usage}
    )
    counted = Adder(CHAT).run("hi").usage
    assert (counted.input, counted.output, counted.cache_read) == (9, 4, 2)


def test_usage_in_groqs_own_field_and_without_the_cached_tokens(vendor):
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "cached_tokens": 100}
    vendor.raw(chunk("stop", content="ok") | {"x_groq": {"usage": usage}})
    assert Adder(CHAT).run("hi").usage.input == 109


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        (" ", "empty answer"),
        ("<think>hm</think>", "empty answer"),
        ('<tool_call>{"name": "add"}</tool_call>', "call as text"),
        ('```json\n{"name": "add", "arguments": {}}\n```', "call as text"),
        ('{"name": "Ada", "arguments": 3}', ""),
    ],
)
def test_an_answer_that_is_none_is_pointed_out(vendor, text, remark):
    vendor.answer(text)
    said = notices((agent := Adder(CHAT)).run("hi"))
    assert remark in said and bool(said) == bool(remark) and agent.ran == []


@pytest.mark.parametrize(
    ("spec", "event", "said"),
    [
        (CHAT, {"type": "message_start"}, "in the format of anthropic:"),
        (MESSAGES, completed(), "in the format of openai:"),
        (RESPONSES, chunk("stop"), "in the format of openai-chat:"),
        (CHAT, {"code": 401, "msg": "Token expired"}, "refused the key (401: Token expired)"),
        (RESPONSES, {"type": "response.error", "code": "invalid_prompt", "message": "No"}, "(400: No)"),
    ],
)
def test_another_reply_does_not_pass_for_a_broken_stream(vendor, spec, event, said):
    vendor.raw(event)
    assert said in str(Adder(spec).fails())


def test_another_formats_word_for_the_cap(vendor):
    vendor.answer(Call("add"), stop="MAX_TOKENS")
    vendor.answer("ok")
    assert "output cap" in notices((agent := Adder(MESSAGES)).run("hi")) and agent.ran == []


@pytest.mark.parametrize(
    "delta",
    [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
        {"content": [{"type": "reasoning", "text": "hm"}]},
        {"reasoning_text": "hm"},
        {"reasoning_details": [{"type": "reasoning.text", "text": "hm"}]},
        {"content": "hm\n</think>\n\n"},
        {"content": "[THINK]hm[/THINK]"},
    ],
)
def test_thinking_wherever_it_comes(vendor, delta):
    vendor.raw(chunk(**delta), chunk("stop", content="ok"))
    turn = Adder(CHAT).run("hi")
    assert (thinking(turn), turn.text) == ("hm", "ok")


@pytest.mark.parametrize(
    "text", ["End with </think> there.", "```\nhm\n</think>\n```", "As <think>\n</think>"]
)
def test_a_closing_tag_that_is_only_spoken_of(vendor, text):
    vendor.answer(text)
    assert Adder(CHAT).run("hi").text == text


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
