"""`run_sql` in a real kernel. What each database does with a query is tested beside its adapter."""

import pytest

from tests.notebook.tools.kit import effects, result, run, start, tell, turn
from tests.support.vendor import Call

SHOP = """\
import sqlite3
db = sqlite3.connect(':memory:')
db.execute('CREATE TABLE sales (n, city)')
db.executemany('INSERT INTO sales VALUES (?, ?)', enumerate(['Lima'] * 500))
"""


def sql(query, connection="db", **rest):
    return Call("run_sql", {"connection": connection, "query": query, **rest})


def offered(model):
    return [tool["function"]["name"] for tool in model.requests[-1]["tools"]]


def test_it_is_offered_only_while_a_variable_holds_a_connection(kernel, model):
    turn(kernel, model, options="--allow run_sql")
    assert "run_sql" not in offered(model)
    run(kernel, SHOP)
    turn(kernel, model)
    assert "run_sql" in offered(model) and "sales (about 500 rows): n, city" in str(model.requests[-1])


def test_the_approval_shows_sql_and_the_result_is_a_capped_table(kernel, model):
    run(kernel, SHOP)
    cell = start(kernel, model, sql("SELECT * FROM sales"), options="")
    kernel.wait(lambda: cell.question(None))
    assert '<span class="k-k">SELECT</span>' in cell.card and "held to reading" not in cell.card
    kernel.click(cell, "approve")
    assert "<table" in kernel.finish(cell).html
    assert "199" in result(model) and "499" not in result(model)
    assert result(model).endswith("[Only the first 200 rows were fetched. `into` fetches all.]")


def test_into_binds_all_rows_and_is_undone_and_kept(kernel, model):
    run(kernel, SHOP + "rows = 'mine'")
    turn(kernel, model, sql("SELECT nope FROM sales"), sql("SELECT n FROM sales", into="rows"))
    assert "`rows` holds all rows: 500." in result(model) and effects(kernel) == "`rows` replaced"
    run(kernel, "first = rows\n%kaji_save kept.py\n%kaji_undo")
    assert kernel.value("rows") == "mine" and "nope" not in (kernel.folder / "kept.py").read_text()
    run(kernel, "%run -i kept.py")
    assert kernel.value("rows.equals(first)")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (sql("SELECT 1", "bd"), "No variable bd holds a database connection"),
        (sql("SELECT 1", into="db"), "db holds a connection"),
        (sql("SELECT 1", into="a b"), "cannot be the name"),
        (sql("DELETE FROM sales"), "To write, use run_python."),
        (sql("SELECT nope FROM sales"), "no such column: nope"),
    ],
)
def test_a_bad_call_gets_one_line_and_the_turn_goes_on(kernel, model, call, words):
    run(kernel, SHOP)
    assert words in tell(kernel, model, call) and "\n" not in result(model)


def test_the_approval_says_when_a_database_cannot_be_held_to_reading(kernel, model):
    run(kernel, "import sqlalchemy\ndb = sqlalchemy.create_engine('sqlite://'); db.dialect.name = 'other'")
    cell = start(kernel, model, sql("SELECT 1"), options="")
    kernel.wait(lambda: "cannot be held to reading" in cell.card)
    kernel.click(cell, "reject")
    kernel.finish(cell)


def test_an_interrupt_ends_the_query_and_the_turn(kernel, model):
    run(kernel, SHOP + "db.create_function('say', 0, lambda: print('under' + 'way'))")
    endless = "WITH RECURSIVE n (i) AS (SELECT say() UNION ALL SELECT 1 FROM n) SELECT max(i) FROM n"
    cell = start(kernel, model, sql(endless))
    kernel.wait(lambda: "underway" in cell.card)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(cell).status == "error"
    assert kernel.value("db.execute('DELETE FROM sales').rowcount") == 500


def test_it_replays_and_other_rows_make_it_stale(kernel, model, tmp_path):
    model.answer(sql("SELECT count(*) FROM sales", into="total"))
    model.answer("There are 500.")
    cells = []
    for change in ("", "", "db.execute('DELETE FROM sales WHERE n = 7')"):
        run(kernel, f"%reset -f\n%reload_ext kaji_nb\n%kaji_tape {tmp_path}/t.jsonl\n{SHOP}{change}")
        cells.append(run(kernel, "%%kaji --allow write\nCount the sales.").text)
        assert kernel.value("int(total.iloc[0, 0])") == 500 - bool(change)
    assert "Replayed" in cells[1] and ["stale" in text for text in cells] == [False, False, True]


def test_a_chart_reaches_the_model_as_its_marks(kernel, model):
    code = "import altair as alt\nalt.Chart(alt.Data(values=[{'n': 3}, {'n': 9}])).mark_bar().encode(y='n:Q')"
    assert "[The chart: Altair, marks: bar [y: n from 3 to 9]]" in tell(kernel, model, code)
