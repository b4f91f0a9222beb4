from dataclasses import replace

import pytest

from kaji_nb import Agent, KajiError, Limits
from kaji_nb.events import models
from kaji_nb.events.extensions import OutputDisplayed
from kaji_nb.events.remote import ArtifactUpdated, Part, TaskUpdated
from kaji_nb.events.session import Session
from kaji_nb.runtime.history import History
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Finish
from kaji_nb.testing import ScriptedProvider, call
from kaji_nb.transcript.export import export
from tests.runtime.kit import Speaking, as_tool, ask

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
    limits = Limits(history_turns=turns, history_characters=characters)
    runtime = Runtime(provider=provider, limits=limits, summarises=False)
    for prompt in ("aa", "bb", "cc"):
        ask(runtime, prompt)
    assert "".join(message.content for message in provider.requests[-1].messages) == sent


def test_a_turn_that_cannot_fit_fails_alone():
    agent = Agent(ScriptedProvider("ok"), limits=Limits(history_characters=5))
    with pytest.raises(KajiError, match="history_characters"):
        agent.run("too long")
    assert agent.run("short").text == "ok"


def test_a_prompt_that_cannot_fit_is_refused_before_any_summary_is_paid_for():
    agent = Agent(provider := ScriptedProvider("1", "2", "3", "4"))
    for prompt in "abc":
        agent.run(prompt)
    with pytest.raises(KajiError, match="at most 100,000"):
        agent.run("word " * 100_000)
    agent.run("d")
    assert "".join(message.content for message in provider.requests[3].messages) == "a1b2c3d"


def test_results_are_cut_to_fit_the_window_and_the_next_turn_knows_of_them():
    provider = ScriptedProvider([call("act", n=n) for n in (60_000, 5, 60_000)], "done", "on")
    agent = Agent(provider, tools=[as_tool(lambda n: "x" * n)])
    turn = agent.run("go")
    assert [len(each.result) for each in turn.tool_calls] == [60_000, 5, 60_000]
    assert agent.run("go on").value == "on"
    assert "results cut short" in export(agent.session(), "text")
    for request in provider.requests[1:]:
        first, short, last = (m.content for m in request.messages if m.role == "tool")
        assert short == '"xxxxx"' and "left out" in first and 60_000 < len(first + last) < 100_000


@pytest.mark.parametrize(
    ("reason", "kept"), [("stop", "The user said"), ("length", "Never refund order 17.")]
)
def test_an_agent_summarises_old_turns_and_a_cut_summary_is_none(reason, kept):
    async def speak(reply):
        is_summary = "<conversation>" in provider.requests[-1].messages[0].content
        reply.text("The user said" if is_summary else "ok")
        return Finish(reason if is_summary else "stop")

    agent = Agent(provider := Speaking(*[speak] * 40))
    for prompt in ["Never refund order 17.", *["go"] * 33]:
        agent.run(prompt)
    earlier = provider.requests[-1].messages[0].content
    assert kept in earlier and ("The user said" in earlier) is (reason == "stop")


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


@pytest.mark.parametrize("small", [False, True])
def test_a_plot_takes_no_room_from_a_small_model(small):
    session, ids = Session("s"), {"tool_name": "draw", "tool_call_id": "c"}
    for event in (
        models.UserMessage(content="Plot it", metadata={"small": small}),
        models.CallRequested(**ids, tool_args={}),
        OutputDisplayed(**ids, data={"image/png": "AAAA"}),
        models.CallCompleted(**ids, result="<Figure>"),
    ):
        session.append(event, "turn")
    assert (History(session.events).size < 100) is small
