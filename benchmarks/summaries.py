"""What one full summary takes, for each library's objects at ten times a usual size."""

import gc
import sqlite3
import sys
import time
from collections import UserDict
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal

import altair
import duckdb
import numpy as np
import pandas as pd
import plotly.express
import pyarrow
import sqlalchemy
import statsmodels.api
import xarray
from scipy import sparse
from sklearn import linear_model, pipeline, preprocessing

from benchmarks.report import Row
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.kinds import adapter_of
from kaji_nb.notebook.values.summaries import in_full

TABLES = [f"CREATE TABLE t{n} (id INT PRIMARY KEY, a TEXT, b FLOAT, c DATE, d INT)" for n in range(2_000)]


def with_tables(connection, execute):
    for statement in TABLES:
        execute(connection, statement)
    connection.commit()
    return connection


def values() -> Iterator[tuple[str, object]]:
    random = np.random.default_rng(0)
    yield "DuckDB, 2,000 tables", with_tables(duckdb.connect(), duckdb.DuckDBPyConnection.execute)
    yield "sqlite3, 2,000 tables", with_tables(sqlite3.connect(":memory:"), sqlite3.Connection.execute)
    connection = sqlalchemy.create_engine("sqlite://").connect()
    yield "SQLAlchemy on SQLite, 2,000 tables", with_tables(connection, type(connection).exec_driver_sql)
    if find_spec("psycopg"):
        from tests.support.postgres import postgres

        with postgres() as address:
            engine = sqlalchemy.create_engine(f"postgresql+psycopg://{address}")
            with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
                with_tables(connection, type(connection).exec_driver_sql)
            yield "SQLAlchemy on PostgreSQL, 2,000 tables", engine
            engine.dispose()
    grids = {f"v{n}": (("t", "y", "x"), random.random((100, 200, 200))) for n in range(10)}
    yield "xarray, 10 variables of 4 million values", xarray.Dataset(grids)
    yield "Arrow, 10 million rows of 5 columns", pyarrow.table({c: random.random(10**7) for c in "abcde"})
    yield "SciPy, 10 million stored values", sparse.eye_array(10**7, format="csr")
    wide = pd.DataFrame(random.random((100, 5_000))).add_prefix("x")
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())
    yield "scikit-learn, a pipeline of 5,000 features", model.fit(wide, wide.x0)
    tall = pd.DataFrame(random.random((10**6, 10))).add_prefix("x")
    yield "statsmodels, OLS on a million rows", statsmodels.api.OLS(tall.x0, tall.iloc[:, 1:]).fit()
    yield "plotly, a million points", plotly.express.scatter(tall, x="x0", y="x1")
    yield "Altair, a million points", altair.Chart(tall).mark_point().encode(x="x0", y="x1")
    yield "A mapping of a million keys", UserDict(dict.fromkeys(range(10**6), 0))
    yield "A Literal of 1,000 choices", Literal[tuple(map(str, range(1_000)))]
    if find_spec("torch"):
        import torch

        yield "PyTorch, a tensor of 100 million values", torch.ones(10**4, 10**4)
        yield "PyTorch, 1,000 layers", torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(1_000)))


def main() -> None:
    rows = []
    for name, value in values():
        adapter_of(value)  # Imports it.
        gc.collect()  # Of what making the value left behind.
        start = time.process_time()
        text = in_full("value", value, 6_000, Secrets(), values=True)
        rows.append(Row(name, 1_000 * (time.process_time() - start), 100, "ms"))
        assert len(text) > 80 and "cannot be read" not in text and "did not answer" not in text, text
    print("CPU time of this process, for the first summary of each", *rows, sep="\n")
    sys.exit(not all(row.is_met for row in rows))


if __name__ == "__main__":
    main()
