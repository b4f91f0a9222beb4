"""What a model hears of each library's objects."""

import collections
import enum
import os
import types
import typing
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest

from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.adapters.charts import displayed_chart
from kaji_nb.notebook.values.content import content_digest
from kaji_nb.notebook.values.summaries import in_a_line, in_full

pytestmark = pytest.mark.slow

CANARY = "Zanzibar"
PEOPLE = pd.DataFrame({"age": [20, 30, 40, 4417] * 2, "city": ["Lima", CANARY] * 4, "paid": range(8)})


def told(value):
    """The full summary. The forms without values must hold none."""
    for describe in (in_a_line, in_full):
        private = describe("it", value, 4_000, Secrets(), values=False)
        assert CANARY not in private and "4417" not in private and "\n" not in private
    assert len(in_a_line("it", value, 300, Secrets(), values=True)) <= 300
    return in_full("it", value, 4_000, Secrets(), values=True)


def assert_has(text, *pieces):
    assert [piece for piece in pieces if piece not in text] == [], text


def test_xarray():
    import dask.array
    import xarray

    never = dask.array.ones(2).map_blocks(lambda block: 1 / 0, meta=np.ones(0))
    data = xarray.Dataset(
        {"heat": (("time", "site"), [[1.0, 4417], [np.nan, 3]], {"units": "K"}), "rain": ("site", never)},
        {"time": pd.date_range("2020-01-01", periods=2), "site": ["Lima", CANARY]},
        {"source": CANARY},
    )
    text = told(data)
    assert_has(text, "Dataset (time=2, site=2)", "heat (time, site; float64): 1 NaN, 1 to 4417", "units: 'K'")
    assert_has(text, "rain (site; float64): not loaded", "2020-01-02", f"'Lima' … '{CANARY}'", "'source'")
    assert_has(told(data.heat), "DataArray (time=2, site=2), float64; coordinates: time, site", "1 to 4417")
    assert content_digest(data) is None and content_digest(data.heat) != content_digest(data.heat + 1)


def test_pyarrow():
    import pyarrow
    import pyarrow.dataset

    table = pyarrow.table({"age": [20, None, 4417], "city": [CANARY] * 3, "password": ["tulip-77"] * 3})
    for value in (table, table.to_batches()[0]):
        assert_has(text := told(value), "3 rows × 3 columns", "- age (int64): 1 missing, 20 to 4417", CANARY)
        assert "tulip" not in text
    assert_has(told(table["age"]), "ChunkedArray, length 3, int64", "20 | None | 4417")
    assert_has(told(pyarrow.dataset.dataset(table)), "not read, 3 columns: age (int64)")
    assert content_digest(table) == content_digest(table.combine_chunks()) != content_digest(table[::-1])


@pytest.mark.parametrize("form", ["csr_array", "coo_matrix", "lil_array"])
def test_scipy_is_never_made_dense(form):
    from scipy import sparse

    matrix = getattr(sparse, form)(sparse.coo_array(([2.0, 4417], ([0, 1], [5, 7])), (1_000, 10**9)))
    assert_has(text := told(matrix), f"scipy {form}, shape (1000, 1000000000), float64, 2 stored values")
    assert ("2 to 4417" in text) == (form != "lil_array")


def test_scikit_learn(bench):
    from sklearn import compose, linear_model, model_selection, pipeline, preprocessing

    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["city"]), (preprocessing.StandardScaler(), ["age"])
    )
    model = pipeline.Pipeline([("prepare", columns), ("fit", linear_model.Ridge(alpha=3))])
    assert_has(
        told(model), "Pipeline, not fitted, steps: prepare (ColumnTransformer), fit (Ridge)", "alpha=3"
    )
    bench.put(model=model)
    bench.tell()
    model.fit(PEOPLE[["age", "city"]], PEOPLE.paid)
    assert "Pipeline, fitted, 2 features" in bench.tell()
    assert_has(told(model), "Features: age, city", "OneHotEncoder, on ['city']", CANARY, ".coef_ = array([")
    search = model_selection.GridSearchCV(model, {"fit__alpha": [1, 2]}, cv=2).fit(PEOPLE, PEOPLE.paid)
    assert_has(told(search), "GridSearchCV, fitted, 3 features", ".best_params_ = {'fit__alpha'")
    told(linear_model.Ridge().fit(pd.get_dummies(PEOPLE.city), PEOPLE.paid))


