"""`%kaji_undo`: take back the last turn, and say plainly what stays."""

import shlex
from itertools import takewhile
from textwrap import shorten

from kaji_nb.core.text import plain
from kaji_nb.events.extensions import EffectsObserved, FileChanged
from kaji_nb.events.models import CallStarted
from kaji_nb.events.turn import Turn
from kaji_nb.formats.receipts import ActedOn
from kaji_nb.formats.records import origin
from kaji_nb.notebook.commands.receipts import CommandRun, recorded
from kaji_nb.notebook.document.bridge import Bridge
from kaji_nb.notebook.kernel.main_thread import on_main_thread
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.reruns import has_changed_since
from kaji_nb.notebook.state.session_state import SessionState, Step
from kaji_nb.notebook.undo.change import Change
from kaji_nb.notebook.undo.effects import by_reason, quoted
from kaji_nb.notebook.undo.take_back import MAX_LISTED, labels, take_back, uninterrupted
from kaji_nb.notebook.undo.watch import TurnChanges

_OUTSIDE = "What code did to databases, services and files outside the working directory stays."
_AGAIN = "Run All runs that turn again, and this cell then undoes it. You can also delete its cell."
_ABOVE = (
    "Run All will differ: this cell stands above that turn, so it will not undo it. Delete the turn's cell."
)
_NOT_RECORDED = (
    "Run All will differ: that turn is not recorded, so this cell will not undo it. Delete the turn's cell."
)
_KEPT = "Run All will differ: the cells that hold that turn's code stay. Delete them, and this cell."
_ONCE_MORE = " To undo the last turn, run this cell once more right away."


def undo(kernel: KernelState, session: str | None = None, force: bool = False) -> None:
    state = kernel.session(session)
    with recorded(kernel, state, "%kaji_undo") as run:
        spared = _spared(state)
        if run.is_repeat:
            wanted = run.turns
        elif force and spared:
            wanted = [ActedOn(id=id) for id in spared]
        else:
            last = state.lineage.turns[-1:]
            wanted = [
                ActedOn(id=origin(t), prompt=shorten(t.prompt[:500], 70, placeholder="…")) for t in last
            ]
        for acted_on in wanted:
            acted_on.overwrite = True if force else acted_on.overwrite
            _undo(kernel, state, run, acted_on, f" -s {shlex.quote(session)}" if session else "")
        if not wanted:
            run.lines.append("There is no turn to undo." + _ONCE_MORE * bool(state.lineage.turns))


def _spared(state: SessionState) -> dict[str, Step]:
    """By a turn's origin, the undo that left some of it alone. A later turn ends the offer to finish that."""
    since = takewhile(lambda step: not step.request, reversed(state.steps))
    return {id: step for step in since for id in step.spared}


def _undo(kernel: KernelState, state: SessionState, run: CommandRun, acted_on: ActedOn, option: str) -> None:
    name = f"“{acted_on.prompt.rstrip('.')}”"
    turn = next((turn for turn in reversed(state.lineage.turns) if origin(turn) == acted_on.id), None)
    if turn is None and acted_on.overwrite and (unfinished := _spared(state).get(acted_on.id)):
        run.lines += [
            "Finished the last undo. No other turn was undone.",
            *take_back(unfinished.spared[acted_on.id]).lines(),
        ]
        del unfinished.spared[acted_on.id]
        run.turns += [] if run.is_repeat else [acted_on]
        return
    if turn is None:
        run.lines.append(f"The turn {name} that this cell undid is gone, so nothing was undone.{_ONCE_MORE}")
        return
    step, cells = state.step_of(turn.id), kernel.cells
    made = step.changes if step.request else None
    changes = list(made.changes.values()) if made else []
    disturbed = (
        [] if acted_on.overwrite else [c for c in changes if not c.lost and has_changed_since(c, step, cells)]
    )
    if disturbed and acted_on.overwrite is None:
        acted_on.overwrite = _ask(disturbed)

    with uninterrupted():
        taken = take_back(change for change in changes if acted_on.overwrite or change not in disturbed)
        if taken.unfinished:
            run.lines += [*taken.lines(), "The turn is not undone yet. Free some memory, and undo again."]
            return
        state.withdraw([turn.id], "undo")
        run.step.undone.add(acted_on.id)
        run.turns += [] if run.is_repeat else [acted_on]
        run.lines += [f"Undid {name}, and the model no longer sees that turn.", *taken.lines()]
    if disturbed and not acted_on.overwrite:
        run.lines.append(f"Left alone, because of later changes: {labels(disturbed)}.")
    if disturbed and acted_on.overwrite is None:
        run.step.spared[acted_on.id] = disturbed
        run.lines.append(f"To overwrite those changes, run %kaji_undo{option} --force next.")
    is_above = cells.position(run.step.cell_id, run.step.run) < cells.position(step.cell_id, step.run)
    is_unrecorded = made and not step.is_recorded and origin(turn) == turn.id
    run.lines += _caveats(kernel, turn, made)
    if changes and (step.is_copied or _has_left_the_page(kernel, step)):
        run.lines.append(_KEPT)
    elif not step.is_cell_gone:
        run.lines.append(_NOT_RECORDED if is_unrecorded else _ABOVE if is_above else _AGAIN)
    step.once_changed, step.undone_in = step.names, cells.count
    step.changes = TurnChanges(inputs=step.changes.inputs)


def _has_left_the_page(kernel: KernelState, step: Step) -> bool:
    """A cell that was kept is not reported as deleted, and the button that keeps it needs no kernel."""
    if not step.cell_id or step.cell_id in kernel.cells.deleted:
        return False
    page = Bridge.connect(kernel.shell, to_write=False)
    return page is not None and all(cell.id != step.cell_id for cell in page.cells)


def _ask(disturbed: list[Change]) -> bool | None:
    """None, if nobody can answer."""
    if not on_main_thread():
        return None
    question = f"{labels(disturbed)} may have changed since that turn. Overwrite? [y]es, [n]o: "
    try:
        while (answer := input(plain(question)).strip().lower()) not in ("y", "yes", "n", "no", ""):
            pass
    except (EOFError, OSError, NotImplementedError):
        return None
    return answer.startswith("y")


def _caveats(kernel: KernelState, turn: Turn, made: TurnChanges | None) -> list[str]:
    lines = []
    if made:
        headings: dict[str, list[tuple[str, str]]] = {}
        for name, reason in made.uncopied.items():
            if heading := _heading(name, made):
                headings.setdefault(heading, []).append((quoted(name), reason))
        lines += [f"{h}: {words}." for h in sorted(headings) for words in by_reason(headings[h], MAX_LISTED)]
    elif any(isinstance(event, EffectsObserved | FileChanged) for event in turn.events):
        lines.append("No variable or file was restored: that turn did not run in this session of the kernel.")
    if not all(
        kernel.toolbox.undo_is_complete(e.tool_name) for e in turn.events if isinstance(e, CallStarted)
    ):
        lines.append(_OUTSIDE)
    return lines


def _heading(name: str, made: TurnChanges) -> str:
    """For a variable that was not copied, or not all of it."""
    if change := made.changes.get(name):
        return "" if change.lost else "Perhaps restored only in part"
    return "Not restored" if name in made.altered else "Not restored, if the code changed it in place"
