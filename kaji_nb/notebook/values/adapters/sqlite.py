"""Connections of `sqlite3`. One belongs to the thread that made it, so all happens on that thread."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from typing import Any, TypeVar

from kaji_nb.notebook.values.adapters.databases import (
    PATIENCE,
    Answer,
    Catalog,
    Database,
    DatabaseTable,
    identifier,
    key_words,
    keyword_of,
    quoted,
    table_of,
)

T = TypeVar("T")


class Sqlite(Database):
    library = "sqlite3"

    def schema(self, value: Any, room: int, columns: int) -> str:
        return f"sqlite3 connection, SQLite {sqlite3.sqlite_version}"

    def patiently(self, value: Any, work: Callable[[], T]) -> T:
        return work()

    @contextmanager
    def catalog(self, value: Any) -> Iterator[Catalog]:
        with _cursor(value) as cursor, _setting(cursor, "busy_timeout", int(PATIENCE * 500)):
            yield SqliteCatalog(cursor)

    def query(
        self, value: Any, sql: str, limit: int | None, pandas: Any, namespace: dict[str, Any]
    ) -> Answer:
        keyword_of(sql)
        with _cursor(value) as own, _setting(own, "query_only", 1), _cursor(value) as cursor:
            value.set_progress_handler(lambda: 0, 10_000)  # Python hears an interrupt only in its own code.
            try:
                rows = (
                    cursor.execute(sql).fetchall() if limit is None else cursor.execute(sql).fetchmany(limit)
                )
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_INTERRUPT:
                    raise KeyboardInterrupt from None
                raise
            finally:
                value.set_progress_handler(None, 0)
            return Answer(table_of([column[0] for column in cursor.description or ()], rows, pandas))


class SqliteCatalog(Catalog):
    def __init__(self, cursor: sqlite3.Cursor) -> None:
        self._cursor = cursor
        self._end = time.monotonic() + PATIENCE

    def tables(self) -> list[DatabaseTable]:
        return [
            DatabaseTable(identifier(*[home, name][home in ("main", "temp") :]), kind == "view", (home, name))
            for _, home, _ in self._ask("PRAGMA database_list")
            for name, kind in self._ask(f"SELECT name, type FROM {quoted(home)}.sqlite_master")
            if kind in ("table", "view") and not name.startswith("sqlite_")
        ]

    def describe(self, tables: list[DatabaseTable], values: bool) -> None:
        for table in tables:
            home, name = map(quoted, table.path)
            with suppress(sqlite3.OperationalError):  # A view of a table that is gone, or a missing module.
                columns = self._ask(f"PRAGMA {home}.table_xinfo({name})")
                table.columns = [(column[1], column[2]) for column in columns if column[6] != 1]
                primary = sorted((column for column in columns if column[5]), key=lambda column: column[5])
                links = groupby(self._ask(f"PRAGMA {home}.foreign_key_list({name})"), lambda link: link[0])
                foreign = [_foreign_key(list(link)) for _, link in links]
                table.keys = key_words([column[1] for column in primary], foreign)
                # With an integer key, the numbers of the rows are the user's own values.
                if not table.is_view and (values or [c[2].upper() for c in primary] != ["INTEGER"]):
                    table.rows = self._rows(home, name, table.path[1])

    def _rows(self, home: str, name: str, bare: str) -> int | None:
        """From the two ends of its index, if the rows are numbered from the start."""
        if not self._ask(f"SELECT 1 FROM {home}.sqlite_master WHERE name = ? AND rootpage > 0", bare):
            return None  # A virtual table would be read through.
        ends = (f"(SELECT {end}(_rowid_) FROM {home}.{name})" for end in ("min", "max"))
        ((first, last),) = self._ask(f"SELECT {', '.join(ends)}")
        return 0 if first is None else last - first + 1 if first in (0, 1) else None

    def _ask(self, sql: str, *parameters: str) -> list[Any]:
        if time.monotonic() > self._end:
            raise TimeoutError
        rows = self._cursor.execute(sql, parameters)
        return [[cell.decode() if type(cell) is bytes else cell for cell in row] for row in rows]


def _foreign_key(links: list[Any]) -> tuple[list[str], str, list[str]]:
    return [link[3] for link in links], links[0][2], [link[4] for link in links if link[4]]


def _cursor(connection: Any) -> closing[sqlite3.Cursor]:
    """A plain one, without the user's `row_factory`."""
    return closing(sqlite3.Cursor(connection))


@contextmanager
def _setting(cursor: sqlite3.Cursor, name: str, value: int) -> Iterator[None]:
    ((before,),) = cursor.execute(f"PRAGMA {name}").fetchall()
    cursor.execute(f"PRAGMA {name} = {value}").fetchall()
    try:
        yield
    finally:
        cursor.execute(f"PRAGMA {name} = {before}").fetchall()


SQLITE = Sqlite()
CLASSES = {"sqlite3.Connection": SQLITE}
