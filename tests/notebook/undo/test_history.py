"""Effects and their reversal, for each kind of value. No kernel is needed for these."""

import gc
import random
import weakref

import pandas as pd
import pytest

from kaji_nb.notebook.undo.mentions import named_in_code
from kaji_nb.notebook.undo.watch import TurnChanges
from kaji_nb.notebook.values.adapters import pandas as pandas_adapter
from tests.notebook.undo.bench import Bench

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")

FRAME = """pd.DataFrame({
    'a': [1.0, None, 3.0], 'b': ['x', 'y', 'z'], 'c': pd.Categorical(list('pqp')), 'o': [1, 'two', (3,)],
    'n': pd.array([1, None, 2], 'Int64'), 't': pd.date_range('2020', periods=3, tz='UTC'),
    'i': pd.interval_range(0, 3), 's': pd.arrays.SparseArray([0, 1, 0])})"""
POLARS = "pl.DataFrame({'a': [1.0, float('nan')], 'b': [['x'], None]})"
PIPELINE = """
from sklearn import pipeline, preprocessing, tree
X, y = np.arange(1000.0).reshape(-1, 1), np.arange(1000.0)
model = pipeline.make_pipeline(preprocessing.StandardScaler(), tree.DecisionTreeRegressor()).fit(X, y)
"""


def assert_equal(ours, theirs):
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs)
        assert ours.attrs == theirs.attrs
    elif isinstance(ours, set):
        assert ours == theirs
    else:
        assert repr(ours) == repr(theirs)


IN_PLACE = [
    (FRAME, "v.dropna(inplace=True); v['margin'] = 1", "3 → 2 rows, + column `margin`"),
    (FRAME, "v.loc[0, 'a'] = 9", "changed column `a`"),
    (FRAME, "v.loc[0, ['b', 'c', 'o', 'n']] = 'y', 'q', 5, 7", "changed columns `b`, `c`, `n`, `o`"),
    (FRAME, "v.loc[0, 't'] = v.t[1]", "changed column `t`"),
    (FRAME, "v['i'] = pd.interval_range(1, 4); v['s'] += 1", "changed columns `i`, `s`"),
    (FRAME, "v['a'] = v.a.astype('float32')", "changed column `a`"),
    (FRAME, "v.rename(columns={'a': 'A'}, inplace=True)", "+ column `A`, − column `a`"),
    (FRAME, "v.set_index(['b', 'c'], inplace=True)", "− columns `b`, `c`"),
    (FRAME, "v.sort_values('b', ascending=False, inplace=True)", "changed"),
    (FRAME, "v.index.name = 'row'", "changed"),
    (FRAME, "v.attrs['unit'] = 'kg'", "changed"),
    ("pd.DataFrame([[1, 2]], columns=['a', 'a'])", "v.iloc[0, 0] = 5", "changed column `a`"),
    ("pd.DataFrame([[1, 2]], columns=['a', 'a'])", "v.insert(2, 'a', 3, True)", "+ column `a (3)`"),
    ("pd.Series([1, 2], name='s')", "v[5] = 3", "2 → 3 rows"),
    ("pd.Series([1, 2], name='s')", "v *= 2", "changed"),
    ("pd.Series([1, 2], name='s')", "v.name = 'other'", "changed"),
    (POLARS, "v[0, 'a'] = 5.0", "changed column `a`"),
    (POLARS, "v.extend(v.clone()); v.drop_in_place('b')", "2 → 4 rows, − column `b`"),
    ("pl.Series('s', [2, 1])", "v.sort(in_place=True)", "changed"),
    ("pd.DataFrame({'tags': [['a'], ['b']]})", "v['tags'][0].append('x')", "changed"),
    ("pd.Series([1, {'k': [1]}])", "v[1]['k'].clear()", "changed"),
    ("pd.Series([1.0, 2.0])", "v.array[0] = 5", "changed"),
    ("collections.OrderedDict(a=1, b=2)", "v.move_to_end('a')", "changed"),
    ("[{'id': n} for n in range(9)]", "v[3]['id'] = -1; v[5].clear()", "changed"),
    ("[[1], [2, 3]]", "v[0].append(v[1].pop(0))", "changed"),
    ("np.array([[1.0, np.nan], [3, 4]])", "v[0] *= 2", "changed"),
    ("np.arange(12).reshape(3, 4).T[::2]", "v[1, 1] = -1", "changed"),
    ("np.arange(6)", "v.shape = 2, 3", "shape 6 → 2 × 3"),
    ("np.array(['2020'], 'datetime64[D]')", "v += 1", "changed"),
    ("np.array(['a'], 'T')", "v[0] = 'b'", "changed"),
    ("np.zeros(2, [('a', 'i1'), ('b', 'f8')])", "v['b'] = 1", "changed"),
    ("np.array([[1], None], object)", "v[0].append(2)", "changed"),
    ("np.array(5)", "v += 1", "changed"),
    ("[3, 1, 2]", "v.sort()", "changed"),
    ("[-1]", "v[0] = -2", "changed"),
    ("[1]", "v.append(v)", "1 → 2 items"),
    ("{'a': [1], 'b': {'c': {2}}}", "v['b']['c'].add(3); v['a'].clear()", "changed"),
    ("{'a': 1, 'b': 2}", "v['a'] = v.pop('a')", "changed"),
    ("{'frame': pd.DataFrame({'a': [1]})}", "v['frame']['b'] = 2", "changed"),
    ("{1, 2}", "v -= {1}", "2 → 1 item"),
    ("([1], 2)", "v[0].pop()", "changed"),
    ("collections.Counter('aab')", "v.update('bc')", "2 → 3 items"),
    ("collections.deque([1, 2], 2)", "v.append(3)", "changed"),
    ("bytearray(b'ab')", "v[0] = 0", "changed"),
    ("Config([1])", "v.sizes.append(2); v.extra = 1", "changed"),
    ("Estimator()", "v.fit()", "changed"),
    ("Estimator(Estimator())", "v.partial_fit()", "changed"),
]


