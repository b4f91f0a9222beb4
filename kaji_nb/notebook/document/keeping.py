"""Putting a turn's plain cells in the place of its prompt: from here, or later by the card's button."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.events.extensions import CallReplayed
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Record
from kaji_nb.notebook.config.lines import prompt_cell
from kaji_nb.notebook.document.base import Document, Json, new_cell, new_id
from kaji_nb.notebook.document.bridge import open_document
from kaji_nb.notebook.document.kept_cells import kept_cells
from kaji_nb.notebook.kernel.pump import cell_request

PLAN, VERSION = "kaji_keep", 1
SHORT = 300
"""In a saved notebook, a pointer to a text takes about as many characters."""

Path = list[str | int]


def is_only_a_prompt(source: str) -> bool:
    """Any other code in the cell would be lost with it."""
    return bool(prompt_cell(source) or re.fullmatch(r"%kaji(_fix)?( .*)?", source.strip()))


def keep(
    shell: Any, document: Document, cell: Json, turn: Turn, into: str | None, trusted: bool
) -> list[str]:
    """Gives what the user must be told."""
    outputs = (output for output in cell.get("outputs", ()) if "data" in output)
    beside = [
        each for each in outputs if not any(name.startswith("kaji") for name in each.get("metadata", ()))
    ]
    kept = kept_cells(turn, into, beside)
    if document.is_live:
        trust = {"code": {"trusted": trusted}}
        cells = [
            {**each, "id": new_id(), "metadata": trust.get(each["cell_type"], {})} for each in kept.cells
        ]
        if kept.warnings:  # The cell that asked for this is about to go, so they could be shown nowhere else.
            cells.append(new_cell("markdown", "\n\n".join(f"**To check:** {each}" for each in kept.warnings)))
        document.replace(cell["id"], cell["source"], cells)
        return []
    texts = (
        each["source"] if "outputs" in each else re.sub("(?m)^", "# ", each["source"]) for each in kept.cells
    )
    shell.set_next_input("\n\n".join(texts))
    how = "This front end lets kaji-nb add only one cell, so that has it all, and has not run."
    return [f"{how} Delete the prompt's cell, or Run All will do the work twice.", *kept.warnings]


def keep_running_cell(shell: Any, turn: Turn, into: str | None, warn: Callable[[str], None]) -> None:
    document = open_document(shell, to_write=True)
    cell = document.get(document.running) if document.is_live else {}
    if cell and cell["source"].strip() != cell_request(shell.kernel).source.strip():
        raise usage("You have typed in this cell since it began, so it is not replaced")
    for warning in keep(shell, document, cell, turn, into, trusted=True):
        warn(warning)


def plan(source: str, turn: Turn, record: Record, into: str | None) -> Json:
    """The metadata from which `widgets/lab/src/keep.ts` keeps a turn with no kernel.

    It points to the record's texts and the cell's outputs, so that the file holds each once.
    """
    differs = any(isinstance(event, CallReplayed) and event.recorded is not None for event in turn.events)
    shown = Record.of(turn) if differs else record
    beside = ({"output_type": "display_data", "data": {}, "beside": n} for n in count())
    kept = kept_cells(shown.turn, into, beside)
    texts = sorted(_texts(record.data, []), key=lambda each: str(each[1]))  # Saving reorders keys.
    places = {data: place for place, data in sorted(shown.pictures.items())}

    def pieces(text: str) -> list[Any]:
        if text in places:
            return [{"picture": places[text]}]
        if len(text) <= SHORT:
            return [text]
        for known, at in texts:
            if (start := known.find(text)) >= 0:
                return [{"at": at, "from": start, "to": start + len(text)}]
        return [*pieces(text[: len(text) // 2]), *pieces(text[len(text) // 2 :])]

    def packed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(packed, value))
        if isinstance(value, dict):
            return {name: packed(each) for name, each in value.items()}
        parts = pieces(value) if isinstance(value, str) else []
        return {"$": parts} if any(isinstance(part, dict) for part in parts) else value

    whole = {"version": VERSION, "source": source.strip(), "cells": kept.cells, "warnings": kept.warnings}
    return {PLAN: packed(whole)}


def _texts(value: Any, at: Path) -> Iterator[tuple[str, Path]]:
    if isinstance(value, str) and str(at[-1]).endswith(":json"):
        value = json.loads(value)
    if isinstance(value, str) and len(value) > SHORT:
        yield value, at
    elif isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(each, [*at, step])
