"""Faults that similar products shipped, in each format where they can occur."""

import threading

import anyio
import pytest

import kaji_nb
from tests.support.vendor import Call, Cut, Overload, Thinking
from tests.support.vendor_agents import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Adder,
    chunk,
    each_format,
    events,
    history,
    notices,
    sent,
)

pytestmark = pytest.mark.usefixtures("quick_retries")


@each_format
@pytest.mark.parametrize("stream", [True, False])
def test_a_tool_turn(vendor, spec, stream):
    vendor.answer(Thinking("sum"), "One ", "moment.", Call("add", {"a": 1, "b": 2}), Call("add", {"a": 3}))
    vendor.answer("Three.")
    agent = Adder(spec, stream=stream)
    turn = agent.run("add")
    assert (turn.text, agent.ran) == ("One moment.\n\nThree.", [(1, 2), (3, 0)])
    assert [request["stream"] for request in vendor.requests] == [stream, stream]


@each_format
@pytest.mark.parametrize("id", ["c0", ""])
def test_repeated_or_missing_ids_each_run_with_their_own_approval(vendor, spec, id):
    asked, stored = [], []

    @kaji_nb.tool(risk="write")
    def store(n: int) -> None:
        """Store a number."""
        stored.append(n)

    vendor.answer(Call("store", {"n": 1}, id), Call("store", {"n": 2}, id))
    vendor.answer(Call("store", {"n": 3}, id))
    vendor.answer("done")
    turn = Adder(spec, tools=[store], approve=lambda call: not asked.append(call)).run("go")
    assert (stored, len(asked), turn.value, vendor.refusals) == ([1, 2, 3], 3, "done", [])


@each_format
def test_empty_arguments_run_and_return_as_an_empty_object(vendor, spec):
    vendor.answer(Call("add", ""))
    vendor.answer("0")
    agent = Adder(spec)
    agent.run("go")
    assert agent.ran == [(0, 0)]
    assert ('"input": {}' if spec == MESSAGES else '"arguments": "{}"') in sent(vendor)


def test_chunks_without_content_are_skipped_but_counted(vendor):
    usage = {"prompt_tokens": 7, "completion_tokens": 1}
    end = {"choices": [{"index": 0, "finish_reason": "stop"}]}
    vendor.raw({"choices": []}, chunk(content="ok"), {"choices": [{"index": 0}], "usage": usage}, end)
    turn = Adder(CHAT).run("hi")
    assert (turn.text, turn.usage.input) == ("ok", 7)


@each_format
def test_calls_run_after_a_plain_stop(vendor, spec):
    vendor.answer(Call("add", {"a": 1}), stop="stop")
    vendor.answer("1")
    agent = Adder(spec)
    assert (agent.run("go").value, agent.ran) == ("1", [(1, 0)])


@each_format
def test_an_interrupt_among_calls_leaves_a_history_that_is_accepted(vendor, spec):
    cancellation = kaji_nb.Cancellation()

    @kaji_nb.tool(risk="read")
    async def stall() -> None:
        """Never ends."""
        threading.Thread(target=cancellation.cancel).start()
        await anyio.sleep_forever()

    vendor.answer(Thinking("three"), Call("add", {"a": 1}), Call("stall"), Call("add", {"a": 3}))
    vendor.answer("resumed")
    agent = Adder(spec, tools=[stall])
    assert agent.run("go", cancellation=cancellation).status == "cancelled"
    assert (agent.run("go on").value, agent.ran, vendor.refusals) == ("resumed", [(1, 0)], [])


@each_format
@pytest.mark.parametrize("stop", ["length", None])
def test_truncated_arguments_never_run_and_the_cap_is_named(vendor, spec, stop):
    vendor.answer(Call("add", '{"a": 1, "b": 2'), stop=stop)
    vendor.answer("sorry")
    agent = Adder(spec)
    turn = agent.run("go")
    assert (agent.ran, turn.value, vendor.refusals) == ([], "sorry", [])
    assert "max_tokens" in notices(turn)


@each_format
@pytest.mark.parametrize("stop", ["length", "refusal"])
def test_a_call_cut_before_its_arguments_is_not_taken_for_one_without(vendor, spec, stop):
    vendor.answer(Call("add", ""), stop=stop)
    vendor.answer("sorry")
    agent = Adder(spec)
    assert (agent.run("go").value, agent.ran) == ("sorry", [])


@each_format
@pytest.mark.parametrize("fault", [Overload(), Cut(), Cut(clean=False)], ids=["overload", "early", "dropped"])
def test_a_broken_stream_is_retried_without_doubling_text_or_tools(vendor, spec, fault):
    vendor.answer(Call("add", {"a": 1}))
    vendor.answer("The ans", Call("add", {"a": 2}), fault)
    vendor.answer("The answer.")
    agent = Adder(spec)
    turn = agent.run("go")
    assert (turn.text, agent.ran) == ("The answer.", [(1, 0)])
    assert [event.attempt for event in events(turn, "agent.request.retrying")] == [1]
    assert vendor.requests[1] == vendor.requests[2]


