import pandas as pd
import polars as pl
import pytest

from kaji_nb import KajiError
from kaji_nb.events import extensions as ext
from kaji_nb.events import frames, models
from tests.transcript.kit import call, named, session_of, turn


@pytest.fixture
def session():
    return session_of(
        turn(
            "One",
            ext.ResponseEnded(stop_reason="stop", usage=ext.Usage(input=9, output=2), cost_usd=0.5),
            *call({"code": "a"}, {"n": 1}, ext.CallFinished(**named(), ok=True)),
            *call({}, "Boom", *call({}, id="c3", parent="c2"), id="c2", is_error=True),
        ),
        turn(
            "Two",
            models.CallRequested(**named("c4"), tool_args={}),
            models.ApprovalRejected(**named("c4"), error_code="APPROVAL_REJECTED", reason="No"),
            models.CallFailed(**named("c4"), error="No", error_code="APPROVAL_REJECTED"),
            models.TurnFailed(error="Overloaded"),
            status="failed",
        ),
    )


def test_turns(session):
    first, second = session.to_frame().to_dict("records")

    assert [first[name] for name in ("tool_calls", "failed_calls", "input_tokens", "cost")] == [2, 1, 9, 0.5]
    assert (first["started"], first["seconds"]) == (pd.Timestamp(1, unit="s", tz="UTC"), 13)
    assert (second["status"], second["error"]) == ("failed", "Overloaded")
    assert pd.isna(second["cost"]) and pd.isna(second["input_tokens"])


def test_tool_calls(session):
    calls = session.to_frame("tool_calls").set_index("id")

    assert list(calls.status) == ["completed", "failed", "completed", "rejected"]
    assert (calls.seconds["c1"], calls.parent["c3"], calls.approval["c4"]) == (1, "c2", "rejected")
    calls.arguments["c1"].clear()
    assert session.to_frame("tool_calls").arguments[0] == {"code": "a"}


def test_events(session):
    events = session.to_frame("events")

    assert (
        list(events.type) == [event.type for event in session.events] and events.data[0]["content"] == "One"
    )


@pytest.mark.parametrize("of", ["turns", "tool_calls", "events"])
def test_frames_of_any_logs_can_be_joined(session, of):
    empty = session_of()

    assert empty.to_frame(of).dtypes.equals(session.to_frame(of).dtypes)
    joined = pl.concat([each.to_frame(of, library="polars") for each in (empty, session)])
    assert joined.shape == session.to_frame(of).shape


def test_without_pandas(session, monkeypatch):
    monkeypatch.setattr(frames, "find_spec", lambda name: name == "polars")
    assert session.to_frame()["started"][0].timestamp() == 1
    monkeypatch.setattr(frames, "find_spec", lambda name: None)
    with pytest.raises(KajiError, match="pandas or polars"):
        session.to_frame()


def test_an_unknown_table(session):
    with pytest.raises(KajiError, match="Use turns, tool_calls, events"):
        session.to_frame("calls")
