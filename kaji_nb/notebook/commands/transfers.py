"""Where a session's turns come from and go: save, load, fork, reset and tape."""

import hashlib
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from kaji_nb.core import files
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import counted
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.frames import withdrawals
from kaji_nb.events.session import Session, random_id
from kaji_nb.events.turn import Turn
from kaji_nb.formats import jsonl
from kaji_nb.formats.records import COPY, origin
from kaji_nb.importers.load import LogWarning, load
from kaji_nb.notebook.commands.receipts import recorded
from kaji_nb.notebook.commands.reports import show_turns, turn_number
from kaji_nb.notebook.config.options import number_and_name
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState, Step
from kaji_nb.notebook.state.standing import as_it_stands
from kaji_nb.notebook.state.tapes import warn
from kaji_nb.transcript.export import export

_EXPORTS = {
    ".jsonl": ("log", r'\{"format":"kaji-nb/session"'),
    ".html": ("html", r'(?s)<!doctype html>.*content="default-src .none.; img-src data:; style-src'),
    ".md": ("markdown", r"# .*\n\n[\d,]+ turns?.*\n\n## Turn 1"),
    ".py": ("python", r'"""The code that \w+ in a kaji-nb session'),
    ".json": ("json", r'\{\s*"format": "kaji-nb/transcript"'),
    ".txt": ("text", r"── Turn 1"),
}
"""By suffix: the format, and how a file of it begins."""
SHOWN = 20
"""How many of the loaded turns get their card. %kaji_history shows all."""


def save(kernel: KernelState, name: str = "", session: str | None = None, force: bool = False) -> None:
    path, source = Path(name).expanduser(), as_it_stands(kernel.session(session), kernel.cells)
    suffix = path.suffix.lower()
    if suffix not in _EXPORTS:
        formats = ", ".join(list(_EXPORTS)[1:])
        raise usage("%kaji_save needs a file's name", f"End it in .jsonl, to load it again, or {formats}.")
    if path.resolve() == kernel.tapes.tape.path:
        raise usage(f"{name} is the tape, and its records would be lost", "Name another file.")
    if not source.turns:
        raise usage(f"Session {source.id!r} has no turns to save", "Start one with %%kaji.")
    format, start = _EXPORTS[suffix]
    text = jsonl.dump(source) if format == "log" else export(source, format)
    digests = files.data_folder() / "saved" / _digest(bytes(path.resolve()))
    if not (force or _is_ours(path, start, digests)):
        hint = "Name another file, or add --force to replace it."
        raise usage(f"{name} holds something that %kaji_save did not write, so it was left alone", hint)
    files.save(path, text)
    with suppress(OSError):
        digests.parent.mkdir(0o700, parents=True, exist_ok=True)
        digests.write_text(_digest(text.encode(errors="replace")), encoding="ascii")
    saved = "the code that ran" if suffix == ".py" else counted(len(source.turns), "turn")
    print(f"Saved {saved} to {name}.")


def _is_ours(path: Path, start: str, digests: Path) -> bool:
    """As we last wrote it here or, if we never have, as an export begins. It may come from a colleague."""
    try:
        if not (path.is_file() and (data := path.read_bytes())):
            return True
        if digests.exists():
            return digests.read_text(encoding="ascii") == _digest(data)
    except OSError:
        return False
    return bool(re.match(start, data[:1000].decode(errors="replace")))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def reset(kernel: KernelState, session: str | None = None) -> None:
    state, cells = kernel.session(session), kernel.cells
    with recorded(kernel, state, "%kaji_reset") as run:
        since = cells.beginning if run.is_repeat else 0  # Run All will ask the turns below anew.
        turns = [turn for turn in state.lineage.turns if state.step_of(turn.id).run >= since]
        earlier = [] if run.is_repeat else run.turns
        chosen = run.choose(turns)
        run.turns += earlier
        if len(chosen) < len(turns):
            state.withdraw([turn.id for turn in chosen], "undo")
            state.always.clear()
            run.lines.insert(0, f"Session {state.log.id!r} forgot {counted(len(chosen), 'turn')}.")
        else:
            kernel.reset(state)
            run.lines = [f"Session {state.log.id!r} starts afresh. Your variables are unchanged."]


