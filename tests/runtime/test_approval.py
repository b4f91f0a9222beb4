import asyncio
import math

import pytest

from kaji_nb import Agent, Decision, Limits, Policy, tool
from kaji_nb.events.models import ApprovalApproved, ApprovalRejected
from kaji_nb.runtime.tools import RISKS
from kaji_nb.testing import RecordingApprover, ScriptedProvider, call
from tests.parity.clock import advance, idle, manual_time
from tests.runtime.kit import as_tool, calling, endings, forever, of_type, told

UNAVAILABLE = [("APPROVAL_UNAVAILABLE", "not_started")]
DECISIONS = ("tool.approval.approved", "tool.approval.rejected")


@tool(risk="write")
async def double(n: int):
    return 2 * n


def asking(approve, **options):
    return calling(double, {"n": 1}, approve=approve, **options)


async def async_yes(call):
    return True


class BlockingHandler:
    def request(self, call, context):
        return Decision.approve() if (context.risk, context.arguments) == ("write", {"n": 1}) else None


@pytest.mark.parametrize(
    "approve",
    [lambda call: True, async_yes, lambda call: async_yes(call), BlockingHandler(), RecordingApprover()],
)
def test_approvers_may_be_functions_or_handlers_sync_or_async(approve):
    agent, provider = asking(approve)
    agent.run("go")
    assert told(provider) == "2"


@pytest.mark.parametrize(
    "answer",
    [
        *(None, 1, "yes", Decision("approved", "a reason"), Decision("rejected"), Decision("maybe", "so")),
        *(Decision("approved", recorded=True), Decision.approve([1]), Decision.approve({"n": math.nan})),
        Decision.approve({"n": "x" * 70_000}),
    ],
    ids=lambda answer: repr(answer)[:50],
)
def test_a_malformed_answer_is_no(answer):
    turn = asking(lambda call: answer)[0].run("go")
    assert endings(turn) == UNAVAILABLE
    assert [event.type for event in of_type(turn, *DECISIONS)] == ["tool.approval.rejected"]


@pytest.mark.parametrize("approve", [None, lambda call: 1 / 0, lambda: True])
def test_a_missing_or_crashing_approver_is_no(approve):
    assert endings(asking(approve)[0].run("go")) == UNAVAILABLE


def test_the_threshold_is_its_risk_and_all_above():
    approver = RecordingApprover(True, False)
    agent = Agent(
        ScriptedProvider([call(risk) for risk in RISKS], "done"),
        tools=[as_tool(dict, risk, risk) for risk in RISKS],
        policy=Policy(require_approval_for="external_effect"),
        approve=approver,
    )
    assert endings(agent.run("go")) == [None] * 3 + [("APPROVAL_REJECTED", "not_started")] * 2
    assert [asked.name for asked in approver.calls] == ["external_effect", "destructive", "admin"]


def test_the_model_reads_the_reason():
    agent, provider = asking(RecordingApprover(Decision.reject("Use the copy", by="sales")))
    assert of_type(agent.run("go"), *DECISIONS)[0].metadata == {"by": "sales"}
    assert told(provider) == "Error: Tool approval rejected. Use the copy"


def test_an_edit_is_what_runs_and_the_model_is_told():
    agent, provider = asking(RecordingApprover(Decision.approve({"n": 5})))
    assert of_type(agent.run("go"), *DECISIONS)[0].metadata == {"arguments": {"n": 5}}
    assert told(provider).endswith('{"n":5}\n\n10')


def test_an_edit_is_validated_again():
    turn = asking(RecordingApprover(Decision.approve({"n": True})))[0].run("go")
    assert endings(turn) == [("INVALID_TOOL_ARGUMENTS", "not_started")]


def test_changing_the_call_in_place_is_not_an_edit():
    agent, provider = asking(lambda call: call.arguments.update(n=5) is None)
    agent.run("go")
    assert told(provider) == "2"


@manual_time
async def test_an_unanswered_question_times_out():
    async def silent(call):
        await forever()

    turn = asyncio.create_task(asking(silent, limits=Limits(approval_timeout=9))[0].turn("go"))
    await idle()
    advance(9)
    assert endings(await turn) == [("APPROVAL_TIMEOUT", "not_started")]
    assert of_type(turn.result(), "tool.call.failed")[0].retryable


class FromTheJournal:
    event_backed = True

    async def request(self, call, context):
        asked = context.request()
        assert context.request() is asked
        async for event in context.session.subscribe(after=asked.sequence):
            if decision := context.observe(event):
                return decision
        return None


async def pending():
    agent, _ = asking(FromTheJournal())
    turn = asyncio.create_task(agent.turn("go", timeout=100))
    await idle()
    (asked,) = of_type(agent.session(), "tool.approval.requested")
    return turn, agent.session(), asked.model_dump(include={"turn_id", "tool_name", "tool_call_id"})


@pytest.mark.parametrize("approved_first", [True, False])
@manual_time
async def test_the_earliest_decision_in_the_journal_wins(approved_first):
    turn, session, names = await pending()
    yes, no = (
        ApprovalApproved(**names),
        ApprovalRejected(**names, error_code="APPROVAL_REJECTED", reason="No"),
    )
    for decision in (yes, no) if approved_first else (no, yes):
        session.append(decision)
    assert endings(await turn) == [None if approved_first else ("APPROVAL_REJECTED", "not_started")]
    assert len(of_type(session, *DECISIONS)) == 2


@pytest.mark.parametrize("wrong", ["turn_id", "tool_name", "tool_call_id"])
@manual_time
async def test_a_decision_counts_only_for_its_own_call(wrong):
    turn, session, names = await pending()
    session.append(ApprovalApproved(**{**names, wrong: "other"}))
    await idle()
    assert not of_type(session, "tool.call.started")
    turn.cancel()


@manual_time
async def test_the_runtime_logs_the_timeout_of_an_event_backed_handler():
    agent, _ = asking(FromTheJournal(), limits=Limits(approval_timeout=1))
    turn = asyncio.create_task(agent.turn("go"))
    await idle()
    advance(1)
    assert endings(await turn) == [("APPROVAL_TIMEOUT", "not_started")]
    assert [event.error_code for event in of_type(agent.session(), *DECISIONS)] == ["APPROVAL_TIMEOUT"]


@pytest.mark.parametrize("answer", [Decision("approved", recorded=True), Decision.approve()])
def test_an_event_backed_grant_must_follow_its_question_in_the_journal(answer):
    class Early:
        event_backed = True

        async def request(self, call, context):
            ahead = ApprovalApproved(tool_name=call.name, tool_call_id=call.id)
            context.session.append(ahead, context.tool_context.turn_id)
            context.request()
            return answer

    assert endings(asking(Early())[0].run("go")) == UNAVAILABLE
