"""Summaries and queries, against each real database."""

import signal
import socket
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import duckdb
import pandas as pd
import pytest
import sqlalchemy

from kaji_nb.core.secrets import Secrets
from kaji_nb.events.extensions import QueryRan
from kaji_nb.notebook.values.kinds import adapter_of
from kaji_nb.notebook.values.summaries import in_a_line, in_full
from kaji_nb.transcript.kept_sql import query_code
from tests.support.postgres import PASSWORD, postgres

SHOP = [
    "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT)",
    'CREATE TABLE "order lines" (person INTEGER REFERENCES people (id), price DOUBLE PRECISION)',
    "CREATE VIEW names AS SELECT name FROM people",
    "INSERT INTO people VALUES (1, 'Zanzibar'), (2, '50% :off'), (4417, NULL)",
    'INSERT INTO "order lines" VALUES (1, 2.5), (2, NULL)',
]
ENDLESS = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
POSTGRES = [pytest.param(driver, marks=pytest.mark.extended) for driver in ("psycopg", "psycopg2")]
KINDS = ["duckdb", "sqlite3", "engine", "engine in memory", "connection", *POSTGRES]
each_database = pytest.mark.parametrize("db", KINDS, indirect=True)


@pytest.fixture(scope="module")
def server():
    with postgres() as address:
        yield address


@pytest.fixture
def db(request, tmp_path):
    """`value` is what the user's variable holds, and `run` executes SQL as the user would."""
    kind = request.param
    if kind in ("duckdb", "sqlite3"):
        value = own = duckdb.connect() if kind == "duckdb" else sqlite3.connect(":memory:")
        run, begin = own.execute, lambda: own.execute("BEGIN")
    else:
        url = "sqlite://" if kind == "engine in memory" else f"sqlite:///{tmp_path}/shop.db"
        if kind.startswith("psycopg"):
            url = f"postgresql+{kind}://{request.getfixturevalue('server')}"
        own = (engine := sqlalchemy.create_engine(url)).connect().execution_options(no_parameters=True)
        value, run, begin = own if kind == "connection" else engine, own.exec_driver_sql, own.begin
        request.addfinalizer(engine.dispose)
        if kind.startswith("psycopg"):
            run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    with closing(own):
        for statement in SHOP:
            run(statement)
        own.commit()
        yield SimpleNamespace(value=value, own=own, run=run, begin=begin, kind=kind)


def told(value, room=4_000, values=True, **focus):
    return in_full("db", value, room, Secrets(), values=values, **focus)


def query(value, sql, limit=None, **namespace):
    return adapter_of(value).query(value, sql, limit, pd, namespace).table


@each_database
def test_a_summary_has_tables_views_types_and_keys_and_no_values(db):
    for values in (True, False):
        text = told(db.value, values=values)
        assert "2 tables and 1 view" in text and "names (view): name " in text and "id INTEGER, name " in text
        assert (
            "primary key(id)" in text.lower().replace("key (", "key(")
            and "references people(id)" in text.lower()
        )
        assert "Zanzibar" not in text and PASSWORD not in text
    assert "4417" not in text and "4,417" not in text
    assert db.kind.startswith("psycopg") or '"order lines" (about 2 rows): person INTEGER' in text
    assert "people" in in_a_line("db", db.value, 1_500, Secrets(), values=True)


@each_database
def test_the_users_transaction_and_unread_rows_are_left_alone(db):
    db.begin()
    db.run("INSERT INTO people VALUES (3, 'new')")
    many = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) SELECT i FROM n"
    assert (unread := db.run(many)).fetchone()[0] == 1
    assert "people" in told(db.value)
    assert len(query(db.value, "SELECT * FROM names")) >= 3
    with pytest.raises(Exception, match=r"(?i)nothing"):
        query(db.value, "SELECT nothing FROM people")
    assert len(unread.fetchall()) == 2_999
    assert db.run("SELECT count(*) FROM people").fetchall()[0][0] == 4
    db.own.rollback()
    assert db.run("SELECT count(*) FROM people").fetchall()[0][0] == 3


