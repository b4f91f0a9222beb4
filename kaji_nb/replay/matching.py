"""Which record answers a turn."""

from collections import Counter

from kaji_nb.formats.records import Key, Place, Record
from kaji_nb.replay.tape import Tape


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

    def claim(self, tape: Tape, key: Key, place: Place) -> Record | None:
        records = tape.records.get(key, {})
        for where in (place, *records) if place in records else records:
            record = records[where]
            # Two cells that are both in the saved file are not one cell that has moved.
            is_anothers = record in tape.spares or {where[0], place[0]} <= tape.cell_ids
            holder = self._claims.get((record.id, where), place)
            is_given_back = where == place and records.get(holder) is not record  # Its holder has asked anew.
            if (where == place or not is_anothers) and (holder == place or is_given_back):
                self._claims[record.id, where] = place
                if where != place:
                    self.reserve(record, place)
                    tape.move(record, where, place)
                return record
        return None

    def reserve(self, record: Record, place: Place) -> None:
        self._claims[record.id, place] = place

    def rewind(self) -> None:
        """Without cell ids, only this tells that the notebook is run again from its top."""
        self._counts.clear()
        self._claims = {record: place for record, place in self._claims.items() if place[0]}
