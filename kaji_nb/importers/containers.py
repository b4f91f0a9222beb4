"""The files that a path stands for: itself, the members of a ZIP, or the contents of a folder."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import IO

from kaji_nb.core.errors import KajiError
from kaji_nb.formats import limits
from kaji_nb.formats.source import Source, check_size

_CLUTTER = ("__MACOSX/", ".DS_Store", ".ipynb_checkpoints/")


@contextmanager
def opened(path: Path) -> Iterator[list[Source]]:
    if path.is_dir():
        yield _counted(_in_folder(path))
        return
    source = _file(path, path.name) if path.is_file() else _piped(path)
    with source.open() as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06"):
            yield [source]
            return
        try:
            with _archive(file) as archive:
                members = (member for member in archive.infolist() if not member.filename.endswith("/"))
                yield _counted(Source(m.filename, partial(_member, archive, m)) for m in members)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise _bad_zip(error) from None


def neighbours(path: Path) -> list[Source]:
    """The Harness keeps a subagent's folder beside its parent's, in a project folder named `--…--`."""
    folder = path.resolve()
    if not (folder.is_dir() and folder.parent.match("--*--")):
        return []
    logs = (log for log in sorted(folder.parent.glob("*/session*")) if log.parent != folder and log.is_file())
    return [_file(log, f"../{log.parent.name}/{log.name}") for log in islice(logs, limits.MAX_FILES)]


def _file(path: Path, name: str) -> Source:
    return Source(name, lambda: path.open("rb"))


def _piped(path: Path) -> Source:
    """A pipe can be read only once."""
    with path.open("rb") as pipe:
        data = pipe.read(limits.MAX_BYTES + 1)
    check_size(len(data))
    return Source(path.name, partial(BytesIO, data))


def _in_folder(path: Path) -> Iterator[Source]:
    for folder, folders, names in os.walk(path):
        folders.sort()
        files = (Path(folder, name) for name in sorted(names))
        yield from (_file(file, file.relative_to(path).as_posix()) for file in files if file.is_file())


def _counted(sources: Iterable[Source]) -> list[Source]:
    found = list(islice(sources, limits.MAX_FILES + 1))
    if len(found) > limits.MAX_FILES:
        raise limits.over_limit(f"{limits.MAX_FILES:,} files", hint="Name one session's folder.")
    return [source for source in found if not any(clutter in source.name for clutter in _CLUTTER)]


def _archive(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (NotImplementedError, ValueError) as error:
        raise _bad_zip(error) from None


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile puts no bound on what one read of the other methods unpacks to.
        raise _bad_zip(f"{member.filename} is compressed by a method other than deflate")
    try:
        return archive.open(member)
    except (RuntimeError, ValueError) as error:  # It has a password, or its header is damaged.
        raise _bad_zip("it needs a password" if member.flag_bits & 1 else error) from None


def _bad_zip(reason: object) -> KajiError:
    hint = "Export it again, or unpack it and load the folder."
    return KajiError("INVALID_LOG", f"The ZIP cannot be read: {str(reason) or 'it is cut short'}", hint=hint)
