"""The start of a text file or a PDF, as text."""

import codecs
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import counted

MAX_PAGES = 500

_MARKS = {  # UTF-32 first, since its mark starts as that of UTF-16 does.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_LEGACY = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "koi8_r", "cp932", "euc_jp"]
_LEGACY += ["gb18030", "big5", "cp949"]
_CONTROLS = re.compile(r"[\x00-\x06\x0e-\x19]")
_PAGE = re.compile(r"^\[Page (\d+)\]$", re.MULTILINE)


def _lines(text: str) -> str:
    lines = text.count("\n") + 1
    return counted(lines, "line") if lines > 1 else counted(len(text), "character")


@dataclass(frozen=True)
class Reading:
    text: str
    whole: bool
    notes: Sequence[str] = ()
    extent: Callable[[str], str] = _lines
    """How much of the file a start of `text` is, in words."""


def read_text(path: str, stream: BinaryIO, characters: int) -> Reading:
    data = stream.read(4 * characters + 4)
    whole = not stream.read(1)
    encoding, notes = _encoding(data)
    text = codecs.getincrementaldecoder(encoding)("replace").decode(data, final=whole)
    strays = len(_CONTROLS.findall(text.rstrip("\0")))
    if strays > 1 + len(text) // 100 or data.startswith((b"PK\3\4", b"PAR1")):
        raise usage(
            f"{path} is neither text, an image nor a PDF",
            "Load it in a cell and attach the variable with -v, or save it as text, CSV or PDF.",
        )
    if "\ufffd" in text:
        notes.append("unreadable bytes are shown as \ufffd")
    text = re.sub(r"\r\r?\n|\r", "\n", text).lstrip("\ufeff").rstrip("\n")
    return Reading(text[:characters], whole and len(text) <= characters, notes)


def _encoding(data: bytes) -> tuple[str, list[str]]:
    """The encoding, and a note if it is a guess."""
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding, []
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) > len(data) // 4 and min(even, odd) <= len(data) // 100:
        return "utf-16-le" if odd > even else "utf-16-be", []
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data + b"\n")
    broken = text.count("\ufffd") - data.count("\ufffd".encode())
    if broken * 4 <= len(text) - len(text.encode("ascii", "ignore")) - broken or b"\0" in data:
        return "utf-8", []
    encoding = legacy_encoding(data)
    return encoding, [f"not UTF-8, so read as {encoding}"]


def legacy_encoding(data: bytes) -> str:
    """Western text has lone accents among ASCII letters. Detectors often mistake a short one."""
    runs = re.findall(rb"[\x80-\xff]+", data)
    eastern = len(re.findall(rb"[a-z][\x9c\x9d\x9f\xb3\xb9\xbf][a-z]", data)) > len(runs) // 10  # ś, ł, ą, ż
    if sum(map(len, runs)) < 1.5 * len(runs) and not re.search(rb"[\x81-\x83].[\x81-\x83]", data):
        return "cp1250" if eastern else "cp1252"
    from charset_normalizer import from_bytes

    guess = from_bytes(data.rpartition(b"\n")[0] or data, cp_isolation=[*_LEGACY, "cp1252"]).best()
    return guess.encoding if guess and "cp1252" not in guess.could_be_from_charset else "cp1252"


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
