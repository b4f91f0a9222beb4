"""`kaji-nb export`."""

from pathlib import Path

from kaji_nb.cli.check import check
from kaji_nb.cli.notebooks import Destination, Json, keeping_work, read_notebook, warn
from kaji_nb.cli.tape import records_on, tapes_of
from kaji_nb.cli.trust import card_shows
from kaji_nb.core.errors import usage
from kaji_nb.core.text import counted
from kaji_nb.notebook.document.plain import KeptTurn, PlainNotebook, plain_notebook
from kaji_nb.replay.trust import RecordSigner
from kaji_nb.transcript.blocks import look_of
from kaji_nb.transcript.kept_code import kept_code


def export_notebook(file: Path, output: Path, check_it: bool) -> None:
    destination = Destination(file, output)
    notebook, path = read_notebook(file), file.resolve()
    if destination.is_source:
        raise usage(f"{file} would lose its turns, which an export cannot bring back", "Name another file.")
    kept = keep_turns(notebook, path)
    destination.save(notebook)
    destination.report(f"Wrote {output}, with {counted(len(kept.turns), 'turn')} kept as plain cells.")
    if not check_it:
        return
    refuse_unseen_code(kept, f"Read it in {output}, and then run that with `kaji-nb run`.")
    compared = {cell["id"] for cell in notebook["cells"] if cell.get("execution_count") is not None}
    with keeping_work(lambda: f"{output} is not checked."):
        failure = check(notebook, path.with_name(output.name), compared, path).failure
    if failure:
        raise failure
    destination.report("It runs from top to bottom in a fresh kernel, with the same outputs.")


def keep_turns(notebook: Json, path: Path) -> PlainNotebook:
    """Make `notebook` plain, and warn of what that loses."""
    taped = [record for tape in tapes_of(notebook, path) for record in records_on(tape, notebook, path)]
    kept = plain_notebook(notebook["cells"], taped)
    notebook["cells"] = kept.cells
    for warning in kept.warnings:
        warn(warning)
    return kept


def refuse_unseen_code(kept: PlainNotebook, hint: str) -> None:
    """Whoever asks to run a notebook has agreed to what it shows, and to what they have signed."""
    signer = RecordSigner()
    for turn in kept.turns:
        if turn.record and not signer.has_signed(turn.record.data) and not _shows_its_code(turn):
            message = f"Nothing was run: cell {turn.number} has unsigned code that its card does not show"
            raise usage(message, hint)


def _shows_its_code(turn: KeptTurn) -> bool:
    assert turn.record
    calls = (kept.call for kept in kept_code(turn.record.turn) if not kept.is_comment)
    codes = (call.arguments.get(look_of(call.request.tool_name).cell, "") for call in calls)
    return all(card_shows(turn.card, str(code)) for code in codes)
