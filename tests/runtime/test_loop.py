import asyncio
import threading

import pytest

from kaji_nb import Agent, Cancellation, KajiError, Limits
from kaji_nb.events.extensions import Usage
from kaji_nb.runtime.provider import Finish, ProviderError, ToolCall
from kaji_nb.testing import ScriptedProvider, call
from tests.parity.clock import advance, idle, manual_time, until
from tests.runtime.kit import Speaking, as_tool, calling, endings, forever, of_type, told


async def failure(turn):
    with pytest.raises(KajiError) as caught:
        await turn
    return caught.value


def test_the_last_allowed_batch_runs_and_is_listed():
    ran = []
    provider = ScriptedProvider(call("act", n=1), call("act", n=2))
    turn = Agent(provider, tools=[as_tool(lambda n: ran.append(n))], max_steps=2).run("go")
    assert (turn.status, ran) == ("exhausted", [1, 2])
    assert of_type(turn, "agent.turn.exhausted")[0].pending_tool_calls[0]["arguments"] == {"n": 2}


@manual_time
async def test_turns_of_a_session_queue_in_order_while_other_sessions_run():
    gate = asyncio.Event()

    async def held(reply):
        await gate.wait()
        reply.text("ok")

    provider = Speaking(*[held] * 4)
    agent = Agent(provider)
    turns = [asyncio.create_task(agent.turn(p, session=p[0])) for p in ("a1", "a2", "b1", "a3")]
    await idle()
    assert [r.messages[-1].content for r in provider.requests] == ["a1", "b1"]
    gate.set()
    await asyncio.gather(*turns)
    assert [m.content for m in provider.requests[-1].messages] == ["a1", "ok", "a2", "ok", "a3"]


@manual_time
async def test_a_slow_preparation_does_not_let_a_later_turn_overtake():
    class SlowAtFirst(ScriptedProvider):
        prepared = 0

        async def prepare(self, setup):
            self.prepared += 1
            if self.prepared == 1:
                await idle()

    agent = Agent(SlowAtFirst("1", "2"))
    await asyncio.gather(agent.turn("first"), agent.turn("second"))
    assert [turn.prompt for turn in agent.session().turns] == ["first", "second"]


@pytest.mark.parametrize(
    ("phase", "retryable", "outcome", "calls"),
    [
        ("queue", True, "not_started", []),
        ("provider_open", True, "unknown", []),
        ("provider_stream", True, "unknown", []),
        ("approval", True, "not_started", [("TURN_TIMEOUT", "not_started")]),
        ("tool", False, "unknown", [("TURN_TIMEOUT", "unknown")]),
    ],
)
@manual_time
async def test_a_deadline_names_its_phase(phase, retryable, outcome, calls):
    async def answer(reply):
        if phase in ("approval", "tool"):
            return reply.call(0, name="act")
        reply.text("so far" if phase == "provider_stream" else "")
        return await forever()

    async def approve(call):
        return phase == "tool" or await forever()

    agent = Agent(Speaking(answer), tools=[as_tool(forever, risk="write")], approve=approve)
    ahead = asyncio.create_task(agent.turn("ahead") if phase == "queue" else forever())
    turn = asyncio.create_task(agent.turn("go", timeout=1))
    await idle()
    advance(1)
    error = await failure(turn)
    ahead.cancel()
    assert (error.code, error.phase, error.retryable, error.outcome) == (
        "TURN_TIMEOUT",
        phase,
        retryable,
        outcome,
    )
    assert (error.turn.status, endings(error.turn)) == ("failed", calls)
    rejections = [e.error_code for e in of_type(error.turn, "tool.approval.rejected")]
    assert rejections == ["TURN_TIMEOUT"] * (phase == "approval")


@manual_time
async def test_a_callers_timeout_cannot_lengthen_the_limit():
    agent = Agent(Speaking(lambda reply: forever()), limits=Limits(turn_timeout=1))
    turn = asyncio.create_task(agent.turn("go", timeout=99))
    await idle()
    advance(1)
    assert (await failure(turn)).code == "TURN_TIMEOUT"


@manual_time
async def test_cancelling_keeps_what_was_streamed_and_wins_a_tie_with_the_deadline():
    async def stall(reply):
        reply.text("so far")
        await forever()

    provider, stop = Speaking(stall, lambda reply: idle()), Cancellation()
    agent = Agent(provider)
    turn = asyncio.create_task(agent.turn("go", cancellation=stop, timeout=1))
    await idle()
    stop.cancel()
    advance(1)
    assert (await turn).status == "cancelled"
    await agent.turn("again")
    assert [m.content for m in provider.requests[-1].messages] == ["go", "so far", "again"]


@manual_time
async def test_a_provider_that_ignores_cancellation_is_left_behind():
    release = asyncio.Event()

    async def deaf(reply):
        try:
            await forever()
        except asyncio.CancelledError:
            await release.wait()
            reply.text("too late")

    agent = Agent(Speaking(deaf))
    turn = asyncio.create_task(agent.turn("go", timeout=1))
    for seconds in (1, 5):
        await idle()
        advance(seconds)
    assert (await failure(turn)).code == "PROVIDER_CANCELLATION_CONTRACT_VIOLATION"
    logged = agent.session().last_sequence
    release.set()
    await idle()
    advance(1)
    await idle()
    assert agent.session().last_sequence == logged


@manual_time
async def test_a_blocking_tool_does_not_block_the_loop_even_as_a_generator():
    entered, release = threading.Event(), threading.Event()

    def block():
        entered.set()
        yield release.wait(10)

    agent, provider = calling(as_tool(block))
    turn = asyncio.create_task(agent.turn("go"))
    await until(entered.is_set)
    release.set()
    await turn
    assert told(provider) == "[true]"


