"""`read_file` and `list_files`."""

import io
import os
from collections import deque
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Annotated, TextIO

from pydantic import Field

from kaji_nb.core.keys import protect_environment
from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.context.attachments.documents import MAX_BYTES, kind_of_file, read_document
from kaji_nb.notebook.context.attachments.pictures import fitted, is_picture
from kaji_nb.notebook.tools.capture import replays_first_kind
from kaji_nb.notebook.tools.paths import check_is_file, check_no_key, explained, is_private, locate, relative
from kaji_nb.notebook.tools.text import decoded
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.runtime.output import settle
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError, ToolTraits, tool

PAGE = 20_000
"""Characters."""
SAMPLE = 2**21
"""Bytes from which the encoding is told."""
MAX_DOCUMENT = 400_000
"""Characters of a PDF or a notebook."""
MAX_LISTED = 200
MAX_SEARCHED = 100_000

_NOT_SEARCHED = ("__pycache__", "node_modules", "site-packages")

Count = Annotated[int, Field(ge=1)]


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    return [read_file, list_files]


@ToolTraits(undo="complete").declare
@tool(risk="read")
def read_file(
    context: ToolContext, path: str, offset: Count = 1, limit: Count = 500, encoding: str = ""
) -> Verbatim:
    """Read a text file, a PDF or a notebook, look at an image, or summarise an .xlsx or Parquet file, in the
    working directory. To analyse data, use run_python.

    Args:
        offset: The first line to read, counting from 1.
        limit: The most lines to read.
        encoding: Such as cp1252, if the text came out wrong. With it, a notebook is read as plain text.
    """
    with explained(path):
        check_is_file(path, real := locate(path))
        with real.open("rb") as file:
            head = file.read(8192)
            if is_picture(head):
                return _look(context, path, head + file.read(MAX_BYTES))
            file.seek(0)
            if not (encoding or replays_first_kind()) and (kind := kind_of_file(file)):
                reading = read_document(kind, relative(real), file, MAX_DOCUMENT, context._output.secrets)
                rest = "" if reading.whole else "\n[The rest is left out. Read it with run_python.]"
                return Verbatim(
                    "\n".join(filter(None, _page(path, io.StringIO(reading.text + rest), offset, limit)))
                )
            start = decoded(path, file.read(SAMPLE), encoding)
            check_no_key(path, start.text[:8192])
            file.seek(0)
            text, note = _page(path, io.TextIOWrapper(file, start.encoding, "replace"), offset, limit)
    check_no_key(path, text)
    if start.is_guess:
        note = f"[The file is not UTF-8. It was read as {start.encoding}, which is a guess.]\n{note}"
    elif "\ufffd" in text and "\ufffd" not in start.text[:-1]:
        note = f"[Bytes that are not {start.encoding} are shown as \ufffd.]\n{note}"
    return Verbatim("\n".join(filter(None, [text.removesuffix("\n") if note else text, note.strip()])))


@ToolTraits(replay="listing", undo="complete").declare
@tool(risk="read")
def list_files(path: str = ".", pattern: str = "") -> Verbatim:
    """List a folder in the working directory, with file sizes. Dotfiles and key files are left out.

    Args:
        pattern: Such as `*.csv`. With it, all folders below are searched too.
    """
    with explained(path):
        if not (folder := locate(path)).is_dir():
            raise ToolError(f"There is no folder {path}. Use read_file for a file.")
        entries = list(islice(_walk(folder, deep=bool(pattern)), MAX_SEARCHED + 1))
        found = sorted(name for name in entries if not pattern or _matches(name, pattern))
        paths = [folder / name for name in found[:MAX_LISTED]]
        lines = [relative(p) + ("/" if p.is_dir() else f" ({p.stat().st_size:,} bytes)") for p in paths]
    if len(found) > MAX_LISTED:
        lines.append(f"[{len(found) - MAX_LISTED:,} more are left out. Narrow the path or the pattern.]")
    if len(entries) > MAX_SEARCHED:
        lines.append(f"[The search stopped after {MAX_SEARCHED:,} entries.]")
    return Verbatim("\n".join(lines) or "(no files)")


def _look(context: ToolContext, path: str, data: bytes) -> Verbatim:
    if len(data) > MAX_BYTES:
        raise ToolError(f"{path} is over {MAX_BYTES >> 20} MB. Show a smaller copy with run_python.")
    image, notes = fitted(path, data)
    context.display({image.media_type: image.data, "text/plain": path})
    return Verbatim(f"[{', '.join(['image', *notes])}]")


def _page(path: str, file: TextIO, offset: int, limit: int) -> tuple[str, str]:
    """Whole lines, and a note on what follows them."""
    lines, size, number = list[str](), 0, 0
    for number, line in enumerate(_lines(file), 1):
        if number < offset:
            continue
        if lines and (len(lines) == limit or size + len(line) > PAGE):
            return "".join(lines), f"[Lines {offset} to {number - 1}. To go on, pass offset={number}.]"
        lines.append(line)
        size += len(line)
    if number and not lines:
        raise ToolError(f"{path} ends at line {number}.")
    return "".join(lines), "" if lines else "(empty file)"


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(PAGE):
        left_out, rest = 0, line
        while not rest.endswith("\n") and (rest := file.readline(2**20)):
            left_out += len(rest.removesuffix("\n"))
        if left_out:
            protect_environment()
            line, held = settle(line, final=False)  # Half a key cannot be recognised later.
            line += f"[… {left_out + len(held):,} more characters in this line]\n"
        yield line


def _walk(folder: Path, deep: bool) -> Iterator[str]:
    """Paths below `folder`, the nearest first. It never descends through a link."""
    pending = deque([""])
    while pending:
        prefix = pending.popleft()
        try:
            with os.scandir(folder / prefix) as entries:
                for entry in entries:
                    if is_private(entry.name) or (entry.is_symlink() and not _is_open(entry.path)):
                        continue
                    yield prefix + entry.name
                    if deep and entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                        pending.append(f"{prefix}{entry.name}/")
        except PermissionError:
            if not prefix:
                raise


def _is_open(link: str) -> bool:
    try:
        return locate(link).exists()
    except (ToolError, OSError, RuntimeError):
        return False


def _matches(name: str, pattern: str) -> bool:
    name, pattern = name.lower(), pattern.lower().replace("**/", "*")
    return fnmatch(name, pattern) or fnmatch(name.rpartition("/")[2], pattern)
