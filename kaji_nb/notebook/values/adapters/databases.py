"""What the adapters of databases share: how tables are put in words, and which queries may run."""

import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.values.adapters.tables import column_name
from kaji_nb.notebook.values.kinds import Adapter, Focus
from kaji_nb.notebook.values.text import fitting, listed

T = TypeVar("T")

PATIENCE = 1.0
"""Seconds for one summary."""
MAX_DESCRIBED = 40

_GAP = r"(?:\s|--[^\n]*+|/\*(?:(?!\*/|/\*).)*+\*/|\()*+"
_READS = re.compile(
    rf"{_GAP}(?:explain\b(?:\s+(?:analyze|query\s+plan))?{_GAP})?"
    r"(select|with|values|from|table|show|desc|describe|summarize|pivot|unpivot"
    r"|pragma\s+(?:table_x?info|table_list|index_list|index_info|foreign_key_list))\b",
    re.IGNORECASE | re.DOTALL,
)


class Refused(Exception):
    """We do not ask this of the database. The message says why."""


@dataclass
class DatabaseTable:
    """A table or a view. `Catalog.describe` fills in all from `rows` on."""

    name: str
    is_view: bool = False
    path: tuple[str, ...] = ()
    """What its adapter needs to find it again."""
    rows: int | None = None
    columns: list[tuple[str, str]] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)


class Catalog(ABC):
    """Reads what a database says of itself, and none of its tables."""

    remark = ""

    @abstractmethod
    def tables(self) -> list[DatabaseTable]: ...

    @abstractmethod
    def describe(self, tables: list[DatabaseTable], values: bool) -> None:
        """Without `values`, nothing may come from a row, not even an estimate."""


@dataclass
class Answer:
    """What a query gave: a pandas frame, or without pandas its columns and rows."""

    table: Any
    remark: str = ""


class Database(Adapter, ABC):
    """A connection. The user's transaction, and rows that they have yet to read, are left alone."""

    kind = "database"
    library = ""

    @abstractmethod
    def catalog(self, value: Any) -> AbstractContextManager[Catalog]: ...

    @abstractmethod
    def query(
        self, value: Any, sql: str, limit: int | None, pandas: Any, namespace: dict[str, Any]
    ) -> Answer:
        """Runs one statement read-only, and fetches at most `limit` rows. An interrupt cancels it."""

    def can_only_read(self, value: Any) -> bool:
        """Whether the database itself sees to it that `query` changes nothing."""
        return True

    def patiently(self, value: Any, work: Callable[[], T]) -> T:
        return in_thread(work, seconds=PATIENCE)

    def problem(self, value: Any, error: Exception) -> str:
        return str(error).strip() or type(error).__name__

    def overview(self, value: Any, room: int, focus: Focus, values: bool) -> list[str]:
        title, lines = self.schema(value, room, 0), list[str]()

        def read() -> None:
            with self.catalog(value) as catalog:
                for line in _lines(catalog, room - len(title) - 2, focus, values):
                    lines.append(line)

        try:
            self.patiently(value, read)
        except TimeoutError:
            lines = [*lines, "It did not answer within a second"]
        except Exception as error:
            lines = [*lines, f"It cannot be read: {clip(self.problem(value, error).splitlines()[0], 200)}"]
        return [f"{title}. {lines[0]}", *lines[1:]]


def keyword_of(sql: str) -> str:
    """The word that begins a reading statement. A read-only transaction still allows `COPY` and `SET`."""
    if not (found := _READS.match(sql)):
        raise Refused("Only a query that reads can run here, such as SELECT. To write, use run_python.")
    return found[1].lower()


def table_of(columns: list[str], rows: list[Any], pandas: Any) -> Any:
    """As `read_sql_query` builds it, which would roll back the user's transaction on an error."""
    return (
        pandas.DataFrame.from_records(rows, columns=columns, coerce_float=True) if pandas else (columns, rows)
    )


def in_thread(work: Callable[[], T], cancel: Callable[[], object] = int, seconds: float = float("inf")) -> T:
    """A driver that waits in C hears no interrupt, so this thread waits instead, and calls `cancel`."""
    future, end = Future[T](), time.monotonic() + seconds

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="kaji-database", daemon=True).start()
    try:
        while not wait([future], 0.05).done:
            if time.monotonic() > end:
                raise TimeoutError
    except BaseException:
        for _ in range(10):  # The query may not have begun yet.
            with suppress(Exception):
                cancel()
            if cancel is int or wait([future], 0.05).done:
                break
        raise
    return future.result()


def _lines(catalog: Catalog, room: int, focus: Focus, values: bool) -> Iterator[str]:
    tables = sorted(catalog.tables(), key=_rank(focus))
    views = sum(table.is_view for table in tables)
    counts = counted(len(tables) - views, "table") + (f" and {counted(views, 'view')}" if views else "")
    yield (head := counts + catalog.remark)
    first = tables[: min(MAX_DESCRIBED, room // 60 + 1)]
    catalog.describe(first, values)
    room -= len(head) + 1
    most = room * 3 // 4 if focus.part or len(tables) < 3 else max(room // 4, min(room * 3 // 4, 400))
    lines = fitting((_line(table, most) for table in first), room)
    if len(lines) < len(tables):
        lines = fitting(lines, room * 3 // 4 - (0 if focus.part else min(room // 4, 100)))
    yield from lines
    if rest := [table.name for table in tables[len(lines) :]]:
        hint = f". inspect_variable('{focus.variable}.TABLE') describes one, and those after it"
        yield (
            "Others: "
            + listed(rest, len(rest), room - sum(map(len, lines)) - len(lines) - len(hint) - 9)
            + hint
        )


def _rank(focus: Focus) -> Callable[[DatabaseTable], tuple[object, ...]]:
    """The one asked for, those that are named, and the rest in the alphabet's order from there on."""
    part, prompt = focus.part.lower(), focus.prompt.lower()
    words = set(re.findall(r"\w+", prompt))

    def rank(table: DatabaseTable) -> tuple[object, ...]:
        full = table.name.replace('"', "").lower()
        name = full.rpartition(".")[2]
        is_named = name in words if name.isidentifier() else name in prompt
        is_hinted = not words.isdisjoint((f"{name}s", name.removesuffix("s"))) or bool(part and part in full)
        return part.replace('"', "") not in (name, full), not is_named, not is_hinted, full < part, full

    return rank


def _line(table: DatabaseTable, room: int) -> str:
    size = "" if table.rows is None else f" (about {counted(table.rows, 'row')})"
    start = f"{table.name}{' (view)' if table.is_view else size}: "
    keys = clip("".join(f"; {key}" for key in table.keys), room // 3)
    # An enum's type lists its values.
    typed = (
        f"{column_name(n)} {re.sub(r'(?is)(enum|set)[(].*', lambda m: m[1], t)}" for n, t in table.columns
    )
    columns = listed(
        (clip(each.strip(), 150) for each in typed), len(table.columns), room - len(start + keys)
    )
    return f"{start}{columns or 'its columns cannot be read'}{keys}"


def identifier(*path: str) -> str:
    """As a query must write it."""
    return ".".join(name if re.fullmatch(r"[A-Za-z_]\w*", name) else quoted(name) for name in path)


def quoted(*path: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in path)


def key_words(primary: list[str], foreign: list[tuple[list[str], str, list[str]]]) -> list[str]:
    words = [f"primary key ({', '.join(primary)})"] if primary else []
    for columns, table, targets in foreign:
        words.append(f"({', '.join(columns)}) references {table}" + f"({', '.join(targets)})" * bool(targets))
    return words
