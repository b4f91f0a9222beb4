"""A call of `map` in IPython, under the notebook's settings, budgets and rules of replay."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from kaji_nb.batch.caller import Caller
from kaji_nb.batch.entries import Entry
from kaji_nb.batch.job import Job
from kaji_nb.batch.task import LIMITS, Allowance
from kaji_nb.batch.throttle import Stop
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.events.extensions import MapEnded
from kaji_nb.events.models import SessionCreated
from kaji_nb.events.session import Session
from kaji_nb.events.turn import known_cost
from kaji_nb.notebook.config.settings import check_attempts
from kaji_nb.notebook.display.progress import MAX_STORED, ProgressCard
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.display.views.base import panel_bundle
from kaji_nb.notebook.kernel.question_queue import Grants, QuestionQueue
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.tools.nested_cell import NestedCell
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.limits import Budget


class NotebookMap(Caller):
    """It counts in the turn that it is called in, and else in the current session."""

    replays_failures = True

    def __init__(self, kernel: KernelState) -> None:
        self._kernel, self._tapes, self._settings = kernel, kernel.tapes, kernel.settings.resolved()
        super().__init__(self._tapes.mode, self._tapes.tape)
        session = next((each for each in kernel.sessions.values() if each.running_under), None)
        self._log = (session or kernel.session()).log
        self._turn = self._log.turns[-1] if session and self._log.turns else None
        self._budget = (session and session.running_under) or Budget(None, self._settings["session_budget"])

    def defaults(self) -> dict[str, Any]:
        settings = self._settings
        names = ["model", "budget", *(field.name for field in fields(ModelSettings))]
        limits = self._kernel.limits(**(asdict(LIMITS) | settings["limits"]))
        return {name: settings[name] for name in names if name in settings} | {"limits": limits}

    def allowances(self) -> list[Allowance]:
        turn = self._turn.events if self._turn else ()
        bounds = [
            (self._budget.session, self._log.events, "Raise Kaji.session_budget to go on."),
            (self._budget.turn, turn, "Raise the turn's budget to go on."),
        ]
        return [
            Allowance(round(dollars - known_cost(events), 10), dollars, hint)
            for dollars, events, hint in bounds
            if dollars is not None
        ]

    def entries(self) -> Iterable[Entry]:
        """A turn's record holds those of the maps that its code called."""
        records = [record for places in self.tape.records.values() for record in places.values()]
        in_turns = [entry for record in records for entry in record.map_entries] if self._turn else []
        return [*in_turns, *self.tape.maps]

    def check(self, asks: bool) -> None:
        if asks:
            check_attempts(self._kernel.settings, self._kernel.shell)
        if asks and self._turn and self._settings["share"] != "all":
            message = f"`map` would send values to a model, and Kaji.share is {self._settings['share']!r}"
            raise usage(message, "Only the user can run it, in a cell of their own.")

    def prepare(self, job: Job, tape: Path | None) -> None:
        # For its checks alone: a cell that runs twice does not ask twice here.
        self._tapes.wants_replay(job.task.live)
        super().prepare(job, tape)
        if job.would_ask:
            self._tapes.warn_if_headless(job.task.live or tape is not None)
            if path := self._tapes.map_journal(job.name):
                job.journals[path], job.expendable = None, path

    def miss(self, job: Job) -> KajiError:
        return self._tapes.miss("This map")

    def run(self, job: Job, progress: bool) -> tuple[str, ...]:
        is_free = ForegroundRunner.is_free()
        if is_free and hasattr(self._kernel.shell, "kernel"):
            self._run_with_card(job)
            return ()
        try:
            return super().run(job, progress and is_free)  # Inside a turn, the model would read the bar.
        finally:
            entry = self._keep(job, shares=self._turn is not None)
            if NestedCell.is_running:  # The cell will run without its turn, so it needs the record itself.
                (card := ProgressCard(job)).close(stopped=False, is_stored=entry is not None)
                self._kernel.shell.display_pub.publish(panel_bundle(card), {"kaji": entry} if entry else {})

    def _run_with_card(self, job: Job) -> None:
        card, stop = ProgressCard(job), Stop()
        runner = ForegroundRunner(self._kernel.shell, Session("map"), Grants(), stop, panel=card)

        def seal(_: object) -> dict[str, Any]:
            entry = self._keep(job, shares=True)
            card.close(stopped=stop.requested, is_stored=entry is not None)
            return {"kaji": entry} if entry else {}

        runner.run(partial(job.run, _briefly(runner.questions), stop), seal)

    def _keep(self, job: Job, shares: bool) -> Entry | None:
        """Cache the outcome and log the cost. Returns the entry for a notebook, if it is wanted and fits."""
        shared = None
        if job.done or job.failed:
            self._tapes.keep_map(job.entry(), job.name)
            shared = job.entry(sealed=True) if shares else None
        if shared and len(json.dumps(shared)) > MAX_STORED:
            shared = None
        if job.asked or (self._turn and shared):
            if not self._log.last_sequence:
                self._log.append(SessionCreated())
            ended = MapEnded(asked=job.asked, cost_usd=job.cost, entry=shared if self._turn else None)
            self._log.append(ended, self._turn.id if self._turn else None)
        return shared


@contextmanager
def _briefly(questions: QuestionQueue) -> Iterator[QuestionQueue]:
    """The bar of a model's download must not stay on the card."""
    yield questions
    questions.underway = None
