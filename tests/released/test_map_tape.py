"""`version_1/map.jsonl` is as the first release wrote it. It never changes: every release must read it."""

import datetime as dt
import shutil
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel

from tests.batch.oracle import PRICE


class Ticket(BaseModel):
    """A request for help."""

    urgent: bool
    tags: list[str] = []


class Tone(Enum):
    WARM = "warm"


@dataclass
class Guess:
    tone: Tone
    score: float | None


ROWS = pd.DataFrame({"text": ["Zoë", None], "n": [1, 2], "at": [dt.datetime(2024, 2, 29), None]})
CALLS = [
    (["é\n", 1, 1.0, True, [None]], None, ["text", "one", "float", "bool", "list"]),
    (["bare", "wrapped", "fenced", "bad"], Literal["spam", "ham"], ["spam", "ham", "spam", None]),
    (ROWS, Ticket, [Ticket(urgent=True), Ticket(urgent=False, tags=["a"])]),
    ([{"b": {2, 1}, "a": dt.date(2024, 2, 29)}], Guess, [Guess(Tone.WARM, None)]),
]


@pytest.fixture
def tape(tmp_path):
    return shutil.copy(Path(__file__).parent / "version_1/map.jsonl", tmp_path)


@pytest.mark.parametrize(("items", "kind", "values"), CALLS)
def test_it_replays(shout, tape, monkeypatch, items, kind, values):
    monkeypatch.setenv("KAJI_REPLAY", "only")
    result = shout(items, type=kind, tape=tape)
    assert list(result.values) == values
    assert ["Not that" in str(error) for error in result.errors.values()] == [True] * values.count(None)


def test_a_spent_budget_replays_and_then_resumes(oracle, shout, tape, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="budget"):
        patch.setenv("KAJI_REPLAY", "only")
        assert shout(list("abc"), budget=0.02, price=PRICE, tape=tape).values == ["old a", "old b", None]
    assert shout(list("abc"), tape=tape).values == ["old a", "old b", "C"]
    assert oracle.asked == ["c"]
