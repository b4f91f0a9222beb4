"""DuckDB's connections and relations.

Only a connection itself sees its temporary tables and settings. Where using it would disturb the user, a
second one to the same database stands in.
"""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

from kaji_nb.notebook.values.adapters.databases import (
    Answer,
    Catalog,
    Database,
    DatabaseTable,
    Refused,
    identifier,
    in_thread,
    keyword_of,
    quoted,
)
from kaji_nb.notebook.values.adapters.tables import with_columns
from kaji_nb.notebook.values.kinds import Adapter

_TABLES = """
SELECT database_name, schema_name, table_name, false, estimated_size FROM duckdb_tables() WHERE NOT internal
UNION ALL SELECT database_name, schema_name, view_name, true, NULL FROM duckdb_views() WHERE NOT internal
"""
_OF_A_TABLE = "SELECT {}, cid, name, type FROM pragma_table_info({})"
# This reads the columns of all tables, and is slow. But the former would bind a view, which may open files.
_OF_ANY = """
SELECT database_name, schema_name, table_name, column_index, column_name, data_type
FROM duckdb_columns() WHERE table_name IN ({})
"""
_KEYS = """
SELECT database_name, schema_name, table_name, constraint_text
FROM duckdb_constraints() WHERE table_name IN ({}) AND constraint_type LIKE '% KEY'
"""
_SECOND = (
    "The connection is in a transaction or has unread rows, so a second one ran this. "
    "It sees no temporary table and no uncommitted change."
)


class DuckDB(Database):
    library = "duckdb"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"DuckDB {sys.modules['duckdb'].__version__} connection"

    @contextmanager
    def catalog(self, value: Any) -> Iterator[Catalog]:
        # Before version 2, a query drops an unread result in silence. From then on it is refused.
        if not sys.modules["duckdb"].__version__.startswith(("0.", "1.")) and _is_idle(value):
            yield DuckCatalog(value)
        else:
            with closing(value.cursor()) as second:
                yield DuckCatalog(second, " (no temporary or uncommitted ones are listed)")

    def query(
        self, value: Any, sql: str, limit: int | None, pandas: Any, namespace: dict[str, Any]
    ) -> Answer:
        keyword_of(sql)
        *helpers, _ = statements = value.extract_statements(sql)
        # Version 1 makes two statements of a PIVOT, and keeps the text of neither.
        if helpers and any(each.query or each.type.name not in ("CREATE", "SELECT") for each in statements):
            raise Refused("Send one statement at a time.")

        def run() -> Any:
            connection.execute("BEGIN TRANSACTION READ ONLY")
            try:
                # DuckDB finds a frame that a query names among the variables of the calling code.
                relation = eval("_kaji.sql(_kaji_sql)", namespace, {"_kaji": connection, "_kaji_sql": sql})
                if limit is not None and relation.type != "MATERIALIZED_RELATION":
                    relation = relation.limit(limit)
                return relation.df()[:limit] if pandas else (relation.columns, relation.fetchall()[:limit])
            finally:
                connection.execute("ROLLBACK")

        with nullcontext(value) if _is_idle(value) else closing(value.cursor()) as connection:
            return Answer(in_thread(run, connection.interrupt), "" if connection is value else _SECOND)


class DuckCatalog(Catalog):
    def __init__(self, connection: Any, remark: str = "") -> None:
        self._connection, self.remark = connection, remark

    def tables(self) -> list[DatabaseTable]:
        ((database, schema),) = self._ask("SELECT current_database(), current_schema()")

        def name(*path: str) -> str:
            is_near = path[:2] == (database, schema) or path[0] == "temp"
            return identifier(*path[2 if is_near else 1 if path[0] == database else 0 :])

        return [DatabaseTable(name(*row[:3]), row[3], row[:3], row[4]) for row in self._ask(_TABLES)]

    def describe(self, tables: list[DatabaseTable], values: bool) -> None:
        by_path = {table.path: table for table in tables}
        # The pragma of version 1 misreads a name with a quotation mark.
        plain = [table.path for table in tables if not table.is_view and '"' not in "".join(table.path)]
        others = [path[2] for path in by_path if path not in plain]
        queries = [_OF_A_TABLE.format(_texts(*path), _texts(quoted(*path))) for path in plain]
        columns = self._ask(" UNION ALL ".join(queries)) if plain else []
        rest = self._ask(_OF_ANY.format(_texts(*others))) if others else []
        columns += [row for row in rest if row[:3] not in plain]
        for row in sorted(columns):
            if table := by_path.get(row[:3]):
                table.columns.append(row[4:])
        for row in self._ask(_KEYS.format(_texts(*(path[2] for path in by_path)))) if tables else ():
            if table := by_path.get(row[:3]):
                table.keys.append(row[3])

    def _ask(self, sql: str) -> list[Any]:
        return list(self._connection.sql(sql).fetchall())


class Relation(Adapter):
    kind = "lazy"

    def schema(self, value: Any, room: int, columns: int) -> str:
        pairs = list(zip(value.columns, map(str, value.types), strict=True))
        return with_columns("DuckDB relation, not computed,", pairs[:columns], len(pairs), room)


def _texts(*texts: str) -> str:
    return ", ".join("'" + text.replace("'", "''") + "'" for text in texts)


def _is_idle(connection: Any) -> bool:
    """Within a transaction, a failed query or a second BEGIN would abort it."""
    with suppress(Exception):
        first, second = (connection.sql("SELECT txid_current()").fetchall() for _ in range(2))
        return bool(first != second)
    return False


CLASSES = {
    f"{library}.{name}": adapter
    for library in ("duckdb", "_duckdb")
    for name, adapter in (("DuckDBPyConnection", DuckDB()), ("DuckDBPyRelation", Relation()))
}
