"""The tape beside a notebook, whose records stand in for the outputs that the notebook has lost."""

import re
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path

from kaji_nb.formats.ipynb import Cell
from kaji_nb.formats.receipts import Receipt
from kaji_nb.formats.records import Key, Record
from kaji_nb.formats.source import Warn
from kaji_nb.replay.tape import Tape, asks

_PROMPT = re.compile(r"^[ \t]*%%?kaji(?!\S)|\bask\(", re.MULTILINE)


def fill_from(path: Path, own: Tape, warn: Warn) -> None:
    """Tools that strip or convert a notebook give its cells new ids, so prompts and order tell the cell."""
    beside = Tape.read(path, warn, own)
    own.map_files.append(path)
    cells = [cell for cell in own.cells if cell.kind == "code"]
    homes = _homes(beside.in_order, cells)
    unplaced = Counter[Key]()
    for record, home in homes.items():
        if home is not None and cells[home].id:
            place = cells[home].id, _count(record)
        else:
            place = "", unplaced[record.key]
            unplaced[record.key] += 1
        if own.records[record.key].setdefault(place, record) is record:
            own.from_beside.add(record)
    for key, receipts in beside.receipts.items():
        _place_receipts(list(receipts.values()), cells, own, key)


def _homes(records: list[Record], cells: list[Cell]) -> dict[Record, int | None]:
    """For each record, the position of its cell. One whose prompt was reworded is between its neighbours."""
    homes: dict[Record, int | None] = {}
    taken: set[tuple[Key, int, int]] = set()
    for record in records:
        key, count = record.key, _count(record)
        asking = [
            n for n, cell in enumerate(cells) if key.prompt in cell.source and asks(cell.source, key.prompt)
        ]
        homes[record] = home = next((n for n in asking if (key, count, n) not in taken), None)
        taken.add((key, count, -1 if home is None else home))
    for position, record in enumerate(records):
        if homes[record] is None:
            before, after = ([homes[r] for r in part] for part in (records[:position], records[position:]))
            start = max((home + 1 for home in before if home is not None), default=0)
            end = next((home for home in after if home is not None), len(cells))
            free = [
                n
                for n in range(start, end)
                if _PROMPT.search(cells[n].source) and not any(cells[n].entries())
            ]
            likeness = {
                n: SequenceMatcher(None, record.key.prompt[:500], cells[n].source[:500]).ratio() for n in free
            }
            homes[record] = max(free, key=likeness.__getitem__, default=None)
    return homes


def _count(record: Record) -> int:
    """How often its cell had asked the same before."""
    cell_id, count = record.place
    return count if cell_id else 0


def _place_receipts(receipts: list[Receipt], cells: list[Cell], own: Tape, key: Key) -> None:
    command = re.escape(key.prompt.split()[0])
    session = (
        rf"(?=.*[ =\"']{re.escape(key.session)}\b)"
        if key.session != "default"
        else r"(?!.* (?:-s|--session)\b)"
    )
    pattern = re.compile(rf"^[ \t]*{command}\b{session}", re.MULTILINE)
    places = [(cell.id, n) for cell in cells for n, _ in enumerate(pattern.finditer(cell.source))]
    if len(places) == len(receipts):  # Else each command acts as on its first run.
        for place, receipt in zip(places, receipts, strict=True):
            own.receipts[key].setdefault(place, receipt.model_copy(update={"place": place}))
