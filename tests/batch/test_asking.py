import asyncio
import gc
import socket
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import kaji_nb
from kaji_nb.batch.asking import FIRST_PAUSE
from kaji_nb.batch.throttle import Throttle
from kaji_nb.runtime.provider import Finish, ModelInfo, ProviderError
from tests.batch.oracle import PRICE, Held, Status, typed
from tests.support.waiting import until

AT_ONCE = {"retry-after": "0"}


class Crowded:
    """A model that has room for so many requests at once, and refuses more as a provider reports it."""

    info = ModelInfo("crowded", "test")

    def __init__(self, room):
        self.room, self.inside, self.peak, self.refused = room, 0, 0, 0

    async def prepare(self, setup):
        pass

    async def respond(self, request, reply):
        while self.inside >= self.room:
            self.refused += 1
            reply.retry(1, 0, ProviderError("rate_limit", "Too many", status=429))
            await asyncio.sleep(0)
        self.inside += 1
        self.peak = max(self.peak, self.inside)
        await asyncio.sleep(0)
        self.inside -= 1
        reply.text("ok")
        return Finish()


def test_concurrency_is_used_and_bounded(oracle, shout):
    oracle.reply = Held
    with ThreadPoolExecutor() as pool:
        result = pool.submit(shout, range(12), concurrency=5)
        until(lambda: len(oracle.held) == 5)
        oracle.gate.open()
    assert result.result().values == [str(n) for n in range(12)]
    shout(range(100, 200), model=(model := Crowded(99)), concurrency=5)
    assert model.peak == 5


def test_refusals_narrow_the_flow(shout):
    result = shout(range(300), model=(model := Crowded(3)), concurrency=32)
    assert result.values == ["ok"] * 300
    assert 0 < model.refused < 400  # With all 32 pushing throughout, it is thousands.


def test_a_429_holds_back_every_new_request(oracle, shout):
    times = {}

    def reply(item):
        is_first = not times
        times.setdefault(item, time.monotonic())
        return Status(429, headers={"retry-after-ms": "300"}) if is_first else item

    oracle.reply = reply
    assert shout(range(40), concurrency=2).errors == {}
    assert max(times.values()) - min(times.values()) >= 0.3


def test_the_limit_halves_once_a_burst_and_grows_back():
    async def scenario():
        throttle, sent = Throttle(16, None), time.monotonic()
        for _ in range(16):
            throttle.back_off(sent, 0)
        assert throttle.limit == 8
        for _ in range(120):
            await throttle.enter()
            throttle.leave(0, answered=True)
        assert throttle.limit == 16

    asyncio.run(scenario())


def test_an_item_outlasts_more_429s_than_the_provider_retries(oracle, shout):
    oracle.reply = lambda item: Status(429, headers=AT_ONCE) if oracle.asked.count(item) < 10 else item
    assert shout(["a", "b"]).values == ["a", "b"]


def test_a_storm_that_asks_for_no_wait_is_still_waited_out(oracle, shout, monkeypatch):
    pauses = []
    monkeypatch.setattr(Throttle, "back_off", lambda self, sent, delay: pauses.append(delay))
    monkeypatch.setattr("kaji_nb.batch.asking.FIRST_PAUSE", FIRST_PAUSE)
    oracle.reply = lambda item: Status(429, headers=AT_ONCE)
    assert shout(["a"]).values == [None] and sum(pauses) >= 15


def test_endless_429s_stop_the_run(oracle, shout):
    oracle.reply = lambda item: Status(429, headers=AT_ONCE)
    with pytest.raises(kaji_nb.KajiError, match="limiting requests"):
        shout(range(500), concurrency=2)
    assert len(set(oracle.asked)) == 2


def test_failed_items_are_explained_and_sink_nothing(oracle, shout):
    replies = {
        "refused": Status(400, "Not that"),
        "long": Status(400, "maximum context length exceeded"),
        "flagged": Status(403, "Your input was flagged"),
        "down": Status(500, headers=AT_ONCE),
        "busy": Status(429, headers=AT_ONCE),
        "misfit": "many",
    }
    oracle.reply = lambda item: replies.get(item) or typed(len(item))
    result = shout(["a", *replies, "bb"], type=int, price=PRICE)
    assert result.values == [1, *[None] * 6, 2]
    assert [error.code.removeprefix("PROVIDER_") for error in result.errors.values()] == [
        *("API_ERROR", "CONTEXT_WINDOW_OVERFLOW", "AUTH_ERROR", "API_ERROR", "RATE_LIMITED", "INVALID_ANSWER")
    ]
    assert "Not that" in str(result.errors[1]) and "The item is too long" in str(result.errors[2])
    assert result.cost == 0.05  # The misfit was paid for three times.


