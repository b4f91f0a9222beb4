import asyncio
import threading

import pytest

from kaji_nb import Agent, Cancellation, KajiError, Limits, Policy, ToolContext, ToolError, tool
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.results import Verbatim
from kaji_nb.testing import ScriptedProvider, call
from tests.parity.clock import advance, idle, manual_time, until
from tests.runtime.kit import as_tool, calling, endings, forever, of_type, told


def raising(error):
    def act():
        raise error

    return as_tool(act)


@pytest.mark.parametrize(
    "error", [ValueError("private"), SystemExit("private"), KajiError("UNKNOWN_TOOL", "private")]
)
def test_the_user_sees_an_exception_and_the_model_does_not(error):
    agent, provider = calling(raising(error))
    (failed,) = of_type(agent.run("go"), "tool.call.failed")
    assert (failed.error_code, failed.outcome, failed.retryable) == (
        "TOOL_EXECUTION_FAILED",
        "unknown",
        False,
    )
    assert "private" in failed.metadata["detail"]
    assert told(provider) == "Error: Tool execution failed"


def test_an_async_tool_that_raises_generator_exit_fails_only_its_call():
    async def act():
        raise GeneratorExit

    turn = calling(as_tool(act))[0].run("go")
    assert turn.status == "completed" and len(of_type(turn, "tool.call.failed")) == 1


def test_a_tool_error_reaches_the_model_whole_and_vouches_for_no_effect():
    agent, provider = calling(raising(ToolError("no such order " * 30 + "END")))
    (failed,) = of_type(agent.run("go"), "tool.call.failed")
    assert (failed.outcome, failed.retryable, len(failed.error)) == ("failed", True, 200)
    assert told(provider).endswith("END")


def test_a_result_that_json_cannot_hold_is_unknown():
    assert endings(calling(as_tool(object))[0].run("go")) == [("INVALID_TOOL_RESULT", "unknown")]


def test_verbatim_text_is_not_quoted():
    agent, provider = calling(as_tool(lambda: Verbatim('a "b"', is_error=True)))
    (finished,) = of_type(agent.run("go"), "tool.call.finished")
    assert (told(provider), provider.requests[-1].messages[-1].is_error, finished.ok) == (
        'a "b"',
        True,
        False,
    )


def test_a_result_too_large_for_an_event_still_ends_its_call():
    turn = calling(as_tool(lambda: "x" * 5000), limits=Limits(event_bytes=2000))[0].run("go")
    assert (turn.status, endings(turn)) == ("completed", [("EVENT_PAYLOAD_TOO_LARGE", "unknown")])


def test_nothing_runs_if_its_start_cannot_be_logged():
    ran = []
    with pytest.raises(KajiError, match="limit `events`") as caught:
        calling(as_tool(lambda: ran.append(1)), limits=Limits(events=5))[0].run("go")
    assert (ran, endings(caught.value.turn)) == ([], [("TOOL_START_RECORD_FAILED", "not_started")])


def test_a_tool_cannot_change_the_log_through_its_arguments():
    turn = calling(as_tool(lambda items: items.clear()), {"items": [1]})[0].run("go")
    assert of_type(turn, "tool.call.requested")[0].tool_args == {"items": [1]}


@pytest.mark.parametrize(
    ("policy", "permitted"),
    [
        (Policy(allowed=["act"]), True),
        (Policy(allowed=["pack.act"]), True),
        (Policy(allowed=[]), False),
        (Policy(denied="act"), False),
        (Policy(denied=iter(["pack.act"])), False),
        (Policy(allowed=["act"], denied=["act"]), False),
    ],
)
def test_allow_and_deny_lists(policy, permitted):
    turn = calling(as_tool(dict, catalog_name="pack.act"), policy=policy)[0].run("go")
    assert endings(turn) == [None if permitted else ("TOOL_NOT_ALLOWED", "not_started")]