@pytest.mark.parametrize(("value", "code", "words"), IN_PLACE, ids=[case[1] for case in IN_PLACE])
def test_a_change_in_place_is_described_and_taken_back(value, code, words):
    bench = Bench(f"v = alias = {value}\nexpected = {value}")
    assert bench.call("repr(v)") == "" and not bench.changes()
    assert bench.call(code) == f"`v` {words}"
    bench.user("repr(v)")
    bench.undo()
    assert bench.names["v"] is bench.names["alias"]
    assert_equal(bench.names["v"], bench.names["expected"])


@pytest.mark.parametrize(("value", "code", "words"), IN_PLACE, ids=[case[1] for case in IN_PLACE])
def test_the_users_later_change_is_noticed(value, code, words):
    bench = Bench("")
    bench.call(f"v = {value}")
    assert not bench.changes()["v"].disturbed()
    bench.user(code)
    assert bench.changes()["v"].disturbed()


def test_assignments_and_deletions():
    bench = Bench("df = raw = pd.DataFrame({'a': range(10_000)}); tmp = 1; n = 1000; name = 'a'")
    code = "from math import pi\ndf = df[:9412].assign(margin=1); model = Model()\n"
    code += "del tmp; n = 10**3; name = 'canary'"
    words = "`df` 10,000 → 9,412 rows, + column `margin`; `name` replaced; new `model`; deleted `tmp`"
    assert bench.call(code) == words
    bench.undo()
    assert bench.names["df"] is bench.names["raw"] and bench.names["tmp"] == 1
    assert "model" not in bench.names and "pi" in bench.names


