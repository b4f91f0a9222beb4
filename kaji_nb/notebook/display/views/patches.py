"""The card as keyed parts of HTML, and the differences between one drawing and the next."""

from typing import Any

from kaji_nb.transcript.blocks import Block, Prose, Retry
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import block_html, prose_html
from kaji_nb.transcript.markdown import StreamedMarkdown


class Parts:
    """Renders only the blocks that have changed."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._markdown: dict[Block, StreamedMarkdown] = {}
        self._drawn: dict[Block, dict[str, str]] = {}

    def of(self, block: Block, now: float) -> dict[str, str]:
        if block in self._transcript.changed or isinstance(block, Retry):
            self._transcript.changed.discard(block)
            if isinstance(block, Prose) and not block.is_typed:
                pieces = enumerate(self._pieces(block))
                self._drawn[block] = {f"{block.key}.{n}": prose_html(html) for n, html in pieces}
            else:
                self._drawn[block] = {block.key: block_html(block, now)}
        return self._drawn[block]

    def _pieces(self, prose: Prose) -> list[str]:
        # A finished message may differ from what streamed.
        if prose not in self._markdown or not prose.text.startswith(self._markdown[prose].text):
            self._markdown[prose] = StreamedMarkdown()
        return self._markdown[prose].update(prose.text)


class Patches:
    """Writes the `Patch` messages of `widgets/card.js`."""

    def __init__(self) -> None:
        self._sent: dict[str, str] | None = None
        self._serial = 0

    def start_over(self) -> None:
        self._sent = None

    def to(self, parts: dict[str, str]) -> dict[str, Any] | None:
        whole, sent = self._sent is None, self._sent or {}
        patch: dict[str, Any] = {
            "parts": [
                [key, *_splice(sent.get(key, ""), html)]
                for key, html in parts.items()
                if sent.get(key) != html
            ]
        }
        if kept := _splice_order(list(sent), list(parts)):
            patch["order"] = kept
        if not (whole or patch["parts"] or "order" in patch):
            return None
        self._sent = parts
        self._serial += 1
        return {**patch, "serial": self._serial, "whole": whole}


def _splice(old: str, new: str) -> tuple[int, str]:
    """How much of `old` stays, in JavaScript's UTF-16 units, and what follows."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return len(new[:low].encode("utf-16-le")) // 2, new[low:]


def _splice_order(old: list[str], new: list[str]) -> tuple[int, list[str]] | None:
    if old == new:
        return None
    keep = next(
        (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    return keep, new[keep:]
