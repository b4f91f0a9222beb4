"""Where records come from, which one answers a turn, and where new ones go."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.files import read_text, reading
from kaji_nb.events.models import Event
from kaji_nb.events.turn import Turn
from kaji_nb.formats import ipynb, jsonl
from kaji_nb.formats.receipts import Receipt
from kaji_nb.formats.records import MAP, RECEIPT, TURN, Key, Place, Record, can_replay, format_of
from kaji_nb.formats.source import Warn
from kaji_nb.replay.cache import Cache

UNIQUE_ID = 8
"""Tools that strip outputs number the cells, so a shorter id is in many notebooks."""


class Tape:
    """With no path, it holds only what this kernel has recorded."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.trusted = False
        self.records: defaultdict[Key, dict[Place, Record]] = defaultdict(dict)
        self.receipts: defaultdict[Key, dict[Place, Receipt]] = defaultdict(dict)
        self.maps: list[dict[str, Any]] = []
        """The entries of `kaji_nb.map`, oldest first."""
        self.map_files: list[Path] = []
        """`.jsonl` files that hold more of them, too many to keep in memory."""
        self.cells: list[ipynb.Cell] = []
        self.cell_ids: set[str] = set()
        self.spares: set[Record] = set()
        """Cached records that only the very cell that made them may claim."""
        self.in_order: list[Record] = []
        """The records of a `.jsonl` file, as it has them."""
        self.from_beside: set[Record] = set()
        """A notebook's records from a tape that is only read. Prompts and order tell their cells."""
        self.notebook = ""
        """For a `.jsonl` file: the path, from there, of the notebook that uses it."""
        self.cache: Cache | None = None
        self.grows = False
        """New records are appended to the file."""
        self.unwritten: list[tuple[Record, Place]] = []
        """Those that could not be."""

    @classmethod
    def read(cls, path: Path, warn: Warn, own: "Tape | None" = None) -> Self:
        """`own` is the notebook's. Of a tape that several share, it does not get the others' records."""
        tape = cls(path)
        if path.suffix.lower() == ".ipynb":
            tape.read_cells(ipynb.cells(ipynb.parse(read_text(path))), warn)
        elif path.suffix.lower() == ".jsonl":
            tape.grows = True
            if own is not None and own.path:
                tape.cell_ids, tape.notebook = own.cell_ids, _path_from(path, own.path)
            tape.map_files = [path]
            if path.is_file():
                with reading(path) as file:
                    tape._read_lines(jsonl.TapeText(file).lines(), warn)
        else:
            hint = "Name an .ipynb to replay from, or a .jsonl to record to as well."
            raise usage(f"{path.name} cannot be a tape", hint)
        return tape

    def __len__(self) -> int:
        return sum(map(len, self.records.values())) - len(self.spares)

    def back_with(self, cache: Cache, saved: float) -> None:
        """Fill gaps from `cache`, and copy to it what it lacks. `saved` is when the file was last written."""
        self.cache = cache
        uncached = {(key, place): r for key, places in self.records.items() for place, r in places.items()}
        in_file = Counter(key for key, _ in uncached)
        uncached_maps = {entry.get("id"): entry for entry in self.maps}
        bare = [cell.source for cell in self.cells if cell.kind == "code" and not any(cell.entries())]
        older_maps: list[dict[str, Any]] = []
        for time, entry in cache.entries():
            with suppress(KajiError, LookupError, TypeError, ValueError):
                if (kind := format_of(entry)) is None:
                    continue
                if kind == RECEIPT:
                    self._note_receipt(entry, replaces=time > saved)
                    continue
                if kind == MAP:
                    (self.maps if time > saved else older_maps).append(entry)
                    if time > saved:
                        uncached_maps.pop(entry.get("id"), None)
                    continue
                record = Record.read(entry)
                place = record.place
                own = uncached.get((record.key, place))
                # Tools that strip outputs also renumber cells, so the prompt must do in place of the id.
                is_spare = place[0] not in self.cell_ids and not any(asks(s, record.key.prompt) for s in bare)
                is_rival = own.data != record.data if own else is_spare and place[1] < in_file[record.key]
                if own in self.from_beside and own.id == record.id:  # The user may have signed it since.
                    is_rival = False
                if is_rival and time <= saved:
                    continue
                uncached.pop((record.key, place), None)
                self.records[record.key][place] = record
                if is_spare:
                    self.spares.add(record)
        self.maps[:0] = older_maps
        with suppress(OSError):
            for (_, place), record in uncached.items():
                self._cache(record, place)
            for receipt in (each for places in self.receipts.values() for each in places.values()):
                cache.put((receipt.key, receipt.place), receipt.to_json())
            for entry in uncached_maps.values():
                cache.put(entry.get("id"), entry)

    def add(self, record: Record, place: Place, *, is_new: bool = True) -> None:
        """The record is kept in memory even if this raises OSError."""
        old, self.records[record.key][place] = self.records[record.key].get(place), record
        self.spares.discard(old)
        if old is record and not is_new:
            return
        if self.path and self.grows and is_new:
            # It is filed over the record that it replaces, unless that one's cell is still there.
            if old and old.place != record.place and not (place[0] and old.place[0] in self.cell_ids):
                record.filed_at = old.place
            try:
                self._append(record.to_json())
            except OSError:
                self.unwritten.append((record, place))
                raise
        self._cache(record, place)

    def add_receipt(self, receipt: Receipt) -> None:
        places = self.receipts[receipt.key]
        if places.get(receipt.place) != receipt:
            places[receipt.place] = receipt
            if self.path and self.grows:
                self._append(receipt.to_json())
            if self.cache:
                self.cache.put((receipt.key, receipt.place), receipt.to_json())

    def copy_from(self, own: "Tape") -> None:
        """What a notebook has already paid for. All of it is kept in memory, even if this raises OSError."""
        lacking = [
            (record, place)
            for key, places in own.records.items()
            for place, record in list(places.items())[len(self.records.get(key, ())) :]
            if record not in own.spares and place not in self.records.get(key, ())
        ]
        for record, place in lacking:
            self.records[record.key][place] = record
        for record, place in lacking if self.grows else ():
            self._append(record.to_json(place))
        for key, receipts in own.receipts.items():
            for receipt in () if self.receipts.get(key) else receipts.values():
                self.add_receipt(receipt)
        self.maps[:0] = own.maps
        self.map_files += own.map_files

    def receipt(self, key: Key, place: Place, ran: Container[str]) -> Receipt | None:
        """A cell's own. With no cell id, commands take theirs in order, but none of a cell that `ran`."""
        places = self.receipts.get(key, {})
        in_order = [] if place[0] else [each for (id, _), each in places.items() if id and id not in ran]
        return places.get(place) or next(iter(in_order[place[1] :]), None)

    def is_renumbered(self, cell_id: str) -> bool:
        """Whether a tool such as nbstripout has given this cell, and all others, its position for an id."""
        return cell_id in self.cell_ids and all(cell.id == str(n) for n, cell in enumerate(self.cells))

    def of_cell(self, cell_id: str) -> list[Record]:
        return [r for places in self.records.values() for place, r in places.items() if place[0] == cell_id]

    def later_digests(self, record: Record) -> set[tuple[str, str]]:
        """Each file that this record or a later one changed, with its digest as that left it."""
        records = (r for places in self.records.values() for r in places.values() if r.time >= record.time)
        return {change for later in records for change in later.file_digests}

    def recover(self, key: Key, place: Place) -> None:
        """Look for a cell's record among those that were cached under other names of its notebook."""
        if self.cache and len(place[0]) >= UNIQUE_ID and place not in self.records.get(key, {}):
            with suppress(KajiError, OSError):
                if format_of(entry := self.cache.from_any_notebook((key, place))) == TURN:
                    self.add(Record.read(entry), place)

    def _note_receipt(self, entry: dict[str, Any], replaces: bool) -> None:
        if (receipt := Receipt.read(entry)) and (replaces or receipt.place not in self.receipts[receipt.key]):
            self.receipts[receipt.key][receipt.place] = receipt

    def move(self, record: Record, old: Place, new: Place) -> None:
        """Its cell has a new id, or none. Under the old one, a cached copy could outlive its replacement."""
        self.records[record.key][new] = record
        with suppress(OSError):
            self._cache(record, new)
            if self.cache and new[0]:
                self.cache.drop((record.key, old))

    def _cache(self, record: Record, place: Place) -> None:
        if self.cache:
            self.cache.put((record.key, place), record.to_json(place))

    def _append(self, entry: dict[str, Any]) -> None:
        assert self.path
        jsonl.append(self.path, entry | ({"notebook": self.notebook} if self.notebook else {}))

    def _is_anothers(self, notebook: object, place: Place) -> bool:
        """A notebook that is gone was perhaps renamed, and one with the same cell was copied."""
        if not (self.path and self.notebook and notebook) or notebook == self.notebook:
            return False
        is_same_cell = len(place[0]) >= UNIQUE_ID and place[0] in self.cell_ids
        return not is_same_cell and os.path.isfile(self.path.parent / str(notebook))  # noqa: PTH113

    def read_cells(self, cells: list[ipynb.Cell], warn: Warn) -> None:
        self.cells = cells
        self.cell_ids = {cell.id for cell in self.cells} - {""}
        counts = Counter[tuple[Key, str]]()
        for cell in self.cells:
            for entry, _ in cell.entries():
                if entry["format"] == MAP:
                    self.maps.append(entry)
                elif entry["format"] == RECEIPT and (receipt := Receipt.read(entry)):
                    receipt.place = cell.id, counts[receipt.key, cell.id]
                    self.receipts[receipt.key][receipt.place] = receipt
                    counts[receipt.key, cell.id] += 1
            for record in cell.records(warn):
                self.records[record.key][cell.id, counts[record.key, cell.id]] = record
                counts[record.key, cell.id] += 1

    def _read_lines(self, lines: Iterable[str], warn: Warn) -> None:
        """The entries of `map` stay in the file, where each call looks up its own."""
        turns: dict[str, Turn] = {}
        records = []
        for item in jsonl.contents(lines, warn):
            if isinstance(item, Record):
                records += [] if self._is_anothers(item.notebook, item.place) else [item]
            elif isinstance(item, dict) and item["format"] == RECEIPT:
                if (receipt := Receipt.read(item)) and not self._is_anothers(
                    item.get("notebook"), receipt.place
                ):
                    self._note_receipt(item, replaces=True)
            elif isinstance(item, Event) and item.turn_id:
                turns.setdefault(item.turn_id, Turn(item.turn_id, item.session_id)).events.append(item)
        records[:0] = (Record.of(turn) for turn in turns.values() if can_replay(turn))
        named = {record.key for record in records if self.notebook and record.notebook == self.notebook}
        for record in records:
            if record.key not in named or record.notebook in ("", self.notebook):
                self.records[record.key][record.place] = record
        self.in_order = [r for r in records if self.records[r.key].get(r.place) is r]