def test_statsmodels():
    import statsmodels.formula.api as smf
    from statsmodels.tsa.ar_model import AutoReg

    results = smf.ols("paid ~ age + city", PEOPLE).fit()
    text = told(results)
    assert_has(text, "OLS results, 8 observations, 3 parameters; paid ~ age + city", f"city[T.{CANARY}] | ")
    assert_has(text, f"rsquared {results.rsquared:.6g}", f"{results.pvalues['age']:.4g}")
    assert_has(told(AutoReg(np.sin(np.arange(30)) + np.arange(30) % 3, 1).fit()), "AutoReg", "y.L1 | ")


class Settings(Mapping):
    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        pytest.fail("It may read a file.")

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


@pytest.mark.parametrize(
    "make",
    [
        Settings,
        collections.UserDict,
        lambda **i: types.MappingProxyType(i),
        lambda **i: collections.ChainMap(i),
    ],
)
def test_any_mapping(make):
    text = told(make(city=CANARY, password="tulip-77"))
    assert_has(text, f"a mapping of length 2 = {{'city': '{CANARY}', 'password': [redacted]}}")


def test_a_mapping_that_must_look_its_values_up_gives_only_keys(tmp_path, monkeypatch):
    np.savez(tmp_path / "arrays.npz", ages=[4417])
    with np.load(tmp_path / "arrays.npz") as arrays:
        assert told(arrays) == "NpzFile, a mapping of length 1, keys: 'ages'"
    assert os.environ["PATH"][:30] not in told(os.environ)


def test_types_and_enums(bench):
    assert told(typing.Literal["Lima", CANARY]) == f"a type = typing.Literal['Lima', '{CANARY}']"
    assert told(list[int] | None) == "a type = list[int] | None"
    place = enum.Enum("Place", {"HOME": CANARY, "AWAY": 2}, module="__main__")
    assert told(place) == f"an enum of 2 members: HOME = '{CANARY}', AWAY = 2"
    bench.put(Mood=typing.Literal["glad", "sad"], Place=place, Literal=typing.Literal)
    assert_has(bench.tell(), "- Mood: a type = typing.Literal['glad', 'sad']", "HOME = ", "Imported: Literal")


def test_plotly_as_a_variable_and_as_an_output():
    import plotly.express
    import plotly.io

    figure = plotly.express.bar(PEOPLE, x="city", y="age", title="Ages", log_y=True)
    bundle = plotly.io.renderers["plotly_mimetype"].to_mimebundle(figure.to_dict())
    for text in (told(figure), displayed_chart(bundle)):
        assert_has(text, "plotly, 'Ages', x axis 'city', y axis 'age' (log)")
        assert_has(text, f"bar [x: 2 distinct, 'Lima', '{CANARY}'; y: 20 to 4417]")


def test_altair_as_a_variable_and_as_an_output():
    import altair

    base = altair.Chart(PEOPLE).encode(x="age:Q")
    chart = base.mark_point().encode(
        y=altair.Y("paid").title("Paid"), color="city"
    ) + base.mark_line().encode(y="mean(paid)")
    chart = chart.properties(title="Ages")
    for text in (
        told(chart),
        displayed_chart(chart._repr_mimebundle_()),
        displayed_chart({"application/vnd.vegalite.v6+json": chart.to_dict()}),
    ):
        assert_has(
            text, "Altair, 'Ages', marks: point [", "x: age from 20 to 4417", "y: paid 'Paid' from 0 to 7"
        )
        assert_has(
            text, f"color: city from 2 distinct, 'Lima', '{CANARY}'", "line [", "y: mean(paid) from 0 to 7"
        )


@pytest.mark.extended
def test_torch():
    import torch

    weights = torch.tensor([[1.0, 4417], [2, 3]], requires_grad=True)
    assert_has(told(weights), "shape (2, 2), torch.float32, on cpu, requires grad", "1 to 4417", "[2.0, 3.0]")
    assert weights.grad is None and content_digest(weights) != content_digest(weights * 2)
    assert_has(told(torch.ones(10**6, dtype=torch.bfloat16)), "Of a sample: 1 to 1", "First values")
    assert_has(told(torch.ones(2, device="meta")), "on meta")
    assert_has(told(torch.tensor(4417)), "shape ()", "Values: 4417")
    network = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU()).eval()
    assert_has(told(network), "8 parameters (8 trainable), evaluating", "- 0: Linear(in_features=3")


@pytest.mark.extended
@pytest.mark.timeout(600)
def test_spark_starts_no_job(tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1", "spark.local.dir": str(tmp_path)}
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        frame = spark.range(4417).selectExpr("id", f"'{CANARY}' AS city")
        assert told(frame) == "Spark DataFrame, not computed, 2 columns: id (bigint), city (string)"
        assert not spark.sparkContext.statusTracker().getJobIdsForGroup()
