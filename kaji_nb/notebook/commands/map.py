"""A call of `map` in IPython, under the notebook's settings and rules of replay."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from typing import Any

from kaji_nb.batch.caller import Caller
from kaji_nb.batch.entries import Entry
from kaji_nb.batch.job import Job
from kaji_nb.batch.task import LIMITS
from kaji_nb.core.errors import KajiError
from kaji_nb.events.session import Session
from kaji_nb.notebook.display.progress import MAX_STORED, ProgressCard
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.kernel.question_queue import Grants, QuestionQueue
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.providers.settings import ModelSettings


class NotebookMap(Caller):
    replays_failures = True

    def __init__(self, notebook: KernelState) -> None:
        self._notebook, self._tapes = notebook, notebook.tapes
        super().__init__(self._tapes.mode, self._tapes.tape)

    def defaults(self) -> dict[str, Any]:
        settings = self._notebook.settings.resolved()
        names = ["model", "budget", *(field.name for field in fields(ModelSettings))]
        limits = self._notebook.limits(**(asdict(LIMITS) | settings["limits"]))
        return {name: settings[name] for name in names if name in settings} | {"limits": limits}

    def recall(self, job: Job, tape: str | os.PathLike[str] | None) -> None:
        # For its checks alone: a cell that runs twice does not ask twice here.
        self._tapes.wants_replay(job.task.live)
        super().recall(job, tape)
        if job.would_ask:
            self._tapes.warn_if_headless(job.task.live or tape is not None)

    def miss(self, job: Job) -> KajiError:
        return self._tapes.miss("This map")

    def run(self, job: Job, progress: bool) -> tuple[str, ...]:
        is_free = ForegroundRunner.is_free()
        if is_free and hasattr(self._notebook.shell, "kernel"):
            self._run_with_card(job)
            return ()
        try:
            return super().run(job, progress and is_free)  # Inside a turn, the model would read the bar.
        finally:
            self._keep(job)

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
            self._tapes.keep_map(entry)
        return entry


@contextmanager
def _briefly(questions: QuestionQueue) -> Iterator[QuestionQueue]:
    """The bar of a model's download must not stay on the card."""
    yield questions
    questions.underway = None
