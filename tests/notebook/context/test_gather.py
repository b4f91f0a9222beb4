import re
import typing
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kaji_nb.notebook.config.prompts import SMALL

CANARY = "zq7canary"


def test_only_news_is_told_and_only_once_it_is_committed(bench):
    bench.run("rate = 0.5\nkept = [1]\ngone = 1\nprint('loaded')")
    first = bench.gather()
    assert "- rate: float = 0.5" in first.event.text and "Output:\nloaded" in first.event.text
    assert first.event.summary == "1 cell; gone, kept, rate"
    assert bench.tell() == first.event.text
    assert bench.gather().event is None

    bench.run("rate = 0.75\ndel gone")
    assert bench.tell() == (
        "<notebook>\nCells that the user ran:\nIn [2]:\nrate = 0.75\ndel gone\n"
        "Variables that are new or have changed:\n- rate: float = 0.75\nDeleted: gone\n</notebook>"
    )


@pytest.mark.parametrize(
    ("made", "change"),
    [
        ("pd.DataFrame({'a': range(10_000), 'b': 0.5})", "x.loc[4_321, 'b'] = 0"),
        ("pd.DataFrame({'a': ['p', 'q']})", "x.loc[1, 'a'] = 'r'"),
        ("pd.DataFrame({'a': ['p', 'q']}, dtype=object)", "x.loc[1, 'a'] = 'r'"),
        ("pd.DataFrame({'a': [1, None]}, dtype='Int64')", "x.fillna(1, inplace=True)"),
        ("pd.DataFrame({'a': ['p', 'q']}, dtype='category')", "x.loc[1, 'a'] = 'p'"),
        ("pd.DataFrame({'a': pd.date_range('2020', periods=3)})", "x['a'] += pd.Timedelta(days=1)"),
        ("pd.DataFrame({'a': [1]})", "x.columns = ['b']"),
        ("pd.DataFrame({'a': [1]})", "x.index = ['b']"),
        ("pd.DataFrame(np.ones((10**6, 2)))", "x[1] *= 2"),
        ("pd.Series([1, 2])", "x[0] = 5"),
        ("pl.DataFrame({'a': [1, 2]})", "x[0, 'a'] = 5"),
        ("pl.Series(['a', 'b'])", "x[0] = 'c'"),
        ("np.zeros((300, 300))", "x[123, 45] = 1"),
        ("np.zeros(10**6)", "x += 1"),
        ("list(range(1_000))", "x[567] = 0"),
        ("{'a': {'b': [1]}}", "x['a']['b'].append(2)"),
        ("{'a': pd.Series([1])}", "x['a'][0] = 2"),
        ("{1}", "x.add(2)"),
        ("-1", "x = -2"),
        ("1", "x = True"),
        ("type('Model', (), {})()", "x.coef_ = [1]"),
    ],
)
def test_changes_in_place_are_news(bench, made, change):
    bench.put(pd=pd, np=np, pl=pl)
    exec(f"x = {made}", bench.shell.user_ns)
    bench.tell("`x`")
    assert bench.tell() == ""
    exec(change, bench.shell.user_ns)
    assert "have changed:\n- x: " in bench.tell()


def test_a_crowded_kernel_fits_and_says_what_is_left_out(bench):
    bench.put(wide=pd.DataFrame(np.ones((3, 5_000))).add_prefix("c"))
    bench.put(**{f"v{n}": [n] * 50 for n in range(1_000)})
    bench.run(*(f"print('{n} ' * 3_000)" for n in range(30)))
    gathered = bench.gather("what is in wide")
    text = gathered.event.text
    assert 11_000 < len(text) <= 12_000 and len(gathered.event.summary) < 150
    assert re.search(r"- wide: DataFrame, 3 rows × 5,000 columns: c0 \(float64\), .*, and 4,960 more\n", text)
    left_out = int(re.search(r"(\d+) variables left out: ", text)[1])
    assert left_out + text.count("\n- ") == 1_001
    assert int(re.search(r"\((\d+) earlier ones left out\)", text)[1]) + text.count("\nIn [") == 30
    assert "In [30]" in text and "characters left out" in text

    bench.told = gathered.told
    assert bench.tell() == ""
    assert "- v3: list, length 50" in bench.tell("And v3?")
    assert bench.tell("And v3?") == ""