@pytest.mark.parametrize(
    ("raised", "code"),
    [(ProviderError("auth", "no"), "PROVIDER_AUTH_ERROR"), (KeyError(1), "INTERNAL_ERROR")],
)
def test_a_failed_turn_is_logged_and_its_prompt_is_not_sent_again(raised, code):
    provider = ScriptedProvider(raised, "fine")
    agent = Agent(provider)
    with pytest.raises(KajiError) as caught:
        agent.run("refused")
    assert caught.value.code == of_type(caught.value.turn, "agent.turn.failed")[0].error_code == code
    agent.run("next")
    assert [m.content for m in provider.requests[-1].messages] == ["next"]


@pytest.mark.parametrize(
    ("limit", "answer"),
    [
        ("text_bytes", "ééé"),
        ("response_bytes", ["abc", "def"]),
        ("arguments_bytes", call("act", a="long")),
        ("calls_per_step", [call("act")] * 6),
    ],
)
def test_a_response_is_bounded(limit, answer):
    with pytest.raises(KajiError, match=limit) as caught:
        Agent(ScriptedProvider(answer), limits=Limits(**{limit: 5})).run("go")
    assert caught.value.code == "PROVIDER_OUTPUT_LIMIT"
    assert not of_type(caught.value.turn, "tool.call.requested")


def test_half_a_surrogate_pair_in_arguments_does_not_void_the_call():
    async def speak(reply):
        reply.call(0, name="act", arguments=r'{"text": "\ud83e\udd89 \uD83E"}')

    turn = Agent(Speaking(speak), tools=[as_tool(lambda text: text)], max_steps=1).run("go")
    assert [event.result for event in of_type(turn, "tool.call.completed")] == ["🦉 \ufffd"]


@manual_time
async def test_deltas_are_gathered_bounded_and_whole():
    pieces = ["x"] * 10_000 + ["\ud83e", "\udd89"] * 3000 + ["\ud83e"]
    turn = await Agent(ScriptedProvider(pieces)).turn("go")
    deltas = [event.delta for event in of_type(turn, "agent.message.delta")]
    assert "".join(deltas) == turn.text == "x" * 10_000 + "🦉" * 3000 + "\ufffd"
    assert len(deltas) < 20
    assert max(len(delta.encode()) for delta in deltas) <= 4096


def test_a_retry_discards_what_came_before():
    async def twice(reply):
        reply.text("lost")
        reply.call(0, name="act")
        reply.retry(1, 0, ProviderError("network", "dropped"))
        reply.text("kept")

    turn = Agent(Speaking(twice)).run("go")
    assert (turn.text, endings(turn)) == ("kept", [])


@pytest.mark.parametrize(("arguments", "reason"), [('{"a":', "stop"), ("[1]", "stop"), ("{}", "length")])
def test_a_cut_off_call_never_runs(arguments, reason):
    async def cut(reply):
        reply.call(0, name="act", arguments=arguments)
        return Finish(reason)

    turn = Agent(Speaking(cut), tools=[as_tool(dict)], max_steps=1).run("go")
    assert endings(turn) == [("INVALID_TOOL_ARGUMENTS", "not_started")]


def test_colliding_ids_are_renamed_and_an_unknown_tool_can_be_corrected():
    same = ToolCall("same", "act", {})
    provider = ScriptedProvider([same, same], [same, call("nope")], "done")
    turn = Agent(provider, tools=[as_tool(dict)]).run("go")
    assert len({event.tool_call_id for event in of_type(turn, "tool.call.started")}) == 3
    assert told(provider) == "Error: There is no tool named nope. The tools are: act."


def priced(cost):
    async def step(reply):
        reply.call(0, name="act")
        return Finish(usage=Usage(input=10, output=1), cost_usd=cost)

    return Speaking(*[step] * 9)


def test_a_budget_stops_before_the_next_request():
    with pytest.raises(KajiError, match="`budget`") as caught:
        Agent(priced(0.1), tools=[as_tool(dict)], budget=0.25).run("go")
    assert (caught.value.turn.cost, caught.value.turn.usage.input) == (0.3, 30)


def test_a_session_budget_spans_turns():
    agent = Agent(provider := priced(1), tools=[as_tool(dict)], session_budget=2, max_steps=2)
    agent.run("one")
    with pytest.raises(KajiError, match="session_budget"):
        agent.run("two")
    assert (len(provider.requests), agent.session().cost) == (2, 2)


@pytest.mark.parametrize("setting", ["budget", "session_budget"])
def test_a_budget_that_cannot_be_enforced_stops_the_turn(setting):
    with pytest.raises(KajiError, match="cannot be enforced") as caught:
        Agent(provider := priced(None), tools=[as_tool(dict)], **{setting: 1}).run("go")
    assert (len(provider.requests), caught.value.turn.tool_calls) == (1, [])


def test_an_unpriced_answer_ends_a_turn_but_would_escape_a_session_budget():
    assert Agent(ScriptedProvider("paid for"), budget=1).run("go").value == "paid for"
    with pytest.raises(KajiError, match="cannot be enforced") as caught:
        Agent(ScriptedProvider("paid for"), session_budget=1).run("go")
    assert caught.value.turn.text == "paid for"


@manual_time
async def test_slow_and_raising_subscribers_leave_a_turn_alone():
    agent = Agent(ScriptedProvider("hello"))
    never_read = agent.session().subscribe(max_lag=2)

    async def broken():
        async for _ in agent.session().subscribe():
            raise ValueError("reader")

    reader = asyncio.create_task(broken())
    await idle()
    assert (await agent.turn("go")).status == "completed"
    with pytest.raises(ValueError, match="reader"):
        await reader
    assert (await failure(anext(never_read))).code == "EVENT_BUFFER_OVERFLOW"
