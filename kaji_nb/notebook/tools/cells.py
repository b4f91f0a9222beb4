"""`read_cells`: the notebook's cells with their outputs, as a model reads them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import plain
from kaji_nb.events.turn import Turn
from kaji_nb.formats import ipynb
from kaji_nb.formats.cell_requests import joined
from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.context.outline import Outline
from kaji_nb.notebook.document.base import Cell, Document, Json
from kaji_nb.notebook.document.bridge import open_document
from kaji_nb.notebook.tools.bundles import readable, sendable
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.values.namespace import find_secrets
from kaji_nb.notebook.values.text import excerpt, inert
from kaji_nb.runtime.history import IMAGES_PER_RESULT
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError, ToolTraits, tool
from kaji_nb.transcript.kept_code import kept_code
from kaji_nb.transcript.outputs import IN_ITS_CELL

MAX_CELLS = 40
"""Of more than these, a call gives only the outline."""

HOLDS_A_TURN = re.compile(r"^[ \t]*%%?kaji|\bkaji_nb\.ask\(", re.MULTILINE)
_EMBEDDED = re.compile(r"(data:[\w/+.-]{1,50});base64,[A-Za-z0-9+/=]+")


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    # Run All clears the outputs that it read, so a replay keeps the recorded result.
    @ToolTraits(thread="main", replay="answer", undo="complete").declare
    @tool(risk="read")
    def read_cells(context: ToolContext, cells: list[str]) -> Verbatim:
        """Read cells of the user's notebook: their sources, outputs and pictures. It needs no approval.

        Args:
            cells: Ids from the outline, or ranges such as `a1b2..c3d4`. With none, the whole notebook.
        """
        with told_to_model():
            document = toolbox.writer.document if toolbox.writer else open_document(toolbox.shell)
            if toolbox.writer:
                document.refresh()
            reader = _Reader(toolbox, document, context)
            return Verbatim(inert(reader.read(_chosen(document, cells), profile.result_characters)))

    return [read_cells]


@contextmanager
def told_to_model() -> Iterator[None]:
    try:
        yield
    except KajiError as error:
        raise ToolError(str(error)) from None


def _chosen(document: Document, names: Sequence[str]) -> Sequence[Cell]:
    chosen: list[Cell] = []
    for name in names:
        ends = sorted(document.cells.index(document.find(end)) for end in name.split("..", 1))
        chosen += document.cells[ends[0] : ends[-1] + 1]
    return list(dict.fromkeys(chosen)) or document.cells


class _Reader:
    def __init__(self, toolbox: Toolbox, document: Document, context: ToolContext) -> None:
        self._document, self._context, self._writer = document, context, toolbox.writer
        self._outline = Outline(toolbox.shell, document, toolbox.ran_cells, toolbox.withheld_cells())
        self._secrets, self._stays_here = find_secrets(toolbox.shell), toolbox.stays_here
        self._pictures = IMAGES_PER_RESULT

    def read(self, cells: Sequence[Cell], room: int) -> str:
        parts = [f"The cells are {self._document.note}."] if self._document.note else []
        if len(cells) > MAX_CELLS:
            parts.append(f"That is over {MAX_CELLS} cells, so here is their outline. Read fewer at a time.")
            return "\n".join([*parts, self._outline.lines(cells, room - 300, self._secrets)])
        for cell in cells:  # A password that one spells out may be printed by another.
            self._secrets.mask(cell.source[:room], code=cell.cell_type == "code")
        texts: dict[str, str] = {}
        for cell in sorted(cells, key=lambda cell: len(cell.source)):  # Short ones leave room.
            texts[cell.id] = self._text(cell, room // (len(cells) - len(texts)) - 100)
            room -= len(texts[cell.id])
        return "\n\n".join([*parts, *(texts[cell.id] for cell in cells)]) or "The notebook has no cells."

    def _text(self, cell: Cell, room: int) -> str:
        if cell.id in self._outline.withheld:
            return f"Cell {self._outline.name(cell)} ran while the user shared no values, so it is not shown."
        whole, is_code = self._document.get(cell.id), cell.cell_type == "code"
        saved = ipynb.cells({"cells": [whole]})[0]
        turns = [record.turn for record in saved.records(lambda warning: None)]
        if any(map(self._stays_here, turns)):
            return f"Cell {self._outline.name(cell)} holds a turn that stays on the user's machine."
        source = whole["source"] if is_code else _EMBEDDED.sub(r"\1", whole["source"])
        limit = room * 3 // 4 if is_code else room
        if writer := self._writer:
            writer.seen[cell.id] = whole["source"]
            is_whole = source == whole["source"] and len(source) <= limit
            (writer.seen_in_part.discard if is_whole else writer.seen_in_part.add)(cell.id)
        shown = excerpt(source, limit, self._secrets, code=is_code)
        text = f"Cell {self._outline.name(cell)} [{self._outline.state(cell)}]:\n{shown}"
        # A card may show results that the user kept from the model.
        has_card = HOLDS_A_TURN.search(source) or any(saved.entries())
        outputs = _turns_text(turns) if has_card else self._outputs(whole.get("outputs", []))
        return f"{text}\nOutput:\n{excerpt(outputs, room - len(shown), self._secrets)}" if outputs else text

    def _outputs(self, outputs: list[Json]) -> str:
        text, shown = outputs_text(outputs, self._context, self._pictures)
        self._pictures -= shown
        return text


def outputs_text(outputs: list[Json], context: ToolContext, most_pictures: int) -> tuple[str, int]:
    """Their text, and how many of their pictures went to the model."""
    lines, shown = [], 0
    for output in outputs:
        data = {kind: joined(value) for kind, value in output.get("data", {}).items()}
        failure = "\n".join(map(str, output.get("traceback") or ())) or output.get("evalue", "")
        lines.append(joined(output.get("text", "")) or plain(str(failure)) or readable(data))
        if picture := {kind: data[kind] for kind in ("image/png", "image/jpeg") if kind in data}:
            try:
                if shown >= most_pictures:
                    raise ToolError("No more pictures fit. Read this cell alone to see it.")
                context.display({**sendable(picture), IN_ITS_CELL: ""})
                shown += 1
            except KajiError as error:
                lines.append(f"[{error.message}]")
    return "\n".join(line.rstrip("\n") for line in lines if line), shown


def _turns_text(turns: Sequence[Turn]) -> str:
    parts = []
    for turn in turns:
        code = "\n\n".join(each.code for each in kept_code(turn))
        parts += [f"The code that kaji ran:\n{code}"] * bool(code) + [f"Its answer:\n{turn.text}"]
    return "\n".join(parts)
