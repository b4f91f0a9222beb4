"""Where `map` is called from, which decides its defaults, its rules of replay and how it shows progress."""

import os
from pathlib import Path
from typing import Any, Protocol

from kaji_nb.batch import console
from kaji_nb.batch.entries import Known
from kaji_nb.batch.job import Job
from kaji_nb.batch.journal import Journal
from kaji_nb.batch.task import Task
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.replay.tape import Tape


class Host(Protocol):
    def defaults(self) -> dict[str, Any]: ...

    def check_lazy(self, task: Task) -> None:
        """Refuse what a lazy map could only ignore."""

    def run(self, job: Job, tape: Tape | None, progress: bool) -> tuple[str, ...]:
        """Returns the notices that the user has not been shown."""


class Script:
    def __init__(self) -> None:
        mode = os.environ.get("KAJI_REPLAY", "").strip() or "auto"
        if mode not in ("auto", "only", "off"):
            raise usage("KAJI_REPLAY is not valid", "It must be auto, only or off.")
        self._only_replays = mode == "only"

    def defaults(self) -> dict[str, Any]:
        return {}

    def check_lazy(self, task: Task) -> None:
        if self._only_replays:
            raise lazy_miss()

    def run(self, job: Job, tape: Tape | None, progress: bool) -> tuple[str, ...]:
        recorded = Known.read(tape.maps if tape is not None else (), job.task, job.note)
        job.recall(recorded)
        if self._only_replays:
            if job.task.live:
                raise usage("live=True asks a model, and KAJI_REPLAY is 'only'", "Remove one of the two.")
            job.recall_failures(recorded)
            if job.would_ask:
                message = f"There is no record of {job.to_ask:,} of the items, and KAJI_REPLAY is 'only'"
                hint = (
                    'Run it once without that variable, and keep the file that you name in tape="FILE.jsonl".'
                )
                raise KajiError("REPLAY_MISSED", message, hint=hint)
        if tape is not None and tape.path and tape.grows:
            job.record_to(Journal(tape.path), recorded)
        console.run(job, progress)
        return job.notices


def lazy_miss() -> KajiError:
    hint = "Pass the computed values, whose answers can be replayed."
    return KajiError("REPLAY_MISSED", "A lazy map has no record, and replay is 'only'", hint=hint)


def read_tape(name: str | os.PathLike[str], job: Job) -> Tape:
    if not isinstance(name, str | os.PathLike):
        raise usage(f"`tape` cannot be a {type(name).__name__}", 'Give a path, such as "labels.jsonl".')
    return Tape.read(Path(name).expanduser().resolve(), job.note)
