"""A Dask Series or frame: nothing is asked until it is computed, and then each partition is a job."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from kaji_nb.batch.caller import Caller
from kaji_nb.batch.cluster import pack, unpack
from kaji_nb.batch.entries import Settled
from kaji_nb.batch.items import Items, is_a, items_of
from kaji_nb.batch.job import Job
from kaji_nb.batch.result import NotAColumn, columns_of, error_column, failure, fields_of
from kaji_nb.batch.tape_index import entries_of
from kaji_nb.batch.task import Task
from kaji_nb.core.errors import usage
from kaji_nb.core.files import save
from kaji_nb.formats import jsonl
from kaji_nb.formats.source import ignore

_spent: dict[str, float] = {}
"""By call and partition, so that computing a result twice does not spend its budget twice."""


class LazyMapped(NotAColumn):
    """`values`, `errors` and `cost` are Dask collections. Compute them together."""

    def __init__(self, collection: Any, task: Task, mode: str, tape: Path | None, keeps_errors: bool) -> None:
        if is_a(collection, "dask.dataframe", "Index"):
            collection = collection.to_series()
        if tape:
            _create(tape)
        mapper = _Mapper(task, mode, tape)
        meta = _table(collection._meta, [], [], [], 0.0)
        if task.budget is None:
            self._table = collection.map_partitions(mapper, meta=meta)
        else:
            self._table = _in_turn(collection, mapper, meta)
        self._fields = fields_of(task.type)
        checked = self._table if keeps_errors else self._table.map_partitions(_checked, meta=meta)
        self.values = checked["value"].rename(collection.name if collection.ndim == 1 else None)
        self.errors = self._table["error"].dropna()
        self.cost = self._table["cost"].sum(skipna=False)

    def to_frame(self) -> Any:
        meta = _spread(self._table._meta, self._fields)
        return self._table.map_partitions(_spread, self._fields, meta=meta)

    def score(self, labels: Any, field: str | None = None) -> Any:
        raise usage(
            "A lazy map has no answers to score yet", "Map the labelled items, computed, by themselves."
        )

    def __repr__(self) -> str:
        return "<Mapped: not computed yet>"


def streamed(collection: Any) -> Items:
    """The items, computed here a partition at a time."""
    return Items(lambda: (item for part in collection.partitions for item in items_of(part.compute()).each()))


class _Mapper:
    """Asks about one partition, wherever Dask runs it."""

    def __init__(self, task: Task, mode: str, tape: Path | None) -> None:
        self._task, self._mode, self._tape = task, mode, tape
        self._packed, self._token = pack(task), os.urandom(16).hex()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._packed, self._token, self._mode, self._tape

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._packed, self._token, self._mode, self._tape = state
        self._task = unpack(self._packed)

    def __dask_tokenize__(self) -> str:
        """A type that was defined in a notebook does not pickle the same way twice."""
        return self._token

    def __call__(self, partition: Any) -> Any:
        return self._table(partition, self._run(partition, self._task))

    def within_budget(self, partition: Any, number: int, before: float) -> tuple[Any, float]:
        """`before` is what the earlier partitions spent. Returns that sum with this one's."""
        task, key = self._task, f"{self._token}.{number}"
        notes = entries_of(self._tape, task.id, [key], ignore) if self._tape else ()
        earlier = max([_spent.get(key, 0.0), *(note.get("budgets", {}).get(key, 0.0) for note in notes)])
        left = tuple(each._replace(left=round(each.left - before - earlier, 10)) for each in task.allowances)
        job = self._run(partition, replace(task, allowances=left))
        if job.cost:
            _spent[key] = earlier + job.cost
            if self._tape:  # Another worker may compute it next.
                jsonl.append(self._tape, Settled(budgets={key: _spent[key]}).entry(task.id, task.source))
        return self._table(partition, job), before + earlier + (job.cost or 0)

    def _run(self, partition: Any, task: Task) -> Job:
        if self._tape and not self._tape.exists():
            hint = "Put it on a drive that all workers share, or pass the computed values with client=."
            raise usage(f"A Dask worker cannot see the tape {self._tape}", hint)
        job, caller = Job(task, Items(items_of(partition).each)), Caller(self._mode)
        caller.prepare(job, self._tape)
        caller.run(job, progress=False)
        return job

    def _table(self, partition: Any, job: Job) -> Any:
        rows = job.rows()
        errors = [row.error and str(row.error) for row in rows]
        codes = [row.error.code if row.error and row.was_asked else None for row in rows]
        return _table(partition, [row.value for row in rows], errors, codes, job.cost)


def _table(partition: Any, values: list[Any], errors: list[Any], codes: list[Any], cost: float | None) -> Any:
    pandas = sys.modules["pandas"]
    columns = {"value": values, "error": errors, "code": codes}
    table = pandas.DataFrame({name: pandas.Series(data, dtype=object) for name, data in columns.items()})
    table["cost"] = pandas.Series([cost if at == 0 else 0.0 for at in range(len(values))], dtype=float)
    return table.set_axis(partition.index)


def _in_turn(collection: Any, mapper: _Mapper, meta: Any) -> Any:
    """Each partition hands the next what is spent, so one budget holds with nothing shared."""
    dask, tables, spent = sys.modules["dask"], [], 0.0
    for number, partition in enumerate(collection.to_delayed()):
        table, spent = dask.delayed(mapper.within_budget, nout=2)(partition, number, spent)
        tables.append(table)
    with dask.config.set({"dataframe.convert-string": False}):  # It would turn each answer into its text.
        return dask.dataframe.from_delayed(tables, meta, collection.divisions, verify_meta=False)


def _checked(table: Any) -> Any:
    failed = table[table["code"].notna()]
    if len(failed):
        raise failure(len(failed), failed["error"].iloc[0], failed["code"].iloc[0])
    return table


def _spread(table: Any, fields: list[str] | None) -> Any:
    pandas, columns = sys.modules["pandas"], columns_of(table["value"].tolist(), fields)
    columns[error_column(columns)] = table["error"].tolist()
    frame = pandas.DataFrame({name: pandas.Series(data, dtype=object) for name, data in columns.items()})
    return frame.set_axis(table.index)


def _create(tape: Path) -> None:
    """A worker that does not find it then knows that it has another drive."""
    if tape.suffix.lower() != ".jsonl":
        raise usage(f"{tape.name} cannot be the tape of a lazy map", "Name a .jsonl file.")
    if not tape.exists():
        save(tape, "")
