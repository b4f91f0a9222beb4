"""Each function is one kind of fault, in a form that the seed picks."""

from benchmarks.soak.checks import require
from benchmarks.soak.driver import Soak
from benchmarks.soak.everyday import recorded
from benchmarks.soak.script import Job
from tests.support.kernel import Cell
from tests.support.vendor import Call, Cut, Gate, Overload

ANY_ENDING = ("unstarted", "cancelled", "completed")
RAISED = [
    "ValueError('no such column')",
    "MemoryError",
    "SystemExit(3)",
    "KeyboardInterrupt",
    "GeneratorExit",
    "StopIteration",
    "__import__('asyncio').CancelledError",
    "__import__('kaji_nb').ToolError('no such order')",
]
HANGS = [
    ("run_python", "import time\ntime.sleep(600)"),
    ("run_python", "while True: pass"),
    ("run_python", "while True: print('again')"),
    ("run_python", "import asyncio\nawait asyncio.sleep(600)"),
    ("blocking", "threading.Event().wait()"),
    ("awaited", ""),
    ("shell", "sleep 600"),
    ("shell", "trap '' TERM; sleep 600 & sleep 600"),
]
FLOODS = [
    ("run_python", "for n in range(100_000): print('x' * 999)"),
    ("run_python", "print('x' * 10**8)"),
    ("blocking", "for n in range(100): print('a line of text, 20.\\n' * 50_000)"),
    ("shell", "yes 'a line of text' | head -c 100000000"),
]


def random_interrupt(soak: Soak) -> None:
    _interrupt(soak, _busy_job(soak), allow=True)


def interrupted_replay(soak: Soak) -> None:
    _interrupt(soak, recorded(soak), allow=False)


def random_stop(soak: Soak) -> None:
    job = _busy_job(soak)
    cell = soak.start(job, allow=True)
    soak.wait(lambda: cell.comm_id, "the card")
    soak.pause(_moment(soak))
    for _ in range(soak.random.randint(1, 3)):
        soak.stop(cell, "button")
    soak.finish(job, cell, *ANY_ENDING, cell_fails=None)


def dropped_stream(soak: Soak) -> None:
    """Amid the text or after a whole call, which must not run. It is sent again, or retries are off."""
    job, retries = soak.job(), soak.random.choice([0, 3])
    begun = soak.random.choice([job.words(), [*job.words(), job.call()]])
    soak.model.answer(*begun, soak.random.choice([Cut(clean=False), Cut(clean=False), Overload()]))
    job.answer()
    soak.finish(job, soak.start(job, retries=retries), "completed" if retries else "failed")


def stalled_stream(soak: Soak) -> None:
    """Until it goes on, the user stops it, or the server has been silent for too long."""
    job, gate = soak.job(), Gate()
    words, end = job.words(), soak.random.choice(["resumed", "button", "interrupt", "timeout"])
    job.answer(*words[:2], gate, *words[2:])
    if end == "timeout":
        soak.finish(job, soak.start(job, retries=0, read_timeout=0.2), "failed")
        return
    cell = soak.start(job)
    soak.wait(lambda: words[0] in cell.card, "the first words")
    if end == "resumed":
        gate.open()
    else:
        soak.stop(cell, end)
    soak.finish(job, cell, "completed" if end == "resumed" else "cancelled")
    require(words[0] in cell.text, "lost event", "what had streamed is gone from the card")


def status_429(soak: Soak) -> None:
    _refused(soak, 429, "Rate limit reached")


def status_500(soak: Soak) -> None:
    _refused(soak, 500, "The server had an error")


def raising_tool(soak: Soak) -> None:
    job, tool = soak.job(), soak.random.choice(["run_python", "blocking", "awaited"])
    job.answer(job.call(tool, f"raise {soak.random.choice(RAISED)}"), job.call())
    job.answer()
    soak.finish(job, soak.start(job, allow=True), "completed")