def use_tape(
    kernel: KernelState, name: str | None = None, trust: bool = False, read_only: bool = False
) -> None:
    kernel.tapes.use(name, trust, read_only)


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
    source, state = read_log(name, session), kernel.session(session)
    with recorded(kernel, state, f"%kaji_load {name}") as run:
        turns = run.choose(source.turns)
        new = _copy(source, turns, state, run.step, hold_values=kernel.settings.value("share") != "all")
        known = f", which had {len(turns) - len(new):,} already" if len(new) < len(turns) else ""
        said = f"Loaded {counted(len(new), 'turn')} into session {state.log.id!r}{known}. Nothing was run."
        run.lines.insert(0, said)
    show_turns(kernel, as_it_stands(state, kernel.cells), new[-SHOWN:])


def fork(kernel: KernelState, *words: str, session: str | None = None) -> None:
    source = as_it_stands(kernel.session(session), kernel.cells)
    given, name = number_and_name(words, "%kaji_fork 2 other")
    name = name or next(n for n in map("fork{}".format, count(1)) if _is_free(kernel, n))
    if name == source.id or not _is_free(kernel, name):
        raise usage(
            f"There is a session {name!r} already", f"Choose another name, or run %kaji_reset -s {name}."
        )
    target = kernel.session(name)
    with recorded(kernel, target, f"%kaji_fork {source.id} {given or ''}".strip()) as run:
        if run.is_repeat:
            wanted = {each.id for each in run.turns}
            turns = run.choose([turn for turn in source.turns if origin(turn) in wanted])
        elif source.turns:
            turns = run.choose(source.turns[: None if given is None else turn_number(source, given)])
        else:
            raise usage(f"Session {source.id!r} has no turns to fork from", "Start one with %%kaji.")
        target = kernel.reset(target)
        _copy(source, turns, target, target.steps[-1])
        run.lines[:0] = [
            f"Session {name!r} has the conversation up to turn {len(turns)}. "
            f"Go on there with %%kaji -s {name}.",
            "Variables are shared: a fork does not take them back.",
        ]


def _is_free(kernel: KernelState, name: str) -> bool:
    """A cell that is run again makes its fork anew."""
    session = kernel.session(name)
    return not session.lineage.turns or any(step.command for step in kernel.earlier_steps(session))


def _copy(
    source: Session, turns: Sequence[Turn], state: SessionState, step: Step, hold_values: bool = False
) -> list[str]:
    """Turns that `state` has already are left out, and ids that it uses for others are replaced."""
    target, withdrawn = state.log, withdrawals(state.log.events)
    has = {(origin(turn), turn.prompt) for turn in target.turns if withdrawn.get(turn.id) != "rerun"}
    taken = {turn.id for turn in target.turns}
    used = {event.tool_call_id for event in target.events if isinstance(event, models.ToolEvent)}
    suffix, was_empty = COPY + random_id("turn"), not target.last_sequence
    ids = {t.id: t.id + suffix * (t.id in taken) for t in turns if (origin(t), t.prompt) not in has}
    is_whole = was_empty and list(turns) == source.turns[: len(turns)]

    for event in source.events:
        changes: dict[str, object] = {
            "id": event.id if was_empty else "",
            "turn_id": ids.get(event.turn_id or ""),
        }
        match event:
            case _ if event.turn_id and event.turn_id not in ids:
                continue
            case ext.Compacted() | ext.ResultReleased() if hold_values:
                continue
            case ext.Compacted() | models.SessionCreated() if not is_whole:
                continue
            case ext.TurnsWithdrawn():
                if not (gone := tuple(ids[id] for id in event.turn_ids if id in ids)):
                    continue
                changes["turn_ids"] = gone
            case ext.ContextAttached() if hold_values:
                changes |= {"text": "", "images": ()}
            case models.UserMessage() if hold_values:
                changes["metadata"] = {**event.metadata, "holds_results": True}
            case models.ToolEvent() if event.tool_call_id in used:
                changes["tool_call_id"] = event.tool_call_id + suffix
        if event.parent in used:
            changes["metadata"] = {**event.metadata, "parent": event.parent + suffix}
        target.restore(event.model_copy(update=changes))
    step.turn_ids += ids.values()
    return list(ids.values())
