"""The user and the page: it runs cells, clicks and interrupts, and has every turn checked."""

import json
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import psutil

from benchmarks.soak import checks
from benchmarks.soak.checks import Broken, Census, require
from benchmarks.soak.script import MODELS, Job, Model
from tests.support.kernel import Cell, Kernel, start_kernel

CHECKOUT = Path(__file__).parents[2]
PATIENCE = 60
"""Seconds after which a wait is a hang."""
GRACE = 5
"""Seconds after which a thread, a socket or a process that is still there has leaked."""
MARKS = ".marks/ran.txt"
"""In a hidden folder, since undo restores the other files that a call writes."""
USUAL = {"limits": {}, "retries": 3, "read_timeout": 600}

_INSIDE = "__import__('sys').modules['benchmarks.soak.inside']"
_SETUP = f"""\
import gc
gc.disable()  # Until all is imported. Searching the modules for garbage takes seconds.
%load_ext kaji_nb
%config Kaji.undo_memory = 2_000_000
__import__("sys").path.insert(0, {str(CHECKOUT)!r})
from benchmarks.soak.inside import *
# For a longer traceback, IPython parses and keeps each file that an interrupt happens to land in.
%xmode Minimal
# Its first use loads 25 MB of models. That would come whenever a stopped turn first gets to replace a file.
__import__("chardet").detect(b"text")
print("x" * 100_000)  # pyzmq starts a thread of its own for the first large message.
"""


