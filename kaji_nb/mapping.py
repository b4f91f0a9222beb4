"""`map`: from one prompt to a whole column."""

import os
import sys
import warnings
from typing import Any

from kaji_nb.agent import check_settings
from kaji_nb.batch.caller import Caller, unshared
from kaji_nb.batch.items import is_a, items_of
from kaji_nb.batch.job import Job
from kaji_nb.batch.lazy import map_lazily
from kaji_nb.batch.result import Mapped
from kaji_nb.batch.task import Task
from kaji_nb.core.text import plain
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.provider import Provider


def map(
    values: Any,
    prompt: str,
    *,
    type: Any = None,
    model: str | Provider | None = None,
    concurrency: int = 16,
    budget: float | None = None,
    tape: str | os.PathLike[str] | None = None,
    live: bool = False,
    client: Any = None,
    progress: bool | None = None,
    limits: Limits | None = None,
    **settings: Any,
) -> Mapped:
    """Ask `prompt` about each item, in a turn of its own. Returns `.values`, `.errors` and `.cost`.

    Equal items are asked once, and missing ones never. Calling it again asks only for what is missing.
    The values are sent to the model, whatever `Kaji.share` says.

    Args:
        values: A list, a dict, a Series, or a frame, whose items are its rows. One of Dask maps lazily.
        prompt: Literal text. The item follows it.
        type: Any type that pydantic takes. Without one, the answers are text.
        model: A spec such as `"anthropic:NAME"`. The default is `Kaji.model`, or `KAJI_MODEL` in a script.
        concurrency: The most items under way at once.
        budget: US dollars for this call. Items that it does not cover are left as errors.
        tape: A `.jsonl` file that gets each answer as it arrives, and serves later calls.
        live: Ask about every item again.
        client: A `distributed.Client`, whose workers then do the asking, or a client of a vendor's SDK.
        progress: False hides the tqdm bar that shows where there is no card.
        settings: For the model, as for `Agent`: `effort`, `max_tokens`, `temperature`, `price` and so on.
    """
    check_settings(map, settings)
    cluster = client if is_a(client, "distributed", "Client") else None
    given = {"model": model, "budget": budget, "limits": limits, "client": None if cluster else client}
    caller = _caller()
    options = caller.defaults()
    options |= settings | {name: value for name, value in given.items() if value is not None}
    own: dict[str, Any] = {
        name: options.pop(name) for name in ("model", "budget", "limits") if name in options
    }
    own |= {"type": type, "concurrency": concurrency, "live": live, "names_model": bool(model)}
    task = Task(prompt=prompt, settings=ModelSettings(**options), **own)
    if is_a(values, "dask.dataframe", "Series", "DataFrame"):
        wanted = {"budget": budget is not None, "tape": tape is not None, "progress card or bar": progress}
        for what in filter(wanted.get, wanted):
            raise unshared(what, "Leave it out")
        caller.check_lazy(task)
        return map_lazily(values, task)
    job = Job(task, items_of(values), cluster)
    caller.recall(job, tape)
    for notice in caller.run(job, progress is not False):
        warnings.warn(plain(notice), stacklevel=2)
    return job.result()


def _caller() -> Caller:
    if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        from kaji_nb.notebook.commands.map import NotebookMap
        from kaji_nb.notebook.extension import current

        return NotebookMap(current())
    return Caller()
