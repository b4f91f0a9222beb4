"""`kaji-nb run`."""

from pathlib import Path

from kaji_nb.cli.driver import Driver
from kaji_nb.cli.notebooks import Destination, Json, keeping_work, read_notebook, warn
from kaji_nb.cli.tape import drop_replaced, lines_on, records_on, tapes_of
from kaji_nb.core.text import counted
from kaji_nb.formats import ipynb
from kaji_nb.formats.records import MAP, TURN
from kaji_nb.notebook.document.file import Command


def run_notebook(file: Path, replay: str, trust: bool, output: Path | None) -> None:
    destination = Destination(file, output)
    notebook, path = read_notebook(file), file.resolve()
    tapes = tapes_of(notebook, path)
    known = _answers(notebook)

    def taped() -> set[str]:
        return {record.id for tape in tapes for record in records_on(tape, notebook, path)}

    def unstored() -> set[str]:
        """The answers that were paid for in this run, and that no tape has taken."""
        new = set() if replay == "only" else _answers(notebook) - known
        return new and new - taped()

    def save_so_far() -> str:
        # A failed run never replaces the records that it came from.
        is_wanted = output and (replay != "only" or not destination.is_source)
        is_due = driver.ran and (is_wanted or unstored())
        return destination.save_unfinished(notebook, may_replace=True) if is_due else ""

    replaced = {tape: lines_on(tape) for tape in tapes if replay == "off"}
    driver = Driver(notebook, path, Command(str(path), replay, trust))
    with keeping_work(save_so_far, lambda: driver.where(driver.running) if driver.running else ""):
        with driver:
            driver.run_all()
        if output:
            destination.save(notebook)
        elif (new := len(unstored())) and replay == "auto":
            warn(f"No -o was given, so the run is kept in {destination.save_aside(notebook, 'new')}.")
        elif new:
            warn(f"No -o was given, so {counted(new, 'new record')} went unsaved.")
    for tape, lines in replaced.items():
        drop_replaced(tape, notebook, path, lines)
    destination.report(f"{file} ran to its end.")


def _answers(notebook: Json) -> set[str]:
    """A name for each record. A map's changes with its answers."""
    entries = (entry for cell in ipynb.cells(notebook) for entry, _ in cell.entries())
    kept = (entry for entry in entries if entry["format"] in (TURN, MAP))
    return {str(entry.get("turn") or sorted(entry.items())) for entry in kept}
