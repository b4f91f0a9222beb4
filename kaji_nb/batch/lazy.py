"""A Dask Series or frame: nothing is asked until it is computed, and then each partition is a job."""

import os
import sys
from typing import Any

from kaji_nb.batch.caller import Caller
from kaji_nb.batch.cluster import pack, unpack
from kaji_nb.batch.entries import Settled
from kaji_nb.batch.items import Items, is_a, items_of
from kaji_nb.batch.job import Job
from kaji_nb.batch.result import Mapped
from kaji_nb.batch.task import Task


def map_lazily(collection: Any, task: Task) -> Mapped:
    if is_a(collection, "dask.dataframe", "Index"):
        collection = collection.to_series()
    mapper = _Mapper(task)
    table = collection.map_partitions(mapper, meta=mapper(collection._meta))
    values = table["value"].rename(collection.name if collection.ndim == 1 else None)
    return Mapped(values, table["error"].dropna(), table["cost"].sum(skipna=False))


class _Mapper:
    def __init__(self, task: Task) -> None:
        self._task, self._packed = task, pack(task)
        self._token = os.urandom(16).hex()

    def __getstate__(self) -> tuple[bytes, str]:
        return self._packed, self._token

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        self._packed, self._token = state
        self._task = unpack(self._packed)

    def __dask_tokenize__(self) -> str:
        """A type that was defined in a notebook does not pickle the same way twice."""
        return self._token

    def __call__(self, partition: Any) -> Any:
        pd = sys.modules["pandas"]
        job = Job(self._task, Items(items_of(partition).each))
        job.recall(Settled())
        if job.to_ask:
            Caller("auto").run(job, progress=False)
        result, count = job.result(), len(partition)
        errors = [str(result.errors[at]) if at in result.errors else None for at in range(count)]
        costs = [result.cost if at == 0 else 0.0 for at in range(count)]
        columns = {"value": (result.values, object), "error": (errors, object), "cost": (costs, float)}
        table = pd.DataFrame({name: pd.Series(data, dtype=dtype) for name, (data, dtype) in columns.items()})
        return table.set_axis(partition.index)
