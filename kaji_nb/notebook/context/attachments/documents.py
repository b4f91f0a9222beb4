"""A file as text: the start of a text file or a PDF, a notebook's cells, or a summary of its tables."""

import logging
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from textwrap import dedent
from typing import Any, BinaryIO, Literal

from kaji_nb.core.decoding import decode_json, decode_text
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import counted
from kaji_nb.formats import ipynb
from kaji_nb.notebook.context.attachments import notebooks, tables
from kaji_nb.notebook.values.text import MARGIN

MAX_BYTES = 100 * 2**20
"""Of an image, a PDF or a notebook. Of other files, only the start is read."""
MAX_PAGES = 500
MAX_SUMMARY = 18_000

Kind = Literal["PDF", "workbook", "Parquet file", "notebook"]

_PAGE = re.compile(r"^\[Page (\d+)\]$", re.MULTILINE)


def _lines(text: str) -> str:
    lines = text.count("\n") + 1
    return counted(lines, "line") if lines > 1 else counted(len(text), "character")


@dataclass(frozen=True)
class Reading:
    """The start of a document, with notes on how it was read."""

    text: str
    whole: bool
    notes: Sequence[str] = ()
    extent: Callable[[str], str] = _lines
    """How much of the file a start of `text` is, in words."""
    notes_for_user: Sequence[str] = ()
    guess: str = ""
    """The encoding, if it was assumed."""


def kind_of_file(stream: BinaryIO) -> Kind | None:
    """By its bytes, not by its suffix. None for all that is text, or is nothing that we know."""
    start, kind = stream.read(4_096), None
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-"):
        kind = "PDF"
    elif start.startswith(b"PAR1") and b"\0" in start:
        kind = "Parquet file"
    elif start.startswith(b"PK\3\4"):
        with suppress(zipfile.BadZipFile):
            kind = "workbook" if tables.is_workbook(stream) else None
    elif ipynb.looks_like(head := decode_json(start).lstrip("\ufeff")) and re.search(
        '"(cell_type|nbformat)"', head
    ):
        kind = "notebook"
    stream.seek(0)
    return kind  # type: ignore[return-value]


def read_document(kind: Kind, path: str, stream: BinaryIO, characters: int, secrets: Secrets) -> Reading:
    if kind in ("PDF", "notebook") and stream.seek(0, 2) > MAX_BYTES:
        raise usage(
            f"{path} is over {MAX_BYTES >> 20} MB, the most that a {kind} may have", "Use a smaller copy."
        )
    stream.seek(0)
    try:
        if kind == "PDF":
            return _read_pdf(path, stream, characters)
        room = characters - MARGIN
        if kind == "notebook":
            text = notebooks.notebook_text(stream.read(), room, secrets)
        else:
            summary = tables.workbook_text if kind == "workbook" else tables.parquet_text
            text = summary(path, stream, min(room, MAX_SUMMARY))
    except KajiError:
        raise
    except Exception as error:  # A damaged file raises errors of every kind.
        raise usage(
            f"{path} is a damaged {kind} ({str(error)[:100]})", "Download or export it again."
        ) from None
    return Reading(text[:characters], len(text) <= characters)


def read_text(path: str, stream: BinaryIO, characters: int, encoding: str | None = None) -> Reading:
    data = stream.read(4 * characters + 4)
    whole = not stream.read(1)
    if not (decoded := decode_text(data, encoding)):
        raise usage(
            f"{path} is neither text, an image nor a PDF, nor a whole .xlsx or Parquet file",
            "If it is text, name its --encoding. Else load it in a cell, and attach the variable with -v.",
        )
    text = decoded.text if whole else decoded.text.removesuffix("\ufffd")  # The cut may halve a character.
    notes = [f"not UTF-8, so read as {decoded.encoding}"] if decoded.is_guess else []
    # Stored records are keyed by a text that does not name a guess at UTF-16.
    notes, for_user = ([], notes) if decoded.encoding.startswith("utf") else (notes, [])
    if "\ufffd" in text:
        notes.append("unreadable bytes are shown as \ufffd")
    text = re.sub(r"\r\r?\n|\r", "\n", text).lstrip("\ufeff").rstrip("\n")
    whole, guess = whole and len(text) <= characters, decoded.encoding * decoded.is_guess
    return Reading(text[:characters], whole, notes, notes_for_user=for_user, guess=guess)


def _read_pdf(path: str, stream: BinaryIO, characters: int) -> Reading:
    import pypdf

    logger = logging.getLogger("pypdf")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # It reports each flaw that it mends, which would land in the cell.
    locked = usage(f"{path} is encrypted", "Attach a copy saved without a password.")
    try:
        reader = pypdf.PdfReader(stream)
        if reader.is_encrypted and not reader.decrypt(""):
            raise locked
        return _pages(path, reader.pages, characters)
    except pypdf.errors.DependencyError:
        raise usage(locked.message, "If it opens without a password: pip install cryptography.") from None
    finally:
        logger.setLevel(level)


def _page_text(page: Any) -> str:
    """Laid out, so that columns keep their places. That mode misses text that is turned or nested."""
    plain: str = page.extract_text().strip()
    laid_out = ""
    with suppress(Exception):  # It is the more brittle of the two.
        laid_out = page.extract_text(extraction_mode="layout", layout_mode_space_vertically=False)
    laid_out = dedent("\n".join(line.rstrip() for line in laid_out.splitlines() if line.strip()))
    missed = Counter(plain) - Counter(laid_out)
    if not any(map(str.isalnum, missed)):
        return laid_out
    bare = "".join(laid_out.split())
    rest = [line for line in plain.splitlines() if "".join(line.split()) not in bare]
    return "\n".join(filter(None, [laid_out, *rest]))


def _fields(page: Any) -> Iterator[str]:
    """What is filled in on a form is no part of the page's text."""
    found: dict[tuple[str, str], None] = {}
    for annotation in page.annotations or ():
        widget = annotation.get_object()
        if widget and widget.get("/Subtype") == "/Widget":
            value = widget.get_inherited("/V")
            name = widget.get_inherited("/TU") or widget.get_inherited("/T")
            value = ", ".join(map(str, value)) if isinstance(value, list) else value
            if isinstance(value, str) and value:
                found[name, value.removeprefix("/") if widget.get_inherited("/FT") == "/Btn" else value] = (
                    None
                )
    return (f"[Field] {name}: {value}" for name, value in found)


def _pages(path: str, pages: Sequence[Any], characters: int) -> Reading:
    texts: list[str] = []
    total, size, blank = len(pages), 0, 0
    while len(texts) < min(total, MAX_PAGES) and size < characters:
        text = "\n".join(filter(None, [_page_text(page := pages[len(texts)]), *_fields(page)]))
        blank += not text
        texts.append(f"[Page {len(texts) + 1}]\n{text or '(no text)'}")
        size += len(texts[-1])
    if blank == len(texts):
        raise usage(
            f"{path} has no text, so it is probably a scan", "Attach its pages as images, or run OCR."
        )

    def extent(text: str) -> str:
        return f"{counted(len(text), 'character')}, to page {len(_PAGE.findall(text))} of {total:,}"

    notes = ["text only", *([f"{counted(blank, 'page')} without text"] if blank else [])]
    return Reading("\n".join(texts)[:characters], len(texts) == total and size <= characters, notes, extent)
