"""One agent or one process, with many people using it at once."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kaji_nb
from kaji_nb import Agent, KajiError, Limits, MemoryLedger, ToolContext, tool
from kaji_nb.testing import ScriptedProvider, call
from tests.parity.clock import until
from tests.runtime.kit import Speaking, as_tool, calling, endings, forever, of_type


def calls_once(request):
    return "done" if request.messages[-1].role == "tool" else call("act")


def echo(request):
    return f"re: {request.messages[-1].content}"


@pytest.mark.parametrize("is_blocking", [False, True])
def test_the_tools_of_sixty_sessions_all_run_at_once(is_blocking):
    async def main():
        meeting = threading.Barrier(60, timeout=20) if is_blocking else asyncio.Barrier(60)
        agent = Agent(ScriptedProvider(calls_once), tools=[as_tool(meeting.wait)])
        return await asyncio.gather(*(agent.turn("go", principal=f"user {n}") for n in range(60)))

    assert {turn.tool_calls[0].outcome for turn in asyncio.run(main())} == {"completed"}


@pytest.mark.parametrize(("limits", "peak"), [(Limits(), 8), (Limits(parallel_tools_overall=3), 3)])
def test_calls_are_capped_in_each_turn_and_on_request_in_all(limits, peak):
    running, seen = [], []

    async def act():
        running.append(1)
        await until(lambda: max(seen, default=0) >= peak or len(running) >= peak)
        seen.append(len(running))
        for _ in range(30):
            await asyncio.sleep(0)
            seen.append(len(running))
        running.pop()

    async def main():
        model = ScriptedProvider(lambda request: "done" if len(request.messages) > 1 else [call("act")] * 6)
        agent = Agent(model, tools=[as_tool(act, parallel_safe=True)], limits=limits)
        await asyncio.gather(agent.turn("go", session="a"), agent.turn("go", session="b"))

    asyncio.run(main())
    assert max(seen) == peak


def test_waiting_approvers_starve_no_other_call():
    asked, answered, ledger = threading.Barrier(46, timeout=20), threading.Event(), MemoryLedger()

    def execute(key, risk, **options):
        return kaji_nb.execute(as_tool(dict, risk=risk), {}, principal="p", key=key, ledger=ledger, **options)

    def approve(call):
        asked.wait()
        return answered.wait()

    with ThreadPoolExecutor(45) as pool:
        waiting = [pool.submit(execute, str(n), "write", approve=approve) for n in range(45)]
        try:
            asked.wait()
            assert execute("other", "read", timeout=10).status == "succeeded"
        finally:
            answered.set()
    assert {each.result().status for each in waiting} == {"succeeded"}


def test_a_call_whose_function_never_began_is_not_started(monkeypatch):
    monkeypatch.setattr("kaji_nb.runtime.pipeline.invoke", lambda function: forever())
    done = kaji_nb.execute(as_tool(dict), {}, principal="p", key="k", ledger=MemoryLedger(), timeout=0.05)
    assert (done.status, done.error.outcome) == ("cancelled", "not_started")


def test_no_call_starts_beside_one_that_was_left_running():
    began, gate = [], threading.Event()
    slow = as_tool(lambda: began.append(1) or gate.wait(), timeout=0.2)
    provider = ScriptedProvider([call("act")] * 2, "done", call("quick"), "done")
    agent = Agent(provider, tools=[slow, as_tool(dict, "quick")])
    try:
        assert endings(agent.run("go")) == [("TOOL_TIMEOUT", "unknown"), ("TOOL_TIMEOUT", "not_started")]
    finally:
        gate.set()
    assert (endings(agent.run("again")), began) == ([None], [1])


def test_each_principal_has_a_default_session_of_their_own():
    agent = Agent(provider := ScriptedProvider(echo))
    agent.run("my card is 4242", principal="alice")
    agent.run("hello", principal="bob")
    agent.run("hello")
    assert [len(request.messages) for request in provider.requests] == [1, 1, 1]
    assert agent.session(principal="alice").turns[0].prompt == "my card is 4242"
    agent.forget(principal="alice")
    assert (len(agent.session(principal="alice").turns), len(agent.session("default").turns)) == (0, 1)


def test_two_streams_of_one_session_each_get_their_own_turn():
    agent = Agent(ScriptedProvider(echo))

    async def read(prompt):
        return [event async for event in agent.stream(prompt, principal="ann", request_id=f"id {prompt}")]

    async def main():
        return await asyncio.gather(read("one"), read("two"))

    streams = asyncio.run(main())
    turns = agent.session(principal="ann").turns
    assert streams == [turn.events for turn in turns]
    assert [turn.text for turn in turns] == ["re: one", "re: two"]
    (prompt,) = of_type(turns[1], "user.message")
    assert (prompt.metadata["principal"], prompt.metadata["request_id"]) == ("ann", "id two")


def test_leaving_a_stream_cancels_its_turn_and_a_failure_is_raised_after_its_events():
    async def stall(reply):
        reply.text("Well")
        await forever()

    async def fail(reply):
        raise KajiError("INTERNAL_ERROR", "Down")

    agent, seen = Agent(Speaking(stall, fail)), []

    async def main():
        stream = agent.stream("one")
        async for event in stream:
            if event.type == "agent.message.delta":
                break
        await until(lambda: agent.session().turns[0].status == "cancelled")
        async for event in agent.stream("two"):
            seen.append(event.type)

    with pytest.raises(KajiError, match="Down"):
        asyncio.run(main())
    assert seen[-2:] == ["agent.turn.failed", "agent.turn.ended"]


def test_deps_reach_tools_and_the_handler_and_nothing_else():
    deps, got = {"connection": "private-dsn"}, []

    @tool(risk="destructive")
    def act(context: ToolContext):
        got.append(context.deps)

    def approve(call, context):
        got.extend([context.principal, context.risk, context.deps])
        return True

    agent, provider = calling(act, approve=approve)
    turn = agent.run("go", principal="ann", deps=deps)
    assert got == ["ann", "destructive", deps, deps] and got[-1] is deps
    assert "private-dsn" not in repr([turn.events, provider.requests])


def test_a_handler_keeps_the_default_of_its_second_parameter():
    agent, _ = calling(as_tool(dict, risk="write"), approve=lambda call, verdict=True: verdict)
    assert endings(agent.run("go")) == [None]
