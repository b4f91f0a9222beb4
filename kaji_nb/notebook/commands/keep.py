"""`%kaji_keep`: finished turns become plain cells."""

import re

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import redact
from kaji_nb.core.text import counted, plain
from kaji_nb.events.turn import Turn
from kaji_nb.formats import ipynb
from kaji_nb.notebook.commands.reports import turn_number
from kaji_nb.notebook.config.lines import parse_turn, prompt_cell
from kaji_nb.notebook.document.base import Cell, Document
from kaji_nb.notebook.document.bridge import open_document
from kaji_nb.notebook.document.keeping import is_only_a_prompt, keep
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState
from kaji_nb.notebook.state.standing import as_it_stands
from kaji_nb.notebook.state.tapes import warn

_EXPORT = "Save the notebook, and run `kaji-nb export NOTEBOOK.ipynb -o PLAIN.ipynb`."


def keep_turns(
    kernel: KernelState, number: str = "", session: str | None = None, every: bool = False
) -> None:
    if number and (every or not number.removeprefix("-").isdecimal()):
        raise usage("%kaji_keep takes one turn's number, or --all", "%kaji_history shows the numbers.")
    state, document = kernel.session(session), open_document(kernel.shell, to_write=True)
    if not document.is_live:
        if every:
            raise usage("This front end does not let kaji-nb replace cells", _EXPORT)
        turn, cell_id = _numbered(kernel, state, number)
        into = _parsed(kernel.cells.last_sources.get(cell_id, ""))[0]
        print(plain("\n".join(keep(kernel.shell, document, {}, turn, into, trusted=False))))
        state.step_of(turn.id).is_copied = True
        return
    if "\n" in kernel.cells.source.strip():
        raise usage(
            "%kaji_keep removes its own cell, as Run All must not repeat it", "Give it a cell to itself."
        )

    cells = [cell for cell in document.cells if cell.cell_type == "code" and is_only_a_prompt(cell.source)]
    if every and any(re.search(r"(?m)^%kaji_undo\b", cell.source) for cell in document.cells):
        raise usage("The notebook undoes a turn", f"Delete that turn and its %kaji_undo first. Or: {_EXPORT}")
    if number or (state.lineage.turns and not every):
        cell_id = _numbered(kernel, state, number)[1]
        cells = [cell for cell in cells if cell.id == cell_id]
    elif not every:  # In a kernel that has asked nothing, the prompt above is meant.
        above = document.cells[: document.cells.index(document.find(document.running))]
        cells = [cell for cell in cells if cell in above][-1:]
    if not cells:
        raise usage("There is no cell with only that prompt", "%kaji_history --code gives a turn's code.")
    if problems := [problem for cell in cells if (problem := _keep_cell(kernel, document, cell))]:
        raise usage(f"Kept {counted(len(cells) - len(problems), 'turn')}. {' '.join(problems)}")
    document.replace(document.running, kernel.cells.source, [])


def _numbered(kernel: KernelState, state: SessionState, number: str) -> tuple[Turn, str]:
    """The turn, and the id of its cell."""
    if not state.lineage.turns:
        raise usage("There is no turn to keep")
    log = as_it_stands(state, kernel.cells)
    turn = log.turns[turn_number(log, int(number)) - 1] if number else state.lineage.turns[-1]
    if all(turn.id != each.id for each in state.lineage.turns):
        raise usage(f"Turn {number} was undone")
    return turn, state.step_of(turn.id).cell_id


def _parsed(source: str) -> tuple[str | None, str]:
    """The `--into` and the prompt of a cell. `%kaji_fix` words its prompt itself."""
    line = re.fullmatch("%kaji (.*)", source.strip())
    options, prompt = parse_turn(*(prompt_cell(source) or (line[1] if line else "", "")))
    return options.get("into"), prompt


def _keep_cell(kernel: KernelState, document: Document, cell: Cell) -> str:
    """Gives why it cannot be kept, if so."""
    whole, name = document.get(cell.id), f"The prompt in cell {document.cells.index(cell) + 1}"
    into, prompt = _parsed(whole["source"])
    if not (record := next(ipynb.cells({"cells": [whole]})[0].records(warn), None)):
        return f"{name} has no finished card: run it first."
    if prompt and redact(prompt) != record.key.prompt:
        return f"{name} has changed since its answer: run it first."
    if any(step.undone_ids for step in kernel.steps if step.cell_id == cell.id):
        return f"{name} was undone: delete it."
    keep(kernel.shell, document, whole, record.turn, into, bool(whole["metadata"].get("trusted")))
    return ""