def hanging_tool(soak: Soak) -> None:
    """Until the user stops it, or its time is up."""
    job, hang = soak.job(), soak.random.choice(HANGS)
    job.answer(job.call(*hang), job.call())
    job.answer()
    end = soak.random.choice(["interrupt", "timeout", "button" if soak.major > 6 else "interrupt"])
    if end == "timeout":
        cell = soak.start(job, allow=True, limits={"tool_timeout": 0.2})
        soak.finish(job, cell, "completed", all_run=False)
        return
    cell = soak.start(job, allow=True)
    del job.approved[job.marks[1]]  # Stop takes back the leave for the call that is still to come.
    soak.wait(lambda: soak.marks() and cell.comm_id, "the call's start")
    soak.pause(soak.random.uniform(0, 0.05))
    soak.stop(cell, end)
    soak.finish(job, cell, "cancelled")


def double_click(soak: Soak) -> None:
    """The first click counts. The others must decide neither its call again nor the next one."""
    job, cell, first = _asking_twice(soak)
    clicks = soak.random.choices(["approve", "reject"], k=2) + soak.random.choice([[], ["always"]])
    job.approved[job.marks[0]] = clicks[0] == "approve"
    for action in clicks:
        soak.kernel.send(cell, action=action, question=first)
    second = soak.question(cell, after=first)
    soak.kernel.send(cell, action="approve", question=first)
    soak.kernel.send(cell, action="reject", question=second)
    soak.finish(job, cell, "completed")


def late_click(soak: Soak) -> None:
    """Approve comes just after Stop, then after the turn, and then while the next turn asks."""
    job, old, question = _asking_twice(soak)
    soak.stop(old, "button")
    soak.kernel.send(old, action="approve", question=question)
    soak.finish(job, old, "cancelled")
    soak.kernel.send(old, action="always", question=question)
    job, cell, first = _asking_twice(soak)
    soak.kernel.send(old, action="stop")
    for card in (old, cell):
        soak.kernel.send(card, action="approve", question=question)
    soak.kernel.send(cell, action="reject", question=first)
    soak.kernel.send(cell, action="reject", question=soak.question(cell, after=first))
    soak.finish(job, cell, "completed")


def flood(soak: Soak) -> None:
    """A tool prints 100 MB."""
    job, size = soak.job(), soak.log.size
    job.answer(job.call(*soak.random.choice(FLOODS)))
    job.answer()
    soak.finish(job, soak.start(job, allow=True), "completed")
    require(soak.log.size - size < 1e6, "memory", f"the log grew by {soak.log.size - size:,} bytes")
    soak.check_memory()


def _busy_job(soak: Soak) -> Job:
    """It passes through streaming, code, a command and a file edit."""
    job = soak.job()
    job.answer(*job.words(), job.call(code="rows = list(range(9_999))\nfor n in rows[:300]: print(n)"))
    write = Call("write_file", {"path": "notes.txt", "content": job.prompt.upper()})
    job.answer(job.call("shell", "sleep 0.01"), write, job.call("blocking", "time.sleep(0.005)"))
    job.answer()
    return job


def _moment(soak: Soak) -> float:
    """As often in a turn's first milliseconds as in its first tens or hundreds."""
    return 10 ** soak.random.uniform(-3.5, -0.5)


def _interrupt(soak: Soak, job: Job, allow: bool) -> None:
    """From the magic's first step to after its last. Around those, it would try only ipykernel."""
    cell = soak.start(job, allow=allow, around="begin()\n{}\nlinger()")
    soak.wait((begun := soak.folder / "begun").exists, "the cell's first line")
    begun.rmdir()
    soak.pause(_moment(soak))
    soak.stop(cell, "interrupt")
    soak.finish(job, cell, *ANY_ENDING, cell_fails=True)


def _refused(soak: Soak, status: int, message: str) -> None:
    """Fewer times than there are retries, more often, or with a long wait that the user ends."""
    job, times = soak.job(), soak.random.choice([1, 2, 3, 4, None])
    job.answer(job.call())
    for _ in range(times or 1):
        soak.model.fail(status, message, {"retry-after-ms": 5 if times else 50_000})
    job.answer()
    cell = soak.start(job, allow=True)
    if times is None:
        soak.wait(lambda: "Trying again in" in cell.card, "the countdown")
        soak.stop(cell, soak.random.choice(["button", "interrupt"]))
    soak.finish(job, cell, {None: "cancelled", 4: "failed"}.get(times, "completed"))


def _asking_twice(soak: Soak) -> tuple[Job, Cell, str]:
    job = soak.job()
    job.answer(job.call(), job.call())
    job.answer()
    cell = soak.start(job)
    return job, cell, soak.question(cell)
