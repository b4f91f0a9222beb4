"""Turns as a session has them when nothing goes wrong."""

from collections import Counter

from benchmarks.soak.checks import require
from benchmarks.soak.driver import Soak
from benchmarks.soak.script import Job
from tests.support.vendor import Thinking

FILE_CHANGES = [
    "Path('old.csv').write_text('theirs')",
    "Path('new.csv').write_text('theirs')",
    "Path('old.csv').rename('new.csv')",
    "Path('old.csv').unlink()",
]


def work(soak: Soak, job: Job | None = None, more: str = "") -> Job:
    """A call that the user approves, and an answer. With no `more` code, it can be replayed at any time."""
    job = job or soak.job()
    job.answer(*job.words(), job.call(code=f"{more}\ntotal = {job.number}\nprint(total * 3, 'rows')"))
    job.answer()
    cell = soak.start(job)
    question = soak.question(cell)
    require(not soak.marks(), "unapproved call", "it ran before the click")
    job.approved = Counter(job.marks)
    soak.kernel.send(cell, action="approve", question=question)
    soak.finish(job, cell, "completed")
    told = f"{job.number * 3} rows" in soak.model.last_request
    require(told, "lost event", "the model was not told of the call's result")
    soak.recorded += [] if more else [job]
    return job


def chat(soak: Soak) -> None:
    job = soak.job()
    job.answer(Thinking("Let me see."), *(word for _ in range(10) for word in job.words()))
    soak.finish(job, soak.start(job), "completed")


def recorded(soak: Soak) -> Job:
    """An earlier turn, whose cell is not the last that ran."""
    job = soak.random.choice(soak.recorded or [work(soak)])
    soak.run("total = None", cell_id="between")
    soak.model.expect(job.prompt)
    return job


def replay(soak: Soak) -> None:
    job = recorded(soak)
    soak.finish(job, soak.start(job), "completed")
    require(not soak.model.asked, "wrong outcome", "a replay asked the model")
    require(soak.ask("total") == job.number, "wrong outcome", "a replay did not set its variable")


def rerun(soak: Soak) -> None:
    """The same cell twice in a row asks again, and its first turn is taken back and forgotten."""
    soak.run("items = [0]")
    first = work(soak, more="items.append(1)")
    soak.model.expect(first.prompt)
    work(soak, Job(first.number, soak.model, soak.random, first.spec), "items.append(2)")
    soak.require_value("items", [0, 2], "hidden state", "after asking again")
    _require_forgotten(soak, first)


def undo(soak: Soak) -> None:
    """Of a variable, and of what the code did to a file."""
    soak.run("total = 'mine'")
    (soak.folder / "old.csv").write_text("mine")
    job = work(soak, more=f"from pathlib import Path\n{soak.random.choice(FILE_CHANGES)}")
    soak.run("%kaji_undo")
    require(soak.ask("total") == "mine", "wrong outcome", "undo did not restore the variable")
    files = {file.name: file.read_text() for file in soak.folder.glob("*.csv")}
    require(files == {"old.csv": "mine"}, "half an undo", f"the files are {files}")
    work(soak)
    _require_forgotten(soak, job)


def headless(soak: Soak) -> None:
    """Nobody can approve, so the call does not run, and the cell fails once the turn is over."""
    job = soak.job()
    job.answer(job.call())
    job.answer()
    soak.finish(job, soak.start(job, headless=True), "completed", cell_fails=True)


def _require_forgotten(soak: Soak, job: Job) -> None:
    gone = job.messages[-1] not in soak.model.last_request
    require(gone, "wrong outcome", "the model still sees a turn that was withdrawn")
