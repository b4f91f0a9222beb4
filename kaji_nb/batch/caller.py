"""Where `map` is called from, which decides its defaults, its rules of replay and how it shows progress."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kaji_nb.agent import Agent
from kaji_nb.batch.entries import Entry, Settled
from kaji_nb.batch.items import examples_of
from kaji_nb.batch.job import Job
from kaji_nb.batch.task import DECISIVE, Allowance, Task, settings_digest
from kaji_nb.batch.throttle import Stop
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.replay.tape import Tape
from kaji_nb.runtime import portal
from kaji_nb.runtime.limits import Budget

REDRAW = 0.1


class Caller:
    """A script. A notebook adds its settings, its own tape and a card."""

    replays_failures = False

    def __init__(self, mode: str = "", tape: Tape | None = None) -> None:
        self.mode = mode or os.environ.get("KAJI_REPLAY", "").strip() or "auto"
        self.tape = Tape() if tape is None else tape
        if self.mode not in ("auto", "only", "off"):
            raise usage("KAJI_REPLAY is not valid", "It must be auto, only or off.")

    def defaults(self) -> dict[str, Any]:
        return {"model": os.environ.get("KAJI_MODEL", "").strip() or None}

    def allowances(self) -> list[Allowance]:
        """The budgets that bind a call beside its own."""
        return []

    def task(
        self,
        prompt: str,
        given: dict[str, Any],
        *,
        examples: Any = (),
        agent: Agent | None = None,
        budget: float | None = None,
        **fields: Any,
    ) -> Task:
        """`given` is what the call says of its model, its limits and its settings."""
        given = {name: value for name, value in given.items() if value is not None or name in DECISIVE}
        options = self.defaults() | given
        default_budget = options.pop("budget", None)
        stated = Budget(default_budget if budget is None else budget).turn
        allowances = [*self.allowances(), *([] if stated is None else [Allowance(stated, stated)])]
        if agent is None:
            fields |= {name: options.pop(name) for name in ("model", "limits") if name in options}
            fields |= {"settings": ModelSettings(**options), "names_model": bool(given.get("model"))}
            fields["given_settings"] = settings_digest(given)
        else:
            fields |= _of_agent(agent, given)
        task = Task(prompt=prompt, allowances=tuple(allowances), **fields)
        shown = examples_of(() if examples is None else examples, task)
        return replace(task, examples=shown) if shown else task

    def check(self, asks: bool) -> None:
        """Raise if a call from here may not ask a model."""

    def entries(self) -> Iterable[Entry]:
        return self.tape.maps

    def files(self, tape: Path | None) -> list[Path]:
        """The `.jsonl` tapes that a call records to."""
        paths = (tape, self.tape.path)
        return list(dict.fromkeys(path for path in paths if path and path.suffix.lower() == ".jsonl"))

    def recall(self, job: Job, tape: Path | None) -> dict[Path, Settled]:
        """Settle what is on record. Returns what each of the `files` holds."""
        task = job.task
        if self.mode == "only" and task.live:
            raise usage("live=True asks a model, and replay is 'only'", "Remove one of the two.")
        on_file = {path: job.read(path) for path in self.files(tape)}
        records = [on_file.get(tape) or job.read(Tape.read(tape, job.note).maps)] if tape else []
        if self.mode != "off":
            records += [*on_file.values(), job.read(self.entries())]
            records += (job.read(path) for path in self.tape.map_files if path not in on_file)
        job.recall(records)
        is_first = self.mode == "auto" and not (task.live or job.is_retry)
        if self.mode == "only" or (is_first and self.replays_failures):
            job.recall_failures(records, may_ask=self.mode != "only")
        return on_file

    def prepare(self, job: Job, tape: Path | None) -> None:
        """Settle what is on record, and have the rest recorded."""
        on_file = self.recall(job, tape)
        if job.would_ask and self.mode == "only":
            raise self.miss(job)
        self.check(job.would_ask)
        for path, on_it in on_file.items():
            job.record_to(path, on_it)

    def miss(self, job: Job) -> KajiError:
        message = f"There is no record of {job.to_ask:,} of the items, and KAJI_REPLAY is 'only'"
        hint = 'Run it once without that variable, and keep the file that you name in tape="FILE.jsonl".'
        return KajiError("REPLAY_MISSED", message, hint=hint)

    def run(self, job: Job, progress: bool) -> tuple[str, ...]:
        """Returns the notices that the user has not been shown. An interrupt loses no finished item."""
        stop = Stop()
        try:
            portal.run(partial(_run_with_bar, job, stop, progress), stop)
        finally:
            stop.at_once.cancel()  # A second interrupt does not wait.
        return job.notices


def _of_agent(agent: Agent, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(agent, Agent):
        raise usage(f"`agent` cannot be a {type(agent).__name__}", "Give a kaji_nb.Agent.")
    for name in given:
        raise usage(f"An agent has its own `{name}`", "Give it to the Agent, not to map.")
    return {
        "agent": agent._runtime,
        "model": agent.model if agent._tape else agent._runtime.provider,  # A replay needs no key.
        "names_model": agent.model is not None,
        "settings": agent._settings,
        "given_settings": settings_digest(vars(agent._settings)),
    }


def tape_path(name: object) -> Path | None:
    if name is None:
        return None
    if not isinstance(name, str | os.PathLike):
        raise usage(f"`tape` cannot be a {type(name).__name__}", 'Give a path, such as "labels.jsonl".')
    return Path(os.path.realpath(Path(name).expanduser()))


async def _run_with_bar(job: Job, stop: Stop, progress: bool) -> None:
    from tqdm import tqdm

    def draw() -> None:
        cost = "" if job.cost is None else f", ${job.cost:,.4f}"
        bar.set_postfix_str(f"{job.failed:,} failed{cost}", refresh=False)
        bar.update(job.missing + job.done + job.failed - bar.n)

    async def keep_drawing() -> None:
        while True:
            await asyncio.sleep(REDRAW)
            draw()

    settled = job.missing + job.done + job.failed
    bar = tqdm(desc="map", total=job.total, initial=settled, unit=" items", miniters=0, disable=not progress)
    drawing = asyncio.ensure_future(keep_drawing())
    with bar:
        try:
            await job.run(closing(ConsoleSetup()), stop)
        finally:
            drawing.cancel()
            draw()
