"""`kaji_nb.load`: a session from any log that we read. Loading never runs anything."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kaji_nb.core.collector import collector_paused
from kaji_nb.core.errors import Code, KajiError, usage
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.events.extensions import TurnEnded
from kaji_nb.events.frames import call_rows
from kaji_nb.events.models import CallFailed, Event, UserMessage
from kaji_nb.events.session import Session
from kaji_nb.formats import ipynb, jsonl, limits
from kaji_nb.formats.source import Source, Warn, check_size, ignore
from kaji_nb.importers import containers
from kaji_nb.importers.a2a import capture
from kaji_nb.importers.harness import reader as harness
from kaji_nb.importers.harness.log_tree import LogTree, find_logs

FORMATS = (
    "kaji-nb reads its own .jsonl sessions and notebooks; DeepSeek Harness logs (plain, zstd, the exported "
    "ZIP, a session's folder, desktop traces); and A2A captures (JSON, JSON Lines, SSE, HTTP transcripts)."
)
_PROGRESS_FROM = 5 * 2**20


class LogWarning(UserWarning):
    """A log was loaded, but not all of it was as it should be."""


def load(path: str | os.PathLike[str], session: str | None = None) -> Session:
    """Read a log, whose format is told by its content. If it holds several, `session` picks one."""
    file, remarks = Path(path).expanduser(), list[str]()
    protect_environment()
    try:
        with collector_paused(), limits.bounded_memory(), containers.opened(file) as sources:
            loaded = _read(file, sources, session, remarks.append)
    except OSError as error:
        message = f"Cannot read {file}: {error.strerror or error}"
        raise KajiError("INVALID_LOG", message, hint="Check the path.") from None
    except RecursionError:
        raise _naming(file, limits.over_limit(f"{limits.MAX_NESTING} levels of nesting")) from None
    except KajiError as error:
        raise _naming(file, error) from None
    for remark in dict.fromkeys(remarks):
        warnings.warn(redact(f"{file}: {remark}"), LogWarning, stacklevel=2)
    return loaded


def _read(path: Path, sources: list[Source], wanted: str | None, warn: Warn) -> Session:
    media = {source for source in sources if "media" in source.name.split("/")[:-1]}
    if logs := find_logs(source for source in sources if source not in media):
        ids = {log.id for log in logs}
        roots = [log for log in logs if log.parent not in ids] or logs[:1]
        roots.sort(key=lambda log: (log.is_subagent, log.id))
        chosen = _choose(list(dict.fromkeys(log.id for log in roots)), wanted, warn, also=ids)
        root = next(log for log in (*roots, *logs) if log.id == chosen)
        tree = LogTree(root, [*logs, *find_logs(containers.neighbours(path), strict=False)], media)
        with _progress(path, [log.source for log in tree.children]) as advance:
            return _gather(harness.read(tree, warn, advance), None, warn)
    head = sources[0].head() if len(sources) == 1 else ""
    for reader in (ipynb, jsonl, capture):
        if reader.looks_like(head):
            with _progress(path, sources) as advance:
                return _gather(reader.read(sources[0].lines(warn, advance), warn), wanted, warn)
    is_empty = len(sources) <= 1 and not head.strip()
    raise KajiError("INVALID_LOG", f"It is {'empty, and so ' * is_empty}not a log that we know", hint=FORMATS)


def _gather(events: Iterable[Event], wanted: str | None, warn: Warn) -> Session:
    sessions: dict[str, Session] = {}
    for count, event in enumerate(events):
        if count == limits.MAX_EVENTS:
            raise limits.over_limit(f"{limits.MAX_EVENTS:,} events")
        if count % 1024 == 0:
            limits.check_memory()
        name = event.session_id or "default"
        if name not in sessions:
            sessions[name] = Session(name, max_events=2 * limits.MAX_EVENTS, max_event_bytes=limits.MAX_BYTES)
        sessions[name].restore(event)
    sessions = sessions or {"default": Session()}
    return _closed(sessions[_choose(list(sessions), wanted, warn)])


def _closed(session: Session) -> Session:
    """End each turn that breaks off, so that the conversation can go on."""
    for turn in session.turns:
        if any(isinstance(event, TurnEnded) for event in reversed(turn.events)):
            continue
        pending = [call for call in call_rows(turn) if call["status"] == "waiting"]
        for call in pending:
            lost = CallFailed(
                turn_id=turn.id,
                tool_name=call["name"],
                tool_call_id=call["id"],
                error="The log has no result, so the outcome is unknown.",
                error_code="TOOL_OUTCOME_UNKNOWN",
                outcome="unknown",
                metadata={"parent": call["parent"]} if call["parent"] else {},
            )
            session.restore(lost)
        # The original kaji does not record the end of a turn, nor the model.
        if turn.status == "waiting" and (
            pending or any(isinstance(event, UserMessage) and event.notes.model for event in turn.events[:2])
        ):
            session.restore(TurnEnded(turn_id=turn.id, status="interrupted"))
    return session


def _choose(names: Sequence[str], wanted: str | None, warn: Warn, also: Collection[str] = ()) -> str:
    listed = ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")
    if wanted is None:
        wanted = "default" if "default" in names else names[0]
        if len(names) > 1:
            warn(f"It holds the sessions {listed}. {wanted!r} was loaded; name a session to load another.")
    if wanted not in names and wanted not in also:
        raise usage(f"It has no session {wanted!r}", f"Choose from {listed}.")
    return wanted


@contextmanager
def _progress(path: Path, sources: Iterable[Source]) -> Iterator[Callable[[int], object]]:
    size = 0
    for source in sources:
        check_size(size := size + source.size)
    if size < _PROGRESS_FROM:
        yield ignore
        return
    from tqdm.auto import tqdm

    with tqdm(desc=f"Loading {path.name}", total=size, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update


def _naming(path: Path, error: KajiError) -> KajiError:
    code: Code = "INVALID_USAGE" if error.code == "INVALID_USAGE" else "INVALID_LOG"
    return KajiError(code, f"{path}: {error.message}", hint=error.hint)
