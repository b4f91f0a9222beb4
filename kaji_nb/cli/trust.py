"""`kaji-nb trust`."""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.files import read_text, save
from kaji_nb.core.text import counted, revealed
from kaji_nb.formats import ipynb
from kaji_nb.formats.records import TURN, Record
from kaji_nb.replay.calls import recorded_calls
from kaji_nb.replay.trust import RecordSigner
from kaji_nb.transcript.blocks import code_argument
from kaji_nb.transcript.text import call_text


def sign_notebook(path: Path, yes: bool) -> bool:
    signer = RecordSigner()
    if path.suffix.lower() == ".jsonl":
        hint = "Replay it in Jupyter and approve its calls, which signs them, or add --trust to %kaji_tape."
        raise usage(f"{path.name} is a tape, and this command signs notebooks", hint)
    notebook = ipynb.parse(text := read_text(path))
    unsigned: list[dict[str, Any]] = []
    for number, cell in enumerate(ipynb.cells(notebook), 1):
        for entry, output in cell.entries():
            if entry["format"] == TURN and not signer.has_signed(entry):
                record = Record.read(entry)
                print(f"Cell {number}: {revealed(' '.join(record.key.prompt.split()))[:200]}")
                print(*_calls(record, ipynb.html_of(output)), "", sep="\n")
                unsigned.append(entry)
    if not unsigned:
        print(f"{path} has no record that you have not signed.")
        return True
    if sys.stdin.isatty() and not yes and not _agrees():
        print("Nothing was signed.")
        return False
    for entry in unsigned:
        signer.sign(entry)
    if signer.problem:
        hint = "Set KAJI_DATA_DIR to a folder that you can write to."
        raise usage(f"No signing key can be kept: {signer.problem}", hint)
    if read_text(path) != text:
        raise usage(f"{path} has changed meanwhile", "Run this again.")
    save(path, ipynb.dump(notebook))
    print(f"Signed {counted(len(unsigned), 'record')}. If {path} is open in Jupyter, reload it.")
    return True


def _calls(record: Record, card: str) -> Iterator[str]:
    """All that a replay could run. It comes from the record, never from the card."""
    calls = [call for call in recorded_calls(record.turn).values() if call.ran]
    shown = html.unescape(re.sub(r"<[^<>]*>", "", card))
    for call in calls:
        yield call_text(call.request.tool_name, call.arguments)
        if (code := code_argument(call.arguments)) and revealed(call.arguments[code[0]]) not in shown:
            yield "WARNING: the notebook's card does not show this code."
    if not calls:
        yield "(It runs nothing.)"


def _agrees() -> bool:
    try:
        return input("Let all of this run unasked? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