@each_format
@pytest.mark.parametrize(
    "parts", [(), ("Half an",), (Call("add", {"a": 1}),)], ids=["nothing", "text", "call"]
)
def test_a_stream_that_ends_early_is_an_error(vendor, spec, parts):
    vendor.answer(*parts, Cut())
    vendor.answer("fine")
    agent = Adder(spec, retries=0)
    error = agent.fails()
    assert (error.type, error.retryable, agent.ran) == ("network", True, [])
    assert agent.run("again").value == "fine"


@each_format
def test_nothing_empty_is_sent_back(vendor, spec):
    @kaji_nb.tool(risk="read")
    def silent() -> str:
        """Says nothing."""
        return ""

    agent = Adder(spec, tools=[silent])
    for parts in (("", Call("silent")), (), (" \n",), (Thinking("only this"),), ("ok",)):
        vendor.answer(*parts)
    assert [agent.run(prompt).status for prompt in ("a", "b", "c", "d")] == ["completed"] * 4
    assert vendor.refusals == []
    assert sent(vendor).count('"assistant"') == (spec != RESPONSES)  # Only the one that holds the call.


@each_format
def test_split_surrogates_are_joined_and_strays_replaced(vendor, spec):
    @kaji_nb.tool(risk="read")
    def echo(text: str) -> str:
        """Adds half an emoji."""
        return text + "\ud83e"

    vendor.answer("\ud83e", "\udd89 and \udd89", Call("echo", ['{"text": "\ud83e', '\udd89"}']))
    vendor.answer("ok")
    turn = Adder(spec, tools=[echo], system="Be \ud83e").run("go")
    assert turn.text == "🦉 and \ufffd\n\nok"
    assert "🦉\ufffd" in sent(vendor)


def test_a_surrogate_pair_split_in_thinking_goes_back_whole(vendor):
    vendor.answer(Thinking("\ud83e"), Thinking("\udd89"), Call("add"))
    vendor.answer("ok")
    Adder(CHAT).run("go")
    assert history(vendor.requests[-1])[2]["reasoning_content"] == "🦉"


def test_a_model_that_refuses_tools_on_chat_works_through_responses(vendor):
    assert str(Adder("openai-chat:gpt-6-astra").fails()).endswith("Use openai:gpt-6-astra.")
    vendor.answer("ok")
    assert Adder("openai:gpt-6-astra").run("hi").value == "ok"
    assert (vendor.paths[-1], vendor.requests[-1]["store"]) == ("/v1/responses", False)


def test_running_totals_are_not_added_up(vendor):
    def total(n):
        return {"usage": {"prompt_tokens": 5, "completion_tokens": n}}

    vendor.raw(*(chunk(content="x") | total(n) for n in (1, 2)), chunk("stop"), {"choices": []} | total(3))
    vendor.raw(
        {"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 2}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": 0, "output_tokens": 3},
        },
    )
    for spec in (CHAT, MESSAGES):
        usage = Adder(spec).run("hi").usage
        assert (usage.input, usage.output) == (5, 3)


@each_format
@pytest.mark.parametrize("usage", [None, {"input": 0, "output": 0}])
def test_missing_usage_is_unknown_not_zero(vendor, spec, usage):
    vendor.answer("ok", usage=usage)
    turn = Adder(spec).run("hi")
    assert (turn.value, turn.usage, turn.cost) == ("ok", None, None)


def test_calls_without_an_index_in_responses_and_messages(vendor):
    items = [{"type": "function_call", "call_id": f"c{n}", "name": "add"} for n in (1, 2)]
    responses, messages = [], []
    for n, item in enumerate(items, 1):
        responses += [
            {"type": "response.output_item.added", "item": item},
            {"type": "response.function_call_arguments.delta", "delta": f'{{"a": {n}}}'},
            {"type": "response.output_item.done", "item": item},
        ]
        messages += [
            {
                "type": "content_block_start",
                "content_block": {"type": "tool_use", "id": f"c{n}", "name": "add"},
            },
            {"type": "content_block_delta", "delta": {"partial_json": f'{{"a": {n}}}'}},
        ]
    for spec, stream in (
        (RESPONSES, [*responses, {"type": "response.completed"}]),
        (MESSAGES, [*messages, {"type": "message_stop"}]),
    ):
        vendor.raw(*stream)
        vendor.answer("ok")
        agent = Adder(spec)
        assert (agent.run("go").value, agent.ran) == ("ok", [(1, 0), (2, 0)])