class Soak:
    def __init__(self, kernel: Kernel, model: Model, folder: Path, seed: int, specs: Sequence[str]) -> None:
        self.kernel, self.model, self.folder = kernel, model, folder
        self.random = Random(seed)
        self.specs = specs
        self.process = psutil.Process(kernel.manager.provisioner.pid)
        self.patience: float = PATIENCE
        self.grace: float = GRACE
        self.episode = "warming up"
        self.log = checks.Log()
        self.endings, self.calls = Counter[str](), Counter[str]()
        self.recorded: list[Job] = []
        """Completed turns that can be replayed."""
        self.last_events: list[checks.Event] = []
        self.slowest_stop = 0.0
        self._jobs = self._marks_read = 0
        self._stopped_at: float | None = None
        self._settings: Mapping[str, object] = USUAL
        (folder / MARKS).parent.mkdir()
        (folder / MARKS).touch()
        self.run(_SETUP)
        self.major: int = self.ask("__import__('ipykernel').version_info[0]")
        for spec in specs:  # Each imports its SDK. The loop for top-level `await` is made once, and kept.
            job = self.job(spec)
            job.answer(job.call(code="import asyncio\nawait asyncio.sleep(0)"))
            job.answer()
            self.finish(job, self.start(job, allow=True), "completed")
        self.run("gc.collect(); gc.freeze(); gc.enable()")
        self.take_baseline()

    @property
    def turns(self) -> int:
        return self.endings.total() - self.endings["unstarted"]

    def job(self, spec: str | None = None, options: str = "") -> Job:
        self._jobs += 1
        job = Job(self._jobs, self.model, self.random, spec or self.random.choice(self.specs), options)
        self.model.expect(job.prompt)
        return job

    def start(
        self, job: Job, allow: bool = False, around: str = "{}", headless: bool = False, **settings: object
    ) -> Cell:
        """`settings` hold for this turn alone."""
        if (settings := USUAL | settings) != self._settings:
            self.run("\n".join(f"%config Kaji.{name} = {value}" for name, value in settings.items()))
            self._settings = settings
        if allow:
            job.approved = Counter(job.marks)
        line = f"%kaji -m {job.spec} {job.options} {'--allow admin ' * allow}{job.prompt}"
        return self.begin(around.format(line), cell_id=job.cell_id, allow_stdin=not headless)

    def finish(
        self, job: Job, cell: Cell, *endings: str, all_run: bool = True, cell_fails: bool | None = False
    ) -> None:
        """Wait for the cell, and check its turn.

        Unless `all_run`, an approved call may have been cut off. `cell_fails` is whether the cell fails
        though the turn is completed, and None if it may.
        """
        self.wait_for_end(cell)
        events, ran = self.news()
        self.last_events = events
        status = checks.check_events(job, events)
        self.endings[status] += 1
        self.calls.update(ran=len(ran), held_back=len(job.marks) - len(ran))
        checks.check_calls(job, ran, all_due=all_run and status == "completed")
        require(not self.model.refusals, "wrong outcome", f"the vendor refused: {self.model.refusals}")
        require(status in endings, "wrong outcome", f"{status}, not {' or '.join(endings)}\n{cell.error}")
        as_due = (cell_fails if status == "completed" else True) in (None, cell.status == "error")
        require(as_due, "wrong outcome", f"the turn is {status}, and its cell {cell.status}\n{cell.error}")
        checks.check_card(cell, events)
        self.kernel.cells.clear()

    def wait_for_end(self, cell: Cell) -> None:
        self.wait(lambda: cell.reply and cell.idle, "the cell's end")
        if self._stopped_at:
            self.slowest_stop = max(self.slowest_stop, time.monotonic() - self._stopped_at)
            self._stopped_at = None

    def question(self, cell: Cell, after: str | None = None) -> str:
        self.wait(lambda: cell.question(after) or cell.reply, "a question")
        require(not cell.reply, "wrong outcome", f"nothing was asked\n{cell.error}")
        return cell.question(after)

    def stop(self, cell: Cell, by: str) -> None:
        self._stopped_at = time.monotonic()
        if by == "button":
            self.kernel.send(cell, action="stop")
        else:
            self.kernel.manager.interrupt_kernel()

    def news(self) -> tuple[list[checks.Event], list[str]]:
        """The events and the marks that have not been read yet."""
        events = self.log.extend(self.ask(f"{_INSIDE}.events({self.log.count})"))
        self._marks_read += len(ran := self.marks())
        return events, ran

    def marks(self) -> list[str]:
        """Those of the calls that have run since the last turn was checked."""
        return (self.folder / MARKS).read_text().split()[self._marks_read :]

    def wait(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + self.patience
        while not condition():
            if time.monotonic() > deadline:
                raise Broken(f"hang: {what} did not come in {self.patience} s\n{self._stacks()}")
            self.kernel.listen(0.005)

    def pause(self, seconds: float) -> None:
        """The page stays alive meanwhile."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.kernel.listen(left)

    def run(self, code: str, status: str = "ok", **options: Any) -> Cell:
        cell = self.begin(code, **options)
        self.wait(lambda: cell.reply and cell.idle, f"the end of `{code}`")
        require(cell.status == status, "wrong outcome", f"`{code}` ended as {cell.status}\n{cell.error}")
        return cell

    def ask(self, expression: str) -> Any:
        """Silently, so that neither the model nor replay takes it for a cell."""
        self.run(f"{_INSIDE}.tell({expression})", silent=True)
        return json.loads((self.folder / "told.json").read_text())

    def require_value(self, expression: str, due: object, requirement: str, when: str) -> None:
        value = self.ask(expression)
        require(value == due, requirement, f"{when}, `{expression}` is {value!r} and not {due!r}")

    def census(self) -> Census:
        names, comms = self.ask(f"({_INSIDE}.threads(), {_INSIDE}.comms())")
        names += ["native"] * (self.process.num_threads() - len(names))
        sockets = len(self.process.net_connections("all"))
        # By their folder too, since an orphan is nobody's child.
        here = [p.pid for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.folder)]
        processes = {*here, *(child.pid for child in self.process.children(recursive=True))}
        others = self.process.num_fds() - sockets
        return Census(names, comms, sockets, others, sorted(processes - {self.process.pid}))

    def take_baseline(self) -> None:
        self.baseline = self.census()
        self._memory, self._log_size = self._resident(), self.log.size

    def check_leaks(self) -> None:
        deadline = time.monotonic() + self.grace
        while leak := self.census().leak(self.baseline):
            if time.monotonic() > deadline:
                raise Broken(f"{leak}\n{self._stacks()}" if "leaked thread" in leak else leak)
            self.pause(0.05)

    def check_memory(self) -> int:
        checks.check_memory(grown := self._resident() - self._memory, self.log.size - self._log_size)
        return grown

    def check_whole_log(self) -> None:
        self.news()  # An undo is logged outside any turn.
        same = self.ask(f"{_INSIDE}.digest()") == self.log.digest.hexdigest()
        require(same, "lost event", "the log is no longer what it was after each turn")

    def _resident(self) -> int:
        self.ask(f"{_INSIDE}.collect()")
        return self.process.memory_info().rss

    def begin(self, code: str, **options: Any) -> Cell:
        """For a moment after a failure, a kernel aborts whatever arrives."""
        for _ in range(1_000):
            cell = self.kernel.start(code, **options)
            self.wait(lambda: cell.reply or cell.sent("execute_input"), f"the start of `{code}`")  # noqa: B023
            if not (cell.reply and cell.status == "aborted"):
                return cell
            self.pause(0.01)
        raise Broken("hang: the kernel aborts every cell")

    def _stacks(self) -> str:
        if not self.kernel.manager.is_alive():
            return f"The kernel has died.\n{(self.folder / 'kernel.txt').read_text()[-5_000:]}"
        self.process.send_signal(signal.SIGUSR1)
        self.pause(0.3)
        return (self.folder / "stacks.txt").read_text()


@contextmanager
def soaking(
    folder: Path, seed: int, variables: Mapping[str, str] | None = None, specs: Sequence[str] = MODELS
) -> Iterator[Soak]:
    """The kernel keeps its settings, its key and its records in `folder`, and knows only the mock."""
    folder = folder.resolve()
    own = {"IPYTHONDIR": "ipython", "KAJI_DATA_DIR": "data", "JPY_SESSION_NAME": "soak.ipynb"}
    own["SOAK_MARKS"] = MARKS
    with Model() as model, (folder / "kernel.txt").open("w") as said:
        unset = {name: "" for name in os.environ if name.startswith("KAJI_")}
        env = {
            **unset,
            **model.env,
            **{name: str(folder / v) for name, v in own.items()},
            **(variables or {}),
        }
        with start_kernel(env, folder, stdout=said, stderr=said) as kernel:
            yield Soak(kernel, model, folder, seed, specs)
