"""Dry runs, examples, frames, scores and agents."""

import json
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

import kaji_nb
from kaji_nb.batch.task import Task
from kaji_nb.runtime.provider import Finish, ModelInfo
from tests.batch.oracle import MODEL, PRICE, Status, typed


class Tone(Enum):
    GOOD = "good"
    BAD = "bad"


class Ticket(BaseModel):
    size: int
    tone: Tone


@pytest.fixture
def tickets(oracle):
    oracle.reply = lambda item: (
        Status(400, "Not that") if item == "x" else json.dumps({"size": len(item), "tone": "good"})
    )


def test_a_failed_item_never_passes_for_a_missing_one(oracle, tickets):
    result = kaji_nb.map(["a", "x", None], "Go.", model=MODEL, progress=False)
    with pytest.raises(kaji_nb.KajiError, match=r'1 item failed.*Not that.*errors="keep"'):
        result.values  # noqa: B018
    assert list(result.errors) == [1] and "1 errors" in repr(result)
    assert result.to_frame()["error"].notna().tolist() == [False, True, False]
    with pytest.warns(UserWarning, match="budget"):
        assert kaji_nb.map(["b"], "Go.", model=MODEL, budget=0).values == [None]
    with pytest.raises(kaji_nb.KajiError, match="cannot be 'ignore'"):
        kaji_nb.map(["a"], "Go.", errors="ignore")


def test_a_dry_run_shows_the_very_request_and_leaves_no_trace(oracle, shout, tmp_path, capsys, monkeypatch):
    options = {"type": int, "examples": [("one", 1)], "price": {"input": 1000, "output": 0}}
    oracle.reply = lambda item: typed(1)
    shout(["a"], **options)
    with monkeypatch.context() as keyless:
        keyless.delenv("OPENAI_API_KEY")
        found = shout(["a", "b", "b", None, "c"], dry_run=True, tape=tmp_path / "t.jsonl", **options)
    shown = capsys.readouterr().out
    assert oracle.asked == ["a"] and not (tmp_path / "t.jsonl").exists()
    assert found.to_ask == 2 and "2 distinct items of 5" in shown and f"${found.cost:.2f}" in shown
    shout(["b"], **options)
    assert json.loads(shown[shown.index("\n{") :]) == found.request == oracle.requests[-1]
    characters = sum(len(message["content"]) for message in found.request["messages"])
    assert found.cost == pytest.approx(2 * characters / 4 / 1000, rel=0.2)
    assert shout(["a"], dry_run=True, **options).to_ask == 0
    assert shout(["a"], dry_run=True, model="openai-chat:unlisted").cost is None


def test_examples_are_sent_and_count_in_the_key(oracle, shout):
    oracle.reply = lambda item: typed("good")
    for examples in ([("Late.", Tone.BAD)], {"Late.": "bad"}, [("Late.", "good")], [], None):
        assert shout(["a"], type=Tone, examples=examples).values == [Tone.GOOD]
    first, _, bare = (request["messages"][-1]["content"] for request in oracle.requests)
    assert '<input>Late.</input>\n<answer>{"value": "bad"}</answer>' in first and "<example>" not in bare
    assert Task(prompt="Who?").id == "h8Cblvgy_BdaJ-P-"  # As every release has had it.


@pytest.mark.parametrize(
    ("examples", "said"),
    [
        (["Late."], "not a pair"),
        ([("a", "so-so")], "does not fit"),
        ([(None, "bad")], "lacks"),
        ("ab", "a str"),
    ],
)
def test_a_bad_example_is_refused(oracle, shout, examples, said):
    with pytest.raises(kaji_nb.KajiError, match=said):
        shout(["a"], type=Tone, examples=examples)
    assert not oracle.asked


def test_a_frame_has_the_library_and_the_index_of_the_input(shout, tickets):
    items, sizes = ["a", "x", None, "bb"], [1, None, None, 2]
    frame = shout(pd.Series(items, index=list("pqrr")), type=Ticket).to_frame()
    assert list(frame) == ["size", "tone", "error"] and list(frame.index) == list("pqrr")
    assert frame["size"].tolist() == sizes and "Not that" in frame.loc["q", "error"]
    assert shout(pl.Series(items), type=Ticket).to_frame()["size"].equals(pl.Series("size", sizes))
    assert shout(pa.array(items), type=Ticket).to_frame().column("size").to_pylist() == sizes
    whole = shout({"k": "a"}, type=Ticket | None).to_frame()
    assert whole.loc["k", "size"] == 1 and whole["size"].dtype == "int64"
    assert list(shout([]).to_frame()) == ["value", "error"]