def test_the_words_are_bounded_and_stay_on_one_line():
    bench = Bench("df = pd.DataFrame({'a': [1]})")
    code = "globals().update({f'v{n}': n for n in range(1000)})\n"
    code += "df = df.reindex(columns=['`\\n' + 'x' * 999 + str(n) for n in range(5000)])"
    words = bench.call(code)
    assert len(words) < 400 and "\n" not in words and words.count("`") % 2 == 0
    assert "and 4,996 more" in words and words.endswith("and 992 more")


def test_inner_objects_keep_their_identity_and_handles_are_never_copied():
    bench = Bench("inner = [1]; db = sqlite3.connect(':memory:'); box = {'inner': inner, 'db': db}")
    bench.call("box['inner'].append(2); box.clear()")
    bench.undo()
    assert bench.names["box"]["inner"] is bench.names["inner"] == [1]
    assert bench.names["box"]["db"] is bench.names["db"]
    assert bench.turns["t"].uncopied == {"box": "Connection objects cannot be copied safely"}


def test_a_replaced_handle_is_not_kept_open():
    bench = Bench("file = io.StringIO()")
    file = weakref.ref(bench.names["file"])
    bench.call("file = None")
    assert file() is None and "handles" in bench.changes()["file"].lost


def test_any_other_object_is_reported_though_it_cannot_be_restored():
    bench = Bench("model = Model()")
    assert bench.call("model.fit()") == "`model` changed"
    assert bench.turns["t"].altered == {"model"}
    bench.call("fresh = Model()")
    bench.user("fresh.fit()")
    assert bench.changes()["fresh"].disturbed()


def test_only_what_the_code_names_is_copied():
    bench = Bench("log = []")
    assert bench.call("globals()['log'].append(1)") == ""
    assert named_in_code(bench.shell, "%time log.pop()").used >= {"log"}


def test_a_hostile_object_does_not_break_the_call():
    setup = (
        "class Proxy:\n    def __getattribute__(self, name): raise OSError\n    __sizeof__ = __eq__ = None\n"
    )
    bench = Bench(setup + "p = Proxy(); held = [p]")
    assert bench.call("q = p; held.append(1); del p") == "`held` 1 → 2 items; new `q`; deleted `p`"
    bench.undo()
    assert len(bench.names["held"]) == 1


def test_what_the_turn_made_is_not_kept_alive():
    bench = Bench("")
    bench.call("big = np.zeros(10)")
    big = weakref.ref(bench.names.pop("big"))
    gc.collect()
    assert big() is None and not bench.changes()["big"].disturbed()


def test_the_oldest_snapshots_give_way_to_the_budget():
    bench = Bench("a, b, huge = np.zeros(1000), np.zeros(1000), np.zeros(9000)", budget=10_000)
    bench.call("a += 1", "first")
    assert bench.call("huge.shape = 2, -1; b += 1", "second") == "`b` changed; `huge` shape 9,000 → 2 × 4,500"
    assert "undo_memory" in bench.changes("first")["a"].lost and not bench.changes("first")["a"].copies
    assert "undo_memory" in bench.turns["second"].uncopied["huge"]
    bench.undo("second")
    assert not bench.names["b"].any()


def test_a_change_that_gave_way_keeps_nothing_of_the_size_of_its_value():
    bench = Bench("rows = [[n] for n in range(9_000)]", budget=10_000)
    bench.call("rows = rows[1:]")
    change = bench.changes()["rows"]
    assert change.lost and change.before is None and not change.copies


def test_an_alias_is_not_called_restored_when_its_copy_is_gone():
    bench = Bench("a = b = np.zeros(1000); c = np.zeros(1000)", budget=10_000)
    bench.call("a += b + 1", "first")
    assert not any(change.lost for change in bench.changes("first").values())
    bench.call("c += 1", "second")
    assert all(change.lost for change in bench.changes("first").values())


def test_turns_share_the_columns_of_a_frame_that_they_leave_alone():
    bench = Bench("df = pd.DataFrame({'a': np.zeros(100_000)})", budget=1_200_000)
    for number in range(3):
        bench.call(f"df['flag{number}'] = True", number)
    for number in reversed(range(3)):
        bench.undo(number)
    assert list(bench.names["df"]) == ["a"]


