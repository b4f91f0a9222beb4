"""Where `map` is called from, which decides its defaults, its rules of replay and how it shows progress."""

import asyncio
import os
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from kaji_nb.batch.entries import Settled
from kaji_nb.batch.job import Job
from kaji_nb.batch.task import Task
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.formats.source import ignore
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.replay.tape import Tape
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation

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
        return {}

    def check_lazy(self, task: Task) -> None:
        """Refuse what a lazy map could only ignore."""
        if self.mode == "only":
            hint = "Pass the computed values, whose answers can be replayed."
            raise KajiError("REPLAY_MISSED", "A lazy map has no record, and replay is 'only'", hint=hint)
        if task.budget is not None:
            raise unshared("budget", "Set Kaji.budget to None")
        if self.tape.grows and not task.live:
            raise unshared("tape", "Pass live=True to do without the one of %kaji_tape")

    def recall(self, job: Job, tape: str | os.PathLike[str] | None) -> None:
        """Settle what is on record, and have the rest recorded."""
        task, named = job.task, Tape() if tape is None else _read_tape(tape, job)
        if self.mode == "only" and task.live:
            raise usage("live=True asks a model, and replay is 'only'", "Remove one of the two.")
        recorded = Settled.read(
            [*(self.tape.maps if self.mode != "off" else ()), *named.maps], task, job.note
        )
        job.recall(recorded)
        is_first = self.mode == "auto" and not (task.live or job.is_retry)
        if self.mode == "only" or (is_first and self.replays_failures):
            job.recall_failures(recorded)
        if job.would_ask and self.mode == "only":
            raise self.miss(job)
        for each in (named, self.tape):
            if each.path and each.grows and each.path not in job.journals:
                job.record_to(each.path, Settled.read(each.maps, task, ignore))

    def miss(self, job: Job) -> KajiError:
        message = f"There is no record of {job.to_ask:,} of the items, and KAJI_REPLAY is 'only'"
        hint = 'Run it once without that variable, and keep the file that you name in tape="FILE.jsonl".'
        return KajiError("REPLAY_MISSED", message, hint=hint)

    def run(self, job: Job, progress: bool) -> tuple[str, ...]:
        """Returns the notices that the user has not been shown. An interrupt loses no finished item."""
        cancellation = Cancellation()
        portal.run(partial(_run_with_bar, job, cancellation, progress), cancellation)
        return job.notices


def unshared(what: str, cure: str) -> KajiError:
    hint = f"{cure}, or pass the computed values with client= to run on the cluster."
    return usage(f"A Dask collection maps lazily, and its partitions cannot share a {what}", hint)


def _read_tape(name: str | os.PathLike[str], job: Job) -> Tape:
    if not isinstance(name, str | os.PathLike):
        raise usage(f"`tape` cannot be a {type(name).__name__}", 'Give a path, such as "labels.jsonl".')
    return Tape.read(Path(name).expanduser().resolve(), job.note)


async def _run_with_bar(job: Job, cancellation: Cancellation, progress: bool) -> None:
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
            await job.run(closing(ConsoleSetup()), cancellation)
        finally:
            drawing.cancel()
            draw()
