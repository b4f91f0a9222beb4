"""Where a session's turns come from and go: save, load, fork, reset and tape."""

import warnings
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from kaji_nb.core import files
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import counted
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.session import Session, random_id
from kaji_nb.formats import jsonl
from kaji_nb.importers.load import LogWarning, load
from kaji_nb.notebook.commands.reports import show_turns, turn_number
from kaji_nb.notebook.config.options import number_and_name
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState, Step
from kaji_nb.notebook.state.tapes import warn
from kaji_nb.transcript.export import export

_EXPORTS = {".html": "html", ".md": "markdown", ".py": "python", ".json": "json", ".txt": "text"}
SHOWN = 20
"""How many of the loaded turns get their card. %kaji_history shows all."""


def save(kernel: KernelState, name: str = "", session: str | None = None) -> None:
    path, source = Path(name).expanduser(), kernel.session(session).log
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", *_EXPORTS):
        raise usage(
            "%kaji_save needs a file's name", f"End it in .jsonl, to load it again, or {', '.join(_EXPORTS)}."
        )
    if path.resolve() == kernel.tapes.tape.path:
        raise usage(f"{name} is the tape, and its records would be lost", "Name another file.")
    if not source.turns:
        raise usage(f"Session {source.id!r} has no turns to save", "Start one with %%kaji.")
    files.save(path, jsonl.dump(source) if suffix == ".jsonl" else export(source, _EXPORTS[suffix]))
    saved = "the code that worked" if suffix == ".py" else counted(len(source.turns), "turn")
    print(f"Saved {saved} to {name}.")


def reset(kernel: KernelState, session: str | None = None) -> None:
    name = kernel.reset(kernel.session(session)).log.id
    print(f"Session {name!r} starts afresh. Your variables are unchanged.")


def use_tape(kernel: KernelState, name: str | None = None, trust: bool = False) -> None:
    kernel.tapes.use(name, trust)


def read_log(name: str, session: str | None) -> Session:
    """The file's session of this name or, if it has none, its main one."""
    with warnings.catch_warnings(record=True, action="always", category=LogWarning) as remarks:
        try:
            source = load(name, session=session)
        except KajiError as error:
            if error.code != "INVALID_USAGE" or session is None:
                raise
            source = load(name)
    for remark in remarks:
        warn(str(remark.message).replace("name a session", "use -s"))
    return source


def resume(kernel: KernelState, name: str = "", session: str | None = None) -> None:
    if not name:
        raise usage("%kaji_load needs a file's name", "Give a saved session, a notebook, or an agent's log.")
    source, target = read_log(name, session), (state := kernel.session(session)).log
    before = len(target.turns)
    _copy(state, source.events, hold_values=kernel.settings.value("share") != "all")
    new = len(target.turns) - before
    known = f", which had {len(source.turns) - new:,} already" if new < len(source.turns) else ""
    print(f"Loaded {counted(new, 'turn')} into session {target.id!r}{known}. Nothing was run.")
    show_turns(kernel, target, slice(before + max(new - SHOWN, 0), None))


def fork(kernel: KernelState, *words: str, session: str | None = None) -> None:
    source = kernel.session(session).log
    given, name = number_and_name(words, "%kaji_fork 2 other")
    turns = source.turns
    if not turns:
        raise usage(f"Session {source.id!r} has no turns to fork from", "Start one with %%kaji.")
    number = len(turns) if given is None else turn_number(source, given)
    name = name or next(n for n in map("fork{}".format, count(1)) if _is_free(kernel, n))
    if name == source.id or not _is_free(kernel, name):
        raise usage(
            f"There is a session {name!r} already", f"Choose another name, or run %kaji_reset -s {name}."
        )
    end = None if given is None else turns[number - 1].events[-1].sequence
    _copy(kernel.reset(kernel.session(name)), source.events[:end], kernel.cells.cell_id)
    print(f"Session {name!r} has the conversation up to turn {number}. Go on there with %%kaji -s {name}.")
    print("Variables are shared: a fork does not take them back.")


def _is_free(kernel: KernelState, name: str) -> bool:
    """A cell that is run again makes its fork anew."""
    session = kernel.session(name)
    return not session.log.turns or bool(kernel.earlier_steps(session))


def _copy(
    state: SessionState, events: Sequence[models.Event], cell_id: str = "", hold_values: bool = False
) -> None:
    """Turns that `target` has already are left out, and ids that it uses for others are replaced."""
    target = state.log
    openings = {turn.id: (turn.prompt, turn.events[-1].timestamp) for turn in target.turns}
    used = {event.tool_call_id for event in target.events if isinstance(event, models.ToolEvent)}
    prompts = {e.turn_id: e.content for e in reversed(events) if isinstance(e, models.UserMessage)}
    endings = {event.turn_id: event.timestamp for event in events}
    known = {id for id, opening in openings.items() if opening == (prompts.get(id, ""), endings.get(id))}
    suffix, was_empty = f"-{random_id('turn')}", not target.last_sequence

    def renamed(turn_id: str | None) -> str | None:
        return turn_id + suffix if turn_id in openings else turn_id

    for event in events:
        changes: dict[str, object] = {"id": event.id if was_empty else "", "turn_id": renamed(event.turn_id)}
        match event:
            case _ if event.turn_id in known:
                continue
            case ext.Compacted() | ext.ResultReleased() if hold_values:
                continue
            case ext.Compacted() | models.SessionCreated() if not was_empty:
                continue
            case ext.TurnsWithdrawn():
                changes["turn_ids"] = tuple(renamed(id) for id in event.turn_ids if id not in known)
            case ext.ContextAttached() if hold_values:
                changes |= {"text": "", "images": ()}
            case models.UserMessage() if hold_values:
                changes["metadata"] = {**event.metadata, "holds_results": True}
            case models.ToolEvent() if event.tool_call_id in used:
                changes["tool_call_id"] = event.tool_call_id + suffix
        if event.parent in used:
            changes["metadata"] = {**event.metadata, "parent": event.parent + suffix}
        target.restore(event.model_copy(update=changes))
    state.steps.append(Step(cell_id, 0, turn_ids=[t.id for t in target.turns if t.id not in openings]))