@each_database
def test_no_query_writes(db, tmp_path):
    for sql in [
        "DELETE FROM people",
        "/* SELECT */ DROP VIEW names",
        "WITH x AS (SELECT 1) UPDATE people SET name = 'x' WHERE id = 4417 RETURNING id",
        "SELECT 1; COMMIT; UPDATE people SET name = 'x'",
        "EXPLAIN ANALYZE UPDATE people SET name = 'x'",
        f"COPY people TO '{tmp_path}/out'",
        f"SELECT 1; COPY people TO '{tmp_path}/out'",
        f"ATTACH '{tmp_path}/out' AS other",
        "PRAGMA query_only = 0",
    ]:
        with pytest.raises(Exception, match=r"(?i)read-? ?only|that reads|one statement|syntax"):
            query(db.value, sql)
    assert query(db.value, "-- Names\n(SELECT 1)" if "duck" in db.kind else "-- One\nSELECT 1;").size == 1
    assert list(query(db.value, "SELECT name FROM people ORDER BY id").name[:2]) == ["Zanzibar", "50% :off"]
    assert not (tmp_path / "out").exists()
    db.run("INSERT INTO people VALUES (5, 'The user can still write')")


@each_database
@pytest.mark.parametrize("limit", [None, 2])
def test_the_kept_python_gives_the_same_frame(db, limit):
    sql = "SELECT id, name, price, '50% :off' AS sale FROM people\n"
    sql += 'LEFT JOIN "order lines" ON id = person ORDER BY "id"'
    ran = QueryRan.model_construct(library=adapter_of(db.value).library, limit=limit)
    exec(query_code({"connection": "db", "query": sql, "into": "rows"}, ran), names := {"db": db.value})
    pd.testing.assert_frame_equal(names["rows"], query(db.value, sql, limit))
    assert len(names["rows"]) == (limit or 3)


@each_database
def test_an_interrupt_cancels_the_query(db):
    def interrupt_once_running():
        """On the server, or once this thread gets a turn beside the query."""
        if db.kind.startswith("psycopg"):
            while not running():
                pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def running():
        db.own.rollback()
        others = "state = 'active' AND pid <> pg_backend_pid() AND usename = 'ann'"
        return db.run(f"SELECT count(*) FROM pg_stat_activity WHERE {others}").scalar()

    threading.Timer(0.2, interrupt_once_running).start()
    with pytest.raises(KeyboardInterrupt):
        query(db.value, ENDLESS)
    for thread in threading.enumerate():
        if thread.name == "kaji-database":
            thread.join()
    assert not (db.kind.startswith("psycopg") and running())
    assert len(query(db.value, "SELECT * FROM people")) == 3
    db.run("INSERT INTO people VALUES (5, 'The user can still write')")


@pytest.mark.parametrize("db", ["duckdb", "sqlite3", POSTGRES[0]], indirect=True)
@pytest.mark.slow
def test_of_2000_tables_those_that_are_named_come_first_and_all_can_be_reached(db, bench, monkeypatch):
    for module in ("databases", "sqlite"):  # A busy machine must not make it give up.
        monkeypatch.setattr(f"kaji_nb.notebook.values.adapters.{module}.PATIENCE", 90)
    for number in range(2_000):
        db.run(f"CREATE TABLE t{number:04} (c{number} INTEGER)")
        db.own.commit()
    bench.put(db=db.value)
    for prompt in ("Count the rows of T1999.", "Count t1999 in `db`."):
        text = bench.gather(prompt).event.text
        assert len(text) < 4_200 and text.index("c1999 INTEGER") < text.index("t0000")
        assert "2,002 tables and 1 view" in text and "more. inspect_variable('db.TABLE')" in text
    text = bench.inspect_variable("db.t1500").text
    assert len(text) <= 6_010 and text.index("c1500 INTEGER") < text.index("c1501 INTEGER") < text.index(
        "t1600"
    )


@pytest.mark.parametrize("db", ["duckdb", "sqlite3", "connection"], indirect=True)
def test_a_closed_connection_gets_one_line(db):
    db.own.close()
    assert "It cannot be read: " in (text := told(db.value)) and "closed" in text and "\n" not in text


