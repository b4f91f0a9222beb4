"""What `-v` and `-f` send along with a prompt."""

import json
import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kaji_nb.core.errors import usage
from kaji_nb.core.files import as_on_disk
from kaji_nb.core.keys import MASK
from kaji_nb.core.secrets import Secrets, may_be_masked
from kaji_nb.core.text import clip, closest, counted
from kaji_nb.events.extensions import ContextAttached, Image
from kaji_nb.notebook.context.attachments import pictures
from kaji_nb.notebook.context.attachments.documents import (
    MAX_BYTES,
    Reading,
    kind_of_file,
    read_document,
    read_text,
)
from kaji_nb.notebook.values.namespace import find_secrets, look_up
from kaji_nb.notebook.values.summaries import in_a_line, in_full
from kaji_nb.notebook.values.text import MARGIN, inert

if TYPE_CHECKING:
    from kaji_nb.notebook.context.provenance import Provenance

MAX_SUMMARY = 12_000

_NOTES = 400
"""Characters set aside for the tags and for what is said of a cut."""


def attach_variable(
    shell: Any, name: str, *, limit: int, provenance: "Provenance | None" = None
) -> ContextAttached:
    """A fuller summary, or the picture. With `provenance`, only its type, shape and cleared column names."""
    secrets = find_secrets(shell)
    value = look_up(shell, name, secrets)
    room = max(min(limit, MAX_SUMMARY) - len(_block("variable", name, "")), 0)
    if provenance:
        return _event("variable", name, provenance.describe(name, value, room, secrets, fully=True), [])
    if image := pictures.of_value(name, value):
        text = f"Attached as an image. {in_a_line(name, value, room, secrets, values=True)}"
        return _event("variable", name, clip(text, room), ["image"], image)
    return _event("variable", name, in_full(name, value, room, secrets, values=True), [])


class AttachedFile(NamedTuple):
    """A file as it is sent, and what the turn should know of how it was read."""

    event: ContextAttached
    guess: str = ""
    """The encoding, if it was assumed."""
    is_verbatim: bool = True
    """Its text is the file's own, so any release would have sent the same."""


def attach_file(path: str, *, limit: int, encoding: str | None = None) -> AttachedFile:
    """What a file is depends on its bytes, not on its suffix."""
    file = as_on_disk(Path(os.path.expanduser(path)))  # noqa: PTH111  # Path's own raises for ~draft.txt.
    secrets = Secrets().refresh().about(file.name)
    try:
        size = _size(file, path)
        with file.open("rb") as stream:
            if pictures.is_picture(stream.read(1_024)):
                if size > MAX_BYTES:
                    message = f"{path} has {_bytes(size)}, and an image may have {_bytes(MAX_BYTES)}"
                    raise usage(message, "Attach a smaller copy.")
                image, notes = pictures.fitted(path, file.read_bytes())
                return AttachedFile(
                    _event("file", file.name, "Attached as an image.", ["image", *notes], image)
                )
            stream.seek(0)
            if kind := kind_of_file(stream):
                loadable = path if file == Path(path) or path.startswith("~/") else str(file)
                reading = read_document(kind, loadable, stream, limit + MARGIN, secrets)
            else:
                reading = read_text(path, stream, limit + MARGIN, encoding)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise usage(f"{path[:200]} cannot be read: {cause}", "Give the path of a local file.") from None
    event = _document(file, reading, size, max(limit - _NOTES - len(file.name), 0), secrets)
    return AttachedFile(event, reading.guess, not (kind or reading.guess or may_be_masked(event.text)))


def _size(file: Path, path: str) -> int:
    if "://" in path:
        raise usage("-f takes a file, not a URL", "Download it first.")
    try:
        status = file.stat()  # From Python 3.14, exists() would hide a refusal as a missing file.
    except (FileNotFoundError, NotADirectoryError, ValueError):
        beside = list(file.parent.iterdir())[:5_000] if file.parent.is_dir() else []
        close = closest(path, [str(Path(path).with_name(each.name)) for each in beside])
        hint = f"Did you mean {close}?" if close else f"Paths start at {Path.cwd()}. Quote one with spaces."
        raise usage(f"There is no file {path}", hint) from None
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe could wait for ever.
        what = "a folder" if file.is_dir() else "not an ordinary file"
        raise usage(f"{path} is {what}", "Name each file with its own -f.")
    return status.st_size


def _document(file: Path, reading: Reading, size: int, room: int, secrets: Secrets) -> ContextAttached:
    text = secrets.mask(inert(reading.text))
    notes = list(reading.notes)
    if len(text) > room or not reading.whole:
        text = text[:room]
        if (end := text.rfind("\n")) > len(text) // 2:  # Half a row would read as a wrong value.
            text = text[:end]
        notes.append(f"cut: only the first {reading.extent(text)}, of a file of {_bytes(size)}")
    if (masked := text.count(MASK) - reading.text.count(MASK)) > 0:
        notes.append(f"{counted(masked, 'secret')} masked")
    said = f"\n[{'; '.join(notes)}]" if notes else ""
    return _event("file", file.name, (text or "(empty)") + said, [*reading.notes_for_user, *notes])


def _event(kind: str, name: str, text: str, notes: list[str], image: Image | None = None) -> ContextAttached:
    summary = clip(name, 60) + (f" ({'; '.join(notes)})" if notes else "")
    return ContextAttached(
        text=_block(kind, name, text), images=(image,) if image else (), summary=inert(summary)
    )


def _block(kind: str, name: str, text: str) -> str:
    return f"<attachment {kind}={inert(json.dumps(name, ensure_ascii=False))}>\n{inert(text)}\n</attachment>"


def _bytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MB" if size >= 2**20 else counted(size, "byte")
