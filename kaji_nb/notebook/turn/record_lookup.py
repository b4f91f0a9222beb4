"""Whether a turn is replayed, and from which record."""

import ast
from contextlib import suppress

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import clip
from kaji_nb.formats.records import Record
from kaji_nb.notebook.document import file as saved_file
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState
from kaji_nb.notebook.state.tapes import Found
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.prompt_context import failure_has_changed
from kaji_nb.notebook.turn.setup import asked_of
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings

_INJECTED = "# Parameters\n"
"""How papermill begins the cell that it adds."""


def look_up(kernel: KernelState, session: SessionState, options: TurnOptions) -> Found:
    tapes, key = kernel.tapes, options.key(session.log.id)

    asked = asked_of(kernel, options)

    def fits(record: Record) -> bool:
        """A record of the first release tells neither the named model nor the system prompt."""
        notes, named = record.notes, asked.named_model
        return not (
            (notes.observed and named and named not in (notes.named_model, notes.model))
            or (notes.observed and notes.system != asked.system)
            or bool(notes.own_agent) != bool(asked.own_agent)
            or (options.fix and tapes.mode != "only" and failure_has_changed(kernel, record))
            or (kernel.cells.is_headless and _has_new_parameters(kernel))
        )

    found = tapes.find(key, tapes.place(key), options.live, fits)
    asks_again = kernel.cells.twice_in_a_row and tapes.mode == "auto" and not options.live
    if asks_again and found.record and fits(found.record) and _lacks_model(kernel, options, found.record):
        found.replays = True
        found.remark = "No model is set up, so this was replayed again. To ask anew, set a key or Kaji.model."
    may_offer = not (found.record or options.live or kernel.cells.is_headless) and tapes.mode == "auto"
    if (
        may_offer
        and _sets_no_model(kernel, options)
        and (record := tapes.reworded(key))
        and bool(record.notes.own_agent) == bool(asked.own_agent)
        and _lacks_model(kernel, options, record)
    ):
        remark = f"This was recorded for the prompt “{clip(record.key.prompt, 300)}”."
        return Found(found.place, record, replays=True, is_reworded=True, remark=remark)
    return found


def _sets_no_model(kernel: KernelState, options: TurnOptions) -> bool:
    return not (options.model or kernel.settings.value("model") or kernel.settings.client)


def _lacks_model(kernel: KernelState, options: TurnOptions, record: Record) -> bool:
    """The embedded model does not replace another's answer unless it is asked to."""
    agent = None if options.agent is None else options.own_agent(kernel)[1]
    if not (agent or _sets_no_model(kernel, options)):
        return False
    try:
        spec = (agent._live_provider() if agent else resolve(None, ModelSettings())).info.spec
    except KajiError:
        return True
    if agent and agent.model:
        return False
    return spec.startswith("local") and not record.notes.model.startswith("local")


def _has_new_parameters(kernel: KernelState) -> bool:
    """Whether papermill has set a variable to another value than it had when the turns were recorded."""
    ran = kernel.shell.history_manager.input_hist_raw if kernel.shell.history_manager else []
    # The last, since the user's own cell of defaults may begin with the same comment.
    injected = max((n for n, source in enumerate(ran) if source.startswith(_INJECTED)), default=None)
    if injected is None or saved_file.command:
        return False
    saved = [cell.source for cell in kernel.tapes.tape.cells if cell.source.startswith(_INJECTED)]
    recorded = {name: value for source in (*ran[:injected], *saved) for name, value in _assigned(source)}
    return any(recorded.get(name) != value for name, value in _assigned(ran[injected]))


def _assigned(source: str) -> list[tuple[str, str]]:
    with suppress(SyntaxError, ValueError):
        settings = (each for each in ast.parse(source).body if isinstance(each, ast.Assign | ast.AnnAssign))
        return [
            (
                ast.unparse(each.targets[0] if isinstance(each, ast.Assign) else each.target),
                ast.dump(each.value),
            )
            for each in settings
            if each.value
        ]
    return []
