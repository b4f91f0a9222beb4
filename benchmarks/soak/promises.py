"""Undo, Run All, privacy and paid answers, where a user's everyday slips could break them in silence."""

import json

from benchmarks.soak.checks import require
from benchmarks.soak.driver import Soak
from benchmarks.soak.script import Job
from tests.support.kernel import Cell
from tests.support.vendor import Gate

COMMANDS = ["%kaji_undo", "%kaji_reset", "%kaji_compact", "%kaji_fork 1 other", "%kaji_history --code"]
SECRET_HOLDERS = ["password", "os.environ['SOAK_PASSWORD']", "os.environ['SOAK_API_KEY']"]
ITEMS = 4


def undo_under_run_all(soak: Soak) -> None:
    """One cell has undone two turns. When all cells run again, it undoes both once more."""
    soak.run("items = []")
    _turn(soak, first := _job(soak, "items.append(1)"))
    _turn(soak, second := _job(soak, "items.append(2)"))
    for _ in range(2):
        soak.run("%kaji_undo", cell_id=f"undo-{second.number}")
    soak.run("items = []")
    for job in (first, second):
        _replay(soak, job)
    soak.require_value("items", [1, 2], "hidden state", "after the replays")
    soak.run("%kaji_undo", cell_id=f"undo-{second.number}")
    soak.require_value("items", [], "hidden state", "after the repeated undo")


def deleted_cell(soak: Soak) -> None:
    """An undo whose turn is gone takes no other. A turn that is gone but for its change is reported."""
    soak.run("items = []")
    _turn(soak, undone := _job(soak, "items.append(1)"))
    soak.run("%kaji_undo", cell_id=(undo := f"undo-{undone.number}"))
    _turn(soak, kept := _job(soak, "items.append(2)"))
    soak.run("%kaji_undo", cell_id=undo, deleted=[undone.cell_id])
    soak.require_value("items", [2], "hidden state", "after an undo whose turn is gone")
    said = soak.run("pass", cell_id="between", deleted=[kept.cell_id]).text
    require("Run All will differ" in said, "hidden state", f"of a deleted turn's change, it said {said!r}")


def interrupted_undo(soak: Soak) -> None:
    """The interrupt comes at the first moment when anything has been put back."""
    kind = soak.random.choice(["list", "set", "dict.fromkeys"])
    soak.run(f"left, right = {kind}([1, 2]), {kind}([3, 4])")
    _turn(soak, _job(soak, "left.clear(); right.clear()"))
    soak.run("with interrupted_when(lambda: left or right):\n    %kaji_undo", status="error")
    soak.require_value(
        "[*map(sorted, (left, right))]", [[1, 2], [3, 4]], "half an undo", "after the interrupt"
    )


def command_in_turn(soak: Soak) -> None:
    """The model's code runs a command that would change the conversation under its own turn."""
    _turn(soak, _job(soak, command := soak.random.choice(COMMANDS)))
    results = [event for event in soak.last_events if event["type"] == "tool.call.completed"]
    refused = all(event["metadata"].get("is_error") for event in results)
    require(refused, "hidden state", f"{command} ran inside a turn")


def stale_into(soak: Soak) -> None:
    soak.run("numbers = [1, 2]")
    _turn(soak, job := _job(soak, "print(sum(numbers))", "--into answer"))
    soak.require_value("answer", job.messages[-1], "wrong value", "after a whole answer")
    soak.run("numbers, answer = [1, 50], 'mine'")
    cell = _replay(soak, job, cell_fails=None)
    _require_unbound(soak, cell, "a stale answer")


def cut_into(soak: Soak) -> None:
    soak.run("answer = 'mine'")
    job = soak.job(options="--into answer")
    job.answer(stop="length")
    _require_unbound(soak, _turn(soak, job, cell_fails=None), "an answer that was cut off")


def cleared_output(soak: Soak) -> None:
    """Only the last frame is saved and sent. The pauses let some reach the page first."""
    frames, wait = soak.random.randint(2, 30), soak.random.choice([True, False])
    label = f"of turn {soak.turns}."
    frame = f"clear_output(wait={wait}); print('frame', n, {label!r}); time.sleep(0.002)"
    code = f"import time\nfrom IPython.display import clear_output\nfor n in range({frames}): {frame}"
    saved = json.dumps(_turn(soak, _job(soak, code)).outputs)
    for where, text in (("saved", saved), ("sent", soak.model.last_request)):
        kept = [n for n in range(frames) if f"frame {n} {label}" in text]
        require(kept == [frames - 1], "cleared output", f"of {frames} frames, {kept} were {where}")


def printed_secret(soak: Soak) -> None:
    """The call itself loads it, so nothing knew of it when the call began."""
    secret, holder = f"tulip-{soak.random.getrandbits(40):x}-x", soak.random.choice(SECRET_HOLDERS)
    (soak.folder / "word.txt").write_text(secret)
    code = f"import os, pathlib\n{holder} = pathlib.Path('word.txt').read_text()\nprint('It is', {holder})"
    saved = json.dumps(_turn(soak, _job(soak, code)).outputs)
    for where, text in (("saved", saved), ("sent", soak.model.last_request)):
        require(secret not in text and "It is [redacted]" in text, "secret", f"{holder} was {where} unmasked")
    soak.require_value(holder, secret, "wrong value", "after masking")
    soak.run(f"del {holder}")


def stopped_map(soak: Soak) -> None:
    """The interrupt comes while an answer is under way. That one is paid for too."""
    job, gate, model = soak.job(), Gate(), soak.model
    items = [f"item-{job.number}-{n}" for n in range(ITEMS)]
    model.items, model.held = [], {soak.random.choice(items[1:-1]): gate}
    call = f"__import__('kaji_nb').map({items}, 'Repeat it.', model={job.spec!r}, concurrency=1)"
    cell = soak.begin(f"{call}\nlinger()", cell_id=job.cell_id)
    soak.wait(gate.reached.is_set, "the item's request")
    soak.stop(cell, "interrupt")
    soak.pause(0.05)
    gate.open()
    soak.wait_for_end(cell)
    soak.run(f"labels = {call}.values", cell_id=job.cell_id)
    require(model.items == items, "paid twice", f"the model was asked for {model.items}")
    soak.require_value("labels", items, "wrong value", "after the map went on")


def _job(soak: Soak, code: str, options: str = "") -> Job:
    job = soak.job(options=options)
    job.answer(job.call(code=code))
    job.answer()
    return job


def _turn(soak: Soak, job: Job, cell_fails: bool | None = False) -> Cell:
    soak.finish(job, cell := soak.start(job, allow=True), "completed", cell_fails=cell_fails)
    return cell


def _replay(soak: Soak, job: Job, cell_fails: bool | None = False) -> Cell:
    soak.model.expect(job.prompt)
    cell = _turn(soak, job, cell_fails)
    require(not soak.model.asked, "paid twice", "a replay asked the model")
    return cell


def _require_unbound(soak: Soak, cell: Cell, what: str) -> None:
    soak.require_value("answer", "mine", "wrong value", f"after {what}")
    require(cell.status == "error", "wrong value", f"after {what}, the cell did not fail")
