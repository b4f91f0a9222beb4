"""`kaji_nb.testing`, as someone who tests an agent of their own would use it."""

import pytest

from kaji_nb import Agent, Decision, KajiError
from kaji_nb.testing import RecordingApprover, ScriptedProvider, call
from tests.runtime.kit import as_tool, endings


def test_a_script_gives_text_calls_both_and_failures_in_order():
    failure = KajiError("PROVIDER_API_ERROR", "Down")
    provider = ScriptedProvider(
        call("act", tool="a"), ["One ", "more.", call("act", tool="b")], "Done.", failure
    )
    agent = Agent(provider, tools=[as_tool(lambda tool: tool.upper())])
    assert agent.run("go").text == "One more.\n\nDone."
    assert [request.messages[-1].content for request in provider.requests] == ["go", '"A"', '"B"']
    with pytest.raises(KajiError) as caught:
        agent.run("again")
    assert caught.value is failure


def test_the_approver_records_each_call_and_repeats_its_last_answer():
    ran = []
    approver = RecordingApprover(True, Decision.approve({"n": 9}), False)
    provider = ScriptedProvider([call("act", n=n) for n in range(4)], "Done.")
    turn = Agent(provider, tools=[as_tool(lambda n: ran.append(n), risk="write")], approve=approver).run("go")
    assert ([asked.arguments["n"] for asked in approver.calls], ran) == ([0, 1, 2, 3], [0, 9])
    assert endings(turn) == [None, None, *[("APPROVAL_REJECTED", "not_started")] * 2]
