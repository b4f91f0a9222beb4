import pytest

import kaji_nb
from kaji_nb import Agent, KajiError, Limits
from kaji_nb.formats import jsonl
from kaji_nb.formats.records import Record
from kaji_nb.testing import ScriptedProvider, call
from tests.runtime.kit import as_tool
from tests.support.vendor import Call

SPEC = "openai-chat:gpt-5.4-mini"


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tapes" / "shop.jsonl"


def counts(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else ["Looking.", call("act")]


def shop(tape, stock=12, **options):
    provider = ScriptedProvider(counts)
    return Agent(provider, tools=[as_tool(lambda: stock)], tape=tape, **options), provider


def test_a_recorded_turn_replays_with_no_key_and_its_tools_run(tape, vendor, monkeypatch):
    ran = []

    def run(model=SPEC):
        return Agent(model, tools=[as_tool(lambda n: ran.append(n))], tape=tape).run("Count.", type=int)

    vendor.answer(Call("act", {"n": 2}))
    vendor.answer('{"value": 7}')
    assert run().cost > 0
    for name in vendor.env:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KAJI_REPLAY", "only")
    again = run()
    assert (again.value, again.cost, ran, len(vendor.requests)) == (7, 0, [2, 2], 2)
    with pytest.raises(KajiError, match=r"no record of 'Count\.' with this model"):
        run("openai-chat:other")
    assert [turn.prompt for turn in kaji_nb.load(tape).turns] == ["Count."]


def test_a_colleague_with_no_default_model_replays(tape, vendor, monkeypatch):
    monkeypatch.setenv("KAJI_MODEL", SPEC)
    vendor.answer("3")
    Agent(tape=tape).run("Count.", type=int)
    for name in (*vendor.env, "KAJI_MODEL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("KAJI_REPLAY", "only")
    assert Agent(tape=tape).run("Count.", type=int).value == 3


def test_an_answer_never_stands_on_another_result_or_system_prompt(tape, monkeypatch):
    shop(tape)[0].run("Count.")
    monkeypatch.setenv("KAJI_REPLAY", "only")
    with pytest.raises(KajiError, match="returned 5, where the record has 12"):
        shop(tape, 5)[0].run("Count.")
    with pytest.raises(KajiError, match="no record"):
        shop(tape, system="In French.")[0].run("Count.")
    monkeypatch.setenv("KAJI_REPLAY", "auto")
    agent, provider = shop(tape, 5)
    assert (agent.run("Count.").value, len(provider.requests)) == ("5", 1)
    monkeypatch.setenv("KAJI_REPLAY", "only")
    assert [shop(tape, stock)[0].run("Count.", session="any").value for stock in (12, 5)] == ["12", "5"]


def test_off_asks_again_and_its_answer_replaces_the_record(tape, monkeypatch):
    Agent(ScriptedProvider("old"), tape=tape).run("Hi")
    monkeypatch.setenv("KAJI_REPLAY", "off")
    assert Agent(ScriptedProvider("new"), tape=tape).run("Hi").value == "new"
    monkeypatch.delenv("KAJI_REPLAY")
    assert Agent(ScriptedProvider(), tape=tape).run("Hi").value == "new"


def test_a_long_conversation_replays_with_its_summaries(tape, monkeypatch):
    def converse(provider):
        agent = Agent(provider, tape=tape, limits=Limits(history_turns=3))
        values = [agent.run("Next.").value for _ in range(6)]
        return values, [e.summary for e in agent.session().events if e.type == "agent.history.compacted"]

    values, summaries = converse(ScriptedProvider(*"abcdefgh"))
    monkeypatch.setenv("KAJI_REPLAY", "only")
    assert converse(ScriptedProvider()) == (values, summaries) and summaries


def test_records_without_a_digest_match_by_prompt_and_order(tape):
    agent = Agent(ScriptedProvider("one", "two"))
    tape.parent.mkdir()
    for place in range(2):
        jsonl.append(tape, Record.of(agent.run("Next.")).to_json(("", place)))
    agent = Agent(ScriptedProvider(), tape=tape)
    assert [agent.run("Next.").value for _ in range(2)] == ["one", "two"]


def test_where_no_model_may_be_asked_an_agent_without_a_tape_fails(vendor, monkeypatch):
    monkeypatch.setenv("KAJI_REPLAY", "only")
    with pytest.raises(KajiError, match="no tape"):
        Agent(SPEC).run("hello")
    assert not vendor.requests and Agent(ScriptedProvider("hi")).run("hello").value == "hi"
