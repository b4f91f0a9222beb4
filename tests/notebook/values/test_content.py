import os
import subprocess
import sys

import pytest

from kaji_nb.notebook.values.content import content_digest, shape_of

IMPORTS = "import datetime, types, numpy as np, pandas as pd, polars as pl"
exec(IMPORTS, NAMES := {})

MIXED = "{'a': [1.5, None], 'b': ['x', None], 'c': [datetime.datetime(2020, 1, 1)] * 2, 'd': [[1], [2]]}"
EQUAL = [
    ("0.1 + 0.2", "0.3"),
    ("[-0.0, float('nan')]", "[0.0, np.float64('nan')]"),
    ("{'a': 1, 'b': {2, 'x', (3,)}}", "{'b': {(3,), 'x', 2}, 'a': np.int64(1)}"),
    ("{str(n) for n in range(40_000)}", "{str(n) for n in reversed(range(40_000))}"),
    ("np.array([0.1 + 0.2, np.nan, -0.0])", "np.array([0.3, -np.nan, 0.0], '>f8')"),
    ("np.arange(6, dtype='i4').reshape(2, 3)", "np.asfortranarray(np.arange(6).reshape(2, 3))"),
    ("pd.Series(['x', None])", "pd.Series(['x', None], dtype=object)"),
    (f"pd.DataFrame({MIXED})", f"pd.DataFrame({MIXED}).astype({{'c': 'M8[ns]'}})"),
    (f"pl.DataFrame({MIXED})", f"pl.concat([pl.DataFrame({MIXED})[n] for n in (0, 1)])"),
    ("types.SimpleNamespace(a=b'1', b=2j)", "types.SimpleNamespace(b=2j, a=b'1')"),
]
DIFFERENT = [
    ("1.0000001", "1.0000002"),
    ("[1, 2]", "[2, 1]"),
    ("['a,b']", "['a', 'b']"),
    ("[{'id': n} for n in range(500)]", "[{'id': n * (n != 77)} for n in range(500)]"),
    ("np.zeros((2, 3))", "np.zeros((3, 2))"),
    ("np.arange(1e5)", "np.arange(1e5) * (np.arange(1e5) != 77_777)"),
    ("np.arange(3e6)", "np.arange(3e6) * 1.001"),
    ("pd.DataFrame({'a': [1]})", "pd.DataFrame({'b': [1]})"),
    ("pd.Series([1], ['x'])", "pd.Series([1], ['y'])"),
    ("pd.DataFrame({'a': pd.Categorical(['x'])})", "pd.DataFrame({'a': pd.Categorical(['y'])})"),
    ("pl.Series(['x', 'y'])", "pl.Series(['x', 'z'])"),
    ("(v := [1], v.append(v))", "(v := [2], v.append(v))"),
]


def digest(code):
    found = content_digest(eval(code, NAMES))
    assert found is not None
    return found


@pytest.mark.parametrize(("one", "other"), EQUAL)
def test_equal_data_has_one_digest(one, other):
    assert digest(one) == digest(other)


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_other_data_has_another(one, other):
    assert digest(one) != digest(other)


@pytest.mark.slow
def test_another_process_finds_the_same():
    codes = [one for one, _ in EQUAL]
    program = f"{IMPORTS}\nfrom {content_digest.__module__} import content_digest\n"
    program += f"print([content_digest(eval(code)) for code in {codes!r}])"
    env = os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed.strip() == str(list(map(digest, codes)))


@pytest.mark.parametrize("value", [object(), [1, print], iter([1]), NAMES["pl"].LazyFrame()])
def test_an_unknown_value_has_none(value):
    assert content_digest(value) is None


def test_a_shape_holds_no_value_and_no_column_name():
    frame = NAMES["pd"].DataFrame({"secret": [1, 2, 3]})
    assert shape_of(frame).startswith("DataFrame 3x1 ") and "secret" not in shape_of(frame)
    assert shape_of(frame) == shape_of(frame * 2) != shape_of(frame.add_prefix("top_"))
    assert [shape_of(v) for v in (frame.secret, frame.values, {1: 2}, "text", 5, object())] == [
        *("Series 3", "ndarray 3x1", "dict 1", "", "", "")
    ]