def test_a_locked_database_gets_one_line(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "a.db")) as holder,
        closing(sqlite3.connect(tmp_path / "a.db", 600)) as db,
    ):
        holder.execute("CREATE TABLE t (a)").execute("BEGIN EXCLUSIVE")
        assert told(db).endswith("It cannot be read: database is locked")
        assert db.execute("PRAGMA busy_timeout").fetchone() == (600_000,)


def test_sqlite_with_the_users_factories_and_odd_tables():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("""
            CREATE TEMP TABLE scratch (a); CREATE TABLE pairs (a, b, PRIMARY KEY (b, a)) WITHOUT ROWID;
            CREATE VIEW broken AS SELECT * FROM gone;
            ATTACH ':memory:' AS old; CREATE TABLE old.t (password TEXT);
        """)
        db.row_factory, db.text_factory = lambda cursor, row: {}, bytes
        assert told(db).split("\n")[1:] == [
            "broken (view): its columns cannot be read",
            "old.t (about 0 rows): password TEXT",
            "pairs: a, b; primary key (b, a)",
            "scratch (about 0 rows): a",
        ]


def test_duckdbs_own_ways():
    with duckdb.connect() as db:
        db.execute("CREATE TEMP TABLE t AS SELECT 'Zanzibar'::ENUM('Zanzibar') AS city, 1 AS n")
        assert "t (about 1 row): city ENUM, n INTEGER" in told(db)
        never = db.sql("SELECT city, error('It ran')::INT AS n FROM t")
        assert told(never) == "DuckDB relation, not computed, 2 columns: city (ENUM), n (INTEGER)"
        assert query(db, "PIVOT t ON n USING count(*)").shape == (1, 2)
        assert len(query(db, "DESCRIBE t", 1)) == 1 and len(query(db, "EXPLAIN SELECT 1", 5)) == 1
        assert len(query(db, "PRAGMA table_info('t')", 5)) == 2
        assert len(query(db, "FROM range(1000000000000)", 7)) == 7
        assert query(db, "FROM frame", frame=pd.DataFrame({"a": [7]})).a[0] == 7
        unread = db.sql("FROM range(300000)").to_arrow_reader(1_000)
        told(db)
        assert len(unread.read_all()) == 300_000


@pytest.mark.extended
def test_postgres_with_schemas_estimates_autocommit_and_a_wrong_password(server):
    engine = sqlalchemy.create_engine(f"postgresql+psycopg://{server}", isolation_level="AUTOCOMMIT")
    with engine.connect() as own:
        own.exec_driver_sql(
            "CREATE SCHEMA old; CREATE SEQUENCE old.next; CREATE TYPE old.city AS ENUM ('Zanzibar')"
        )
        own.exec_driver_sql(
            "CREATE TABLE old.t AS SELECT generate_series(1, 99) n, null::old.city; ANALYZE old.t"
        )
    assert "old.t (about 99 rows): n INTEGER, city old.city" in told(engine).replace('"', "")
    with pytest.raises(sqlalchemy.exc.DBAPIError, match="read-only"):
        query(engine, "SELECT nextval('old.next')")
    assert len(query(engine, "SHOW server_version", 5)) == 1
    wrong = sqlalchemy.create_engine(engine.url.set(password="plum-77"))
    assert "authentication failed" in (text := told(wrong)) and "plum" not in text and "\n" not in text
    engine.dispose()


@pytest.mark.extended
def test_a_server_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        engine = sqlalchemy.create_engine(f"postgresql+psycopg://ann@127.0.0.1:{silent.getsockname()[1]}/x")
        assert told(engine) == "SQLAlchemy Engine, postgresql. It did not answer within a second"


@pytest.mark.parametrize("db", ["duckdb", "sqlite3"], indirect=True)
@pytest.mark.parametrize("name", ['"a.b"', '"it\'s"', '"5"" disk"'])
def test_a_table_with_an_odd_name_is_given_as_a_query_must_write_it(db, name):
    db.run(f"CREATE TABLE {name} (size INTEGER)")
    assert f"\n{name} (about 0 rows): size INTEGER" in told(db.value)
