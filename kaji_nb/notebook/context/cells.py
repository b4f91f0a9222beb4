"""The cells that the user ran or wrote, newest first when not all fit."""

import re
from collections.abc import Sequence
from itertools import groupby

from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import counted
from kaji_nb.notebook.context.activity import Cell
from kaji_nb.notebook.values.text import excerpt, fitting

MAX_CELL = 3_000
MIN_CELL = 600

EMBEDDED = re.compile(r"(data:[\w/+.-]{1,50});base64,[A-Za-z0-9+/=]+")


def code_cells(cells: Sequence[Cell], total: int, room: int, secrets: Secrets) -> tuple[str, int]:
    """The section, and how many of the `total` new cells it has."""
    runs = [list(run) for _, run in groupby(reversed(cells), key=lambda cell: cell.source)]
    room -= 90
    sizes = [len(run[0].source) + len(run[0].output) + len(run[0].error) + 60 for run in runs]
    each = fair_share(sizes, room)

    # The last cell is the likeliest subject of the prompt.
    shares = [max(each, min(MAX_CELL, room // 2)), *[each] * len(runs)]
    kept = fitting((_cell(run[0], len(run), shares[n], secrets) for n, run in enumerate(runs)), room)
    shown = sum(map(len, runs[: len(kept)]))
    note = f" ({counted(total - shown, 'earlier one')} left out)" if shown < total else ""
    return ("\n".join([f"Cells that the user ran{note}:", *reversed(kept)]) if kept else ""), shown


def markdown_cells(sources: Sequence[str], room: int, secrets: Secrets) -> tuple[str, Sequence[str]]:
    """The section, and the sources that it has."""
    room -= 70
    bare = [EMBEDDED.sub(r"\1", source) for source in reversed(sources)]
    each = fair_share([len(text) + 2 for text in bare], room) - 2
    texts = (excerpt(text, each, secrets) for text in bare)
    kept = fitting(texts, room, gap=2) if room > 100 else []
    rest = len(sources) - len(kept)
    note = f" ({counted(rest, 'earlier one')} left out)" if rest else ""
    return (f"Markdown cells{note}:\n" + "\n\n".join(reversed(kept)) if kept else ""), sources[rest:]


def fair_share(sizes: list[int], room: int, least: int = MIN_CELL) -> int:
    """The most that one may take, so that short ones stay whole and long ones share the rest."""
    left = room
    for n, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - n)):
            return min(max(share, least), MAX_CELL, room)
        left -= size
    return min(MAX_CELL, room)


def _cell(cell: Cell, times: int, room: int, secrets: Secrets) -> str:
    title = f"In [{cell.count or ' '}]{f', run {times} times in a row' if times > 1 else ''}:"
    parts = {title: cell.source, "Output:": cell.output, "Error:": cell.error}
    parts = {label: text for label, text in parts.items() if text.strip()}
    room -= sum(len(label) + 2 for label in parts)
    for n, label in enumerate(sorted(parts, key=lambda label: len(parts[label]))):  # Short ones leave room.
        missing = cell.missing if label == "Output:" else 0
        share = max(room // (len(parts) - n), 0)
        parts[label] = excerpt(
            parts[label], share, secrets.about(cell.source), missing=missing, code=label == title
        )
        room -= len(parts[label])
    return "\n".join(f"{label}\n{text}" for label, text in parts.items())
