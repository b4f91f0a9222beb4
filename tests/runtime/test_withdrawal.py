"""Turns that are undone or run again leave a history that every vendor accepts."""

import pytest

from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.models import CallRequested, UserMessage
from kaji_nb.events.session import Session
from kaji_nb.runtime.history import History
from tests.support.vendor import Call, Thinking
from tests.support.vendor_agents import Adder, each_format, sent


@each_format
@pytest.mark.parametrize("gone", [{0}, {1}, {2}, {0, 2}, {0, 1, 2}], ids=str)
def test_the_other_turns_are_sent_and_accepted(vendor, spec, gone):
    agent = Adder(spec)

    def turn(n):
        vendor.answer(Thinking(f"thought {n}"), Call("add", {"a": n}))
        vendor.answer(Thinking(f"afterthought {n}"), f"answer {n}")
        return agent.run(f"prompt {n}").id

    ids = [turn(n) for n in range(3)]
    agent.session().append(TurnsWithdrawn(turn_ids=tuple(ids[n] for n in gone), reason="undo"))
    turn(3)
    assert vendor.refusals == [] and len(agent.session().turns) == 4
    for n in range(3):
        assert (f"prompt {n}" in sent(vendor)) is (f"answer {n}" in sent(vendor)) is (n not in gone)
    for n in (*range(min(gone)), 3):  # Signed thinking stays wherever what precedes it is unchanged.
        assert f'"thought {n}' in sent(vendor)


def test_a_turn_that_broke_off_takes_its_open_call_with_it():
    session = Session()
    session.append(UserMessage(content="first"), "broken")
    session.append(CallRequested(tool_name="a", tool_call_id="c", tool_args={}), "broken")
    session.append(UserMessage(content="again"), "new")
    session.append(TurnsWithdrawn(turn_ids=("broken", "unknown"), reason="rerun"), "new")
    assert [message.content for message in History(session.events).window(None, None)] == ["again"]
