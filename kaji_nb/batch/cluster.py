"""Batches on the workers of a Dask cluster. Each outcome comes back at once, not with its batch."""

import io
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from itertools import chain, islice
from math import ceil
from typing import Any, NamedTuple

import anyio

from kaji_nb.batch.asking import Asker, Outcome, Pending
from kaji_nb.batch.task import Allowance, Task
from kaji_nb.batch.throttle import Stop, Throttle
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.settings import protect_headers
from kaji_nb.runtime import portal

POLL = 0.05
ROUNDS_IN_A_BATCH = 25
"""Enough that the lull at a batch's end is small, and few enough that a lost batch costs little."""
GRACE = 5.0
"""Seconds that the workers get to hand in their last outcomes."""


class Batch(NamedTuple):
    """The items that one worker gets at a time, with its share of the bounds."""

    items: list[Pending]
    concurrency: int
    budget: float | None
    name: str


class DaskRunner:
    """Keeps one batch under way for each worker. Together they keep to the concurrency and the budget."""

    def __init__(self, client: Any, task: Task, settle: Callable[[Outcome], None]) -> None:
        if client.asynchronous or client.status != "running":
            raise usage("The Dask client is closed, or asynchronous", "Give a running, blocking Client.")
        self._client, self._task, self._settle = client, task, settle
        self._packed = pack(task)
        self._name = f"kaji-map-{os.urandom(8).hex()}"
        self._running: dict[Any, Batch] = {}
        """By their futures."""
        self._unasked: deque[Pending] = deque()
        self._settled: set[str] = set()
        self._spent = 0.0

    async def run(self, pending: Iterator[Pending], count: int, stop: Stop) -> None:
        try:
            self._queue, self._stop = await _off_loop(partial(_channels, self._name, self._client))
            try:
                with stop.scope():
                    while await self._step(pending, count):
                        await anyio.sleep(POLL)
            finally:
                with anyio.move_on_after(2 * GRACE, shield=True), suppress(Exception):
                    await self._wind_down(stop)
        except KajiError:
            raise
        except Exception as error:
            hint = "Check that it runs, and that its workers have this kaji-nb and can import the type."
            message = f"The Dask cluster failed: {type(error).__name__}: {error}"
            raise KajiError("INTERNAL_ERROR", message, hint=hint) from error

    async def _step(self, pending: Iterator[Pending], count: int) -> bool:
        ended = [future for future in self._running if future.done()]
        await self._collect()
        for future in ended:
            await _off_loop(future.result)
            items = self._running.pop(future).items
            self._unasked += (item for item in items if item[0] not in self._settled)
        lanes = min(max(len(await _off_loop(self._client.nthreads)), 1), self._task.concurrency)
        while len(self._running) < lanes and self._submit(pending, lanes, ceil(count / lanes)):
            pass
        return bool(self._running)

    def _submit(self, pending: Iterator[Pending], lanes: int, most: int) -> bool:
        """A new batch gets a share of what the running ones leave, since workers come and go."""
        task, running, free = self._task, self._running.values(), lanes - len(self._running)
        concurrency = (task.concurrency - sum(batch.concurrency for batch in running)) // free
        promised = sum(batch.budget or 0 for batch in running)
        budget = None if task.budget is None else (task.budget - self._spent - promised) / free
        if budget is not None and budget <= 0:
            return False
        again = (self._unasked.popleft() for _ in range(len(self._unasked)))
        if items := list(islice(chain(again, pending), min(ROUNDS_IN_A_BATCH * concurrency, most))):
            batch = Batch(items, concurrency, budget, f"kaji-map-{os.urandom(8).hex()}")
            work = partial(run_batch, self._packed, batch, self._name)
            self._running[self._client.submit(work, key=batch.name)] = batch
        return bool(items)

    async def _collect(self) -> None:
        with anyio.CancelScope(shield=True):  # What is taken from the queue must not be dropped.
            parcels = await _off_loop(partial(self._queue.get, batch=True))
        errors = []
        for outcome in chain.from_iterable(map(pickle.loads, parcels)):
            self._settled.add(outcome.key)
            self._spent += outcome.cost or 0
            try:
                self._settle(outcome)
            except KajiError as fatal:
                errors.append(fatal)
        if errors:
            raise errors[0]

    async def _wind_down(self, stop: Stop) -> None:
        try:
            await _off_loop(self._stop.set)
            with anyio.move_on_after(GRACE), stop.at_once.scope():
                while not all(future.done() for future in self._running):
                    await anyio.sleep(POLL)
            await self._collect()
        finally:
            if all(future.done() for future in self._running):  # A straggler must still find it set.
                await _off_loop(self._stop.clear)
            await _off_loop(partial(self._client.cancel, list(self._running)))
            await _off_loop(self._queue.close)