def test_a_field_named_error_keeps_its_column(oracle, shout):
    @dataclass
    class Line:
        error: bool

    oracle.reply = lambda item: '{"error": true}'
    assert shout(["a"], type=Line).to_frame().to_dict("records") == [{"error": True, "map_error": None}]


def test_a_score_counts_the_labelled_items_and_failures_as_wrong(oracle, shout):
    oracle.reply = lambda item: Status(400) if item == "9" else typed("good" if int(item) < 6 else "bad")
    result = shout(pd.Series(range(20), index=range(100, 120)), type=Tone)
    labels = pd.Series(["good"] * 5 + ["bad"] * 5 + [None], index=range(100, 111))
    for given in (labels[::-1], labels.to_dict(), [*labels, *[None] * 9]):
        score = result.score(given)
        assert (score.count, score.accuracy) == (10, 0.8)
        assert score.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)  # As statsmodels has it.
        assert score.disagreements == {105: ("bad", "good"), 109: ("bad", None)}
        assert score.confusion == {
            "bad": {None: 1, "bad": 3, "good": 1},
            "good": {None: 0, "bad": 0, "good": 5},
        }
    assert "80.0% (8 of 10), 95% interval 49.0% to 94.3%" in repr(score) and "105" in repr(score)
    for given, said in [(["good"], "1 label for 20 items"), ({0: "good"}, "No item that was asked")]:
        with pytest.raises(kaji_nb.KajiError, match=said):
            result.score(given)


def test_a_score_of_one_field_or_of_all(shout, tickets):
    result = shout(["a", "bb"], type=Ticket)
    assert (
        result.score([1, 3], field="size").accuracy == result.score(pd.Series([1, 3], name="size")).accuracy
    )
    assert result.score([Ticket(size=1, tone="good"), {"size": 2, "tone": "bad"}]).accuracy == 0.5
    with pytest.raises(kaji_nb.KajiError, match="Say with field="):
        result.score([1, 3])


class Looking:
    """Looks up its prompt with a tool, and answers with the system prompt and the result."""

    info = ModelInfo("looking", "test")

    def __init__(self):
        self.requests = []

    async def prepare(self, setup):
        pass

    async def respond(self, request, reply):
        self.requests.append(request)
        if (last := request.messages[-1]).role == "user":
            reply.call(0, id="c", name="size", arguments=json.dumps({"text": last.content}))
        else:
            reply.text(f"{request.system} {last.content}")
        return Finish(cost_usd=0.01)


@kaji_nb.tool(risk="read")
def size(text: str) -> int:
    """Count the characters."""
    return len(text)


def test_an_agent_answers_each_case_in_a_fresh_session(oracle):
    model = Looking()
    first, second = (kaji_nb.Agent(model, tools=[size], system=system) for system in "AB")
    results = [
        kaji_nb.map(["x", "yy"], agent=bot, concurrency=1, progress=False) for bot in (first, second, first)
    ]
    assert [result.values for result in results] == [["A 1", "A 2"], ["B 1", "B 2"], ["A 1", "A 2"]]
    assert [result.cost for result in results] == [0.04, 0.04, 0]
    assert {len(request.messages) for request in model.requests} == {1, 3} and not first.session().turns
    assert [result.score(["A 1", "A 2"]).accuracy for result in results] == [1, 0, 1]


def test_an_agent_keeps_its_own_model_and_settings(oracle):
    oracle.reply = lambda item: "yes"
    for temperature in (0, 1, 0):
        bot = kaji_nb.Agent(MODEL, temperature=temperature, price=PRICE)
        assert kaji_nb.map(["a"], "Go.", agent=bot, type=Literal["yes"], progress=False).values == ["yes"]
    assert len(oracle.asked) == 2
    for options, said in [
        ({"agent": bot, "model": MODEL}, "its own `model`"),
        ({"agent": "bot"}, "be a str"),
    ]:
        with pytest.raises(kaji_nb.KajiError, match=said):
            kaji_nb.map(["a"], **options)
