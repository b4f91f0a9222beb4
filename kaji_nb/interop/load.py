"""`kaji_nb.load`: a session from any log that we read. Loading never runs anything."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from kaji_nb.events.errors import KajiError
from kaji_nb.events.models import Event
from kaji_nb.events.secrets import protect_environment, redact
from kaji_nb.events.session import Session
from kaji_nb.interop import containers, limits
from kaji_nb.interop.source import Source, Warn, ignore

FORMATS = (
    "kaji-nb reads its own .jsonl sessions and notebooks; DeepSeek Harness logs (plain, zstd, the exported "
    "ZIP, a session's folder, desktop traces); and A2A captures (JSON, JSON Lines, SSE, HTTP transcripts)."
)
# A notebook may quote any of the others, so it is asked first.
_READERS = ("ipynb", "jsonl", "a2a.capture")
_PROGRESS_FROM = 5 * 2**20


class LogWarning(UserWarning):
    """A log was loaded, but not all of it was as it should be."""


def load(path: str | os.PathLike[str], session: str | None = None) -> Session:
    """Read a log, whose format is told by its content. Where it holds several sessions, `session` picks one."""
    file, remarks = Path(path).expanduser(), list[str]()
    protect_environment()
    try:
        with containers.opened(file) as sources:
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
    if len(sources) == 1:
        source, head = sources[0], sources[0].head()
        for name in _READERS:
            try:
                reader = import_module(f"kaji_nb.interop.{name}")
            except ModuleNotFoundError:
                continue
            if reader.looks_like(head):
                with _progress(path, source.size) as advance:
                    return _gather(reader.read(source.lines(warn, advance), warn), wanted, warn)
    raise KajiError("INVALID_LOG", "This is not a log", hint=FORMATS)


def _gather(events: Iterable[Event], wanted: str | None, warn: Warn) -> Session:
    sessions: dict[str, Session] = {}
    for count, event in enumerate(events):
        if count == limits.MAX_EVENTS:
            raise limits.over_limit(f"{limits.MAX_EVENTS:,} events")
        name = event.session_id or "default"
        if name not in sessions:
            sessions[name] = Session(name, max_events=2 * limits.MAX_EVENTS, max_event_bytes=limits.MAX_BYTES)
        sessions[name].restore(event)
    sessions = sessions or {"default": Session()}
    return sessions[_choose(list(sessions), wanted, warn)]


def _choose(names: Sequence[str], wanted: str | None, warn: Warn) -> str:
    listed = ", ".join(map(repr, names[:20])) + (", …" if len(names) > 20 else "")
    if wanted is None:
        wanted = "default" if "default" in names else names[0]
        if len(names) > 1:
            warn(f"It holds the sessions {listed}. {wanted!r} was loaded; name a session to load another.")
    if wanted not in names:
        raise KajiError("INVALID_USAGE", f"It has no session {wanted!r}", hint=f"Choose from {listed}.")
    return wanted


@contextmanager
def _progress(path: Path, size: int) -> Iterator[Callable[[int], object]]:
    if size < _PROGRESS_FROM:
        yield ignore
        return
    from tqdm.auto import tqdm

    with tqdm(desc=f"Loading {path.name}", total=size, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update


def _naming(path: Path, error: KajiError) -> KajiError:
    code = "INVALID_USAGE" if error.code == "INVALID_USAGE" else "INVALID_LOG"
    return KajiError(code, f"{path}: {error.message}", hint=error.hint, path=error.path)  # type: ignore[arg-type]
