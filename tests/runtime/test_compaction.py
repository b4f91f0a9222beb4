import json
import re
from dataclasses import replace

import pytest

from kaji_nb import Cancellation, KajiError, Limits
from kaji_nb.events.extensions import TurnsWithdrawn, Usage
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.history import History
from kaji_nb.runtime.limits import Budget
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Finish, ProviderError
from kaji_nb.testing import ScriptedProvider
from tests.runtime.kit import as_tool, ask, forever, of_type
from tests.support.vendor import Call, Thinking
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES

UNLIMITED = Limits(history_turns=None, history_characters=None)


def text_of(request):
    return " ".join(message.content for message in request.messages)


class Scribe(ScriptedProvider):
    """Its notes are the facts that it was shown. It refuses requests over `window` characters."""

    window = 10**9

    async def respond(self, request, reply):
        if len(text_of(request)) > self.window:
            raise ProviderError("api", "Too long", overflow=True)
        self.requests.append(request)
        reply.text(await self.notes(request) if "write the notes" in request.system else "ok")
        return Finish(usage=Usage(input=1, output=1), cost_usd=0.25)

    async def notes(self, request):
        return " ".join(facts(request))


def facts(request):
    return re.findall(r"F\d+", text_of(request))


def after(turns, **options):
    """A runtime that has had this many turns, of about 1,000 characters each."""
    runtime = Runtime(provider=Scribe(), summarises=True, limits=UNLIMITED)
    for n in range(turns):
        ask(runtime, f"F{n} " + "." * 1000)
    return replace(runtime, **options)


@pytest.mark.parametrize("limit", [{"history_characters": 10_000}, {"history_turns": 8}])
def test_nothing_leaves_the_window_unsummarised(limit):
    runtime = after(0, limits=replace(UNLIMITED, **limit))
    for n in range(30):
        turn = ask(runtime, f"F{n} " + "." * 1000)
        assert facts(runtime.provider.requests[-1]) == [f"F{k}" for k in range(n + 1)]
        assert turn.text == "ok"
    (session,) = runtime.sessions
    assert 2 <= len(of_type(session, "agent.history.compacted")) <= 5
    assert session.cost == 0.25 * len(runtime.provider.requests)


def test_a_switch_to_a_far_smaller_model_loses_no_fact():
    runtime = after(60)
    runtime.provider.window = 5_000
    assert ask(runtime).text == "ok"
    assert facts(runtime.provider.requests[-1]) == [f"F{n}" for n in range(60)]


def test_a_prompt_that_can_never_fit_fails_alone():
    runtime = after(3)
    runtime.provider.window = 5_000
    with pytest.raises(ProviderError, match="Too long"):
        ask(runtime, "x" * 50_000)
    ask(runtime)
    assert facts(runtime.provider.requests[-1]) == ["F0", "F1", "F2"]


def test_empty_notes_give_way_to_an_excerpt():
    async def silence(request):
        return " "

    runtime = after(5, limits=Limits(history_characters=5_000))
    runtime.provider.notes = silence
    ask(runtime)
    assert "F0" in facts(runtime.provider.requests[-1])


def test_a_summary_that_fails_is_a_warning():
    provider = ScriptedProvider(ProviderError("api", "Down"), "ok")
    turn = ask(after(5, provider=provider, limits=Limits(history_characters=5_000)))
    assert turn.text == "ok" and "not be summarised: Down" in of_type(turn, "agent.notice")[0].text


def test_a_budget_counts_summaries_and_stops_between_them():
    runtime = after(20, limits=Limits(history_characters=5_000), budget=Budget(turn=0.5))
    with pytest.raises(KajiError) as caught:
        ask(runtime)
    assert (caught.value.code, caught.value.turn.cost) == ("BUDGET_EXCEEDED", 0.5)


def test_stop_ends_a_summary_and_loses_nothing():
    async def stall(request):
        stop.cancel()
        await forever()

    runtime, stop = after(5, limits=Limits(history_characters=5_000)), Cancellation()
    runtime.provider.notes = stall
    assert ask(runtime, cancellation=stop).status == "cancelled"
    del runtime.provider.notes
    ask(runtime)
    assert len(facts(runtime.provider.requests[-1])) == 5


def test_a_remote_agent_is_never_asked_for_a_summary():
    runtime = after(5, limits=Limits(history_characters=5_000))
    runtime.provider.info = replace(runtime.provider.info, is_agent=True)
    assert ask(runtime).cost == 0.25


def test_a_summary_goes_with_any_turn_that_it_tells_of():
    runtime = after(9, limits=Limits(history_characters=10_000))
    assert of_type(ask(runtime), "agent.history.compacted")
    (session,) = runtime.sessions
    session.append(TurnsWithdrawn(turn_ids=(session.turns[8].id,), reason="undo"))
    assert "F1" in History(session.events).summary
    session.append(TurnsWithdrawn(turn_ids=(session.turns[1].id,), reason="undo"))
    ask(runtime)
    assert facts(runtime.provider.requests[-1]) == [f"F{n}" for n in (0, 2, 3, 4, 5, 6, 7)]


@pytest.mark.parametrize(("spec", "turns"), [(MESSAGES, 500), (CHAT, 60), (RESPONSES, 60)])
def test_a_long_session_against_a_server_that_refuses_long_requests(vendor, spec, turns):
    too_long = "prompt is too long"

    def serve(body):
        text = json.dumps(body)
        if len(text) > 12_000:
            return too_long
        if "Write the notes" in text:
            vendor.answer(re.search(r"The goal is \w+", text)[0])
        elif re.findall("Use the tool|Result|Answer", text)[-1:] == ["Use the tool"]:
            vendor.answer(Thinking("Hm."), Call("act"))
        else:
            vendor.answer(Thinking("So."), "Answer")
        return None

    vendor.rules.append(serve)
    tools = {"act": as_tool(lambda: "Result " + "7" * 900)}
    limits = Limits(history_turns=None)
    runtime = Runtime(provider=resolve(spec, ModelSettings()), tools=tools, summarises=True, limits=limits)
    for n in range(turns):
        prompt = "The goal is margins" if n == 0 else "Go on" if n % 3 else "Use the tool"
        assert ask(runtime, prompt + "?" * 200).text == "Answer"
    assert "The goal is margins" in json.dumps(vendor.requests[-1])
    assert set(vendor.refusals) == {too_long} and len(vendor.refusals) < turns / 5
