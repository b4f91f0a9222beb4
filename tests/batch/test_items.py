import datetime as dt
import json
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

import kaji_nb
from kaji_nb.batch.items import text_of
from tests.batch.oracle import Status, typed


class Size(BaseModel):
    letters: list[str]


@dataclass
class Point:
    x: float


@pytest.mark.parametrize("model", ["openai-chat:gpt-5.4-mini", "openai:gpt-5.4-mini", "anthropic:claude-x"])
def test_typed_values_in_input_order_in_each_wire_format(oracle, shout, model):
    oracle.reply = lambda item: typed(int(item) ** 2)
    assert shout(range(20), type=int, model=model).values == [n**2 for n in range(20)]
    assert not oracle.refusals


def test_each_item_has_a_turn_of_its_own_and_the_prompt_is_literal(oracle, shout):
    shout(["a {0}", "b"], prompt="Use {braces} and %s.", concurrency=1)
    assert [[m["content"] for m in body["messages"][1:]] for body in oracle.requests] == [
        [f"Use {{braces}} and %s.\n\n<item>\n{item}\n</item>"] for item in ("a {0}", "b")
    ]


def test_a_series_keeps_its_index_and_name_and_its_gaps(oracle, shout):
    oracle.reply = lambda item: Status(400) if item == "bad" else item.upper()
    result = shout(pd.Series(["a", None, "bad", "a"], index=[9, 7, 5, 3], name="word"))
    pd.testing.assert_series_equal(
        result.values, pd.Series(["A", None, None, "A"], [9, 7, 5, 3], object, "word")
    )
    assert list(result.errors) == [5]
    assert sorted(oracle.asked) == ["a", "bad"]


def test_a_complete_series_gets_a_dtype_that_works_as_a_mask(oracle, shout):
    oracle.reply = lambda item: typed(item == "a")
    words = pd.Series(["a", "b"])
    assert words[~shout(words, type=bool).values].tolist() == ["b"]


def test_errors_under_a_repeated_label_stay_apart(oracle, shout):
    oracle.reply = lambda item: Status(400)
    assert list(shout(pd.Series(["a", "b"], index=["x", "x"])).errors) == [("x", 0), ("x", 1)]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_row_is_sent_as_json_and_an_empty_row_is_missing(oracle, shout, frame):
    oracle.reply = lambda item: json.loads(item)["first name"]
    result = shout(frame({"first name": ["Zoë", None, "Al"], "age": [1.5, None, None]}))
    assert result.values.to_list() == ["Zoë", None, "Al"]
    assert sorted(oracle.asked) == ['{"first name": "Al", "age": null}', '{"first name": "Zoë", "age": 1.5}']


def test_a_polars_series_holds_labels_natively_and_models_as_objects(oracle, shout):
    words = pl.Series("word", ["a", None])
    assert shout(words, type=Literal["A"]).values.equals(pl.Series("word", ["A", None]), check_names=True)
    oracle.reply = lambda item: '{"letters": ["a"]}'
    assert shout(words, type=Size).values.to_list() == [Size(letters=["a"]), None]


@pytest.mark.parametrize(
    ("kind", "answers", "dtype"),
    [
        (list[str], [["a"], []], pl.List(pl.String)),
        (dict[str, int], [{"a": 1}, {"a": 2}], pl.Struct({"a": pl.Int64})),
        (dict[str, int], [{"a": 1}, {"b": 2}], pl.Object),
        (int | str, [1, "a"], pl.Object),
        (int, [1, 2**200], pl.Object),
    ],
)
def test_a_polars_series_is_native_where_that_loses_nothing(oracle, shout, kind, answers, dtype):
    oracle.reply = lambda item: typed(answers[int(item)])
    values = shout(pl.Series([0, 1]), type=kind).values
    assert (values.to_list(), values.dtype) == (answers, dtype)


def test_items_are_equal_whatever_the_order_of_their_fields(oracle, shout):
    shout([{"b": 1, "a": 2}, {"a": 2, "b": 1}, 1, 1.0, True, np.int8(1)], concurrency=1)
    assert oracle.asked == ['{"b": 1, "a": 2}', "1", "1.0", "true"]