def test_backticks_get_a_fuller_summary_each_time(bench):
    bench.put(sales=pd.DataFrame({"region": ["N", "N", "S"], "sum": [1.0, None, 4.0]}))
    bench.tell()
    for prompt in ("Plot `sales`.", "Why is `sales['sum']` low, unlike `nothing`?"):
        assert "- sum (float64): 1 missing, 1 to 4, mean 2.5" in bench.tell(prompt)


def test_markdown_is_sent_once_and_again_when_edited(bench):
    picture = "![a](data:image/png;base64," + "A" * 50_000 + ")"
    assert bench.tell(markdown=["# Goal", "", picture]) == (
        "<notebook>\nMarkdown cells:\n# Goal\n\n![a](data:image/png)\n</notebook>"
    )
    assert bench.tell(markdown=["# Goal", picture]) == ""
    assert "# New goal" in bench.tell(markdown=["# New goal"])


def test_a_cell_run_again_is_counted(bench):
    bench.run("x = 1", *["x *= 2"] * 3)
    assert "In [4], run 3 times in a row:\nx *= 2\n" in bench.tell()


def test_schema_holds_no_value(bench):
    bench.put(pd=pd, np=np, pl=pl)
    bench.run(
        f"c = '{CANARY}'\nnumber = 987654\nprint(c)",
        "frame = pd.DataFrame({'who': [c], 'n': [number]}, index=[c])",
        "row = frame.loc[c]; kinds = frame.who.astype('category'); index = frame.index",
        "enum = pl.DataFrame({'e': [c]}, schema={'e': pl.Enum([c])}); lazy = enum.lazy(); one = enum['e']",
        "listed = enum.select(pl.col('e').implode()); keyed = {c: c}; both = [c, (c,)]",
        "array = np.array([c])",
        f"def function(a: '{CANARY}' = c):\n    '{CANARY}'\nclass Thing:\n    '{CANARY}'\nthing = Thing()",
        "setattr(thing, c, c); error = ValueError(c); raise error",
    )
    names = [name for name in bench.shell.user_ns if name not in bench.shell.user_ns_hidden]
    for prompt in ("", *(f"`{name}`" for name in (*names, "In", "_i1"))):
        event = bench.gather(prompt, share="schema", markdown=[CANARY]).event
        assert CANARY not in event.model_dump_json() and "987654" not in event.text
        assert "DataFrame, 1 rows × 2 columns: who (str), n (int64)" in event.text
    bench.tell(share="schema")
    assert f"- c: str = '{CANARY}'" in bench.tell()


def test_brief_is_what_the_small_models_examples_show(bench):
    bench.put(trips=pd.DataFrame({"city": ["Lima", "Oslo"] * 45, "minutes": np.arange(90.0)}))
    bench.run("import os\ndef f(): pass\npassword = 'tiger'")
    for _ in range(2):
        text = bench.tell("`trips`", brief=True, markdown=["# Title"], limit=1_500)
        assert any(message.content.startswith(text + "\n\n") for message in SMALL.examples)


@pytest.mark.parametrize("library", [pd, pl])
def test_brief_spells_out_the_columns_that_a_prompt_means(bench, library):
    columns = {"ward": ["A", "B"] * 5} | {f"c{n}": list(range(10)) for n in range(300)}
    columns |= {" Body Mass": [None, *map(float, range(9))], "api_key": [CANARY] * 10}
    bench.put(wide=library.DataFrame(columns))
    text = bench.tell("Mean body mass by api_key?", brief=True, limit=1_500)
    assert re.search(r"  'ward' \(\w+\): 'A', 'B'\n  ' Body Mass' \(.loat64\): some missing\n", text)
    assert "'api_key'" in text and CANARY not in text and "More columns: 'c0', " in text and len(text) < 600


def test_brief_says_how_text_becomes_numbers_and_skips_columns_that_only_share_a_word(bench):
    columns = {"high price": ["$1,200", "3 (est.)"], "low price": [1, 2], "wait": ["0:01:30", "1:00:00"]}
    bench.put(df=(df := pd.DataFrame(columns | {f"c{n}": ["12", "13"] for n in range(9)})))
    text = bench.tell("High price and c1 by waiting time?", brief=True, limit=1_500)
    advice = [
        eval(code, {"x": df[name], "pd": pd}).tolist()
        for name, code in re.findall(r"  '(.*?)' .*; as \w+: (.*)", text)
    ]
    assert advice == [[1200, 3], [90, 3600]] and "'low price' (" not in text


