from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from kaji_nb import KajiError
from kaji_nb.events.extensions import Usage
from kaji_nb.events.pricing import listed_cost
from kaji_nb.events.turn import total_cost
from tests.support.vendor import Call
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, chunk, each_format, events, notices

CACHED = {"input": 1000, "output": 100, "cache_read": 800}


@pytest.mark.parametrize(("spec", "each"), [(CHAT, 0.00066), (RESPONSES, 0.00066), (MESSAGES, 0.00234)])
def test_cached_tokens_and_cost_by_request_turn_and_session(vendor, spec, each):
    for parts in ([Call("add")], ["a"], ["b"]):
        vendor.answer(*parts, usage=CACHED)
    agent = Adder(spec)
    turn = agent.run("go")
    agent.run("more")
    assert [event.cost_usd for event in events(turn, "agent.response.ended")] == [each, each]
    assert (turn.usage.input, turn.usage.cache_read, turn.usage.output, turn.cost) == (
        2000,
        1600,
        200,
        2 * each,
    )
    assert total_cost(agent.session().events) == pytest.approx(3 * each)


def test_cache_writes_are_counted_and_priced(vendor):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 1000, "output_tokens": 0}
    vendor.raw({"type": "message", "content": "ok", "usage": usage})
    turn = Adder(MESSAGES).run("hi")
    assert (turn.usage.input, turn.usage.cache_write, turn.cost) == (1010, 1000, 0.00378)


@pytest.mark.parametrize("suffix", ["-2027-01-01", "-20270101", "-001"])
def test_a_snapshot_costs_what_its_model_does(vendor, suffix):
    vendor.answer("ok", usage={"input": 5, "output": 3})
    assert Adder(CHAT + suffix).run("hi").cost == 1.725e-05


@pytest.mark.parametrize(
    ("spec", "cost"),
    [
        ("openai-chat:claude-sonnet-4-6", 6e-05),
        ("openai-chat:anthropic/claude-sonnet-4-6", 6e-05),
        ("openai:models/gemini-2.5-flash", 9e-06),
        ("anthropic:gpt-5.4-mini", 1.725e-05),
        ("openai-chat:openai/gpt-oss-20b", None),
    ],
)
def test_behind_a_gateway_a_model_costs_what_its_maker_asks(vendor, spec, cost):
    vendor.answer("ok", usage={"input": 5, "output": 3})
    assert Adder(spec).run("hi").cost == cost


def test_an_alias_costs_what_the_model_behind_it_does(vendor):
    vendor.raw(
        chunk("stop") | {"model": "gpt-5.4-mini", "usage": {"prompt_tokens": 5, "completion_tokens": 3}}
    )
    assert Adder("openai-chat:our-default").run("hi").cost == 1.725e-05


@pytest.mark.parametrize("prefix", ["openai-chat", "openai", "anthropic"])
def test_an_unknown_price_is_unknown_and_a_budget_says_so(vendor, prefix):
    vendor.answer("ok")
    turn = Adder(f"{prefix}:homemade", budget=1).run("hi")
    assert (turn.cost, turn.usage.input) == (None, 100)
    assert "cannot be enforced" in notices(turn)


@pytest.mark.parametrize(
    ("price", "cost"),
    [
        ({"input": 1, "output": 10}, 0.002),
        ({"input": 1, "output": 10, "cache_read": 0.1}, 0.00128),
        ({"input": 0, "output": 0}, 0),
    ],
)
def test_a_price_of_ones_own(vendor, price, cost):
    vendor.answer("ok", usage=CACHED)
    assert Adder(CHAT, price=price).run("hi").cost == cost


@each_format
@pytest.mark.parametrize("setting", ["budget", "session_budget"])
def test_a_budget_stops_before_the_next_request(vendor, spec, setting):
    vendor.answer(Call("add"), usage=CACHED)
    with pytest.raises(KajiError, match=f"`{setting}`") as caught:
        Adder(spec, **{setting: 0.0005}).run("go")
    assert (caught.value.code, len(vendor.requests)) == ("BUDGET_EXCEEDED", 1)


@pytest.mark.parametrize(
    ("counts", "time"),
    [
        ((1234, 56, 0, 0), "2025-03-01T00:29:59"),
        ((9000, 70, 5000, 3000), "2025-03-01T00:30:01"),
        ((200_000, 1, 0, 0), "2026-09-01T12:00:00"),
        ((900_001, 4321, 300_000, 7), "2026-09-01T20:00:00"),
    ],
)
def test_every_listed_model_costs_what_genai_prices_says(counts, time):
    when = datetime.fromisoformat(time).replace(tzinfo=UTC)
    usage = Usage(**dict(zip(("input", "output", "cache_read", "cache_write"), counts, strict=True)))
    tokens = genai_prices.Usage(**{f"{kind}_tokens": count for kind, count in usage})
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            if model.is_match(model.id):
                ours = listed_cost((model.id, provider.id), usage, when.timestamp())
                theirs = genai_prices.calc_price(
                    tokens, model.id, provider_id=provider.id, genai_request_timestamp=when
                ).total_price
                assert float(ours) == pytest.approx(float(theirs), abs=1e-12), (provider.id, model.id)
                compared += 1
    assert compared > 500