def test_other_containers(shout):
    assert shout(pa.table({"a": ["b"]})).values == ['{"A": "B"}']
    assert shout(pd.DataFrame()).values.empty
    for values in (("a", "b"), iter("ab"), np.array(["a", "b"]), pd.Index(["a", "b"]), pa.array(["a", "b"])):
        assert shout(values).values == ["A", "B"]
    assert shout({"x": "a", "y": None}).values == {"x": "A", "y": None}


def test_nothing_to_ask_needs_no_model(shout):
    assert shout([], model="nonsense").values == []
    missing = [None, float("nan"), np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.float32("nan")]
    result = shout(missing, model="nonsense")
    assert (result.values, result.errors, result.cost) == ([None] * 7, {}, 0)


def test_equal_items_get_values_of_their_own(oracle, shout):
    oracle.reply = lambda item: '{"letters": ["a"]}'
    first, second = shout(["a", "a"], type=Size).values
    first.letters.clear()
    assert second.letters == ["a"]


@pytest.mark.parametrize(
    ("item", "text"),
    [
        ("", ""),
        (0, "0"),
        (False, "false"),
        (np.int64(3), "3"),
        (2**70, str(2**70)),
        (Decimal("1.10"), "1.10"),
        (dt.date(2024, 2, 29), "2024-02-29"),
        (np.datetime64("2024-02-29T00:00:00.000000000"), "2024-02-29T00:00:00.000000000"),
        ({"tags": {"b", "a"}, 1: Point(float("nan"))}, '{"tags": ["a", "b"], "1": {"x": null}}'),
        (np.array([(1, "a")], [("n", "i4"), ("s", "U1")])[0], '{"n": 1, "s": "a"}'),
        (np.array(["2024-02-29", "NaT"], "M8[ns]"), '["2024-02-29T00:00:00.000000000", null]'),
        (pa.scalar(None), None),
        (pd.Index(range(2000)), json.dumps(list(range(2000)))),
        (np.arange(2000), json.dumps(list(range(2000)))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_text_of_an_item(item, text):
    assert text_of(item) == text


@pytest.mark.parametrize(
    ("values", "options", "said"),
    [
        ("text", {}, "cannot be one str"),
        ({"a"}, {}, "no order"),
        (pl.LazyFrame({"a": [1]}), {}, "collect"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "name of its own"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), {}, "name of its own"),
        (np.array(1), {}, "cannot be one ndarray"),
        (SimpleNamespace(columns=["a"]), {}, "Convert it to pandas"),
        (["a", object()], {}, "Item 1 cannot be sent"),
        ([b"\xff"], {}, "Item 0 cannot be sent"),
        (["a"], {"prompt": " "}, "prompt"),
        (["a"], {"concurrency": 0}, "concurrency"),
        (["a"], {"concurrency": 5000}, "at most 1,000"),
        (["a"], {"budget": -1}, "budget"),
        (["a"], {"type": Status(1).index}, "cannot be of the type"),
        (["a"], {"temprature": 1}, "Did you mean `temperature`"),
        (["a"], {"turn_timeout": 1}, "It is a limit"),
        (["a"], {"tape": "a.csv"}, "cannot be a tape"),
        (["a"], {"tape": True}, "Give a path"),
        (["a"], {"model": 3}, "`model` cannot be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(oracle, shout, values, options, said):
    with pytest.raises(kaji_nb.KajiError, match=said):
        shout(values, **options)
    assert not oracle.asked


def test_the_result_is_not_taken_for_its_values(shout):
    frame = pd.DataFrame({"word": ["a", "b"]})
    result = shout(frame.word)
    with pytest.raises(TypeError, match=r"Take its \.values"):
        frame["loud"] = result
    assert result and "loud" not in frame


def test_labels_in_a_list_are_refused_with_the_cure(shout):
    with pytest.raises(kaji_nb.KajiError, match="Literal"):
        shout(["a"], type=["spam", "ham"])


def test_a_script_takes_its_model_from_the_environment(shout, oracle, monkeypatch):
    monkeypatch.setenv("KAJI_MODEL", "openai-chat:mine")
    shout(["a"], model=None)
    shout(["b"], model="openai-chat:named")
    assert [request["model"] for request in oracle.requests] == ["mine", "named"]