def _path_from(tape: Path, notebook: Path) -> str:
    try:
        return Path(os.path.relpath(notebook.resolve(), tape.resolve().parent)).as_posix()
    except ValueError:  # It is on another drive.
        return notebook.name


def asks(source: str, prompt: str) -> bool:
    """Whether `prompt` is the whole prompt of a magic or an `ask` in this cell."""
    before, found, after = source.rpartition(prompt)
    if re.search(r"""\bask\(\s*["']+$""", before):
        return after.startswith(("'", '"'))
    magic = re.search(r"%kaji(?:[ \t]+-.*)?\s+$", before)
    return bool(found and magic and not (after if "%%kaji" in before else after.partition("\n")[0]).strip())


class Matcher:
    """A cell finds its own record by its id. Failing that, equal turns take their records in order."""

    def __init__(self) -> None:
        self._counts = Counter[Key]()
        self._run = 0
        self._counts_in_run = Counter[Key]()
        self._claims: dict[tuple[str, Place], Place] = {}
        """A record, by its id and its place on the tape, and who has it."""

    def place(self, key: Key, cell_id: str, run: int) -> Place:
        """Count one more occurrence. `run` tells one execution of a cell from the next."""
        if run != self._run:
            self._run, self._counts_in_run = run, Counter()
        self._counts_in_run[key] += 1
        self._counts[key] += not cell_id
        return cell_id, (self._counts_in_run[key] if cell_id else self._counts[key]) - 1

    def claim(self, tape: Tape, key: Key, place: Place) -> tuple[Record, Place] | None:
        """With its place on the tape."""
        records = tape.records.get(key, {})
        for where in (place, *records) if place in records else records:
            record = records[where]
            # Two cells that are both in the saved file are not one cell that has moved.
            is_anothers = record in tape.spares or {where[0], place[0]} <= tape.cell_ids
            holder = self._claims.get((record.id, where), place)
            is_given_back = where == place and records.get(holder) is not record  # Its holder has asked anew.
            if (where == place or not is_anothers) and (holder == place or is_given_back):
                self._claims[record.id, where] = place
                return record, where
        return None

    def release(self, record: Record, where: Place) -> None:
        """It was offered to another cell, which turned it down."""
        self._claims[record.id, where] = where

    def reserve(self, record: Record, place: Place) -> None:
        self._claims[record.id, place] = place

    def rewind(self) -> None:
        """Without cell ids, only this tells that the notebook is run again from its top."""
        self._counts.clear()
        self._claims = {record: place for record, place in self._claims.items() if place[0]}
