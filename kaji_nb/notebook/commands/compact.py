"""`%kaji_compact`: the model summarises the older turns now. Run All takes that summary from its receipt."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect_environment
from kaji_nb.core.text import counted
from kaji_nb.events.extensions import Compacted, ResponseEnded
from kaji_nb.events.models import ReasoningStarted
from kaji_nb.events.session import Session
from kaji_nb.events.turn import known_cost
from kaji_nb.formats.receipts import ActedOn
from kaji_nb.formats.records import can_replay, origin
from kaji_nb.notebook.commands.receipts import CommandRun, recorded
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.runtime import portal
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.compaction import Compactor
from kaji_nb.runtime.limits import Budget, shortest

_AGAIN = "To summarise anew, run this cell once more right away."


def compact(kernel: KernelState, session: str | None = None, model: str | None = None) -> None:
    state, is_offline = kernel.session(session), kernel.tapes.mode == "only"
    with recorded(kernel, state, "%kaji_compact") as run:
        if run.is_repeat or (is_offline and run.summary):
            _repeat(run, state, shares_values=kernel.settings.value("share") == "all")
        elif is_offline:
            raise kernel.tapes.miss("This summary")
        else:
            _ask(run, TurnSetup.resolve(kernel, TurnOptions("compact", model=model, session=session)))


def _repeat(run: CommandRun, state: SessionState, shares_values: bool) -> None:
    standing = {origin(turn): turn.id for turn in state.lineage.turns}
    if not all(each.id in standing for each in run.turns):
        run.lines.append(f"Not summarised: the turns have changed since this cell's summary. {_AGAIN}")
    elif run.summary and not (shares_values or run.holds_results):
        run.lines.append(
            f"Not summarised: this cell's summary may hold values that you do not share. {_AGAIN}"
        )
    else:
        _use(run, state, [standing[each.id] for each in run.turns])


def _ask(run: CommandRun, setup: TurnSetup) -> None:
    state, info = setup.session, setup.provider.info
    if info.small or info.is_agent:
        why = "keeps its own memory" if info.is_agent else "is too small to write a summary that helps"
        raise usage(f"{info.spec} {why}", "Name another model with -m, or start afresh with %kaji_reset.")
    held_back = [turn for turn in setup.local_turns() if not state.may_leave.get(origin(turn))]
    setup.leave_out(held_back)
    history = setup.kernel.toolbox.history(state.log.id)
    if len(history.recent) > 1:
        cancellation = Cancellation()
        run.summary = portal.run(partial(_summarise, setup, cancellation), cancellation)
    else:
        run.summary = history.summary
    ids = history.turn_ids[: -1 if history.recent else None] if run.summary else []
    turns = map(state.log.turn, ids)
    run.turns = [ActedOn(id=origin(turn)) for turn in turns if can_replay(turn)]
    run.holds_results = not setup.shares_values
    _use(run, state, ids)


async def _summarise(setup: TurnSetup, cancellation: Cancellation) -> str:
    """It is no turn, so it runs in a log of its own. The session's gets what it cost."""
    protect_environment()
    log, settings = setup.session.log, setup.settings
    left = settings["session_budget"] and max(settings["session_budget"] - known_cost(log.events), 0)
    with cancellation.scope(), closing(ConsoleSetup()) as console:
        await setup.provider.prepare(console)
        scope = setup.kernel.logs.new_scope(log.id, "user", setup.limits(), cancellation, None)
        scope = replace(scope, session=Session(log.id))
        scope.emit(ReasoningStarted())
        compactor = Compactor(
            scope, scope.conversation, setup.provider, Budget(shortest(settings["budget"], left))
        )
        try:
            return await compactor.summarise_all_but_last()
        finally:
            for paid in (event for event in scope.session.events if isinstance(event, ResponseEnded)):
                log.append(ResponseEnded(stop_reason="summary", usage=paid.usage, cost_usd=paid.cost_usd))
    return ""


def _use(run: CommandRun, state: SessionState, turn_ids: list[str]) -> None:
    if not turn_ids:
        run.lines.append("There are no older turns to summarise.")
        return
    state.log.append(Compacted(summary=run.summary, turn_ids=tuple(turn_ids)))
    for step in state.steps:  # What those turns told of the kernel must be told anew.
        step.told = None
    run.lines.append(f"In place of {counted(len(run.turns), 'turn')}, the model now gets:\n\n{run.summary}")
