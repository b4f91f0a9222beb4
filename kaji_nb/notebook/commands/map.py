"""A call of `map` in IPython, under the notebook's settings and rules of replay."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from typing import Any

from kaji_nb.batch import console
from kaji_nb.batch.entries import Entry, Known
from kaji_nb.batch.host import lazy_miss
from kaji_nb.batch.job import Job
from kaji_nb.batch.journal import Journal
from kaji_nb.batch.lazy import unshared
from kaji_nb.batch.task import LIMITS, Task
from kaji_nb.events.session import Session
from kaji_nb.notebook.display.progress import MAX_STORED, ProgressCard
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.kernel.question_queue import Grants, QuestionQueue
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.replay.tape import Tape


class NotebookMap:
    def __init__(self, notebook: KernelState) -> None:
        self._notebook = notebook
        self._tapes = self._notebook.tapes

    def defaults(self) -> dict[str, Any]:
        settings = self._notebook.settings.resolved()
        names = ["model", "budget", *(field.name for field in fields(ModelSettings))]
        limits = self._notebook.limits(**(asdict(LIMITS) | settings["limits"]))
        return {name: settings[name] for name in names if name in settings} | {"limits": limits}

    def check_lazy(self, task: Task) -> None:
        if self._tapes.mode == "only":
            raise lazy_miss()
        if task.budget is not None:
            raise unshared("budget", "Set Kaji.budget to None")
        if self._tapes.tape.grows and not task.live:
            raise unshared("tape", "Pass live=True to do without the one of %kaji_tape")

    def run(self, job: Job, tape: Tape | None, progress: bool) -> tuple[str, ...]:
        self._recall(job, tape)
        is_free = ForegroundRunner.is_free()
        if is_free and hasattr(self._notebook.shell, "kernel"):
            self._run_with_card(job)
            return ()
        try:
            # Inside a turn, a bar would end up in what the model reads.
            console.run(job, progress and is_free)
        finally:
            self._keep(job)
        return job.notices

    def _recall(self, job: Job, named: Tape | None) -> None:
        tapes, task, own = self._tapes, job.task, self._tapes.tape
        tapes.wants_replay(task.live)  # For its checks alone: a cell that runs twice does not ask twice here.
        entries = [*(own.maps if tapes.mode != "off" else ()), *(named.maps if named is not None else ())]
        recorded = Known.read(entries, task, job.note)
        job.recall(recorded)
        if tapes.mode == "only" or (tapes.mode == "auto" and not (task.live or job.is_retry)):
            job.recall_failures(recorded)
        if job.would_ask:
            if tapes.mode == "only":
                raise tapes.miss("This map")
            tapes.warn_if_headless(task.live or named is not None)
        for tape in (named, own):
            if tape is not None and tape.path and tape.grows:
                return job.record_to(Journal(tape.path), Known.read(tape.maps, task, lambda _: None))
        return None

    def _run_with_card(self, job: Job) -> None:
        card = ProgressCard(job)
        runner = ForegroundRunner(self._notebook.shell, Session("map"), Grants(), panel=card)

        def seal(_: object) -> dict[str, Any]:
            entry = self._keep(job)
            fits = entry is not None and len(json.dumps(entry)) <= MAX_STORED
            card.close(stopped=runner.cancellation.requested, is_stored=fits)
            return {"kaji": entry} if fits else {}

        runner.run(partial(job.run, _briefly(runner.questions), runner.cancellation), seal)

    def _keep(self, job: Job) -> Entry | None:
        if not (job.done or job.failed):
            return None
        entry, tape = job.entry(), self._tapes.tape
        if next((other for other in reversed(tape.maps) if other.get("id") == entry["id"]), None) != entry:
            if job.journal and job.journal.path == tape.path:
                tape.maps.append(entry)  # The file has it already, line by line.
            else:
                self._tapes.keep_map(entry)
        return entry


@contextmanager
def _briefly(questions: QuestionQueue) -> Iterator[QuestionQueue]:
    """The bar of a model's download must not stay on the card."""
    yield questions
    questions.underway = None
