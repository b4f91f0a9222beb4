"""A job without a card: a tqdm bar, and warnings."""

import asyncio
import warnings
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path

from kaji_nb.batch.entries import Known
from kaji_nb.batch.job import Job
from kaji_nb.batch.journal import Journal
from kaji_nb.batch.task import refusal
from kaji_nb.interop.source import Warn
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.replay.tape import Tape
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation

REDRAW = 0.1


def warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


def read_tape(name: str | PathLike[str], warn: Warn) -> Tape:
    if not isinstance(name, str | PathLike):
        raise refusal(f"`tape` cannot be a {type(name).__name__}", 'Give a path, such as "labels.jsonl".')
    return Tape.read(Path(name).expanduser().resolve(), warn)


def resume(job: Job, tape: Tape | None) -> None:
    recorded = Known.read(tape.maps if tape is not None else (), job.task, warn)
    job.recall(recorded)
    if tape is not None and tape.path and tape.grows:
        job.record_to(Journal(tape.path), recorded)


def run(job: Job, progress: bool) -> None:
    """Block until the job ends. An interrupt is raised once all finished items are kept."""
    cancellation = Cancellation()
    portal.run(partial(_run, job, cancellation, progress), cancellation)
    for notice in job.notices:
        warn(notice)


async def _run(job: Job, cancellation: Cancellation, progress: bool) -> None:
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
