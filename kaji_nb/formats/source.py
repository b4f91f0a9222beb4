"""One file as lines of text, however it was compressed and encoded."""

import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import IO

from kaji_nb.core.decoding import UNDECODED, stream_json
from kaji_nb.formats import limits

Warn = Callable[[str], None]

HEAD = 65_536
_CHECK_EVERY = 2**18
_ZSTD = b"\x28\xb5\x2f\xfd"
_COMPRESSED = re.compile(re.escape(_ZSTD) + rb"|[\x50-\x5f]\x2a\x4d\x18")  # Or a skippable frame.


def ignore(_: object) -> None:
    pass


@dataclass(eq=False)
class Source:
    """A file, a member of a ZIP or a pipe's content, which can be read more than once."""

    name: str
    open: Callable[[], IO[bytes]]

    def head(self) -> str:
        """Enough of the text to tell the format by."""
        start = b""
        with closing(self._bytes(ignore)) as chunks:
            while len(start) < HEAD and (chunk := next(chunks, None)):
                start += chunk
        return stream_json(iter([start[:HEAD]])).read().replace(UNDECODED, "\ufffd")

    @cached_property
    def size(self) -> int:
        """Counting is quick, so what is too large is refused before any of it is parsed."""
        size = lines = 0
        for chunk in self._bytes(ignore):
            size, lines = size + len(chunk), lines + max(chunk.count(b"\n"), chunk.count(b"\r"))
            check_size(size)
            if lines > limits.MAX_LINES:
                raise limits.over_limit(f"{limits.MAX_LINES:,} lines")
        return size

    def lines(self, warn: Warn = ignore, advance: Callable[[int], object] = ignore) -> Iterator[str]:
        """Each line ends in a line feed, unless it is the last and has none."""
        check_size(self.size)

        def chunks() -> Iterator[bytes]:
            for chunk in self._bytes(warn):
                advance(len(chunk))
                yield chunk

        warned, unchecked, text = False, 0, stream_json(chunks())
        for number, line in enumerate(iter(partial(text.readline, limits.MAX_LINE + 1), ""), 1):
            if (unchecked := unchecked + len(line)) > _CHECK_EVERY:
                if len(line) > limits.MAX_LINE:
                    raise limits.over_limit(f"{limits.MAX_LINE >> 20} MB in a line, at line {number:,}")
                unchecked = 0
                limits.check_memory()
            if UNDECODED in line:
                line = line.replace(UNDECODED, "\ufffd")
                if not warned and line.endswith("\n"):  # Else it is torn, which its reader reports.
                    warn(f"Line {number:,} is not UTF-8. Stray bytes show as \ufffd. Save it as UTF-8.")
                    warned = True
            yield line

    def _bytes(self, warn: Warn) -> Generator[bytes]:
        with self.open() as file:
            start = file.read(4)
            # Small reads, because the rest of a read is copied at the end of each frame.
            chunks = chain([start + file.read(16_384)], iter(partial(file.read, 16_384), b""))
            yield from _decompressed(chunks, warn) if _COMPRESSED.match(start) else chunks


def check_size(size: int) -> None:
    if size > limits.MAX_BYTES:
        raise limits.over_limit(f"{limits.MAX_BYTES >> 20:,} MB of text")


def _decompressed(chunks: Iterator[bytes], warn: Warn) -> Iterator[bytes]:
    """Frame by frame, since `zstd.open` takes a damaged frame for the end of the file."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    frame, lines = None, 0
    for data in chunks:
        while data or (frame and not frame.needs_input):
            frame = frame or zstd.ZstdDecompressor()
            try:
                text = frame.decompress(data, 2**20)
            except zstd.ZstdError:
                if _holds_frame(chain([data[1:]], chunks)):  # So it is no tail that a crash left.
                    raise limits.damaged(f"The compressed data is damaged at line {lines + 1:,}") from None
                break
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
            if text:
                lines += text.count(b"\n")
                yield text
    if frame:
        warn(f"The last compressed frame is torn at line {lines + 1:,}. What is whole was loaded.")


def _holds_frame(chunks: Iterable[bytes]) -> bool:
    window = b""
    return any(_ZSTD in (window := window[-3:] + chunk) for chunk in chunks)