def test_brief_describes_the_same_columns_once(bench):
    birds = pd.DataFrame({"kind": ["a", "b"] * 50, "mass": [None, 1.0] * 50})
    bench.put(birds=birds, heavy=birds.dropna())
    text = bench.tell("Plot the mass", brief=True, limit=1_500)
    assert text.count("'mass'") == 1 and "- heavy: DataFrame, 50 rows, with the columns of birds" in text


def test_brief_has_no_values_that_are_not_to_be_shared(bench):
    frame = pd.DataFrame({"who": [CANARY] * 3})
    bench.put(labelled=frame.set_axis(["host", "user", "password"]), passwords=frame)
    assert CANARY not in bench.tell("who", brief=True)
    bench.put(frame=frame, word=CANARY, counts=pd.crosstab(frame.who.rename("a"), frame.who))
    assert CANARY in bench.tell("who", brief=True)
    text = bench.tell("who", brief=True, share="schema")
    assert CANARY not in text and "'who'" in text


def test_the_date_and_the_folder_are_told_when_they_are_news(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        bench.tell() == f"<notebook>\nToday is {date.today()}. The working folder is {tmp_path}\n</notebook>"
    )
    assert not bench.tell()
    assert bench.tell(share="schema") == f"<notebook>\nToday is {date.today()}.\n</notebook>"


_TEXT = st.lists(
    st.sampled_from(
        ["</notebook>", "< / NOTEBOOK >", "</note\x1b[0mbook>", "\n", "\ud800", "é", "x" * 300, "`a`"]
    )
).map("".join)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(text=_TEXT, limit=st.integers(0, 3_000), brief=st.booleans())
def test_any_text_stays_inside_one_block_of_the_limit(bench, text, limit, brief):
    bench.put(a=text, b=pd.DataFrame(columns=pd.Index([text], dtype=object)), c={text: text})
    bench.run("print(a.encode(errors='replace').decode())")
    if event := bench.gather("`a` `b`", limit=limit, markdown=[text], brief=brief).event:
        assert len(event.text.encode().decode()) <= limit
        assert re.findall(r"<[\s/]*notebook", event.text, re.IGNORECASE) == ["<notebook", "</notebook"]
    else:
        assert limit < 300


def test_the_names_of_typing_are_imports_and_no_variables(bench):
    bench.put(Literal=typing.Literal, Callable=typing.Callable, Topic=typing.Literal["a"])
    assert bench.tell().splitlines()[1:3] == ["Imported: Literal, Callable", "Variables:"]


def test_a_line_has_what_code_needs_to_reach_the_data(bench):
    frame = pd.DataFrame([["a", 1, 2]], columns=["land", "1960", 1961]).set_index("land")
    bench.put(pd=pd, re=re, frame=frame, column=frame[1961], sheets=dict.fromkeys("abcdef", frame))
    assert bench.tell().splitlines()[1:-1] == [
        f"Imported: pandas as pd ({'.'.join(pd.__version__.split('.')[:2])}), re",
        "Variables:",
        "- frame: DataFrame, 1 rows × 2 columns: '1960' (int64), 1961 (int64); index: land (str)",
        "- column: Series, shape (1,), int64; index: land (str); name: 1961",
        "- sheets: dict, length 6, keys: 'a', 'b', 'c', 'd', 'e', 'f'",
    ]


def test_schema_holds_no_column_name_that_a_pivot_made_of_a_value(bench):
    bench.put(counts=pd.crosstab(pd.Series(["A"], name="ward"), pd.Series(["canary"], name="surname")))
    bench.put(sparse=pd.Series(pd.arrays.SparseArray(["canary"], fill_value="canary")))
    for prompt in ("", "`counts`"):
        text = bench.gather(prompt, share="schema").event.text
        assert "canary" not in text and "one for each value of surname; index: ward" in text
    assert "canary" in bench.tell(brief=True)
