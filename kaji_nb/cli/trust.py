"""`kaji-nb trust`."""

import html
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from kaji_nb.cli.notebooks import Json, warn
from kaji_nb.cli.tape import lines_of, replace_tape
from kaji_nb.core.errors import usage
from kaji_nb.core.files import read_text, save
from kaji_nb.core.text import counted, revealed
from kaji_nb.formats import ipynb
from kaji_nb.formats.records import TURN, Record
from kaji_nb.notebook.document.file import tape_beside
from kaji_nb.replay.calls import recorded_calls
from kaji_nb.replay.tape import Tape
from kaji_nb.replay.trust import RecordSigner
from kaji_nb.transcript.blocks import code_argument
from kaji_nb.transcript.text import call_text


def sign_notebook(path: Path, yes: bool) -> bool:
    signer, is_tape = RecordSigner(), path.suffix.lower() == ".jsonl"
    notebook = {"cells": []} if is_tape else ipynb.parse(text := read_text(path))
    cells = enumerate(ipynb.cells(notebook), 1)
    in_cells = [
        (f"Cell {n}", entry, ipynb.html_of(output)) for n, cell in cells for entry, output in cell.entries()
    ]
    tape = path if is_tape else tape_beside(path)
    before = read_text(tape) if is_tape or tape.is_file() else None
    if before is not None:
        Tape.read(tape, warn)  # For its checks.
    lines = lines_of(before or "")
    in_notebook = _show_unsigned(in_cells, signer)
    on_tape = _show_unsigned([(tape.name, line, None) for line in lines], signer)
    if not (unsigned := in_notebook + on_tape):
        print(f"{path} has no record that you have not signed.")
        return True
    if sys.stdin.isatty() and not yes and not _agrees():
        print("Nothing was signed.")
        return False
    for entry, record in unsigned:
        entry |= signer.signed(record.data)
    if signer.problem:
        hint = "Set KAJI_DATA_DIR to a folder that you can write to."
        raise usage(f"No signing key can be kept: {signer.problem}", hint)
    if in_notebook:
        if read_text(path) != text:
            raise usage(f"{path} has changed meanwhile", "Run this again.")
        save(path, ipynb.dump(notebook))
    if on_tape:
        replace_tape(tape, before, lines)
    then = (
        f"If {path} is open in Jupyter, reload it." if in_notebook else "Restart a kernel that has read them."
    )
    print(f"Signed {counted(len({record.id for _, record in unsigned}), 'record')}. {then}")
    return True


def _show_unsigned(
    entries: Sequence[tuple[str, Json, str | None]], signer: RecordSigner
) -> list[tuple[Json, Record]]:
    """Each entry comes with where it is, and its card if it has one."""
    unsigned = []
    for where, entry, card in entries:
        if entry.get("format") == TURN and not signer.has_signed((record := Record.read(entry)).data):
            print(f"{where}: {revealed(' '.join(record.key.prompt.split()))[:200]}")
            print(*_calls(record, card), "", sep="\n")
            unsigned.append((entry, record))
    return unsigned


def card_shows(card: str, code: str) -> bool:
    return revealed(code).strip() in html.unescape(re.sub(r"<[^<>]*>", "", card))


def _calls(record: Record, card: str | None) -> Iterator[str]:
    """All that a replay could run. It comes from the record, never from the card."""
    calls = [call for call in recorded_calls(record.turn).values() if call.ran]
    for call in calls:
        yield call_text(call.request.tool_name, call.arguments)
        if (
            card is not None
            and (code := code_argument(call.arguments))
            and not card_shows(card, call.arguments[code[0]])
        ):
            yield "WARNING: the notebook's card does not show this code."
    if not calls:
        yield "(It runs nothing.)"


def _agrees() -> bool:
    try:
        return input("Let all of this run unasked? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
