import asyncio
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kaji_nb import Agent
from kaji_nb.runtime import portal
from kaji_nb.testing import ScriptedProvider
from tests.runtime.kit import as_tool, calling, endings, forever, of_type, told


def hello():
    return Agent(ScriptedProvider("hello")).run("hi").text


def test_it_blocks_inside_a_running_loop_and_inside_a_blocking_tool():
    agent, provider = calling(as_tool(hello))

    async def cell():
        agent.run("go")

    asyncio.run(cell())
    assert told(provider) == '"hello"'


def test_blocking_inside_an_async_tool_is_explained():
    async def nested():
        return hello()

    (failed,) = of_type(calling(as_tool(nested))[0].run("go"), "tool.call.failed")
    assert "await agent.turn" in failed.metadata["detail"]


def test_one_session_is_shared_by_threads_and_loops():
    agent = Agent(provider := ScriptedProvider(*["ok"] * 8))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: agent.run("hi") if n % 2 else asyncio.run(agent.turn("hi")), range(8)))
    assert [len(request.messages) for request in provider.requests] == list(range(1, 16, 2))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_is_raised_once_the_log_is_in_order():
    async def interrupted():
        await asyncio.to_thread(hello)  # Needs the portal, so the caller is past starting this turn.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await forever()

    agent, _ = calling(as_tool(interrupted))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.run("go")
    finally:
        signal.signal(signal.SIGINT, before)
    (turn,) = agent.session().turns
    assert (turn.status, endings(turn)) == ("cancelled", [("TOOL_CANCELLED", "unknown")])
    assert agent.run("next").text == "done"


def test_stopping_ends_the_thread_and_the_next_call_starts_another():
    hello()
    portal.stop()
    assert portal.THREAD_NAME not in [thread.name for thread in threading.enumerate()]
    assert hello() == "hello"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_loop_of_its_own():
    hello()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(hello).get(20) == "hello"
