"""One call of `map`: which items are settled, and which are still to ask."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from kaji_nb.batch.asking import Asker, Outcome, Pending
from kaji_nb.batch.cluster import DaskRunner
from kaji_nb.batch.entries import Answer, Entry, Settled, memory_of
from kaji_nb.batch.items import Items, text_of
from kaji_nb.batch.result import Mapped
from kaji_nb.batch.task import Task, digest
from kaji_nb.batch.throttle import FailureStreak, Throttle
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.formats.jsonl import Journal
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.provider import ModelInfo, Setup

MAX_NOTICES = 5


class Job:
    """`total`, `done`, `failed` and `missing` count items. `to_ask` and `asked` count distinct ones."""

    def __init__(self, task: Task, items: Items, cluster: Any = None) -> None:
        self.task, self.items, self._cluster = task, items, cluster
        self.keys = list(items.keys())
        self._copies = Counter(filter(None, self.keys))
        self._inputs = digest(" ".join(self._copies))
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
        self._memory = memory_of(task)
        is_repeat = (task.named, self._inputs) in self._memory.calls
        self.is_retry = is_repeat or not self._memory.failed.isdisjoint(self._copies)
        self._memory.calls.add((task.named, self._inputs))
        self._remembered = self._memory.answers.setdefault(task.named, {})
        self._failed_before = set(self._memory.failed)
        self._streak = FailureStreak(task.concurrency)
        self._unasked: KajiError | None = None

    @property
    def would_ask(self) -> bool:
        return self.to_ask > 0 and self.task.budget != 0

    def recall(self, recorded: Settled) -> None:
        """Settle the items that `recorded`, or else this process, has an answer to."""
        self._failed_before.update(recorded.errors)
        task, remembered = self.task, list(self._memory.answers.values())
        # Whoever names a second model in one process wants its own answers, not the first one's again.
        compares = task.names_model and any(other and other is not self._remembered for other in remembered)
        for key in () if task.live else self._copies:
            found = [answers[key] for answers in (recorded.answers, *remembered) if key in answers]
            answer = max(found, key=lambda answer: answer.fit(task), default=None)
            if answer and (any(answer.fit(task)) or not compares):
                with suppress(Exception):  # The type's validators have changed, so it is asked again.
                    self._accept(key, answer.model, answer.text)
                    self.to_ask -= 1
        self.reused = self.done
        others = [model for model in self.models if not self.task.names(model)]
        if others and self.task.names_model:
            self.note(f"Answers of {', '.join(others)} are reused. To ask {self.task.spec}, pass live=True.")

    def recall_failures(self, recorded: Settled) -> None:
        """If a recorded call left just these items open, end as it did."""
        ran_out = self.task.budget is not None and recorded.budgets.get(self._inputs) == self.task.budget
        open_keys = [key for key in self._copies if self.is_open(key)]
        if open_keys and (ran_out or all(key in recorded.errors for key in open_keys)):
            for key in filter(recorded.errors.__contains__, open_keys):
                self._reject(key, recorded.errors[key])
            self.to_ask = 0
            self._give_up_on_the_rest()

    def record_to(self, path: Path, on_it: Settled) -> None:
        """From now on, and with the answers that it lacks so far."""
        self.journals[path] = None
        lacking = {
            key: answer
            for key, answer in self.settled.answers.items()
            if key not in on_it.answers or on_it.answers[key]._replace(named=answer.named) != answer
        }
        if lacking:
            self._write(Settled(lacking), path)

    async def run(self, setup: AbstractContextManager[Setup], cancellation: Cancellation) -> None:
        self.began = time.monotonic()
        try:
            with cancellation.scope():
                if self.to_ask:
                    await self._ask(setup)
                    if self._give_up_on_the_rest():
                        self._write(Settled(budgets=self.settled.budgets))
        finally:
            self.ended = time.monotonic()
            for path in filter(self.journals.get, self.journals):
                with self._journal(path) as journal:
                    journal.close()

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
        self.cost = None if self.cost is None or outcome.cost is None else self.cost + outcome.cost
        if not self.is_open(key):  # A batch ran again, as its worker had died. The first outcome stands.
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

    def entry(self) -> Entry:
        """All that is settled. The same call with the same outcomes gives the same entry."""
        answers = {key: self.settled.answers[key] for key in self._copies if key in self.settled.answers}
        errors = {key: self.settled.errors[key] for key in self._copies if key in self.settled.errors}
        call = digest(" ".join([self._inputs, self.task.named, *self.models]))
        return Settled(answers, errors, self.settled.budgets).entry(f"{self.task.id}.{call}", self.task.named)

    def result(self) -> Mapped:
        values, errors, given = [], {}, set()
        for position, key in enumerate(self.keys):
            value = self._values.get(key) if key else None
            if key and key not in self._values:
                errors[self.items.label(position)] = self.settled.errors.get(key, self._unasked)
            values.append(deepcopy(value) if key in given else value)  # Twins must not change together.
            given.add(key)
        return Mapped(self.items.shape(values), errors, self.cost and round(self.cost, 10))

    async def _ask(self, setup: AbstractContextManager[Setup]) -> None:
        for path in self.journals:
            with self._journal(path):  # Before any money is spent.
                pass
        if self.task.budget == 0:
            return
        if self._cluster is None:
            provider = self.task.provider()
            with setup as user:
                await provider.prepare(user)
            self.info, self.began = provider.info, time.monotonic()  # A download is no part of the rate.
            await Asker(self.task, provider, self.throttle, self.settle).run(self.pending(), self.to_ask)
        else:
            await DaskRunner(self._cluster, self.task, self.settle).run(self.pending(), self.to_ask)

    def _accept(self, key: str, model: str, text: str) -> None:
        self._values[key] = self.task.parse(text)
        self.settled.answers[key] = self._remembered[key] = Answer(model, text, self.task.named)
        self._memory.failed.discard(key)
        self.done += self._copies[key]
        if model not in self.models:
            self.models = tuple(sorted({*self.models, model}))

    def _reject(self, key: str, error: KajiError) -> None:
        self.settled.errors[key] = self.latest_error = error
        self.failed += self._copies[key]

    def _give_up_on_the_rest(self) -> bool:
        """Only the budget leaves items open."""
        if rest := self.total - self.missing - self.done - self.failed:
            budget = self.settled.budgets[self._inputs] = self.task.budget or 0
            message, hint = f"The budget of ${budget:g} is spent", "Call again to spend as much more."
            self._unasked = KajiError("BUDGET_EXCEEDED", f"Not asked. {message}", hint=hint)
            self.note(f"{message}, so {rest:,} of the items were not asked. {hint}")
        return rest > 0

    def _write(self, settled: Settled, *only: Path) -> None:
        for path in only or self.journals:
            with self._journal(path) as journal:
                journal.write(settled.entry(self.task.id, self.task.named))

    @contextmanager
    def _journal(self, path: Path) -> Iterator[Journal]:
        try:
            journal = self.journals[path] = self.journals[path] or Journal(path)
            yield journal
        except OSError as error:
            hint = "Mend that or name another tape, and call again: finished items are kept in memory."
            raise usage(f"{path} cannot be written: {error.strerror or error}", hint) from None
