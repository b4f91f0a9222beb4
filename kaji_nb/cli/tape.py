"""`kaji-nb tape`, and what the other commands need of a notebook's tapes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kaji_nb.cli.notebooks import Json, read_notebook, warn
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.files import check_writable, read_text, save
from kaji_nb.core.text import counted
from kaji_nb.formats import ipynb, jsonl
from kaji_nb.formats.receipts import Receipt
from kaji_nb.formats.records import MAP, TURN, Place, Record
from kaji_nb.notebook.document.file import tape_beside
from kaji_nb.notebook.document.statements import Command, Names, Prompt, parts_of
from kaji_nb.replay.beside import fill_from
from kaji_nb.replay.tape import Tape


def write_tape(file: Path) -> None:
    notebook, target = read_notebook(file), tape_beside(file)
    check_writable(target)
    before, tape = _text_of(target), Tape(file)
    tape.read_cells(ipynb.cells(notebook), warn)
    if before is not None:  # A notebook that was stripped must not cost the tape its records.
        fill_from(target, tape, warn)
    entries = _entries_by_cell(tape)
    lines: list[Json] = []
    position = 0
    for number, (cell, parts) in enumerate(zip(tape.cells, _parts(notebook), strict=True), 1):
        position += cell.id in entries
        # Stripping changes the cells' ids, and must not change the tape.
        lines += [entry | {"place": [str(position), count]} for count, entry in entries.get(cell.id, ())]
        asked = {part.text for part in parts if isinstance(part, Prompt) and not part.options.get("dry_run")}
        if asked and not any(not asked.isdisjoint(["", r.key.prompt]) for r in tape.of_cell(cell.id)):
            warn(f"Cell {number}: Its prompt has no record. Run it, and save.")
    lines += [
        entry | {"place": ["", count]} for count, entry in entries.get("", ()) if _is_asked(entry, tape)
    ]
    maps = {entry.get("id"): entry for entry in tape.maps}
    lines += [
        line for line in lines_of(before or "") if line.get("format") == MAP and line.get("id") not in maps
    ]
    lines += maps.values()
    if not lines:
        raise usage(f"{file.name} holds no record", "Run its turns, and save it with its outputs.")
    replace_tape(target, before, lines, file.stat().st_mode & 0o666 | 0o600)
    print(f"Wrote {counted(sum(line['format'] == TURN for line in lines), 'record')} to {target}.")


def _entries_by_cell(tape: Tape) -> dict[str, list[tuple[int, Json]]]:
    """Records and receipts, each with how often its cell had asked the same before."""
    entries: dict[str, list[tuple[int, Json]]] = {}
    groups: list[Mapping[Place, Record | Receipt]] = [*tape.records.values(), *tape.receipts.values()]
    for places in groups:
        for (cell_id, count), each in places.items():
            entries.setdefault(cell_id, []).append((count, each.to_json()))
    return entries


def _is_asked(entry: Json, tape: Tape) -> bool:
    """Of a record whose cell cannot be told. Code may put its prompt together."""
    calls_ask = any(re.search(r"\bask\(", cell.source) for cell in tape.cells if cell.kind == "code")
    return calls_ask or any(Record.read(entry).key.prompt in cell.source for cell in tape.cells)


def tapes_of(notebook: Json, path: Path) -> list[Path]:
    """The `.jsonl` files that `%kaji_tape` names, and the one beside the notebook."""
    commands = (part for parts in _parts(notebook) for part in parts if isinstance(part, Command))
    names = (name for command in commands if command.name == "kaji_tape" for name in command.words)
    named = [path.parent / Path(name).expanduser() for name in names if name.lower().endswith(".jsonl")]
    return list(dict.fromkeys([*named, tape_beside(path)]))


def records_on(tape: Path, notebook: Json, path: Path) -> list[Record]:
    """Those that this notebook may use."""
    return _as_used_by(tape, notebook, path).in_order


def lines_on(tape: Path) -> list[Json]:
    """A damaged tape has none, and the kernel says why."""
    with suppress(KajiError):
        return lines_of(_text_of(tape) or "")
    return []


def lines_of(text: str) -> list[Json]:
    return [entry for _, entry in jsonl.entries(re.split("\r\n?|\n", text), lambda warning: None)]


def drop_replaced(tape: Path, notebook: Json, path: Path, old: list[Json]) -> None:
    """After the whole notebook was recorded anew. Other notebooks that share the tape keep their records."""
    before = _text_of(tape) if old else None
    lines, used = lines_of(before or ""), _as_used_by(tape, notebook, path)
    added = [line for line in lines[len(old) :] if line.get("notebook") == used.notebook]
    if lines[: len(old)] != old or not added:
        return
    keys = {Record.read(line).key for line in added if line["format"] == TURN}

    def is_replaced(line: Json) -> bool:
        if "notebook" in line or line.get("format") != TURN:
            return bool(line.get("notebook") == used.notebook)
        record = Record.read(line)  # An older one does not name its notebook.
        return record.key in keys and record.place[0] in ("", *used.cell_ids)

    replace_tape(tape, before, [*(line for line in old if not is_replaced(line)), *lines[len(old) :]])


def replace_tape(tape: Path, before: str | None, lines: list[Json], mode: int = 0o666) -> None:
    if _text_of(tape) != before:
        raise usage(f"{tape} has changed meanwhile, and is left as it is", "Run this again.")
    save(tape, "".join(map(jsonl.as_line, lines)), mode)


def _as_used_by(tape: Path, notebook: Json, path: Path) -> Tape:
    own = Tape(path)
    own.cell_ids = {cell["id"] for cell in notebook["cells"]}
    with suppress(KajiError):
        return Tape.read(tape, lambda warning: None, own)
    return Tape()


def _text_of(tape: Path) -> str | None:
    return read_text(tape) if tape.is_file() else None


def _parts(notebook: Json) -> list[list[str | Prompt | Command]]:
    sources = [cell["source"] if cell["cell_type"] == "code" else "" for cell in notebook["cells"]]
    names = Names(sources)
    return [parts_of(source, names) or [] for source in sources]
