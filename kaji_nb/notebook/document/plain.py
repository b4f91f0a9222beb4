"""A whole notebook without kaji-nb: each turn is kept, and our commands and imports go."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import MASK
from kaji_nb.events.extensions import EffectsObserved
from kaji_nb.formats import ipynb
from kaji_nb.formats.receipts import Receipt
from kaji_nb.formats.records import PICTURE_PLACE, RECEIPT, TURN, Record, format_of, origin
from kaji_nb.notebook.document.kept_cells import Json, kept_cells, quotation
from kaji_nb.notebook.document.statements import Command, Names, Prompt, drop_unused, parts_of


@dataclass
class PlainNotebook:
    cells: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Each names its cell by its number in the original."""
    turns: list["KeptTurn"] = field(default_factory=list)


@dataclass(eq=False)
class _Piece:
    """Cells of the result, and the number of the cell that they come from."""

    number: int
    cells: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def has_code(self) -> bool:
        return any(cell["cell_type"] == "code" and cell["source"].strip() for cell in self.cells)


@dataclass(eq=False)
class KeptTurn(_Piece):
    record: Record | None = None
    card: str = ""
    """The HTML that stood for it in the notebook."""


def plain_notebook(cells: list[Json], taped: Iterable[Record] = ()) -> PlainNotebook:
    """`cells` have ids, and each text as one string. `taped` has the records of cells that lost theirs."""
    names = Names(cell["source"] for cell in cells if cell["cell_type"] == "code")
    keeper = _Keeper(list(taped), names)
    for number, cell in enumerate(cells, 1):
        keeper.add(number, cell)
    code = [cell for piece in keeper.pieces for cell in piece.cells if cell["cell_type"] == "code"]
    result = PlainNotebook(turns=[piece for piece in keeper.pieces if isinstance(piece, KeptTurn)])
    is_needed = any(names.used_in(cell["source"]) for cell in code)
    emptied = set(map(id, drop_unused(code, names, is_needed)))
    taken, firsts = {cell["id"] for cell in cells}, set()
    for piece in keeper.pieces:
        sources = (cell["source"] for cell in piece.cells if cell["cell_type"] == "code")
        if used := sorted({name for source in sources for name in names.used_in(source)} - {"map"}):
            piece.warnings.append(f"It still needs kaji-nb, for {', '.join(used)}.")
        result.warnings += (f"Cell {piece.number}: {warning}" for warning in piece.warnings)
        for cell in (cell for cell in piece.cells if id(cell) not in emptied):
            first = cells[piece.number - 1]["id"]
            free = (f"{first[:56]}-{n}" for n in range(2, len(taken) + 3))
            new = next(name for name in free if name not in taken) if first in firsts else first
            result.cells.append({**cell, "id": new})
            taken.add(new)
            firsts.add(first)
    return result


