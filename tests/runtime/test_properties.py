"""What holds for any mix of outcomes and approvals, stopped in any way at any await."""

import asyncio
import itertools
import json
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from kaji_nb import Agent, Cancellation, Decision, KajiError, Limits, ToolError
from kaji_nb.events.parsing import parse_event
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.testing import ScriptedProvider
from tests.parity import clock
from tests.runtime.kit import TERMINAL, as_tool, forever, of_type

ANSWERS = {"yes": True, "no": False, "junk": "yes"}
calls = st.fixed_dictionaries(
    {
        "tool": st.sampled_from(["read", "read_safe", "write", "write_safe", "missing"]),
        "does": st.sampled_from(["return", "return", "raise", "refuse", "hang", "garble"]),
        "approval": st.sampled_from([*ANSWERS, "yes", "edit", "crash", "hang"]),
        "id": st.sampled_from(["", "same", "other"]),
    }
)
scripts = st.lists(st.lists(calls, min_size=1, max_size=4), min_size=1, max_size=2)


class World(ScriptedProvider):
    def __init__(self, script):
        numbers = itertools.count()
        steps = [[ToolCall(c["id"], c["tool"], {**c, "n": next(numbers)}) for c in step] for step in script]
        super().__init__(*(["Working.", *step] for step in steps), "Done.", "Done.")
        self.ran, self.granted = [], set()
        tools = [
            as_tool(self.act, risk + "_safe" * safe, risk, parallel_safe=safe)
            for risk, safe in itertools.product(["read", "write"], [False, True])
        ]
        limits = Limits(parallel_tools=2, turn_timeout=10_000)
        self.agent = Agent(self, tools=tools, approve=self.approve, limits=limits)

    async def respond(self, request, reply):
        await asyncio.sleep(0)
        finish = await super().respond(request, reply)
        await asyncio.sleep(0)
        return finish

    async def approve(self, call):
        await asyncio.sleep(0)
        kind = call.arguments["approval"]
        if kind == "hang":
            await forever()
        if kind in ("yes", "edit"):
            self.granted.add(call.arguments["n"])
        if kind == "edit":
            return Decision.approve({**call.arguments, "does": "return"})
        return ANSWERS[kind]

    async def act(self, n, tool, does, **_):
        self.ran.append((n, tool))
        await asyncio.sleep(0)
        if does == "hang":
            await forever()
        if does in ("raise", "refuse"):
            raise ValueError(n) if does == "raise" else ToolError("no")
        return object() if does == "garble" else n

    async def play(self, how, moment):
        """Stop the turn after `moment` rounds of the loop. Says whether it lasted that long."""
        stop = Cancellation()
        turn = asyncio.create_task(self.agent.turn("go", cancellation=stop))
        for round in range(5000):
            if turn.done():
                break
            if round == moment:
                self.interfere(how, turn, stop)
            if round % 12 == 11:
                clock.advance(300)
            await asyncio.sleep(0)
        assert turn.done()
        if not turn.cancelled() and (error := turn.exception()):
            assert isinstance(error, KajiError)
            assert error.code in ("TURN_TIMEOUT", "PROVIDER_CANCELLATION_CONTRACT_VIOLATION")
        self._answers = iter(["Still here."])
        assert (await self.agent.turn("next")).text == "Still here."
        return round > moment

    def interfere(self, how, turn, stop):
        if how == "calls":
            for event in of_type(self.agent.session(), "tool.call.requested"):
                stop.call(event.tool_call_id).cancel()
        else:
            {"token": stop.cancel, "task": turn.cancel, "deadline": lambda: clock.advance(10_000)}[how]()


def check(world):
    session = world.agent.session()
    assert [event.sequence for event in session.events] == list(range(1, session.last_sequence + 1))
    assert all(turn.events[-1].type == "agent.turn.ended" for turn in session.turns)

    def ids(*types):
        return Counter(event.tool_call_id for event in of_type(session, *types))

    assert set(ids("tool.call.requested").values()) <= {1}
    assert ids(*TERMINAL) == ids("tool.call.requested") == ids("tool.call.finished")
    assert ids("tool.approval.approved", "tool.approval.rejected") == ids("tool.approval.requested")

    call_of = {event.tool_args["n"]: event.tool_call_id for event in of_type(session, "tool.call.requested")}
    outcomes = {event.tool_call_id: event.outcome for event in of_type(session, "tool.call.failed")}
    assert len(set(world.ran)) == len(world.ran)
    for n, tool in world.ran:
        assert call_of[n] in ids("tool.call.started")
        assert outcomes.get(call_of[n]) != "not_started"
        assert tool.startswith("read") or (n in world.granted and call_of[n] in ids("tool.approval.approved"))

    for request in world.requests:
        awaited = []
        for message in request.messages:
            if message.role == "tool":
                assert message.tool_call_id == awaited.pop(0)
            else:
                assert not awaited
                awaited = [call.id for call in message.tool_calls]
        assert not awaited


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(scripts, st.sampled_from(["token", "task", "calls", "deadline"]))
def test_the_log_and_the_history_stay_whole(script, how):
    async def at_every_moment():
        for moment in itertools.count():
            world = World(script)
            was_stopped = await world.play(how, moment)
            check(world)
            if not was_stopped:
                break
        return world

    for event in clock.run(at_every_moment()).agent.session().events:
        assert parse_event(json.loads(json.dumps(event.to_json()))) == event
