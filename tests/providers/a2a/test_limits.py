"""An agent that sends too much, forgets, or wants more than it is given."""

import json

import pytest

from kaji_nb import Agent, KajiError
from tests.support.a2a import start_remote


def failure(remote, **settings):
    with pytest.raises(KajiError) as caught:
        Agent(remote.spec, **settings).run("hi")
    return str(caught.value)


def answers(remote, body, status=200):
    remote.intercept = lambda seen: seen.method and (status, body)


def with_data(text):
    return '{"result": {"message": {"role": "agent", "parts": [{"data": %s}]}}}' % text  # noqa: UP031


def test_a_large_integer_stays_one(remote):
    answers(remote, with_data('{"id": 9007199254740993, "code": "9007199254740993"}'))
    assert Agent(remote.spec).run("hi").value == {"id": 9007199254740993, "code": "9007199254740993"}


def test_an_artifact_is_refused_at_the_chunk_that_passes_the_limit(remote):
    async def script(job):
        for number in range(12):
            await job.artifact("a", "x" * 100_000, name="dump", append=number > 0)
        await job.until(lambda: remote.cancelled)

    remote.script = script
    assert "artifact 'dump' is over the limit of 1,048,576 bytes" in failure(remote)
    assert remote.cancelled


@pytest.mark.parametrize(
    ("depth", "size", "said"),
    [(101, 0, "more than 100 deep"), (100_000, 0, "too deep"), (0, 33 * 2**20, "32 MB")],
)
def test_a_limit_is_named_and_the_url_is_not_blamed(remote, depth, size, said):
    answers(remote, with_data("[" * depth + json.dumps("x" * size) + "]" * depth))
    error = failure(remote)
    assert said in error and "URL" not in error


def test_a_task_that_the_agent_forgot_is_called_lost(remote):
    working = {"result": {"task": {"id": "t1", "status": {"state": "working"}}}}
    lost = {"error": {"code": -32001, "message": "Task not found"}}
    remote.intercept = lambda seen: seen.method and (200, working if seen.message else lost)
    assert "has lost the task t1" in failure(remote)
    assert "CancelTask" not in remote.methods


def test_a_token_that_is_not_allowed_is_not_asked_for_again(remote, monkeypatch):
    monkeypatch.setenv("A2A_TOKEN", "a-valid-token")
    answers(remote, {}, 403)
    error = failure(remote)
    assert "permission or a scope" in error and "A2A_TOKEN" not in error


def test_a_required_extension_is_named_with_its_header(remote):
    remote.card["capabilities"]["extensions"] = [{"uri": "urn:x", "required": True}, {"uri": "urn:y"}]
    refusal = {"error": {"code": -32008, "message": "Extension support required"}}
    remote.intercept = lambda seen: seen.method and "a2a-extensions" not in seen.headers and (200, refusal)
    assert "{'A2A-Extensions': 'urn:x'}" in failure(remote)
    assert Agent(remote.spec, headers={"A2A-Extensions": "urn:x"}).run("hi").text == "You said: hi"


def test_where_nobody_can_answer_nothing_goes_to_another_origin(remote):
    with start_remote() as other:
        remote.card["supportedInterfaces"] = [other.interface()]
        assert f"use a2a:{other.url}/rpc" in failure(remote)
        assert not other.seen
