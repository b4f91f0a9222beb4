"""A job without a card: a tqdm bar."""

import asyncio
from contextlib import closing
from functools import partial

from kaji_nb.batch.job import Job
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation

REDRAW = 0.1


def run(job: Job, progress: bool) -> None:
    """Block until the job ends. An interrupt is raised once all finished items are kept."""
    cancellation = Cancellation()
    portal.run(partial(_run, job, cancellation, progress), cancellation)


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
