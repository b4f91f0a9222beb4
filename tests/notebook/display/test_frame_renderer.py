import random

from kaji_nb import Agent, tool
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.session import Session
from kaji_nb.notebook.display.player.frame_renderer import FrameRenderer
from kaji_nb.testing import ScriptedProvider, call


@tool(risk="read")
def look() -> str:
    return "<script>seen</script>"


def two_turns():
    agent = Agent(ScriptedProvider(["Let me see.", call("look")], "One.", "Two."), tools=[look])
    agent.run("first")
    agent.run("second")
    return agent.session()


def test_a_frame_does_not_depend_on_the_way_there():
    session = two_turns()
    renderer = FrameRenderer(session)
    for index in random.Random(1).choices(range(len(renderer.events)), k=60):
        fresh = FrameRenderer(session)
        assert (renderer.card(index), renderer.seen(index)) == (fresh.card(index), fresh.seen(index))
        assert "<script" not in "".join(
            [*renderer.card(index).values(), renderer.seen(index), renderer.raw(index)]
        )


def test_one_turn_alone_still_knows_what_came_before():
    renderer = FrameRenderer(two_turns(), 2)
    last = len(renderer.events) - 1
    assert "not been asked yet" in renderer.seen(0)
    assert "One." in renderer.seen(last) and "Two." not in renderer.seen(last)
    assert "[2] second" in "".join(renderer.card(last).values())


def test_the_timeline_counts_overlapping_calls_once_and_skips_the_pause_between_turns():
    a, b = ({"tool_name": "t", "tool_call_id": id} for id in "ab")
    session = Session()
    for turn, time, event in [
        ("1", 10, models.ReasoningStarted()),
        ("1", 12, ext.ResponseEnded(stop_reason="stop")),
        ("1", 12, models.ApprovalRequested(**a, tool_args={}, risk="write")),
        ("1", 17, models.ApprovalApproved(**a)),
        ("1", 17, models.CallStarted(**a)),
        ("1", 18, models.CallStarted(**b)),
        ("1", 19, ext.CallFinished(**a, ok=True)),
        ("1", 20, models.CallCompleted(**b, result=None)),
        ("2", 900, models.ReasoningStarted()),
        ("2", 901, models.MessageDelta(delta="cut off")),
    ]:
        session.append(event.model_copy(update={"timestamp": time}), turn)
    timeline = FrameRenderer(session).timeline
    assert [timeline.total(lane) for lane in ("model", "approval", "tool")] == [3, 5, 3]
    assert timeline.times[-1] == 11
