import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from kaji_nb import KajiError
from kaji_nb.events.extensions import ResponseEnded, TurnEnded, Usage
from kaji_nb.events.models import CallStarted, MessageCompleted, MessageDelta, UserMessage
from kaji_nb.events.session import Session
from tests.parity.clock import idle, manual_time

HELLO = UserMessage(content="hello")


def refusal(session, draft):
    before = session.events
    with pytest.raises(KajiError) as caught:
        session.append(draft)
    assert session.events == before
    return caught.value.code


def test_threads_leave_no_gaps():
    session = Session()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(session.append, [HELLO] * 2000))
    assert [event.sequence for event in session.events] == list(range(1, 2001))
    assert (len(session.page()), session.page(1999)[0].sequence) == (1024, 2000)


def test_an_id_is_stored_once():
    session, draft = Session(), UserMessage(id="one", content="hello")
    assert session.append(draft) == session.append(draft) == session.events[0]
    assert refusal(session, UserMessage(id="one", content="other")) == "EVENT_ID_CONFLICT"


def test_what_cannot_be_stored_is_refused():
    session = Session(max_event_bytes=300)
    assert refusal(session, UserMessage(content="é" * 150)) == "EVENT_PAYLOAD_TOO_LARGE"
    assert refusal(session, UserMessage(content="", metadata={"a": object()})) == "INVALID_DURABLE_VALUE"
    assert refusal(session, CallStarted(tool_name="a", tool_call_id="c")) == "EVENT_SCHEMA_INCOMPATIBLE"


def test_a_full_session_evicts_nothing_and_still_lets_a_turn_end():
    session = Session(max_events=1)
    for draft in (HELLO, MessageDelta(delta="x"), TurnEnded(status="failed")):
        session.append(draft)
    assert refusal(session, HELLO) == "EVENT_STORE_CAPACITY_EXCEEDED"


@manual_time
async def test_a_subscriber_follows_other_threads_from_any_point():
    session = Session()
    session.append(HELLO)
    readers = [asyncio.ensure_future(anext(session.subscribe(after=after))) for after in (0, None, 2)]
    for _ in range(2):
        await idle()
        await asyncio.to_thread(session.append, HELLO)
    assert [event.sequence for event in await asyncio.gather(*readers)] == [1, 2, 3]


@manual_time
async def test_a_subscriber_that_fell_behind_can_go_on():
    session = Session()
    reader = session.subscribe(max_lag=2)
    for _ in range(3):
        session.append(HELLO)
    with pytest.raises(KajiError, match=r"subscribe\(after=0\)"):
        await anext(reader)
    assert (await anext(session.subscribe(after=reader.position, max_lag=2))).sequence == 1


def test_a_turn_adds_up_and_an_unknown_price_is_not_zero():
    session, usage = Session(), Usage(input=3, output=1)
    for text, cost in (("One.", 0.1), ("Two.", 0.2)):
        session.append(MessageCompleted(content=text), "t")
        session.append(ResponseEnded(stop_reason="stop", usage=usage, cost_usd=cost), "t")
    turn = session.turn("t")
    assert (turn.text, turn.value, turn.status, turn.cost) == ("One.\n\nTwo.", None, "waiting", 0.3)
    session.append(ResponseEnded(stop_reason="stop", usage=usage), "t")
    assert (turn.cost, turn.usage) == (None, Usage(input=9, output=3))
