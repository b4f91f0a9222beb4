import collections
import dataclasses
import datetime
import enum
import pathlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from PIL import Image

import kaji_nb

Point = collections.namedtuple("Point", "x y")
Colour = enum.IntEnum("Colour", "RED")
DAY = datetime.date(2024, 5, 1)


@dataclasses.dataclass(slots=True)
class Order:
    number: int
    lines: list


def plotted():
    figure = Figure()
    figure.subplots().set(title="Rain", xlabel="day")
    figure.axes[0].plot([1, 2])
    return figure


def looped():
    loop = [1]
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float32(1.5), "float32 = 1.5"),
        (DAY, "date = 2024-05-01"),
        (Colour.RED, "Colour = Colour.RED"),
        (pathlib.PurePosixPath("a/b"), "'a/b'"),
        pytest.param(10**5_000, "an integer of 16,610 bits", id="huge"),
        (range(10**30), "range(0, 1000"),
        (b"\x00\xff", "b'\\x00\\xff'"),
        pytest.param("word " * 10**6, "characters left out", id="long"),
        (list(range(10**5)), "48, 49, and 99,950 more]"),
        ({"a": {"b": {"c": {"d": 1}}}}, "{'a': {'b': {'c': <dict, length 1>}}}"),
        (looped(), "[1, [1, [1, <list, length 2>]]]"),
        (collections.Counter("aab"), "Counter, length 2\n{'a': 2, 'b': 1}"),
        (Point(1, 2), "Point(x=1, y=2)"),
        ([Order(1, ["pen"])], "[Order(lines=['pen'], number=1)]"),
        (np.array([1.0, np.nan, 3.0]), "1 NaN, 1 to 3, mean 2\nValues: [1.0, nan, 3.0]"),
        (np.zeros((100, 200, 3)), "First values, of shape (1, 3, 3)"),
        (np.array(7), "Values: 7"),
        (np.array(["2024-05-01"], "M8[ns]"), "2024-05-01"),
        (pd.DataFrame(), "0 rows × 0 columns"),
        (pd.DataFrame([[1, 2]], columns=["a ", "a "]), "'a ' | 'a '\n1 | 2"),
        (pd.DataFrame({"a": [1, "1", [1]]}), "holds int ×1, str ×1, list ×1"),
        (pd.Series([3], index=pd.Index(["N"], name="region"), name="sum"), "region | sum\n'N' | 3"),
        (pd.DataFrame({"a": np.arange(10**6) % 7}), "of a sample, 1 row in 103):\n- a (int64): 0 to 6"),
        (pd.DataFrame(np.ones((3, 5_000))), "4,970 more columns left out: 30, 31"),
        (pl.DataFrame({"d": [DAY, None], "l": [[1], [2]]}), "d (Date): 1 missing, 2024-05-01 to 2024-05-01"),
        (pl.Series("count", ["a", "a", "b"]), "2 distinct, 'a' ×2, 'b' ×1"),
        (plotted(), "1 axes [title 'Rain', x 'day', 1 line]"),
        (Image.new("RGB", (4, 3)), "4 × 3 pixels, RGB"),
        (sorted, "Return a new list"),
    ],
)
def test_what_a_summary_says(bench, value, expected):
    text = bench.inspect(value)
    assert expected in text and len(text) < 6_100


def test_the_users_function_is_shown_with_its_source(bench):
    bench.run("def margin(price: float, tax=0.2):\n    return price * tax")
    assert "- margin: function(price: float, tax=0.2)" in bench.tell()
    assert "    return price * tax" in bench.tell("`margin`")


def test_nothing_of_the_users_is_run_or_consumed(bench):
    import dask.dataframe as dd

    ran = []

    def trap(*args):
        ran.append(args)
        raise RuntimeError

    hooks = dict.fromkeys(
        ["__repr__", "__str__", "__len__", "__iter__", "__getattr__", "__eq__", "__bool__"], trap
    )
    hooks |= {"__class__": property(trap), "shape": property(trap), "items": trap}
    traps = [type("Trap", (base,), hooks)() for base in (object, list, dict, str)]
    values = {
        "numbers": (n for n in range(3)),
        "lazy": pl.LazyFrame({"a": [1]}).map_batches(trap),
        "spread": dd.from_pandas(pd.DataFrame({"a": [1]}), npartitions=1).map_partitions(
            trap, meta={"a": int}
        ),
        "nested": {"traps": traps},
        **{f"trap{n}": each for n, each in enumerate(traps)},
    }
    bench.put(**values)
    text = bench.tell() + bench.tell(" ".join(f"`{name}`" for name in values))
    assert len(ran) == 0 and list(values["numbers"]) == [0, 1, 2]
    assert "polars LazyFrame, not computed, 1 columns: a (Int64)" in text
    assert "dask DataFrame, not computed, 1 columns: a (int64)" in text
    assert "- trap0: Trap\n" in text


def test_a_frame_that_breaks_when_asked_is_still_listed(bench):
    broken = type("Broken", (pd.DataFrame,), {"shape": property(lambda self: 1 / 0)})
    bench.put(odd=broken(), fine=1)
    assert "- odd: Broken\n- fine: int = 1" in bench.tell()
    assert "`odd`: Broken" in bench.tell("`odd`")
    bench.put(odder=type("Unhashable", (type,), {"__hash__": None})("Odder", (), {})(), tool=bench.tool)
    assert bench.tell().endswith("changed:\n- odder: Odder\n</notebook>")


def test_a_registered_summary_serves_subclasses_and_may_fail(bench):
    class Shop:
        stock = 3

    @kaji_nb.summarizer(Shop)
    def describe(shop):
        return f"{12 // shop.stock} shelves\nand a till"

    bench.put(shop=type("Branch", (Shop,), {})(), shops=[Shop()])
    assert "- shop: Branch, 4 shelves\n- shops: list, length 1 = [<4 shelves>]" in bench.tell()
    assert "4 shelves\nand a till" in bench.tell("`shop`")
    assert "shelves" not in bench.tell("`shop`", share="schema")
    Shop.stock = 0
    assert "summary raised ZeroDivisionError" in bench.tell("`shop`")
    with pytest.raises(kaji_nb.KajiError, match="takes a class"):
        kaji_nb.summarizer(describe)


def test_inspect_variable_takes_only_a_name(bench):
    tool = bench.tool
    bench.put(sales=[1], password="tiger")
    assert (tool.name, tool.risk, tool.parameters["required"]) == ("inspect_variable", "read", ["name"])
    for name, said in [("sales.pop()", "not an expression"), ("sale", "mean sales?"), ("password", "secret")]:
        result = bench.inspect_variable(name)
        assert result.is_error and said in result.text
    assert bench.inspect_variable("sales").text == "sales: list, length 1\n[1]"


def test_polars_counts_nan_apart_from_missing_values(bench):
    assert "1 missing, 1 NaN, 2 to 4, mean 3" in bench.inspect(pl.Series([2.0, None, float("nan"), 4.0]))


def test_a_class_does_not_get_the_documentation_of_its_base(bench):
    assert "immutable sequence" not in bench.inspect(
        type("Point", (type("Pair", (), {"__doc__": "immutable sequence"}),), {})
    )


def test_the_rows_of_a_multiindex_are_read_without_its_other_labels(bench, monkeypatch):
    frame = pd.DataFrame({"land": ["a"], "year": [1960], "people": [3]}).set_index(["land", "year"])
    monkeypatch.setattr(pd.MultiIndex, "__iter__", None)
    assert bench.inspect(frame).endswith("land | year | people\n'a' | 1960 | 3")
