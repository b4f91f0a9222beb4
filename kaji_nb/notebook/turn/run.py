"""One turn, from its prompt to its result: replayed if it has a record, and otherwise put to the model."""

import re
from functools import partial
from textwrap import dedent

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import plain
from kaji_nb.events.extensions import Compacted
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import Step
from kaji_nb.notebook.turn.dry_run import preview_request
from kaji_nb.notebook.turn.live import Live
from kaji_nb.notebook.turn.prompt_context import PromptContext, failure_has_changed
from kaji_nb.notebook.turn.replayed import Replayed
from kaji_nb.notebook.turn.setup import TurnOptions, TurnSetup
from kaji_nb.transcript.fold import Transcript

_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*(\w*)[ \t]*\n(.*?)^[ \t]*\1", re.DOTALL | re.MULTILINE)


def run_turn(kernel: KernelState, options: TurnOptions) -> Turn:
    session = kernel.session(options.session)
    if options.dry_run:  # Before the tape or a variable is touched.
        return preview_request(kernel, session, options)

    key = options.key(session.log.id)
    place = kernel.tapes.place(key)
    record = kernel.tapes.find(key, place, options.live)
    if record and kernel.tapes.mode != "only" and options.fix and failure_has_changed(kernel, record):
        record = None
    setup = TurnSetup.resolve(kernel, options, record)
    context = PromptContext(setup)

    with kernel.step(session) as step:  # It takes the place of this cell's last run.
        runner = ForegroundRunner(kernel.shell, session.log, setup.grants)
        source = Replayed(context, runner, place, record) if record else Live(context, runner, place)
        seal = partial(_seal, source, step, session.log.last_sequence)
        turn = runner.run(partial(source.converse, step), seal)  # Sealed after a failure or Stop too.
        source.check()  # Approvals that nobody answered, or a replay that differed.
        _deliver(kernel, options, turn, is_replay=record is not None)
    return turn


def _seal(source: Live | Replayed, step: Step, start: int, transcript: Transcript) -> dict[str, object]:
    """Note the turn in its step, and give the metadata of the cell's output: the record."""
    setup = source.context.setup
    session = setup.session
    if not (transcript.prompt and (first := session.log.page(start, 1))):
        return {}
    turn = session.log.turn(first[0].turn_id or "")
    step.turn_ids, step.request = [turn.id], setup.snapshot()
    may_forget = turn.status == "failed" or any(isinstance(event, Compacted) for event in turn.events)
    session.note_told(step, None if may_forget else source.context.told)
    record = source.record_of(turn, transcript)
    return {"kaji": record.data} if record else {}


def _deliver(kernel: KernelState, options: TurnOptions, turn: Turn, is_replay: bool) -> None:
    """`--into` and `--cell`."""
    if turn.status != "completed" and (options.into or options.type is not None):
        unchanged = f", so `{options.into}` is unchanged" if options.into else ""
        waits = turn.status == "waiting"
        hint = "Answer it in the next turn." if waits else "Raise --max-steps, and add --live."
        raise KajiError("INVALID_ANSWER", f"The turn ended without an answer{unchanged}", hint=hint)
    if options.into:
        kernel.undo_history.bind(options.into, turn.value)
    if options.cell and not is_replay:
        kernel.shell.set_next_input(_code_in(turn.text))


def _code_in(answer: str) -> str:
    blocks = [(match[2].lower(), dedent(match[3]).strip("\n")) for match in _FENCE.finditer(answer)]
    python = [code for language, code in blocks if language in ("python", "py", "python3", "ipython")]
    # A model that quotes the old code does so first.
    if code := (python or [code for _, code in blocks] or [""])[-1]:
        return plain(code)
    hint = "Run the cell again to ask anew."
    raise KajiError("INVALID_ANSWER", "The answer holds no block of code", hint=hint)
