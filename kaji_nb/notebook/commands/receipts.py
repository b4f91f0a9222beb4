"""A command that changes state notes what it acted on, and Run All repeats just that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kaji_nb.core.keys import redact
from kaji_nb.core.text import counted, plain
from kaji_nb.events.turn import Turn
from kaji_nb.formats.receipts import ActedOn, Receipt
from kaji_nb.formats.records import Key, origin
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState, Step


@dataclass
class CommandRun:
    """One run of such a command."""

    step: Step
    turns: list[ActedOn]
    """What it has acted on, in its earlier runs too."""
    is_repeat: bool
    """It acts on `turns` and on nothing else."""
    lines: list[str] = field(default_factory=list)
    summary: str = ""
    holds_results: bool = False

    def choose(self, turns: Sequence[Turn]) -> list[Turn]:
        """Of `turns`, all on a first run, and in a repeat those that it acted on then."""
        if not self.is_repeat:
            self.turns = [ActedOn(id=origin(turn)) for turn in turns]
            return list(turns)
        wanted = {each.id for each in self.turns}
        chosen = [turn for turn in turns if origin(turn) in wanted]
        if gone := len(wanted - set(map(origin, chosen))):
            self.lines.append(
                f"Skipped {counted(gone, 'turn')} that this cell acted on before: no longer there."
            )
        if others := len(turns) - len(chosen):
            self.lines.append(
                f"Left out {counted(others, 'turn')} that this cell did not act on before. "
                "To act on all, run it once more right away."
            )
        return chosen


@contextmanager
def recorded(kernel: KernelState, session: SessionState, command: str) -> Iterator[CommandRun]:
    """Shows the run's lines, with its receipt in the output's metadata."""
    place = kernel.tapes.place(key := Key(session.log.id, command))
    receipt = kernel.tapes.find_receipt(key, place)
    with kernel.step(session, command) as (step, _):
        turns = [each.model_copy() for each in receipt.turns] if receipt else []
        run = CommandRun(step, turns, is_repeat=bool(receipt) and not kernel.cells.twice_in_a_row)
        if receipt:
            run.summary, run.holds_results = receipt.summary, receipt.holds_results
        try:
            yield run
        finally:  # An interrupt must not lose what was done before it.
            if run.lines or run.turns:
                new = Receipt(session=key.session, command=command, place=place, turns=run.turns)
                new.summary, new.holds_results = run.summary, run.holds_results
                kernel.tapes.keep_receipt(new)
                text = plain(redact("\n".join([*run.lines, *kernel.cells_gone()])))
                kernel.shell.display_pub.publish({"text/plain": text}, {"kaji": new.to_json()})
