"""One turn, from its prompt to its result: replayed if it has a record, and otherwise put to the model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.events.extensions import Compacted
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Record
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.document.keeping import is_only_a_prompt, keep_running_cell, plan
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.reruns import Replaced, after_turn
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.state.tapes import warn
from kaji_nb.notebook.turn.dry_run import preview_request
from kaji_nb.notebook.turn.live import Live
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.prompt_context import PromptContext
from kaji_nb.notebook.turn.record_lookup import look_up
from kaji_nb.notebook.turn.replayed import Replayed
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.notebook.values.namespace import find_secrets
from kaji_nb.replay.runtime import remark
from kaji_nb.transcript.fold import Transcript


def run_turn(kernel: KernelState, options: TurnOptions) -> Turn:
    session = kernel.session(options.session)
    if options.dry_run:  # Before the tape or a variable is touched.
        return preview_request(_resolve(kernel, options))

    ForegroundRunner.refuse_if_busy()
    if options.keep and not is_only_a_prompt(kernel.cells.source):
        raise usage("--keep replaces the whole cell", "Give the prompt a cell to itself.")
    found = look_up(kernel, session, options)
    with _keeping_record(kernel, None if found.is_anothers else found.record) as output:
        # Before anything is taken back, so that a mistyped `-v` costs nothing.
        setup = _resolve(kernel, options, found.record if found.replays else None)
        context = PromptContext(setup)
        with (
            # Takes back this cell's last run, unless that wrote cells which this one only replays.
            kernel.step(session, inherits=options.write and found.replays) as (step, replaced),
            setup.writer.writing(step.changes, warn) if setup.writer else nullcontext(),
        ):
            step.writes_cells = options.write
            context = PromptContext(setup) if replaced.has_reverted else context
            runner = ForegroundRunner(kernel.shell, session.log, setup.grants)
            source = (Replayed if found.replays else Live)(context, runner, step, replaced, found)
            seal = partial(_seal, source, step, replaced, session.log.last_sequence, output)
            turn = runner.run(source.converse, seal)  # Sealed after a failure or Stop too.
            source.check(turn)  # Approvals that nobody answered, or a replay that differed.
            _deliver(kernel, options, turn, replaced, is_replay=found.replays)
    if options.keep:
        keep_running_cell(kernel.shell, turn, options.into, warn)
    return turn


def _resolve(kernel: KernelState, options: TurnOptions, record: Record | None = None) -> TurnSetup:
    if options.agent is None:
        return TurnSetup.resolve(kernel, options, record)
    from kaji_nb.notebook.turn.own_agent import AgentSetup

    return AgentSetup.resolve(kernel, options, record)


@contextmanager
def _keeping_record(kernel: KernelState, record: Record | None) -> Iterator[dict[str, object]]:
    """Gives the metadata of the cell's output. Running the cell has cleared that, and it held the record."""
    output: dict[str, object] = {}
    try:
        yield output
    finally:
        if record and not output:
            text = "This cell's recorded turn is kept, and Run All replays it."
            kernel.shell.display_pub.publish({"text/plain": text}, {"kaji": record.data})


def _seal(
    source: Live | Replayed,
    step: Step,
    replaced: Replaced,
    start: int,
    output: dict[str, object],
    transcript: Transcript,
) -> dict[str, object]:
    """Note the turn in its step, finish its card, and put its record into the output's metadata."""
    setup = source.setup
    kernel, session = setup.kernel, setup.session
    if not (transcript.prompt and (first := session.log.page(start, 1))):
        return {}
    turn = session.log.turn(first[0].turn_id or "")
    session.note_turn(step, turn, setup.snapshot())
    kernel.activity.turn_ended(turn)
    may_forget = turn.status == "failed" or any(isinstance(event, Compacted) for event in turn.events)
    session.note_told(step, None if may_forget else source.context.told)
    if record := source.record_of(turn, transcript):
        output["kaji"] = record.data
        if kernel.cells.cell_id and is_only_a_prompt(kernel.cells.source) and step.is_recorded:
            output |= plan(kernel.cells.source, turn, record, setup.options.into)
    parting = after_turn(step, turn, replaced, kernel.steps, kernel.cells, into=setup.options.into)
    for line in filter(None, [parting, *kernel.cells_gone()]):
        transcript.apply(remark(line, warning=True).model_copy(update={"timestamp": transcript.ended}))
    return output


def _deliver(
    kernel: KernelState, options: TurnOptions, turn: Turn, replaced: Replaced, is_replay: bool
) -> None:
    """`--into` and `--cell`. Where nobody reads the card, a turn that ran out of steps fails too."""
    is_unread = turn.status == "exhausted" and kernel.cells.is_headless
    if turn.shortfall and (options.takes_value or is_unread):
        state = "is not bound anew" if options.into in replaced.names else "is unchanged"
        message = f"`{options.into}` {state}" if options.into else "The turn has no whole answer"
        raise KajiError("INVALID_ANSWER", message, hint=turn.shortfall)
    if options.into:
        kernel.undo_history.bind(options.into, turn.value)
    if options.cell and not is_replay:
        from kaji_nb.notebook.turn.new_cell import new_cell

        sources = kernel.activity.sources(failed_first=options.fix)
        kernel.shell.set_next_input(new_cell(turn.value, sources, find_secrets(kernel.shell)))
