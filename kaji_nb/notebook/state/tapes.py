"""A kernel's tape: by default the notebook's own file, backed by the cache."""

import json
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import closest, plain
from kaji_nb.formats import ipynb
from kaji_nb.formats.receipts import Receipt
from kaji_nb.formats.records import Key, Place, Record, can_replay
from kaji_nb.notebook.config.settings import Settings
from kaji_nb.notebook.document import file as saved
from kaji_nb.notebook.kernel.cell_tracker import CellTracker
from kaji_nb.replay.beside import fill_from
from kaji_nb.replay.cache import Cache
from kaji_nb.replay.tape import UNIQUE_ID, Matcher, Tape, asks
from kaji_nb.replay.trust import RecordSigner


def warn(text: str) -> None:
    print(f"kaji-nb: {plain(text)}", file=sys.stderr)


@dataclass
class Found:
    """What the tape has for one turn."""

    place: Place
    record: Record | None = None
    where: Place | None = None
    replays: bool = False
    is_anothers: bool = False
    """Another cell made it, so its code does not run unasked."""
    is_reworded: bool = False
    """It is the cell's record for another prompt, so the user is asked first."""
    remark: str = ""


class Tapes:
    """Finds, trusts and keeps the records and receipts of one kernel."""

    def __init__(self, shell: Any, settings: Settings, cells: CellTracker) -> None:
        self._settings = settings
        self._cells = cells
        self._matcher = Matcher()
        self._beginning = 0
        self._refusal: KajiError | None = None
        self._warned: set[str] = set()
        self._own = self.tape = self._open_own(saved.notebook_path(shell), saved.own_tape(shell))
        self.signer = RecordSigner()

    @property
    def mode(self) -> str:
        return saved.command.replay if saved.command else self._settings.value("replay")

    def use(self, name: str | None, trust: bool, read_only: bool = False) -> Tape:
        path = Path(name).expanduser().resolve() if name else None
        if path is None or (self._own.path and path == self._own.path.resolve()):
            self.tape = self._own
        elif read_only and path.suffix.lower() == ".jsonl":
            if not path.is_file():
                raise usage(f"There is no tape {path.name} in {path.parent}", "Check the path.")
            fill_from(path, self._own, warn)
            self.tape = self._own
        elif path != self.tape.path or self.tape.grows:
            self.tape = self._open_other(path)
        self.tape.trusted = trust or bool(saved.command and saved.command.trust)
        self._matcher.rewind()
        return self.tape

    def place(self, key: Key) -> Place:
        if self._beginning != self._cells.beginning:
            self._beginning = self._cells.beginning
            self._matcher.rewind()
        return self._matcher.place(key, self._cells.cell_id, self._cells.count)

    def wants_replay(self, live: bool) -> bool:
        if self.mode == "only" and live:
            raise usage("--live asks a model, and Kaji.replay is 'only'", "Remove one of the two.")
        wanted = self.mode == "only" or not (self.mode == "off" or live or self._cells.twice_in_a_row)
        if wanted and self._refusal and self.tape is self._own:
            raise self._refusal
        return wanted

    def find(self, key: Key, place: Place, live: bool, fits: Callable[[Record], bool]) -> Found:
        """The cell's record, and whether this run is to replay it."""
        wanted = self.wants_replay(live)
        self.tape.recover(key, place)
        found = Found(place)
        if claimed := self._matcher.claim(self.tape, key, place):  # A live turn claims the one it replaces.
            record, where = claimed
            found = Found(place, record, where, replays=wanted and can_replay(record.turn) and fits(record))
            # Its cell may have moved. It may as well be another cell, with other data, that asks the same.
            is_in_a_cell = self.tape is self._own and record not in self.tape.from_beside
            found.is_anothers = is_in_a_cell and bool(where[0] and place[0]) and where[0] != place[0]
            found.remark = self._whose(record, where[0] == place[0] and len(place[0]) >= UNIQUE_ID)
            found.is_anothers &= not self.tape.is_renumbered(place[0])
            if not found.is_anothers:
                self.adopt(found)
        if not found.replays and self.mode == "only":
            raise self.miss("This turn")
        return found

    def _whose(self, record: Record, is_same_cell: bool) -> str:
        """Where this notebook's name is unknown, it matters only if several have recorded the same prompt."""
        tape = self.tape
        rivals = {tape.notebook} if tape.notebook else {r.notebook for r in tape.records[record.key].values()}
        is_foreign = tape.grows and record.notebook and rivals != {record.notebook} and not is_same_cell
        return f"This was recorded in {plain(record.notebook)}." if is_foreign else ""

    def reworded(self, key: Key) -> Record | None:
        """The running cell's record, for a prompt that now has other words."""
        tape, cell_id = self.tape, self._cells.cell_id
        records = [record for places in tape.records.values() for record in places.values()]
        source = next((cell.source for cell in self._own.cells if cell_id and cell.id == cell_id), "")
        its_own = (tape.of_cell(cell_id) if cell_id else []) or [
            r for r in records if asks(source, r.key.prompt)
        ]
        near = closest(
            key.prompt[:500], [record.key.prompt[:500] for record in tape.from_beside | {*tape.in_order}]
        )
        candidates = its_own or [record for record in records if record.key.prompt[:500] == near]
        fitting = (r for r in candidates if r.key != key and replace(r.key, prompt=key.prompt) == key)
        return max((r for r in fitting if can_replay(r.turn)), key=lambda record: record.time, default=None)

    def adopt(self, found: Found) -> None:
        """File a record under the cell that has found it."""
        if found.record and found.where and found.where != found.place:
            self._matcher.reserve(found.record, found.place)
            self.tape.move(found.record, found.where, found.place)

    def turn_down(self, found: Found) -> None:
        if found.record and found.where:
            self._matcher.release(found.record, found.where)

    def find_receipt(self, key: Key, place: Place) -> Receipt | None:
        return None if self.mode == "off" else self.tape.receipt(key, place, self._cells.seen)

    def keep_receipt(self, receipt: Receipt) -> None:
        try:
            self.settle_cache()
            self.tape.add_receipt(receipt)
        except OSError as error:
            self._not_written(error)

    @property
    def is_strict(self) -> bool:
        """Whether a replay that differs fails its cell."""
        return self.mode == "only" or saved.command is not None

    def unsigned(self) -> list[Record]:
        records = (record for places in self.tape.records.values() for record in places.values())
        return [r for r in dict.fromkeys(records) if r not in self.tape.spares and not self.trusts(r)]

    def sign_all(self, records: Collection[Record]) -> None:
        for places in list(self.tape.records.values()):
            for place, record in list(places.items()):
                if record in records:
                    self.keep(record, place)

    def miss(self, what: str) -> KajiError:
        where = f"in {self.tape.path.name}" if self.tape.path else "here, as no tape is known"
        cure = (
            "Run it once with replay set to 'auto', and save"
            if self.tape.path
            else "Name one with %kaji_tape"
        )
        return KajiError(
            "REPLAY_MISSED", f"{what} has no record {where}, and replay is 'only'", hint=f"{cure}."
        )

    def warn_if_headless(self, live: bool) -> None:
        """Call this before a model is asked."""
        if (
            not (live or self.tape.path or self.tape.from_beside)
            and self.mode == "auto"
            and self._cells.is_headless
        ):
            self._warn_once(
                "This run has no tape, so it calls the model. To replay saved answers, use `kaji-nb run`, "
                "or put `%kaji_tape NOTEBOOK.ipynb` in a cell. KAJI_REPLAY=off silences this."
            )

    def trusts(self, record: Record) -> bool:
        return self.tape.trusted or self.signer.has_signed(record.data)

    def keep(self, record: Record, place: Place) -> None:
        """Sign a turn that the user has seen run, and put it on the tape."""
        record.data = self.signer.signed(record.data)
        if self.signer.problem:
            self._warn_once(f"No signing key can be kept, so replay will ask again: {self.signer.problem}")
        self.remember(record, place, is_new=True)

    def remember(self, record: Record, place: Place, *, is_new: bool = False) -> None:
        self._matcher.reserve(record, place)
        try:
            self.settle_cache()
            self.tape.add(record, place, is_new=is_new)
        except OSError as error:
            self._not_written(error)

    def map_journal(self, call: str) -> Path | None:
        """Where in the cache a call of `kaji_nb.map` writes its answers as they arrive."""
        try:
            self.settle_cache()
            return self.tape.cache.journal(call) if self.tape.cache else None
        except OSError as error:
            self._not_written(error)
            return None

    def keep_map(self, entry: dict[str, Any], call: str) -> None:
        """In the cache, it replaces the call's journal and an earlier entry with the same `id`."""
        earlier = next((each for each in reversed(self.tape.maps) if each.get("id") == entry["id"]), None)
        if self.tape.grows:  # The file has it, line by line.
            return
        if entry != earlier:
            self.tape.maps.append(entry)
        try:
            self.settle_cache()
            if (cache := self.tape.cache) and (entry == earlier or cache.put(entry["id"], entry)):
                cache.drop(call)
        except OSError as error:
            self._not_written(error)

    def _not_written(self, error: OSError) -> None:
        cause = error.strerror or error
        if self.tape.path and self.tape.grows:
            warn(
                f"{self.tape.path.name} cannot be written: {cause}. "
                "The turn is kept in this session and in the cell's output, and %kaji_save can store it."
            )
        else:
            self._warn_once(
                f"The cache of records cannot be written: {cause}. Save the notebook to keep them."
            )

    def settle_cache(self) -> None:
        """The setting may have changed since the extension was loaded."""
        if self._own.cache and not self._settings.value("replay_cache"):
            self._own.cache.clear()
            self._own.cache = None

    def _open_own(self, path: Path | None, beside: Path | None) -> Tape:
        tape, written, reading = Tape(path), 0.0, path
        try:
            if path and path.exists() and path.stat().st_size:  # Some editors begin with an empty file.
                written, tape = path.stat().st_mtime, Tape.read(path, warn)
            if reading := beside:
                fill_from(reading, tape, warn)
                written = max(written, reading.stat().st_mtime) if tape.from_beside else written
            if not path and (live := saved.colab_notebook()):
                tape.read_cells(ipynb.cells(ipynb.parse(json.dumps(live))), warn)
        except KajiError as error:  # Loading the extension must work, and a model must not be asked unawares.
            hint = f"{error.hint} To ask the model regardless, add --live."
            self._refusal = KajiError(
                error.code, f"{reading.name if reading else 'Colab'}: {error.message}", hint=hint
            )
        if path and not saved.command and self._settings.value("replay_cache"):
            tape.back_with(Cache(path), written)
        tape.trusted = bool(saved.command and saved.command.trust)
        return tape

    def _open_other(self, path: Path) -> Tape:
        own, is_notebook = self._own, path.suffix.lower() == ".ipynb"
        cure = f"If you mean this notebook, name it: {own.path and own.path.name}."
        if is_notebook and own.path and not path.exists():
            raise usage(f"There is no notebook {path.name} in {path.parent}", cure)
        tape = Tape.read(path, warn, own)
        if is_notebook and saved.tape_beside(path).is_file():
            fill_from(saved.tape_beside(path), tape, warn)
        if tape.grows and self.mode == "auto":
            try:
                tape.copy_from(own)
            except OSError as error:
                warn(f"{path.name} cannot be written: {error.strerror or error}.")
        elif is_notebook and self._cells.cell_id in tape.cell_ids & own.cell_ids:
            self._warn_once(
                f"This is a copy of {path.name}, and only the turns saved there will replay. {cure}"
            )
        for record, place in self.tape.unwritten if self.tape.path == path else ():
            with suppress(OSError):
                tape.add(record, place)
        return tape

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            warn(text)
