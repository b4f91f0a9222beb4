"""SQLAlchemy's engines and connections. We take a connection of our own from the pool."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from typing import Any, TypeVar

from kaji_nb.core.keys import MASK
from kaji_nb.notebook.values.adapters.databases import (
    Answer,
    Catalog,
    Database,
    DatabaseTable,
    Refused,
    in_thread,
    key_words,
    keyword_of,
    table_of,
)
from kaji_nb.notebook.values.adapters.sqlite import SQLITE

T = TypeVar("T")

_READ_ONLY = {
    **dict.fromkeys(("postgresql", "oracle"), "SET TRANSACTION READ ONLY"),
    **dict.fromkeys(("mysql", "mariadb"), "START TRANSACTION READ ONLY"),
}
_POSTGRES_TABLES = """
SELECT nspname, relname, relkind IN ('v', 'm'), reltuples::bigint, pg_table_is_visible(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT relispartition AND has_schema_privilege(n.oid, 'USAGE')
AND nspname <> 'information_schema' AND left(nspname, 3) <> 'pg_'
"""


class SqlAlchemy(Database):
    library = "sqlalchemy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"SQLAlchemy {type(value).__name__}, {value.dialect.name}"

    def can_only_read(self, value: Any) -> bool:
        return value.dialect.name in ("sqlite", *_READ_ONLY)

    def patiently(self, value: Any, work: Callable[[], T]) -> T:
        return work() if _is_sqlite(value) else super().patiently(value, work)

    def problem(self, value: Any, error: Exception) -> str:
        text, password = (
            super().problem(value, getattr(error, "orig", None) or error),
            value.engine.url.password,
        )
        return text.replace(str(password), MASK) if password else text

    @contextmanager
    def catalog(self, value: Any) -> Iterator[Catalog]:
        if _is_sqlite(value):
            with _sqlite_of(value) as connection, SQLITE.catalog(connection) as catalog:
                yield catalog
        else:
            with _own_connection(value) as connection:
                yield InspectedCatalog(connection)

    def query(
        self, value: Any, sql: str, limit: int | None, pandas: Any, namespace: dict[str, Any]
    ) -> Answer:
        if _is_sqlite(value):
            with _sqlite_of(value) as connection:
                return SQLITE.query(connection, sql, limit, pandas, namespace)
        keyword = keyword_of(sql)
        # A second statement could end the transaction, and only the server knows where its strings end.
        if ";" in (sql := sql.rstrip("; \t\r\n")):
            raise Refused(
                "Send one statement, with no semicolon inside it. For one in a text, write chr(59)."
            )
        can_stream = keyword in ("select", "with", "values", "table") and not re.search("(?i)explain", sql)
        drivers: list[Any] = []

        def run() -> Answer:
            with _own_connection(value) as connection:
                drivers.append(connection.connection.dbapi_connection)
                if value.dialect.name == "postgresql":  # With autocommit there would be no transaction.
                    connection.execution_options(isolation_level="READ COMMITTED")
                if beginning := _READ_ONLY.get(value.dialect.name):
                    connection.exec_driver_sql(beginning)
                connection.execution_options(no_parameters=True, stream_results=can_stream)
                with closing(connection.exec_driver_sql(sql)) as result:
                    rows = result.fetchall() if limit is None else result.fetchmany(limit)
                    table = table_of(list(result.keys()), list(map(tuple, rows)), pandas)
            return Answer(_in_utc(table, pandas) if pandas else table)

        return in_thread(run, lambda: drivers[0].cancel())


class InspectedCatalog(Catalog):
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._inspector = sys.modules["sqlalchemy"].inspect(connection)

    def tables(self) -> list[DatabaseTable]:
        if self._connection.dialect.name == "postgresql":
            found = self._connection.exec_driver_sql(_POSTGRES_TABLES).fetchall()
        else:
            found = [("", name, False, -1, True) for name in self._inspector.get_table_names()]
            found += [("", name, True, -1, True) for name in self._inspector.get_view_names()]
        quote = self._connection.dialect.identifier_preparer.quote
        return [
            DatabaseTable(
                quote(name) if is_near else f"{quote(schema)}.{quote(name)}",
                is_view,
                (schema, name),
                rows if rows >= 0 else None,
            )
            for schema, name, is_view, rows, is_near in found
        ]

    def describe(self, tables: list[DatabaseTable], values: bool) -> None:
        any_kind, inspector = sys.modules["sqlalchemy"].engine.ObjectKind.ANY, self._inspector
        for schema, group in groupby(sorted(tables, key=lambda t: t.path), lambda t: t.path[0] or None):
            by_key = {(schema, table.path[1]): table for table in group}
            which = {"schema": schema, "filter_names": [name for _, name in by_key], "kind": any_kind}
            for key, columns in inspector.get_multi_columns(**which).items():
                by_key[key].columns = [(column["name"], self._type(column["type"])) for column in columns]
            links = inspector.get_multi_foreign_keys(**which)
            for key, primary in inspector.get_multi_pk_constraint(**which).items():
                foreign = [
                    (link["constrained_columns"], link["referred_table"], link["referred_columns"])
                    for link in links.get(key, ())
                ]
                by_key[key].keys = key_words(primary["constrained_columns"], foreign)

    def _type(self, kind: Any) -> str:
        with suppress(Exception):  # One that SQLAlchemy does not know.
            return str(kind.compile(self._connection.dialect))
        return ""


def _is_sqlite(value: Any) -> bool:
    return bool(value.dialect.driver == "pysqlite")


def _shares_one_connection(engine: Any) -> bool:
    """Then giving a connection back to the pool would roll back the user's transaction."""
    return type(engine.pool).__name__ in ("StaticPool", "SingletonThreadPool")


def _check_is_open(value: Any) -> None:
    if getattr(value, "closed", False):
        raise Refused("The connection is closed.")


@contextmanager
def _own_connection(value: Any) -> Iterator[Any]:
    _check_is_open(value)
    if _shares_one_connection(value.engine):
        raise Refused("Its pool has a single connection, which may be in use. Query it with run_python.")
    with value.engine.connect() as connection:
        yield connection


@contextmanager
def _sqlite_of(value: Any) -> Iterator[Any]:
    """The `sqlite3` connection behind it. A database in memory has no other."""
    _check_is_open(value)
    pool = value.engine.pool
    if value is not value.engine:
        yield value.connection.dbapi_connection
    elif _shares_one_connection(value):
        yield pool._do_get().get_connection()
    else:
        with closing(value.raw_connection()) as borrowed:
            yield borrowed.dbapi_connection


def _in_utc(frame: Any, pandas: Any) -> Any:
    """As `read_sql_query` gives times that have a zone."""
    for number, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pandas.DatetimeTZDtype):
            frame.isetitem(number, frame.iloc[:, number].dt.tz_convert("UTC"))
    return frame


CLASSES = dict.fromkeys(("sqlalchemy.Engine", "sqlalchemy.Connection"), SqlAlchemy())