def test_a_misfit_is_repaired(oracle, shout):
    oracle.reply = lambda item: "many" if len(oracle.asked) == 1 else typed(3)
    assert shout(["a"], type=int).values == [3]


@pytest.mark.parametrize(("text", "stop"), [("Half an ans", "length"), (" ", None)])
def test_cut_off_or_empty_text_is_no_answer(oracle, shout, text, stop):
    oracle.reply, oracle.stop = lambda item: text, stop
    result = shout(["a"])
    assert (result.values, result.errors[0].code) == ([None], "INVALID_ANSWER")


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (Status(404, "The model x does not exist"), "has no model"),
        (Status(400, "Unknown model"), "has no model"),
        (Status(429, "insufficient_quota"), "out of credit"),
        (Status(429, headers={"retry-after": "3600"}), "Wait 3600 s"),
        (Status(503, headers={"retry-after": "3600"}), "Wait 3600 s"),
        (Status(404), "does not serve"),
        (Status(400, "API key not valid"), "refused the key"),
        (Status(403), "refused the key"),
    ],
)
def test_an_error_that_would_fail_every_item_stops_at_once(oracle, shout, status, said):
    oracle.reply = lambda item: status
    with pytest.raises(kaji_nb.KajiError, match=said):
        shout(range(1000), concurrency=4)
    assert len(set(oracle.asked)) <= 4


def test_a_wrong_key_stops_at_once_and_is_not_shown(oracle, shout, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-wrong-key-for-map")
    with pytest.raises(kaji_nb.KajiError, match="refused the key") as caught:
        shout(range(1000), concurrency=4)
    assert len(oracle.asked) <= 4 and "a-wrong-key-for-map" not in str(caught.value)


def test_a_server_that_is_not_there_stops_the_run(shout, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        with pytest.raises(kaji_nb.KajiError, match="Cannot reach"):
            shout(["a", "b"], retries=0)


def test_a_streak_of_failures_stops_the_run_and_the_next_call_goes_past_it(oracle, shout):
    oracle.reply = lambda item: Status(400) if int(item) < 30 else item
    with pytest.raises(kaji_nb.KajiError, match="20 items in a row failed"):
        shout(range(35), concurrency=1)
    assert len(oracle.asked) == 20
    assert list(shout(range(35), concurrency=1).errors) == list(range(30))


def test_bad_items_in_a_row_are_no_streak_once_one_has_worked(oracle, shout):
    oracle.reply = lambda item: Status(400) if int(item) else item
    assert len(shout(range(30), concurrency=1).errors) == 29


def test_the_budget_ends_the_run_and_the_next_call_goes_on(oracle, shout):
    with pytest.warns(UserWarning, match="40 of the items were not asked"):
        result = shout(range(50), budget=0.095, price=PRICE)
    assert (len(oracle.asked), result.cost) == (10, 0.1)
    assert {error.code for error in result.errors.values()} == {"BUDGET_EXCEEDED"}
    with pytest.warns(UserWarning):
        assert shout(range(50), budget=0).values == result.values
    assert shout(range(50), price=PRICE).cost == 0.4
    assert len(oracle.asked) == 50


@pytest.mark.parametrize("cents", [3, 7, 10])
def test_a_budget_that_items_meet_exactly_is_not_overshot(shout, cents):
    with pytest.warns(UserWarning, match="budget") as caught:
        assert shout(range(20), budget=cents / 100, price=PRICE).cost == cents / 100
    assert caught[0].filename == __file__


def test_a_budget_without_a_price_stops_after_one_item(oracle, shout):
    with pytest.raises(kaji_nb.KajiError, match="cannot be enforced"):
        shout(range(50), model="openai-chat:unlisted", budget=1)
    assert len(oracle.asked) == 1
    assert shout(range(3), model="openai-chat:unlisted").cost is None


def test_a_bar_shows_progress_outside_a_notebook(oracle, shout, capsys):
    oracle.reply = lambda item: Status(400) if item == "b" else item
    shout(["a", "b", None], progress=True, price=PRICE)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "3/3" in last and "1 failed, $0.0100" in last


def test_it_works_while_a_loop_runs(shout):
    async def main():
        return shout(["a"]).values

    assert asyncio.run(main()) == ["A"]


def test_neither_items_nor_turns_stay_in_memory(shout):
    rows = [{"n": n, "text": "x" * 10_000} for n in range(300)]
    shout(rows[:1], model=Crowded(1))
    tracemalloc.start()
    try:
        result = shout(rows, model=Crowded(9), concurrency=1)
        gc.collect()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(result.values) == 300 and kept < 300 * 1000 and peak < 300 * 5000
