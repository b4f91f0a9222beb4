"""`%kaji_undo`: take back the last turn, and say plainly what stays."""

import shlex
from textwrap import shorten

from kaji_nb.core.keys import redact
from kaji_nb.core.text import plain
from kaji_nb.events.extensions import EffectsObserved, FileChanged
from kaji_nb.events.models import CallStarted
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.kernel.main_thread import on_main_thread
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.undo.change import Change, NotRestored
from kaji_nb.notebook.undo.effects import listed, quoted
from kaji_nb.notebook.undo.watch import TurnChanges

MAX_LISTED = 30

_OUTSIDE = "Called functions may have changed more. What code did to files, databases and services stays."
_AGAIN = "The undone cell runs again with the notebook, unless you delete it."


def undo(kernel: KernelState, session: str | None = None, force: bool = False) -> None:
    state = kernel.session(session)
    last = state.steps[-1] if state.steps else Step("", 0)
    waiting = last.spared
    if force and waiting:
        last.spared = []
        return _say("Finished the last undo. No other turn was undone.", *_revert(waiting))
    if not (turns := state.lineage.turns):
        return _say("There is no turn to undo.")
    turn = turns[-1]
    step = state.step_of(turn.id)
    made = step.changes if step and step.request else None
    changes = list(made.changes.values()) if made else []
    disturbed = [] if force else [change for change in changes if not change.lost and change.disturbed()]
    overwrite = _ask(disturbed) if disturbed else True

    if step:
        state.withdraw(step, [turn.id], "undo")
    prompt = shorten(turn.prompt[:500], 70, placeholder="…")
    lines = [f"Undid “{prompt.rstrip('.')}”, and the model no longer sees that turn."]
    lines += _revert([change for change in changes if overwrite or change not in disturbed])
    if not overwrite:
        lines.append(f"Left alone, because of later changes: {_labels(disturbed)}.")
    if overwrite is None:
        state.steps.append(Step("", 0, spared=waiting + disturbed))
        option = f" -s {shlex.quote(session)}" if session else ""
        lines.append(f"To overwrite those changes, run %kaji_undo{option} --force next.")
    return _say(*lines, *_caveats(kernel, turn, made), _AGAIN)


def _ask(disturbed: list[Change]) -> bool | None:
    """None, if nobody can answer."""
    if not on_main_thread():
        return None
    question = f"{_labels(disturbed)} may have changed since that turn. Overwrite? [y]es, [n]o: "
    try:
        while (answer := input(plain(question)).strip().lower()) not in ("y", "yes", "n", "no", ""):
            pass
    except (EOFError, OSError, NotImplementedError):
        return None
    return answer.startswith("y")


def _revert(changes: list[Change]) -> list[str]:
    # The newest first, since a view and its array hold the same memory.
    for change in sorted(changes, key=lambda change: -change.moment):
        try:
            if not change.lost:
                change.revert()
        except NotRestored as reason:
            change.lose(str(reason))
    done = [change for change in changes if not change.lost]
    failed = [(change.label, change.lost) for change in changes if change.lost]
    groups = {"Restored": [c for c in done if not c.created], "Removed": [c for c in done if c.created]}
    return [f"{verb} {_labels(group)}." for verb, group in groups.items() if group] + _by_reason(
        "Not restored", failed
    )


def _caveats(kernel: KernelState, turn: Turn, made: TurnChanges | None) -> list[str]:
    lines = []
    if made:
        headings: dict[str, list[tuple[str, str]]] = {}
        for name, reason in made.uncopied.items():
            if heading := _heading(name, made):
                headings.setdefault(heading, []).append((quoted(name), reason))
        lines += [line for heading in sorted(headings) for line in _by_reason(heading, headings[heading])]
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


def _by_reason(heading: str, items: list[tuple[str, str]]) -> list[str]:
    labels: dict[str, list[str]] = {}
    for label, reason in items:
        labels.setdefault(reason, []).append(label)
    return [f"{heading}: {listed(names, MAX_LISTED)} ({reason})." for reason, names in labels.items()]


def _labels(changes: list[Change]) -> str:
    return listed(list(dict.fromkeys(change.label for change in changes)), MAX_LISTED)


def _say(*lines: str) -> None:
    print(plain(redact("\n".join(lines))))
