"""One call of `map`: which items are settled, and which are still to ask."""

import time
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from kaji_nb.batch.asking import Asker, Outcome, Pending
from kaji_nb.batch.cluster import DaskRunner
from kaji_nb.batch.entries import Answer, Entry, EntryReader, Settled, memory_of
from kaji_nb.batch.items import Items, text_of
from kaji_nb.batch.result import Row
from kaji_nb.batch.tape_index import entries_of
from kaji_nb.batch.task import Allowance, Task, digest
from kaji_nb.batch.throttle import FailureStreak, Stop, Throttle
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.formats.jsonl import Journal
from kaji_nb.runtime.provider import ModelInfo, Setup

MAX_NOTICES = 5
_OF_THE_ITEM = ("INVALID_ANSWER", "CONTEXT_WINDOW_OVERFLOW", "EVENT_PAYLOAD_TOO_LARGE", "BUDGET_EXCEEDED")
"""The failures that are no fault of the server's."""


class Job:
    """`total`, `done`, `failed` and `missing` count items. `to_ask` and `asked` count distinct ones."""

    def __init__(self, task: Task, items: Items, cluster: Any = None, is_trial: bool = False) -> None:
        """A trial leaves no trace in what this process remembers."""
        self.task, self.items, self._cluster = task, items, cluster
        self.keys = list(items.keys())
        self._copies = Counter(filter(None, self.keys))
        self.inputs = digest(" ".join(self._copies))
        self.total, self.missing = len(self.keys), self.keys.count(None)
        self.done = self.failed = self.reused = self.asked = 0
        self.to_ask = len(self._copies)
        self.settled = Settled()
        self.cost: float | None = 0.0
        self.models: tuple[str, ...] = ()
        self.info: ModelInfo | None = None
        self.latest_error: KajiError | None = None
        self.notices: tuple[str, ...] = ()
        self.began = self.ended = 0.0
        self.throttle = Throttle(task.concurrency, task.budget)
        self.journals: dict[Path, Journal | None] = {}
        """The files that get each outcome as it arrives. Each is opened when it is first needed."""
        self._values: dict[str, Any] = {}
        self.expendable: Path | None = None
        """The journal that the user did not ask for, and whose failure is no reason to stop."""
        self._memory = memory_of(task).copy() if is_trial else memory_of(task)
        is_repeat = (task.source, self.inputs) in self._memory.calls
        self.is_retry = is_repeat or not self._memory.failed.isdisjoint(self._copies)
        self._memory.calls.add((task.source, self.inputs))
        seen = [source for source, answers in list(self._memory.answers.items()) if answers]
        self._reader = EntryReader(task, self._copies, seen)
        self._remembered = self._memory.answers.setdefault(task.source, {})
        self._failed_before = self._memory.failed.intersection(self._copies)
        self._streak = FailureStreak(task.concurrency)
        self._unasked: KajiError | None = None

    @property
    def name(self) -> str:
        """The same for each run of this call."""
        return " ".join([self.task.id, self.inputs, *self.task.source])

    @property
    def would_ask(self) -> bool:
        return self.to_ask > 0 and self.task.budget != 0

    def read(self, source: Path | Iterable[Entry]) -> Settled:
        """What a `.jsonl` tape or some entries hold for this call."""
        if isinstance(source, Path):
            keys = [*self._copies, self.inputs, self._reader.seal.name]
            source = entries_of(source, self.task.id, keys, self.note)
        return self._reader.read(source, self.note)

    def recall(self, records: Sequence[Settled]) -> None:
        """Settle the items that the records, latest first, or else this process, has an answer to."""
        task, remembered = self.task, list(self._memory.answers.values())
        self._failed_before.update(*(record.errors for record in records))
        for key in () if task.live else self._copies:
            found = [record.answers[key] for record in records if key in record.answers]
            found += (
                answers[key]
                for answers in remembered
                if key in answers and (answers is self._remembered or self._reader.accepts(answers[key]))
            )
            if answer := max(found, key=lambda answer: answer.fit(task), default=None):
                with suppress(Exception):  # The type's validators have changed, so it is asked again.
                    self._accept(key, answer.model, answer.text)
                    self.to_ask -= 1
        self.reused = self.done

    def recall_failures(self, records: Sequence[Settled], may_ask: bool) -> None:
        """If a recorded call left just these items open, end as it did. A server gets another chance."""
        errors = ChainMap(*(record.errors for record in records))
        budget = ChainMap(*(record.budgets for record in records)).get(self.inputs)
        spent = next((each for each in self.task.allowances if each.stated == budget), None)
        open_keys = [key for key in self._copies if self.is_open(key)]
        if not (open_keys and (spent or all(key in errors for key in open_keys))):
            return
        asks_again = may_ask and not spent and self._has_the_same_model()
        for key in filter(errors.__contains__, open_keys):
            if not (asks_again and errors[key].code not in _OF_THE_ITEM):
                self._reject(key, errors[key])
        self.to_ask = 0 if spent else sum(map(self.is_open, open_keys))
        if spent:
            self._give_up_on_the_rest(spent)

    def record_to(self, path: Path, on_it: Settled) -> None:
        """From now on, and with the answers that it lacks so far."""
        self.journals[path] = None
        lacking = {
            key: answer
            for key, answer in self.settled.answers.items()
            if key not in on_it.answers or on_it.answers[key][:2] != answer[:2]
        }
        if lacking:
            self._write(Settled(lacking), path)

    async def run(self, setup: AbstractContextManager[Setup], stop: Stop) -> None:
        self.began = time.monotonic()
        try:
            if self.to_ask:
                await self._ask(setup, stop)
                if self.task.allowances and not stop.requested:
                    self._give_up_on_the_rest(min(self.task.allowances))
                if self.settled.budgets:
                    self._write(Settled(budgets=self.settled.budgets))
        finally:
            self.ended = time.monotonic()
            for path in list(filter(self.journals.get, self.journals)):
                with self._writing(path):
                    self._journal(path).close()

    def is_open(self, key: str) -> bool:
        return key not in self._values and key not in self.settled.errors

    def pending(self) -> Iterator[Pending]:
        given = set()
        for key, item in zip(self.keys, self.items.each(), strict=False):
            if key and key not in given and self.is_open(key):
                given.add(key)
                yield key, text_of(item) or ""

    def settle(self, outcome: Outcome) -> None:
        key, error = outcome.key, outcome.error
        self.cost = None if self.cost is None or outcome.cost is None else round(self.cost + outcome.cost, 10)
        if not self.is_open(key):  # A worker was taken for dead, and was not. The first outcome stands.
            return
        self.asked += 1
        for notice in outcome.notices[: max(MAX_NOTICES - len(self.notices), 0)]:
            self.note(notice)
        if error is None:
            try:
                self._accept(key, outcome.model, outcome.text)
            except Exception as misfit:  # A validator may judge otherwise here than on a worker.
                error = KajiError("INVALID_ANSWER", f"The answer does not fit its type: {misfit}")
        if error is None:
            self._streak.end()
            self._write(Settled({key: self.settled.answers[key]}))
            return
        self._reject(key, error)
        self._memory.failed.add(key)
        self._write(Settled(errors={key: error}))
        if key not in self._failed_before and self.asked < self.to_ask:
            self._streak.extend(error)

    def note(self, text: str) -> None:
        if text not in self.notices:
            self.notices += (text,)

    def entry(self, sealed: bool = False) -> Entry:
        """All that is settled. The same call with the same outcomes gives the same entry."""
        answers = {key: self.settled.answers[key] for key in self._copies if key in self.settled.answers}
        errors = {key: self.settled.errors[key] for key in self._copies if key in self.settled.errors}
        source, seal = self.task.source, self._reader.seal if sealed else None
        call = digest(" ".join([self.inputs, source.named, source.settings, *self.models, str(sealed)]))
        return Settled(answers, errors, self.settled.budgets).entry(f"{self.task.id}.{call}", source, seal)

    def rows(self) -> list[Row]:
        rows, given = [], set()
        for key in self.keys:
            value = self._values.get(key) if key else None
            error = self.settled.errors.get(key, self._unasked) if key and key not in self._values else None
            value = deepcopy(value) if key in given else value  # Twins must not change together.
            rows.append(
                Row(value, error, was_asked=bool(key) and (error is None or error is not self._unasked))
            )
            given.add(key)
        return rows

    async def _ask(self, setup: AbstractContextManager[Setup], stop: Stop) -> None:
        for path in list(self.journals):
            with self._writing(path):  # Before any money is spent.
                self._journal(path)
        if self.task.budget == 0:
            return
        if self._cluster is not None:
            await DaskRunner(self._cluster, self.task, self.settle).run(self.pending(), self.to_ask, stop)
            return
        provider = self.task.provider()
        with stop.scope(), setup as user:
            await provider.prepare(user)
        self.info, self.began = provider.info, time.monotonic()  # A download is no part of the rate.
        await Asker(self.task, provider, self.throttle, self.settle).run(self.pending(), self.to_ask, stop)

    def _has_the_same_model(self) -> bool:
        """A reader with no key, or with another default, gets the run as it was recorded."""
        try:
            return self._cluster is not None or self.task.provider().info.spec in (
                self.models or [self.task.spec]
            )
        except KajiError:
            return False

    def _accept(self, key: str, model: str, text: str) -> None:
        self._values[key] = self.task.parse(text)
        self.settled.answers[key] = self._remembered[key] = Answer(model, text, *self.task.source[:2])
        self._memory.failed.discard(key)
        self.done += self._copies[key]
        if model not in self.models:
            self.models = tuple(sorted({*self.models, model}))

    def _reject(self, key: str, error: KajiError) -> None:
        self.settled.errors[key] = self.latest_error = error
        self.failed += self._copies[key]

    def _give_up_on_the_rest(self, spent: Allowance) -> None:
        """Only a budget leaves items open."""
        if rest := self.total - self.missing - self.done - self.failed:
            self.settled.budgets[self.inputs] = spent.stated
            message = f"The budget of ${spent.stated:g} is spent"
            self._unasked = KajiError("BUDGET_EXCEEDED", f"Not asked. {message}", hint=spent.hint)
            self.note(f"{message}, so {rest:,} of the items were not asked. {spent.hint}")

    def _write(self, settled: Settled, *only: Path) -> None:
        for path in only or list(self.journals):
            with self._writing(path):
                self._journal(path).write(settled.entry(self.task.id, self.task.source))

    def _journal(self, path: Path) -> Journal:
        journal = self.journals[path] = self.journals[path] or Journal(path)
        return journal

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if path != self.expendable:
                hint = "Mend that or name another tape, and call again: finished items are kept in memory."
                raise usage(f"{path} cannot be written: {error.strerror or error}", hint) from None
            with suppress(OSError):
                if journal := self.journals.pop(path):
                    journal.close()
