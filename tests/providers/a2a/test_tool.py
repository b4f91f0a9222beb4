import asyncio
import json

from kaji_nb import Agent, Limits
from kaji_nb.providers.a2a import remote_agent
from kaji_nb.testing import ScriptedProvider, call


def results(tool, *messages, **options):
    """What the local model reads after sending each of `messages`."""
    model = ScriptedProvider(*(call(tool.name, message=message) for message in messages), "Done")
    turn = Agent(model, tools=[tool], **{"approve": lambda call: True, **options}).run("Delegate")
    assert turn.value == "Done"
    return [message.content for message in model.requests[-1].messages if message.role == "tool"]


def test_the_card_describes_it_and_it_needs_approval(remote):
    tool = remote_agent(remote.url)
    assert (tool.risk, list(tool.parameters["properties"])) == ("external_effect", ["message"])
    assert "Runs test suites." in tool.description
    assert results(tool, "Go", approve=None)[0].startswith("Error")
    assert remote.messages == []


def test_the_model_answers_questions_and_reads_the_artifacts(remote):
    async def script(job):
        if job.is_new:
            return await job.status("input_required", "Which suite?")
        await job.artifact("out", {"data": {"suite": job.text}}, {"raw": "YSxi", "filename": "a.csv"})
        return await job.status("completed", "Passed")

    remote.script = script
    tool = remote_agent(remote.url, name="tester", token="tok-77d01b2c94")
    asked, done = map(json.loads, results(tool, "Test it", "unit"))
    assert (asked["state"], asked["text"], done["text"]) == ("input-required", "Which suite?", "Passed")
    assert done["artifacts"] == [
        {"name": "out", "data": {"suite": "unit"}, "files": [{"name": "a.csv", "bytes": 3, "text": "a,b"}]}
    ]
    assert {seen.headers["authorization"] for seen in remote.seen} == {"Bearer tok-77d01b2c94"}


def test_a_failure_reaches_the_model(remote):
    remote.script = lambda job: job.status("failed", "No such branch")
    assert "No such branch" in results(remote_agent(remote.url), "Go")[0]


def test_a_timeout_cancels_the_task(remote):
    async def script(job):
        await job.status("working")
        await asyncio.Future()

    remote.script = script
    assert "timed out" in results(remote_agent(remote.url), "Go", limits=Limits(tool_timeout=1))[0]
    assert remote.cancelled


def test_an_agent_that_is_down_still_makes_a_tool(remote):
    remote.intercept = lambda seen: (503, "")
    assert "503" in results(remote_agent(remote.url), "Go")[0]
