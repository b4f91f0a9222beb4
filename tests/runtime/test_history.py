from dataclasses import replace

import pytest

from kaji_nb import Agent, KajiError, Limits
from kaji_nb.events import models
from kaji_nb.events.remote import ArtifactUpdated, Part, TaskUpdated
from kaji_nb.events.session import Session
from kaji_nb.runtime.history import History
from kaji_nb.testing import ScriptedProvider
from tests.runtime.kit import Speaking

CALL = {"tool_name": "act", "tool_call_id": "c1"}


def log(*drafts, id="s"):
    session = Session(id)
    return [session.append(draft, "turn") for draft in drafts]


@pytest.mark.parametrize(
    ("turns", "characters", "sent"),
    [
        (2, None, "bb2cc"),
        (None, 8, "aa1bb2cc"),
        (None, 7, "bb2cc"),
        (None, 4, "cc"),
        (None, None, "aa1bb2cc"),
    ],
)
def test_the_window_keeps_the_newest_whole_turns(turns, characters, sent):
    provider = ScriptedProvider("1", "2", "3")
    agent = Agent(provider, limits=Limits(history_turns=turns, history_characters=characters))
    for prompt in ("aa", "bb", "cc"):
        agent.run(prompt)
    assert "".join(message.content for message in provider.requests[-1].messages) == sent


def test_a_turn_that_cannot_fit_fails_alone():
    agent = Agent(ScriptedProvider("ok"), limits=Limits(history_characters=5))
    with pytest.raises(KajiError, match="history_characters"):
        agent.run("too long")
    assert agent.run("short").text == "ok"


def test_history_folds_calls_and_results():
    history = History(
        log(
            models.SessionCreated(),
            models.TranscriptFinal(text="spoken"),
            models.MessageCompleted(content="Looking."),
            models.CallRequested(**CALL, tool_args={}),
            models.ApprovalApproved(**CALL),
            models.ApprovalRequested(**CALL, tool_args={}, risk="write"),
            models.ApprovalRejected(**CALL, error_code="APPROVAL_TIMEOUT", reason="Late"),
            models.ApprovalApproved(**CALL),
            models.CallFailed(**CALL, error="No"),
            models.SessionClosed(),
        )
    )
    assert [(m.role, m.content, len(m.tool_calls)) for m in history.messages] == [
        ("user", "spoken", 0),
        ("assistant", "Looking.", 1),
        ("tool", "Error: No", 0),
    ]


def test_replay_refuses_mixed_and_disordered_logs():
    first, second = log(models.SessionCreated(), models.SessionClosed())
    foreign = second.model_copy(update={"session_id": "other"})
    for events, says in [
        ([first, foreign], "several sessions"),
        ([second, first], "increase"),
    ]:
        with pytest.raises(KajiError, match=says):
            History(events)


@pytest.mark.parametrize(
    "lone", [models.CallRequested(**CALL, tool_args={}), models.CallCompleted(**CALL, result=1)]
)
def test_an_unmatched_call_or_result_is_never_sent(lone):
    with pytest.raises(KajiError, match="do not pair up: c1"):
        History(log(lone)).window(None, None)


def test_a_remote_task_outlives_a_failed_turn_and_the_window():
    async def fail(reply):
        reply.log(TaskUpdated(state="failed", context_id="c"))
        raise KajiError("PROVIDER_API_ERROR", "The task failed")

    async def make(reply):
        reply.log(ArtifactUpdated(artifact_id="a", parts=(Part(data=[1, 2]),)))
        reply.text("Here it is.")

    provider = Speaking(fail, make)
    provider.info = replace(provider.info, is_agent=True)
    agent = Agent(provider, limits=Limits(history_turns=1))
    with pytest.raises(KajiError):
        agent.run("first")
    assert agent.run("second", type=set[int]).value == {1, 2}
    assert provider.requests[-1].messages[0].provider_data["a2a"]["context_id"] == "c"