@pytest.mark.parametrize("seed", range(40))
def test_any_turns_undo_to_where_they_began(seed):
    steps = ["{} = {}", "{} = [{}]", "{}.append({})", "{} = {}[:]", "{}.insert(0, len({}))", "{}[:] = {}[1:]"]
    steps += ["[p.append(0) for p in {} + {} if type(p) is list]"]
    chance, bench, states = random.Random(seed), Bench("a = [1]; b = [a]; c = []"), []

    def state():
        return [(id(bench.names[name]), repr(bench.names[name])) for name in "abc"]

    for turn in range(3):
        states.append(state())
        for _ in range(3):
            bench.call(
                "\n".join(chance.choice(steps).format(*chance.choices("abc", k=2)) for _ in "12"), turn
            )
    for turn in reversed(range(3)):
        bench.undo(turn)
        assert state() == states[turn]


def test_without_copy_on_write_the_views_of_a_frame_are_restored_too(monkeypatch):
    monkeypatch.setattr(pandas_adapter, "_copies_on_write", lambda: False)
    bench = Bench("grid = np.zeros((2, 2)); df = pd.DataFrame(grid, copy=False)")
    bench.call("df.iloc[0, 1] = 9")
    assert bench.names["grid"].any()
    bench.undo()
    assert not bench.names["grid"].any() and not bench.names["df"].any(axis=None)


def test_old_turns_are_not_weighed_while_all_fits(monkeypatch):
    bench = Bench("a = np.zeros(10)", budget=10_000)
    bench.call("a += 1", "first")
    first, weighed = bench.changes("first")["a"], []
    monkeypatch.setattr(first, "most", lambda: weighed.append(first) or {})
    bench.call("a += 1", "second")
    assert not weighed
    bench.user("big = np.zeros(1_240)")
    bench.call("big += 1", "third")
    assert weighed


def test_an_old_value_counts_once_the_user_lets_go_of_it():
    bench = Bench("a, b = np.zeros(1000), np.zeros(1000)", budget=20_000)
    bench.call("a += 1", "first")
    bench.user("a = None")
    bench.call("b += 1", "second")
    assert bench.changes("first")["a"].lost


def test_a_pipeline_that_was_fitted_again_predicts_as_before():
    bench = Bench(PIPELINE)
    assert bench.call("model.fit(X * 2, -y)") == "`model` changed"
    assert not bench.turns["t"].uncopied
    bench.user("assert (model.predict(X) != y).any()")
    bench.undo()
    bench.user("assert (model.predict(X) == y).all()")


@pytest.mark.parametrize(("budget", "fits"), [(10**6, True), (50_000, False)])
def test_the_compiled_parts_of_an_estimator_count_towards_the_budget(budget, fits):
    bench = Bench(PIPELINE, budget)
    bench.call("model.get_params()")
    assert ("model" not in bench.turns["t"].uncopied) == fits


PRICES = "{'p': [1.0, None, 3.0, 4.0], 'ok': [True, True, False, True], 'name': list('abcd')}"


@pytest.mark.parametrize(
    ("library", "code", "words"),
    [
        ("pd", "df = df.dropna(); df['p'] = df['p'] * 100", "4 → 3 rows, changed column `p`"),
        ("pd", "df.dropna(inplace=True); df['ok'] = ~df.ok", "4 → 3 rows, changed column `ok`"),
        ("pd", "df = df.dropna().reset_index(drop=True)", "4 → 3 rows"),
        ("pd", "df = df.dropna().reset_index(drop=True); df.p *= 9", "4 → 3 rows, changed column `p`"),
        ("pd", "df = df.sort_values('ok'); df['name'] = df.name.str.upper()", "changed column `name`"),
        ("pd", "df = pd.concat([df, df.assign(p=9)], ignore_index=True)", "4 → 8 rows"),
        ("pd", "df = df[:0]", "4 → 0 rows"),
        ("pl", "df = df.drop_nulls().with_columns(pl.col('p') * 100)", "4 → 3 rows, changed column `p`"),
        ("pl", "df = df.filter('ok')", "4 → 3 rows"),
    ],
)
def test_changed_columns_are_found_among_the_rows_that_remain(library, code, words):
    assert Bench(f"df = {library}.DataFrame({PRICES})").call(code) == f"`df` {words}"


