import asyncio
import json

import pytest

from kaji_nb import Agent, Cancellation, KajiError, Limits
from kaji_nb.events.extensions import Notice
from kaji_nb.events.remote import TaskUpdated, artifacts
from kaji_nb.providers.console import ConsoleSetup

pytestmark = pytest.mark.usefixtures("quick_retries")


def error(code, message="No"):
    return 200, {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}


def stream(*results):
    return 200, "".join(f"data: {json.dumps({'result': result})}\r\n\r\n" for result in results)


def task(state):
    return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}


def stop_once_working(agent, stop):
    async def script(job):
        await job.status("working", "Busy")
        await job.artifact("log", "so ")
        await job.artifact("log", "far", append=True)
        await job.until(lambda: [a.text for a in artifacts(agent.session().events)] == ["so far"])
        stop.cancel()
        await asyncio.Future()

    return script


def test_stop_cancels_the_task_and_keeps_what_came(any_remote):
    agent, stop = Agent(any_remote.spec), Cancellation()
    any_remote.script = stop_once_working(agent, stop)
    turn = agent.run("Go", cancellation=stop)
    assert (turn.status, len(any_remote.cancelled)) == ("cancelled", 1)
    assert artifacts(event for event in turn.events if not event.fragment)[0].text == "so far"
    assert [event.state for event in turn.events if isinstance(event, TaskUpdated)][-1] == "canceled"


def test_stop_before_the_task_has_an_id_still_cancels_it(remote):
    stop = Cancellation()

    async def script(job):
        stop.cancel()
        await job.status("working")
        await asyncio.Future()

    remote.script = script
    assert Agent(remote.spec).run("Go", cancellation=stop).status == "cancelled"
    assert "CancelTask" in remote.methods


def test_stop_during_a_question_cancels_the_task(remote, monkeypatch):
    stop = Cancellation()

    async def inquire(self, question):
        stop.cancel()
        await asyncio.Future()

    monkeypatch.setattr(ConsoleSetup, "inquire", inquire)
    remote.script = lambda job: job.status("input_required", "Which?")
    assert Agent(remote.spec).run("Go", cancellation=stop).status == "cancelled"
    assert remote.methods[-1] == "CancelTask"


def test_a_refused_cancellation_is_owned_up_to(remote):
    agent, stop = Agent(remote.spec), Cancellation()
    remote.script = stop_once_working(agent, stop)
    remote.intercept = lambda seen: seen.method == "CancelTask" and error(-32002)
    turn = agent.run("Go", cancellation=stop)
    assert any("may still be running" in event.text for event in turn.events if isinstance(event, Notice))


@pytest.mark.parametrize("dialect", ["1.0", "0.3", "rest"])
def test_a_dropped_stream_is_taken_up_without_doubling_or_loss(remote, dialect):
    def subscriptions():
        return sum("subscribe" in f"{seen.method}{seen.path}".lower() for seen in remote.seen)

    async def script(job):
        for n in range(9):
            await job.artifact("log", f"{n} ", append=n > 0)
            await job.until(lambda: subscriptions() >= n // 3)  # noqa: B023
        await job.status("completed", "Done")

    remote.speak(dialect)
    remote.script, remote.drops = script, [3, 1]
    turn = Agent(remote.spec).run("Go")
    assert (turn.text, turn.artifacts[0].text) == ("Done", "0 1 2 3 4 5 6 7 8 ")
    assert (len(remote.messages), subscriptions()) == (1, 2)


def test_the_snapshot_after_a_drop_replaces_all_artifacts(remote):
    draft, final = ({"artifactId": id, "parts": [{"text": id}]} for id in ("draft", "final"))
    before, after = task("WORKING") | {"artifacts": [draft]}, task("COMPLETED") | {"artifacts": [final]}
    remote.intercept = lambda seen: seen.method and stream({"task": before if seen.message else after})
    assert Agent(remote.spec).run("Go").value == "final"


def test_a_task_that_finished_during_the_drop_is_fetched(remote):
    remote.drops = [1]
    remote.intercept = lambda seen: seen.method == "SubscribeToTask" and error(-32004)
    assert Agent(remote.spec).run("Hi").text == "You said: Hi"
    assert remote.methods[:3] == ["SendStreamingMessage", "SubscribeToTask", "GetTask"]


def test_polling_takes_over_when_no_subscription_holds(remote):
    remote.drops = [1]
    remote.intercept = lambda seen: seen.method == "SubscribeToTask" and (502, "")
    assert Agent(remote.spec).run("Hi").text == "You said: Hi"


def test_a_message_is_never_sent_twice(remote):
    remote.drops = [0]
    with pytest.raises(KajiError, match=r"broke off.*may still be running"):
        Agent(remote.spec).run("Pay the invoice")
    assert len(remote.messages) == 1


def test_an_agent_that_stays_down_ends_the_turn(remote):
    remote.intercept = lambda seen: (
        seen.method and (stream({"task": task("WORKING")}) if seen.message else (503, ""))
    )
    with pytest.raises(KajiError, match="503"):
        Agent(remote.spec, retries=2).run("Go")
    assert remote.methods.count("SubscribeToTask") == 3


def test_a_task_in_no_known_state_is_not_polled_for_ever(remote, monkeypatch):
    monkeypatch.setattr("kaji_nb.providers.a2a.task_runner.PATIENCE", 0.1)
    remote.intercept = lambda seen: seen.method and (200, {"result": task("UNSPECIFIED")})
    with pytest.raises(KajiError, match="no state"):
        Agent(remote.spec).run("Go")


def test_an_artifact_past_the_limit_names_the_limit_and_cancels_the_task(remote):
    async def script(job):
        await job.artifact("big", "x" * 20_000)
        await asyncio.Future()

    remote.script = script
    with pytest.raises(KajiError, match="event_bytes"):
        Agent(remote.spec, limits=Limits(event_bytes=10_000)).run("Go")
    assert remote.cancelled


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (error(-32005, "No such content type"), r"No such content type \(-32005\)"),
        ((200, "<html><title>Welcome</title></html>"), "does not answer as an A2A agent.*Welcome"),
        ((200, {"hello": 1}), "does not answer as an A2A agent"),
        (stream({"task": {"id": "t", "status": {}, "artifacts": 7}}), "artifacts is not valid"),
        ((429, ""), "limiting requests"),
        ((500, "Oops"), "500"),
    ],
)
def test_a_bad_reply_is_explained(remote, reply, words):
    remote.intercept = lambda seen: seen.method and reply
    with pytest.raises(KajiError, match=words) as caught:
        Agent(remote.spec).run("Go")
    assert caught.value.code.startswith("PROVIDER_")


def test_an_agent_that_crashes_fails_the_turn(any_remote):
    async def script(job):
        await job.status("working")
        raise RuntimeError("Out of memory")

    any_remote.script = script
    with pytest.raises(KajiError) as caught:
        Agent(any_remote.spec).run("Go")
    assert caught.value.code == "PROVIDER_API_ERROR"