@pytest.mark.parametrize(
    "options", [{"denied": [as_tool(dict)]}, {"denied": None}, {"require_approval_for": "x"}]
)
def test_a_policy_that_could_not_work_is_refused(options):
    with pytest.raises(KajiError, match=r"cannot be|not a risk"):
        Policy(**options)


@manual_time
async def test_adjacent_parallel_safe_calls_overlap_within_the_pool_and_others_run_alone():
    running, gates = set(), [asyncio.Event() for _ in range(5)]

    async def act(n):
        running.add(n)
        await gates[n].wait()
        running.remove(n)
        return n

    calls = [call("alone" if n == 3 else "safe", n=n) for n in range(5)]
    tools = [as_tool(act, "safe", parallel_safe=True), as_tool(act, "alone")]
    agent = Agent(ScriptedProvider(calls, "done"), tools=tools, limits=Limits(parallel_tools=2))
    turn = asyncio.create_task(agent.turn("go"))
    for expected, release in [({0, 1}, 1), ({0, 2}, 2), ({0}, 0), ({3}, 3), ({4}, 4)]:
        await idle()
        assert running == expected
        assert not of_type(agent.session(), "tool.call.completed")
        gates[release].set()
    assert [event.result for event in of_type(await turn, "tool.call.completed")] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("own", "seconds"), [(2, 2), (99, 30)])
@manual_time
async def test_a_timeout_counts_queueing_and_a_tool_can_only_shorten_it(own, seconds):
    tools = [as_tool(forever, parallel_safe=True), as_tool(forever, "late", parallel_safe=True, timeout=own)]
    provider = ScriptedProvider([call("act"), call("late")], "done")
    agent = Agent(provider, tools=tools, limits=Limits(parallel_tools=1))
    turn = asyncio.create_task(agent.turn("go"))
    await idle()
    advance(seconds)
    await idle()
    assert "late" in [event.tool_name for event in of_type(agent.session(), "tool.call.finished")]
    advance(30)
    assert endings(await turn) == [("TOOL_TIMEOUT", "unknown"), ("TOOL_TIMEOUT", "not_started")]


@manual_time
async def test_calls_can_be_cancelled_without_their_turn():
    stop = Cancellation()
    calls = [ToolCall("a", "wait", {}), ToolCall("b", "wait", {}), ToolCall("c", "act", {})]
    agent = Agent(ScriptedProvider(calls, "done"), tools=[as_tool(forever, "wait"), as_tool(dict)])
    turn = asyncio.create_task(agent.turn("go", cancellation=stop))
    await idle()
    stop.call("b").cancel()
    stop.call("a").cancel()
    assert endings(await turn) == [("TOOL_CANCELLED", "unknown"), ("TOOL_CANCELLED", "not_started"), None]
    assert turn.result().status == "completed"


@manual_time
async def test_a_thread_that_is_left_behind_is_told_and_no_longer_heard():
    contexts, release = [], threading.Event()

    @tool(risk="read")
    def slow(context: ToolContext):
        contexts.append(context)
        release.wait(10)

    agent, _ = calling(slow)
    turn = asyncio.create_task(agent.turn("go", principal="sales", request_id="r1", trace_id="t1"))
    await until(lambda: contexts)
    (context,) = contexts
    assert (context.principal, context.request_id, context.trace_id) == ("sales", "r1", "t1")
    assert (context.idempotency_key, context.cancelled) == (f"principal:sales:{context.tool_call_id}", False)
    advance(30)
    assert endings(await turn) == [("TOOL_TIMEOUT", "unknown")]
    context.write("late")
    context.display({"text/plain": "late"})
    release.set()
    assert context.cancelled
    assert not of_type(agent.session(), "tool.output.delta", "tool.output.displayed")


def test_a_forgotten_session_may_use_its_call_ids_again():
    ran = []
    provider = ScriptedProvider(*[ToolCall("call_0", "act", {}), "done"] * 2)
    agent = Agent(provider, tools=[as_tool(lambda: ran.append(1))])
    agent.run("go")
    agent.forget()
    agent.run("go")
    assert ran == [1, 1]