@pytest.mark.parametrize(
    ("setup", "code"),
    [
        ("raw = np.zeros(3); s = pd.Series(raw, copy=False)", "s.iloc[0] = 7; seen = str(raw)"),
        ("raw = np.zeros((2, 2)); df = pd.DataFrame(raw, copy=False)", "df.iloc[0, 1] = 7; seen = str(raw)"),
        ("s = pd.Series([0.0, 1])", "view = s.to_numpy(); s.iloc[0] = 7; seen = str(view)"),
        ("a = np.arange(3)", "a.resize(5); seen = str(a)"),
    ],
)
def test_code_gives_what_it_gives_in_a_cell_and_again_after_an_undo(setup, code):
    plain, bench = Bench(f"{setup}\n{code}"), Bench(setup)
    for turn in (1, 2):
        bench.call(code, turn)
        assert bench.names["seen"] == plain.names["seen"]
        bench.undo(turn)


def test_undo_leaves_alone_a_column_that_the_user_took_since():
    bench = Bench("df = pd.DataFrame({'a': [1, 2]})")
    bench.call("df.loc[0, 'a'] = 9")
    bench.user("column = df['a']")
    bench.undo()
    assert (list(bench.names["df"].a), list(bench.names["column"])) == ([1, 2], [9, 2])


@pytest.mark.parametrize(
    ("definition", "call"),
    [
        ("def clean(): log.append(1)", "clean()"),
        ("def inner(): log.append(1)\ndef outer(): [inner() for _ in 'a']", "outer()"),
        ("import functools\n@functools.cache\ndef clean(): log.append(1)", "clean()"),
        ("def wrap(f): return lambda: f()\n@wrap\ndef clean(): log.append(1)", "clean()"),
        ("steps = {'a': lambda: log.append(1)}", "for step in steps.values(): step()"),
        ("class Job:\n    def run(self): log.append(1)\njob = Job()", "job.run()"),
        ("class Job:\n    def __init__(self): log.append(1)", "Job()"),
    ],
)
def test_what_the_notebooks_own_functions_change_is_shown_and_restored(definition, call):
    bench = Bench(f"log = []\n{definition}")
    assert bench.call(call).startswith("`log` 0 → 1 item")
    assert bench.turns["t"].inputs["log"] == "list 0"
    bench.undo()
    assert bench.names["log"] == []


def test_inputs_are_what_the_turn_read_before_it_bound_it_as_it_first_was():
    bench = Bench("rows, old, each, same, late, n = [1, 2], [0], [0], (), {1}, 5")
    bench.call("rows.append(n); old = [1]; same = (); print(old, [each for each in rows])")
    bench.call("for each in rows: print(each, old, same, late)")
    assert bench.turns["t"].inputs == {"rows": "list 2", "n": "", "late": "set 1"}


@pytest.mark.parametrize(
    ("value", "verdict"),
    [("io.StringIO()", None), ("Model()", None), ("{'log': Model()}", None), ("[1]", False), ("7", False)],
)
def test_it_says_where_it_cannot_tell_that_a_value_is_unchanged(value, verdict):
    bench = Bench("")
    bench.call(f"made = {value}")
    assert bench.changes()["made"].disturbed() is verdict


def test_an_outer_watch_sees_what_an_inner_one_does():
    bench, outer = Bench("items = []"), TurnChanges()
    history = bench.undo_history
    with history.recording(outer), history.watching(None, named_in_code(bench.shell, "items")):
        bench.call("items.append(1)")
    assert outer.changes.keys() == bench.changes().keys() == {"items"}
