import pandas as pd
import polars as pl
import pytest

from kaji_nb.batch.caller import Caller
from kaji_nb.notebook.turn.map_preview import UNKNOWN, cost_note


@pytest.fixture
def note(monkeypatch):
    monkeypatch.setenv("KAJI_MODEL", "openai:gpt-5.4-mini")
    names = {"df": pd.DataFrame({"text": list("abcab")}), "pl_df": pl.DataFrame({"text": list("abc")})}
    names |= {"rows": ["a"], "stream": iter("abc")}
    yield lambda code: cost_note(code, names, Caller())
    assert list(names["stream"]) == list("abc") and names["df"].shape == (5, 1) and names["rows"] == ["a"]


@pytest.mark.parametrize(
    "code",
    [
        "kaji_nb.map(df['text'], 'Go.')",
        "import kaji_nb as k\nk.map(df.text.dropna().tolist(), prompt='Go.', concurrency=2 * 2).values",
        "from kaji_nb import map as ask\nsome = pl_df['text'][:3]\nask(some, 'Go.', examples={'x': 'y'})",
        "from typing import Literal\ndf['n'] = 1\nkaji_nb.map(df[['text']], 'Go.', type=Literal['y', 'n'])",
        "class Row(BaseModel):\n    n: int\nkaji_nb.map(df.head(4), 'Go.', type=Row)",
    ],
)
def test_the_usual_calls_get_an_estimate(note, code):
    assert "about 3 distinct items" in note(code) and "roughly $0.00" in note(code)


@pytest.mark.parametrize(
    "code",
    [
        "kaji_nb.map(stream, 'Go.')",
        "kaji_nb.map(df.pop('text'), 'Go.')",
        "df = load()\nkaji_nb.map(df, 'Go.')",
        "df['text'] = other\nkaji_nb.map(df, 'Go.')",
        "rows.extend(more)\nkaji_nb.map(rows, 'Go.')",
        "for prompt in prompts:\n    kaji_nb.map(df, 'Go.')",
        "kaji_nb.map(df, 'Go.', **options)",
        "%time kaji_nb.map(df, 'Go.')",
    ],
)
def test_what_only_running_would_tell_is_not_guessed(note, code):
    assert note(code) == UNKNOWN


@pytest.mark.parametrize(
    "code", ["df.text.map(len)", "map(str, rows)", "kaji_nb.map(df, 'Go.', dry_run=True)"]
)
def test_code_that_asks_no_model_has_no_note(note, code):
    assert note(code) == ""
