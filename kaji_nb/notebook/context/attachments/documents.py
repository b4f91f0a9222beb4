"""The start of a text file or a PDF, as text."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from kaji_nb.core.decoding import decode_text
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import counted

MAX_PAGES = 500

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


def read_text(path: str, stream: BinaryIO, characters: int) -> Reading:
    data = stream.read(4 * characters + 4)
    whole = not stream.read(1)
    if not (decoded := decode_text(data)):
        raise usage(
            f"{path} is neither text, an image nor a PDF",
            "Load it in a cell and attach the variable with -v, or save it as text, CSV or PDF.",
        )
    text = decoded.text if whole else decoded.text.removesuffix("\ufffd")  # The cut may halve a character.
    notes = [f"not UTF-8, so read as {decoded.encoding}"] if decoded.is_guess else []
    # Stored records are keyed by a text that does not name a guess at UTF-16.
    notes, for_user = ([], notes) if decoded.encoding.startswith("utf") else (notes, [])
    if "\ufffd" in text:
        notes.append("unreadable bytes are shown as \ufffd")
    text = re.sub(r"\r\r?\n|\r", "\n", text).lstrip("\ufeff").rstrip("\n")
    return Reading(text[:characters], whole and len(text) <= characters, notes, notes_for_user=for_user)


def read_pdf(path: str, stream: BinaryIO, characters: int) -> Reading:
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
    except KajiError:
        raise
    except Exception as error:  # A damaged file raises errors of every kind.
        message = f"{path} is a damaged PDF ({str(error)[:100]})"
        raise usage(message, "Download or export it again.") from None
    finally:
        logger.setLevel(level)


def _pages(path: str, pages: Sequence[Any], characters: int) -> Reading:
    texts: list[str] = []
    total, size, blank = len(pages), 0, 0
    while len(texts) < min(total, MAX_PAGES) and size < characters:
        text = pages[len(texts)].extract_text().strip()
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
