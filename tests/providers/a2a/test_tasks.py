import asyncio
import base64
import json
import os
from pathlib import Path

import pytest
from pydantic import BaseModel

from kaji_nb import Agent, KajiError
from kaji_nb.events.extensions import Notice
from kaji_nb.events.remote import ArtifactDelta, TaskAnswered, artifacts
from kaji_nb.providers.a2a import A2AProvider
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.provider import Message, Request
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.text import card_text

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TEST_RUN = Path(__file__).parents[4] / "shared/data/logs/a2a-test-run.txt"


async def count_rows(job):
    await job.status("working", "Reading the table")
    await job.artifact("log", "part 1\n", name="log.txt")
    await job.artifact("log", "part 2\n", append=True)
    await job.artifact("log", "part 3\n", append=True, last_chunk=True)
    await job.artifact("csv", {"raw": "YSxiCg==", "filename": "../rows.csv", "mediaType": "text/csv"})
    await job.artifact("counts", {"data": {"rows": 12, "share": 0.5}})
    await job.status("completed", "12 rows")


async def ask_for_year(job):
    if job.is_new:
        await job.artifact("notes", "Started. ")
        return await job.status("input_required", "Which year?")
    await job.artifact("notes", f"Took {job.text}.", append=True)
    return await job.status("completed", f"Done for {job.text}")


def notices(turn):
    return " ".join(event.text for event in turn.events if isinstance(event, Notice))


def test_a_task_gives_text_data_and_files(any_remote, tmp_path):
    any_remote.script = count_rows
    turn = Agent(any_remote.spec).run("Count")
    log, csv, _ = turn.artifacts
    assert (turn.status, turn.text) == ("completed", "12 rows")
    assert json.dumps(turn.value, sort_keys=True) == '{"rows": 12, "share": 0.5}'
    assert (log.name, log.text) == ("log.txt", "part 1\npart 2\npart 3\n")
    assert csv.files[0].save(tmp_path) == tmp_path / "rows.csv"
    assert (tmp_path / "rows.csv").read_text() == "a,b\n"
    assert artifacts(event for event in turn.events if not event.fragment) == turn.artifacts


def test_the_published_test_run(remote):
    if not (TEST_RUN.exists() or os.getenv("KAJI_REQUIRE_SHARED")):
        pytest.skip("The published captures are not beside this checkout")

    async def perform(job):
        for event in json.loads(TEST_RUN.read_text())[0]["events"]:
            if update := event["result"].get("statusUpdate"):
                status = update["status"]
                await job.status(status["state"].removeprefix("TASK_STATE_"), *status["message"]["parts"])
            elif update := event["result"].get("artifactUpdate"):
                made, flags = update["artifact"], {"append": update.get("append")}
                await job.artifact(made["artifactId"], *made["parts"], name=made.get("name"), **flags)

    remote.script = perform
    turn = Agent(remote.spec).run("Run the unit tests")
    expected = json.loads(TEST_RUN.with_name("expected.json").read_text())[TEST_RUN.name]
    assert {artifact.id: artifact.text for artifact in turn.artifacts} == expected["artifacts"]
    assert (turn.text, turn.value["passed"]) == (expected["last_status_text"], 11)


def test_text_arrives_while_the_task_runs(remote):
    agent = Agent(remote.spec)

    async def script(job):
        await job.artifact("poem", "Roses ")
        await job.artifact("poem", "are ", append=True)
        await job.until(lambda: any(isinstance(e, ArtifactDelta) for e in agent.session().events))
        await job.artifact("poem", "red", append=True)
        await job.status("completed")

    remote.script = script
    turn = agent.run("A poem")
    assert turn.text == turn.value == "Roses are red"


def test_a_stale_status_is_the_text_but_not_the_value(remote):
    async def script(job):
        await job.status("working", "Looking it up")
        await job.artifact("answer", "0.92 euros")
        await job.status("completed")

    remote.script = script
    turn = Agent(remote.spec).run("A dollar?")
    assert (turn.text, turn.value) == ("Looking it up", "0.92 euros")


def test_an_answer_given_on_the_way_counts_if_there_is_no_other(any_remote):
    async def script(job):
        await job.status("working", "It is 42")
        await job.status("completed")

    any_remote.script = script
    turn = Agent(any_remote.spec).run("Well?")
    assert turn.value == "It is 42"
    assert "It is 42" in card_text(Transcript(turn.events))


def test_a_lone_message_is_an_answer(any_remote):
    any_remote.script = lambda job: job.say("Here", {"data": {"n": 1}})
    agent = Agent(any_remote.spec)
    turn = agent.run("Hello")
    agent.run("Again")
    assert (turn.status, turn.text, turn.value) == ("completed", "Here", {"n": 1})
    assert any_remote.messages[1]["contextId"]


def test_a_question_goes_to_the_user_and_the_task_goes_on(any_remote, user):
    any_remote.script, user.answers = ask_for_year, ["2024"]
    turn = Agent(any_remote.spec).run("Report")
    assert (user.asked, turn.status, turn.text) == (["Which year?"], "completed", "Done for 2024")
    assert turn.artifacts[0].text == "Started. Took 2024."
    assert [(e.question, e.answer) for e in turn.events if isinstance(e, TaskAnswered)] == [
        ("Which year?", "2024")
    ]


