"""`map`: from one prompt to a whole column."""

import os
import sys
import warnings
from typing import Any, Literal

from kaji_nb.agent import Agent, check_settings
from kaji_nb.batch.caller import Caller, tape_path
from kaji_nb.batch.estimate import estimate
from kaji_nb.batch.items import is_a, items_of
from kaji_nb.batch.job import Job
from kaji_nb.batch.lazy import LazyMapped, streamed
from kaji_nb.batch.result import Mapped
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import plain
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.provider import Provider


def map(
    values: Any,
    prompt: str = "",
    *,
    type: Any = None,
    examples: Any = (),
    model: str | Provider | None = None,
    agent: Agent | None = None,
    concurrency: int = 16,
    budget: float | None = None,
    tape: str | os.PathLike[str] | None = None,
    live: bool = False,
    dry_run: bool = False,
    errors: Literal["raise", "keep"] = "raise",
    client: Any = None,
    progress: bool | None = None,
    limits: Limits | None = None,
    **settings: Any,
) -> Any:
    """Ask `prompt` about each item, in a turn of its own.

    The result has `.values`, `.errors`, `.cost`, `.to_frame()` and `.score(labels)`. Equal items are asked
    once, and missing ones never. Calling it again asks only for what is missing. The values are sent to the
    model, whatever `Kaji.share` says.

    Args:
        values: A list, a dict, a Series, or a frame, whose items are its rows. One of Dask maps lazily.
        prompt: Literal text. The item follows it. With an agent and no prompt, each item is the prompt.
        type: Any type that pydantic takes. Without one, the answers are text.
        examples: Pairs of item and answer, which the model sees with each item.
        model: A spec such as `"anthropic:NAME"`. The default is `Kaji.model`, or `KAJI_MODEL` in a script.
        agent: An `Agent` that answers each item in a fresh session, with its own model and tools.
        concurrency: The most items under way at once.
        budget: US dollars for this call. Items that it does not cover are left as errors.
        tape: A `.jsonl` file that gets each answer as it arrives, and serves later calls.
        live: Ask about every item again.
        dry_run: Send nothing, and show one request, how many items are left to ask, and their rough cost.
        errors: With "keep", `.values` has None for a failed item. Else it raises.
        client: A `distributed.Client`, whose workers then do the asking, or a client of a vendor's SDK.
        progress: False hides the tqdm bar that shows where there is no card.
        settings: For the model, as for `Agent`: `effort`, `max_tokens`, `temperature`, `price` and so on.
    """
    check_settings(map, settings)
    if errors not in ("raise", "keep"):
        raise usage(f"`errors` cannot be {errors!r:.40}", 'Give "raise" or "keep".')
    cluster = client if is_a(client, "distributed", "Client") else None
    caller, path, is_lazy = _caller(), tape_path(tape), is_a(values, "dask.dataframe", "Series", "DataFrame")
    given = {"model": model, "limits": limits, "client": None if cluster else client, **settings}
    own = {"type": type, "concurrency": concurrency, "live": live}
    task = caller.task(prompt, given, examples=examples, agent=agent, budget=budget, **own)
    if agent and agent._tape and not path:
        path = agent._tape.path
    if dry_run:
        caller.recall(
            job := Job(task, streamed(values) if is_lazy else items_of(values), is_trial=True), path
        )
        print((found := estimate(job)).report())
        return found
    if is_lazy:
        path = path or next(iter(caller.files(None)), None)
        if progress:
            raise usage("A Dask collection maps lazily, and has no progress card or bar", "Leave it out.")
        if caller.mode == "only" and not path:
            hint = "Name its tape, or pass the computed values, whose answers can be replayed."
            raise KajiError("REPLAY_MISSED", "A lazy map has no record, and replay is 'only'", hint=hint)
        caller.check(asks=True)
        return LazyMapped(values, task, caller.mode, path, errors == "keep")
    caller.prepare(job := Job(task, items_of(values), cluster), path)
    for notice in caller.run(job, progress is not False):
        warnings.warn(plain(notice), stacklevel=2)
    return Mapped(job.rows(), job.items, type, job.cost, errors == "keep")


def _caller() -> Caller:
    if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        from kaji_nb.notebook.extension import current
        from kaji_nb.notebook.turn.map_caller import NotebookMap

        return NotebookMap(current())
    return Caller()
