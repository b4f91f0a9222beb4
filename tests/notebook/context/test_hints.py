"""What a small model reads after its code has run."""

import pandas as pd
import pytest

from kaji_nb.notebook.tools.hints import hint_for, with_values
from kaji_nb.replay.noise import same_result
from kaji_nb.runtime.guidance import guided, split_hint


@pytest.fixture(autouse=True)
def frame(bench):
    bench.put(df=pd.DataFrame({" Mass": [1.0, None, 4.0], "kind": ["a", "b", "a"]}))


def told(bench, code, output=""):
    try:
        exec(code, bench.shell.user_ns)
    except Exception as error:
        return hint_for(bench.shell, code, error)
    return with_values(bench.shell, code, output)


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("df['mass']", "Write `' Mass'`, not `'mass'`."),
        ("df[['kind', 'Mass']]", "Write `' Mass'`, not `'Mass'`."),
        ("df['mass'] * df['KIND']", "not `'mass'`. Write `'kind'`, not `'KIND'`."),
        ("df['masses']", "Write ' Mass', not 'masses'."),
        ("df[' Mass'].groupby('kind')", "Group first: df.groupby('kind')"),
        ("plt.plot(np.ones(1))", "`import matplotlib.pyplot as plt`. Begin with `import numpy as np`."),
        ("open('no.csv')['kind']", "Write `df.copy()`, not `open('no.csv')`."),
        ("df.Kind", "Write `'kind'`, not `'Kind'`."),
        ("df.groupby('zzz')", "There is no column 'zzz'."),
        ("np.mean(df)", "Begin with `import numpy as np`."),
        ("statistics.mean([1])", "Begin with `import statistics`."),
        ("data.head()", "The data is in `df`."),
        ("open('no such.csv')", "Read no file. The data is in `df`."),
        ("df[' Mass'].astype(int)", "Values are missing in [' Mass']"),
        ("df['kind'].mean()", "The values in ['kind'] are text."),
        ("x = df[' Mass'].to_numpy().mean()", "Values are missing in [' Mass']"),
        (
            "df[' Mass'].fillna(0)",
            "Write `df[' Mass'] = df[' Mass'].fillna(0)`, not `df[' Mass'].fillna(0)`.",
        ),
        ("df[' Mass'].plot.scatter(x='kind', y=' Mass')", "Write `df.plot`, not `df[' Mass'].plot`."),
        ("1 +", "That failed."),
    ],
)
def test_a_hint_names_the_cure(bench, code, hint):
    assert hint in told(bench, code)


def test_small_values_are_shown_unless_they_were_printed_or_are_secret(bench):
    code = "third, big = 1 / 3, list(range(99))\nfor i in [1]: pass\npassword = 'tiger'\n"
    code += "means = df.groupby('kind').size()\nshown = 5\nprint(f'{shown}')"
    assert told(bench, code, "5\n") == "5\n[Variables]\nthird = 0.333333\nmeans = {'a': 2, 'b': 1}"
    assert told(bench, "df['new'] = 1") == told(bench, "df.fillna(0, inplace=True)") == ""


def test_a_replay_compares_values_if_the_record_has_them_and_never_hints():
    assert same_result("(no output)", guided("", "x = 1", ""))
    assert same_result("5\n", guided("5", "x = 1", "Anything."))
    assert same_result("KeyError\n", failed := guided("KeyError\n", "", "Two\nlines."))
    assert split_hint(failed)[1] == "Two lines."
    assert not same_result("4\n", guided("5", "x = 1", ""))
    assert not same_result(guided("", "x = 2", ""), guided("", "x = 1", ""))


def test_a_loaded_table_never_stands_in_for_a_file_that_the_user_asked_for_and_has_not_read(book):
    book.add("""
import pandas as pd, kaji_nb
from dataclasses import replace
from kaji_nb.testing import ScriptedProvider, call
def told(prompt, file):
    model = ScriptedProvider(call("run_python", code=f"pd.read_csv({file!r})['units']"), "Done.")
    model.info = replace(model.info, small=True)
    kaji_nb.ask(prompt, model=model, allow="write", session=prompt)
    return model.requests[0].messages[-1].content, model.requests[-1].messages[-1].content
""")
    book.add("import os\nos.mkdir('data')\npd.DataFrame({'units': [1]}).to_csv('data/sales_2025.csv')")
    book.add("df = pd.read_csv('data/sales_2025.csv')")
    book.add("pd.read_csv('sales_2026.csv')")
    for prompt, file, stands_in in [
        ("How many units?", "made_up.csv", True),
        ("How many units in Sales_2025.csv?", "Sales_2025.csv", True),
        ("How many units in sales_2026.csv?", "sales_2026.csv", False),
    ]:
        book.add(f"result = told({prompt!r}, {file!r})")
        asked, result = book.kernel.value("result")
        assert (f"Not loaded yet: {file}." in asked) != stands_in
        assert "FileNotFoundError" in result and ("Write `df.copy()`" in result) == stands_in
        assert bool(split_hint(result)[1]) == stands_in