def test_a_question_shows_its_data(remote, user):
    form = {"data": {"choices": ["main", "dev"]}}
    remote.script = lambda job: (
        job.status("input_required", "Which?", form) if job.is_new else job.status("completed")
    )
    user.answers = ["dev"]
    (answered,) = (event for event in Agent(remote.spec).run("Go").events if isinstance(event, TaskAnswered))
    assert user.asked == [answered.question]
    assert answered.question.startswith("Which?\n\n```json") and '"dev"' in answered.question


def test_the_next_turn_answers_a_question_that_nobody_did(any_remote, user):
    any_remote.script = ask_for_year
    agent = Agent(any_remote.spec)
    first, second, third = agent.run("Report"), agent.run("2023"), agent.run("Another")
    assert (first.status, first.text) == ("waiting", "Which year?")
    assert (second.text, second.artifacts[0].text) == ("Done for 2023", "Started. Took 2023.")
    assert third.status == "waiting"
    assert ["taskId" in message for message in any_remote.messages] == [False, True, False]


@pytest.mark.parametrize("streaming", [True, False])
def test_a_snapshot_from_before_the_answer_does_not_ask_again(remote, user, streaming):
    def snapshot(state, text):
        message = {"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}]}
        return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}", "message": message}}

    def intercept(seen):
        if seen.message:
            return 200, {"result": {"task": snapshot("INPUT_REQUIRED", "Sure?")}}
        return seen.method and (200, {"result": snapshot("COMPLETED", "Done")})

    remote.speak("1.0", streaming)
    remote.intercept, user.answers = intercept, ["yes", "yes"]
    assert (Agent(remote.spec).run("Go").text, user.asked) == ("Done", ["Sure?"])


def test_a_waiting_task_that_the_agent_forgot_is_replaced(remote, user):
    remote.script = ask_for_year
    agent = Agent(remote.spec)
    agent.run("Report")
    remote.reset()
    turn = agent.run("2023")
    assert turn.text == "You said: 2023"
    assert "starts a new one" in notices(turn)


def test_authorisation_says_what_to_do_and_the_next_turn_continues(any_remote, user):
    any_remote.card["securitySchemes"] = {"b": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    any_remote.script = lambda job: job.status(
        *(("auth_required", "Sign in") if job.is_new else ("completed", "In"))
    )
    agent = Agent(any_remote.spec)
    turn = agent.run("Deploy")
    assert (turn.status, turn.text, user.asked) == ("waiting", "Sign in", [])
    assert "HTTP Bearer" in notices(turn)
    assert "A2A_TOKEN" in notices(turn)
    assert agent.run("Go on").text == "In"


def test_a_stream_that_stays_open_goes_on_after_authorisation(remote):
    agent = Agent(remote.spec)

    async def script(job):
        await job.status("auth_required", "Approve it on your phone")
        await job.until(lambda: any(isinstance(event, Notice) for event in agent.session().events))
        await job.status("completed", "Deployed")

    remote.script = script
    assert agent.run("Deploy").text == "Deployed"


def test_a_stream_that_waits_for_authorisation_does_not_wait_for_ever(remote):
    async def script(job):
        await job.status("auth_required", "Approve it")
        await job.until(lambda: remote.script is not script)

    remote.script = script
    assert Agent(remote.spec, read_timeout=1).run("Deploy").status == "waiting"


def test_turns_share_a_context_whatever_they_end_in(remote):
    remote.script = lambda job: job.status(job.text)
    agent = Agent(remote.spec)
    with pytest.raises(KajiError):
        agent.run("failed")
    agent.run("completed")
    agent.run("completed")
    agent.run("completed", session="other")
    first, second, third, other = (message.get("contextId") for message in remote.messages)
    assert first is other is None
    assert second == third is not None


def test_parallel_sessions_keep_their_own_tasks(remote, user):
    remote.script = ask_for_year
    agent = Agent(remote.spec)

    async def converse(year):
        await agent.turn("Report", session=year)
        return (await agent.turn(year, session=year)).text

    async def both():
        return await asyncio.gather(converse("2001"), converse("2002"))

    assert asyncio.run(both()) == ["Done for 2001", "Done for 2002"]


@pytest.mark.parametrize(
    ("state", "words"), [("failed", "failed"), ("rejected", "rejected"), ("canceled", "cancelled")]
)
def test_a_task_that_ends_badly_fails_the_turn_and_keeps_its_work(remote, state, words):
    async def script(job):
        await job.artifact("log", "one ")
        await job.artifact("log", "two", append=True)
        await job.status(state, "The disk is full")

    remote.script = script
    with pytest.raises(KajiError, match=f"{words}.*The disk is full") as caught:
        Agent(remote.spec).run("Go")
    turn = caught.value.turn
    assert (turn.status, turn.text, turn.artifacts[0].text) == ("failed", "The disk is full", "one two")


def test_a_type_validates_the_data(remote):
    class Counts(BaseModel):
        rows: int

    remote.script = count_rows
    assert Agent(remote.spec).run("Count", type=Counts).value == Counts(rows=12)
    assert len(remote.messages) == 1


def test_only_the_prompt_and_its_images_are_sent(any_remote):
    agent = Agent(any_remote.spec, system="A private instruction")
    agent.run("First")
    assert agent.run("Second", images=[base64.b64decode(PNG)]).text == "You said: Second"
    sent = json.dumps(any_remote.messages[1])
    assert PNG in sent
    assert "private" not in sent
    assert "First" not in sent


def test_a_preview_connects_to_nothing(remote):
    url, body = A2AProvider(remote.url, ModelSettings()).preview(Request("", [Message("user", "Hi")]))
    assert (url, body["params"]["message"]["parts"], remote.seen) == (remote.url, [{"text": "Hi"}], [])