def run_batch(packed: bytes, batch: Batch, name: str) -> None:
    """Runs on a worker, with the keys of its environment."""
    share = () if batch.budget is None else (Allowance(batch.budget, batch.budget),)
    task = replace(unpack(packed), concurrency=batch.concurrency, allowances=share)
    queue, stop = _channels(name, None)
    outcomes: deque[Outcome] = deque()
    cancellation = Stop()

    async def ask() -> None:
        with cancellation.at_once.scope(), closing(ConsoleSetup()) as setup:
            await (provider := task.provider()).prepare(setup)
            asker = Asker(task, provider, Throttle(task.concurrency, task.budget), outcomes.append)
            await asker.run(iter(batch.items), len(batch.items), cancellation)

    with closing(queue):
        if stop.is_set():
            return
        if (begun := type(stop)(batch.name, stop.client)).is_set():
            begun.clear()
            return  # Its first worker died. The caller sends again only the items that it has no outcome for.
        begun.set()
        asking, is_over = portal.start(ask), False
        try:
            while not is_over:
                is_over = bool(wait([asking], POLL).done)
                if parcel := [outcomes.popleft() for _ in range(len(outcomes))]:
                    queue.put(pickle.dumps(parcel))
                if not cancellation.requested and stop.is_set():
                    cancellation.cancel()
        finally:
            cancellation.at_once.cancel()
            begun.clear()
    asking.result()


def _channels(name: str, client: Any) -> tuple[Any, Any]:
    distributed: Any = import_module("distributed")
    client = client or distributed.get_client()
    return distributed.Queue(name, client), distributed.Event(name, client)


async def _off_loop(call: Callable[[], Any]) -> Any:
    return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)


def pack(task: Task) -> bytes:
    """For a worker, behind a line with our version. No key goes with it."""
    settings = task.settings
    if task.agent:
        raise usage("An agent cannot be sent to Dask", "Pass computed values, and leave out client=.")
    if not isinstance(task.model, str | None) or settings.client or protect_headers(settings.headers):
        hint = "Name the model by its spec, and set the key in each worker's environment."
        raise usage("A provider, a client or a header may hold a key, and no key is sent to Dask", hint)
    left_behind: set[int] = set()

    class Packer(import_module("cloudpickle").Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """A model that was defined in a function remembers all its variables, keys and sockets too."""
            if isinstance(value, type) and (variables := vars(value).get("__pydantic_parent_namespace__")):
                left_behind.add(id(variables))
            return "variables" if id(value) in left_behind else None

    try:
        Packer(packed := io.BytesIO()).dump(task)
    except (pickle.PicklingError, TypeError) as error:
        hint = "Define it in a module that the workers can import."
        raise usage(f"The type cannot be sent to Dask: {error}", hint) from None
    return f"{version('kaji-nb')}\n".encode() + packed.getvalue()


def unpack(packed: bytes) -> Task:
    theirs, _, pickled = packed.partition(b"\n")
    if theirs.decode() != version("kaji-nb"):
        message = f"A Dask worker has kaji-nb {version('kaji-nb')}, and its caller has {theirs.decode()}"
        raise usage(message, "Install the same version on both.")
    task: Task = _Unpacker(io.BytesIO(pickled)).load()
    return task


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, name: Any) -> None:
        return None
