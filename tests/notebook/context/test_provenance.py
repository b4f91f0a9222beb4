"""Under `share="schema"`, no value reaches a request as the name of a column or of a variable."""

import json
import random
from types import SimpleNamespace

import pytest

from kaji_nb.notebook.context.attachments import attach_variable
from tests.support.book import python

VALUES = ("Alice", "Bob", "91733", "52871")
DATA = "{'day': [1, 2], 'name': ['Alice', 'Bob'], 'pay': [91733, 52871]}"
RESHAPINGS = {
    "pandas": [
        "lib.get_dummies(df['name'])",
        "lib.get_dummies(df, columns=['name', 'pay'])",
        "df.pivot(index='day', columns='name', values='pay').reset_index().rename_axis(columns=None)",
        "df.pivot(index='day', columns='name', values='pay').reset_index().merge(df[['day']])",
        "df.pivot_table(index='day', columns=['pay', 'name'], aggfunc='size').rename_axis(columns=[0, 1])",
        "lib.crosstab(df.day, df.pay).rename_axis(columns=None)",
        "df.set_index('name').rename_axis(None).T",
        "df.set_index(['day', 'name']).pay.unstack().add_prefix('p')",
        "lib.DataFrame([dict(zip(df.name, df.day))])",
    ],
    "polars": [
        "df.to_dummies()",
        "df.pivot('name', index='day', values='pay')",
        "df.pivot('pay', index='day', values='day')",
        "df.transpose(column_names='name')",
        "df.pivot('name', index='day', values='pay').select(lib.struct(lib.all()).alias('day'))",
    ],
}
# Nothing in their text shows that they make names. Only a model's code is suspected whatever it says.
SLY = {
    "pandas": [
        "df.set_index('name').loc[df.name[0]].to_frame()",
        "df.rename(columns={'day': df.name[0].upper()})",
        "df.rename_axis(df.name[1])",
        "df.day.rename_axis(df.name[1])",
        "df.set_axis([f'n{p}' for p in df.pay] + ['x'], axis=1).to_records()",
        "type(df.name[0], (), {})()",
    ],
    "polars": [
        "df.rename({'day': str(df['pay'][0])})",
        "df.rename({'day': df['name'][0]}).lazy()",
        "df.rename({'day': df['name'][0]}).to_arrow()",
        "df.rename({'day': df['name'][0]}).to_struct('s')",
    ],
}
BINDINGS = [
    "w = {}",
    "box = [{}]\nw = box[0]",
    "def make():\n    return {}\nw = make()",
    "for _ in [0]:\n    w = {}",
]
MODELS_BINDINGS = [*BINDINGS, "globals()['w'] = {}", "w = {}\nglobals()[df['name'][0]] = w"]
AFTERWARDS = [
    "x = w",
    "x = [w][0]\ndel w",
    "import copy\nx = copy.copy(w)",
    "w = missing",
    "w, x = 1, w",
    "pass",
]


def model_runs(bench, code):
    exec(code, bench.shell.user_ns)
    bench.activity.turn_ended(SimpleNamespace(tool_calls=[SimpleNamespace(arguments={"code": code})]))


@pytest.fixture
def private(bench):
    bench.activity._share = lambda: "schema"
    return bench


@pytest.mark.parametrize("seed", range(48))
def test_no_reshaping_brings_a_value_into_the_context(private, seed):
    pick = random.Random(seed).choice
    library, by_model = pick(list(SLY)), seed % 3 > 0
    private.run(f"import {library} as lib\ndf = lib.DataFrame({DATA})")
    sent = private.tell(share="schema") if by_model or seed % 2 else ""
    for _ in range(2):
        if by_model:
            model_runs(private, pick(MODELS_BINDINGS).format(pick(RESHAPINGS[library] + SLY[library])))
        else:
            assert private.run(pick(BINDINGS).format(pick(RESHAPINGS[library]))).success
        private.run(pick(AFTERWARDS))
        sent += private.tell(pick(["", "`w` and `x`"]), share="schema", brief=pick([False, False, True]))
        for name in {"w", "x"} & private.shell.user_ns.keys():
            sent += attach_variable(
                private.shell, name, limit=5_000, provenance=private.activity.provenance
            ).text
    assert [value for value in VALUES if value.lower() in sent.lower()] == [], sent
    assert "pay" in sent


def test_the_users_own_columns_are_shared_as_they_come(private):
    private.run(f"import pandas as pd\ndf = pd.DataFrame({DATA})\nwide = df.set_index('name').T")
    private.run("for c in ['pay']:\n    df[c + '_log'] = 1.0")
    assert "day (int64), name (str), pay (int64), pay_log (float64)" in private.tell(share="schema")
    model_runs(private, "df = df.dropna()")
    private.run("df = df.rename(columns={'day': 'weekday'})\nother = pd.DataFrame({'ward': [1]})")
    told = private.tell(share="schema")
    assert "weekday" in told and "ward" in told


@pytest.mark.parametrize("by_model", [True, False])
def test_a_databases_columns_are_held_back_once_they_may_be_values(private, by_model):
    private.run("import duckdb\ncon = duckdb.connect()")
    private.run("con.execute(\"CREATE TABLE t AS SELECT 'Alice' AS who\");")
    private.tell(share="schema")
    if by_model:
        model_runs(private, "con.execute('SELECT * FROM t').fetchall()")
    assert "who" in private.tell("`con`", share="schema")
    pivot = "con.execute('CREATE TABLE wide AS PIVOT t ON who USING count(*)');"
    model_runs(private, pivot) if by_model else private.run(pivot)
    assert "held back" in (told := private.tell("`con`", share="schema")) and "Alice" not in told


def test_a_name_waits_for_its_release_like_any_value(book):
    book.add(f"%config Kaji.share = 'schema'\nimport pandas as pd\ndf = pd.DataFrame({DATA})")
    code = "w = pd.get_dummies(df['name']).assign(total=1)\nglobals()[df.name[1]] = 1\nint(df.name[0])"
    turn = book.add("%kaji --allow write Go.", python(code), "Done.", clicks=["reject"])
    book.run(turn, python(code), "Done.", clicks=["reject"])
    book.add("%kaji --allow write And `w`?", python("w.columns[0]"), "Done.", clicks=["approve"])
    assert "total (int64); 2 names held back" in book.sent
    assert not [value for value in VALUES if value in json.dumps(book.model.requests[:-1])]
    book.add("%kaji And `w` now?", "Done.")
    assert "Alice (bool), total (int64); 1 name held back" in book.sent and "Bob" not in book.sent


def test_a_summary_of_old_turns_is_written_without_what_was_withheld(book):
    book.add("%config Kaji.share = 'schema'\n%config Kaji.limits = {'history_turns': 1}\nwho = 'Alice'")
    book.add("%kaji --allow write Go.", python("print(who)"), "Done.", clicks=["reject"])
    book.add("%kaji More.", "Notes.", "Done.")
    assert "Write the notes" in (sent := json.dumps(book.model.requests)) and "Alice" not in sent