class _Keeper:
    """Walks down the notebook as Run All does."""

    def __init__(self, taped: list[Record], names: Names) -> None:
        self.pieces: list[_Piece] = []
        self._taped, self._names = taped, names
        self._standing: dict[str, list[KeptTurn | None]] = {}
        """Each session's turns. None stands for those that it has loaded or forked."""

    def add(self, number: int, cell: Json) -> None:
        parts = parts_of(cell["source"], self._names) if cell["cell_type"] == "code" else None
        if parts is None:
            self.pieces.append(_Piece(number, [dict(cell)]))
            return
        self.pieces.append(remarks := _Piece(number))
        prompts = [part for part in parts if isinstance(part, Prompt)]
        [stored] = ipynb.cells({"cells": [cell]})
        shown_in = {entry.get("turn"): ipynb.html_of(output) for entry, output in stored.entries()}
        cards = [(record, shown_in[record.id]) for record in stored.records(remarks.warnings.append)]
        has_code = any(isinstance(part, str) for part in parts)
        prints = any(isinstance(part, Command) and part.prints for part in parts)
        outputs = [o for o in cell["outputs"] if not (_is_of_a_card(o) or (prints and _is_printed(o)))]
        receipts = [receipt for entry, _ in stored.entries() if (receipt := _undo_receipt(entry))]
        for position, part in enumerate(parts):
            if isinstance(part, Command):
                self._obey(number, part, receipts)
            elif isinstance(part, Prompt):
                beside = [] if has_code else list(filter(_is_chart, outputs))
                self._keep(number, cell, part, self._card_of(part, cards, len(prompts)), beside)
            else:
                is_last = not any(isinstance(later, Prompt) for later in parts[position:])
                end = len(outputs) if is_last else next(_turns_in(outputs), len(outputs))
                shown, outputs = outputs[:end], outputs[end:]
                count = None if prints else cell["execution_count"]
                self.pieces.append(
                    _Piece(number, [{**cell, "source": part, "outputs": shown, "execution_count": count}])
                )
            if isinstance(part, Prompt) and has_code:
                outputs = outputs[next(_turns_in(outputs), -1) + 1 :]

    def _card_of(
        self, prompt: Prompt, cards: list[tuple[Record, str]], prompts: int
    ) -> tuple[Record, str] | None:
        """By its prompt. The one turn in a cell also owns a record whose prompt has been edited since."""
        for card in cards:
            if card[0].key.prompt == prompt.text or (prompts == len(cards) == 1):
                cards.remove(card)
                return card
        session = prompt.options.get("session")
        for record in self._taped:
            if record.key.prompt == prompt.text and session in (None, record.key.session):
                self._taped.remove(record)
                return record, ""
        return None

    def _keep(
        self, number: int, cell: Json, prompt: Prompt, card: tuple[Record, str] | None, beside: list[Json]
    ) -> None:
        if prompt.options.get("dry_run"):
            return
        record, html = card or (None, "")
        self.pieces.append(turn := KeptTurn(number, [quotation(prompt.text)], [], record, html))
        self._standing.setdefault(prompt.options.get("session") or "default", []).append(turn)
        try:
            if not record:
                turn.warnings.append("Its turn has no record, so only the prompt is kept. Run it, and save.")
                return
            kept = kept_cells(record.turn, prompt.options.get("into"), beside)
        except KajiError as error:
            turn.record = None
            turn.warnings.append(f"Only the prompt is kept. {error}")
            return
        turn.cells, turn.warnings = kept.cells, kept.warnings
        if prompt.text and prompt.text != record.key.prompt and MASK[:-1] not in record.key.prompt:
            turn.warnings.append("Its prompt has been edited since it ran. The turn that did run is kept.")
        if record.data.get("edited"):
            turn.warnings.append("A call was edited after the answer was given, so the answer may not fit.")
        count = cell["execution_count"] or 0
        for each in turn.cells:
            each["metadata"] = {
                name: cell["metadata"][name] for name in ("tags",) if name in cell["metadata"]
            }
            if each["cell_type"] == "code":
                each["execution_count"] = count

    def _obey(self, number: int, command: Command, receipts: list[Receipt]) -> None:
        standing = self._standing.setdefault(command.session or "default", [])
        if command.name == "kaji":
            self.pieces.append(_Piece(number, [], ["A turn within a loop or another block is left out."]))
        elif command.name == "kaji_reset":
            standing.clear()
        elif command.name in ("kaji_load", "kaji_fix"):
            standing.append(None)
        elif command.name == "kaji_undo":
            wanted = {each.id for each in receipts.pop(0).turns} if receipts else None
            named = [t for t in standing if t and t.record and origin(t.record.turn) in (wanted or ())]
            # Without a receipt, it takes the last turn, as on its first run.
            for turn in reversed(standing[-1:] if wanted is None else named):
                standing.remove(turn)
                if turn:
                    self._take_back(number, turn)

    def _take_back(self, number: int, turn: KeptTurn) -> None:
        at = self.pieces.index(turn)
        between = [piece.number for piece in self.pieces[at + 1 :] if piece.has_code and turn.has_code]
        self.pieces[at] = gone = _Piece(turn.number)
        events = turn.record.turn.events if turn.record else []
        if any(isinstance(e, EffectsObserved) and e.not_kept for e in events) or (events and turn.warnings):
            gone.warnings.append(
                f"Cell {number} undoes its turn, so it is left out. Not all of it can be undone."
            )
        for later in dict.fromkeys(between):
            text = f"It ran between the turn in cell {turn.number} and its undo, and that turn is left out."
            self.pieces.append(_Piece(later, [], [text]))


def _undo_receipt(entry: Json) -> Receipt | None:
    receipt = Receipt.read(entry) if entry["format"] == RECEIPT else None
    return receipt if receipt and receipt.command == "%kaji_undo" else None


def _format(output: Json) -> str | None:
    metadata = output.get("metadata")
    return format_of(metadata.get("kaji")) if isinstance(metadata, dict) else None


def _turns_in(outputs: list[Json]) -> Iterator[int]:
    return (position for position, output in enumerate(outputs) if _format(output) == TURN)


def _is_of_a_card(output: Json) -> bool:
    """A plot stands below its card, as an output of its own."""
    return PICTURE_PLACE in output.get("metadata", ())


def _is_printed(output: Json) -> bool:
    """What a command may have shown. The cell's own value and its plots are not."""
    is_plot = any(kind.startswith("image/") for kind in output.get("data", ()))
    is_shown = output.get("output_type") in ("stream", "display_data")
    return is_shown and not is_plot and _format(output) in (None, RECEIPT)


def _is_chart(output: Json) -> bool:
    return not _format(output) and any(kind != "text/plain" for kind in output.get("data", ()))
