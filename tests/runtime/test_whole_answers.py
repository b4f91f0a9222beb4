import pytest

from kaji_nb import Agent, Cancellation, KajiError
from kaji_nb.events.extensions import Notice
from kaji_nb.runtime.provider import Finish
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import Speaking, as_tool


def ending(reason, text="DELETE FROM orders WHERE id = 12"):
    async def speak(reply):
        reply.text(text)
        return Finish(reason)

    return speak


async def blind(reply):
    reply.log(Notice(text="It refused the image.", metadata={"attachment_lost": True}))
    reply.text("0")


@pytest.mark.parametrize(
    ("provider", "says"),
    [
        (Speaking(ending("length")), "cut off"),
        (Speaking(ending("refusal")), "refusal"),
        (Speaking(ending("waiting")), "waits"),
        (Speaking(blind), "attachment"),
        (ScriptedProvider(" \n"), "no answer"),
        (ScriptedProvider(["Let me look.", call("act")], ""), "no answer"),
        (ScriptedProvider(*[["So far 3.", call("act")]] * 5), "out of steps"),
    ],
)
def test_an_answer_that_is_not_whole_is_no_value(provider, says):
    turn = Agent(provider, tools=[as_tool(dict)]).run("go")
    assert turn.value is None and says in turn.shortfall


def test_a_stopped_turn_has_no_value():
    stop = Cancellation()
    agent = Agent(ScriptedProvider(["So far 3.", call("act")]), tools=[as_tool(stop.cancel)])
    turn = agent.run("go", cancellation=stop)
    assert (turn.text, turn.value, turn.shortfall) == ("So far 3.", None, "The turn was stopped.")


def test_a_cut_call_that_is_made_good_leaves_the_answer_whole():
    async def cut_call(reply):
        reply.call(0, name="act", arguments="{")
        return Finish("length")

    turn = Agent(Speaking(cut_call, ending("stop", "12")), tools=[as_tool(dict)]).run("go")
    assert (turn.value, turn.shortfall) == ("12", "")


def test_a_typed_answer_without_its_attachment_fails():
    with pytest.raises(KajiError, match="attachment") as caught:
        Agent(Speaking(blind)).run("What is the total?", type=float)
    assert (caught.value.code, caught.value.turn.value) == ("INVALID_ANSWER", None)
