"""What `%kaji_status`, `%kaji_history` and `%kaji_tools` show."""

from collections.abc import Collection
from typing import Any

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import redact
from kaji_nb.core.text import counted, plain
from kaji_nb.events.extensions import MapEnded
from kaji_nb.events.session import Session
from kaji_nb.events.turn import answered, as_recorded
from kaji_nb.notebook.commands.receipts import recorded
from kaji_nb.notebook.config.prompts import FULL
from kaji_nb.notebook.display.runner import front_end
from kaji_nb.notebook.display.steady import make_steady
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import Lineage, SessionState
from kaji_nb.notebook.state.standing import as_it_stands
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.runtime.approval import Policy
from kaji_nb.runtime.provider import ProviderError
from kaji_nb.transcript.blocks import Context
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.script import code_that_worked
from kaji_nb.transcript.text import card_text, context_size, dollars, map_spending, tokens


def turn_number(session: Session, given: int) -> int:
    """Turns count from 1, and from -1 backwards."""
    count = len(session.turns)
    number = given + count + 1 if given < 0 else given
    if not 1 <= number <= count:
        raise usage(f"There is no turn {given}", f"Give one from 1 to {count}. %kaji_history lists them.")
    return number


def show_status(kernel: KernelState, **options: Any) -> None:
    settings, state = kernel.settings.resolved(), kernel.session(options.get("session"))
    session = state.log
    try:
        info = TurnSetup.resolve(kernel, TurnOptions("status", **options)).provider.info
        model = f"{info.spec} on {info.host}"
    except KajiError as error:
        model = str(error)
    budgets = {"turn": settings["budget"], "session": settings["session_budget"]}
    tape = kernel.tapes.tape
    source = f"{tape.path.name if tape.path else 'kernel memory'}{', trusted' * tape.trusted}"
    maps = [event for event in session.events if isinstance(event, MapEnded) and event.asked]
    used = [tokens(session.usage), dollars(session.cost)] if session.turns else []
    rows = [
        ("model", model),
        ("session", f"{session.id}, {counted(len(as_it_stands(state, kernel.cells).turns), 'turn')}"),
        ("used", "; ".join(filter(None, [*used, map_spending(maps)])) or "nothing yet"),
        ("context", _last_context(state)),
        ("budget", ", ".join(f"${n:g} a {per}" for per, n in budgets.items() if n is not None) or "none"),
        (
            "runs unasked",
            ", ".join(["read tools", *settings["allow"], *sorted(state.always)]),
        ),
        ("shares", settings["share"]),
        ("replay", f"{kernel.tapes.mode}, {counted(len(tape), 'record')} in {source}"),
        ("front end", front_end(kernel.shell).description),
        ("other sessions", ", ".join(s.id for s in kernel.logs if s is not session and s.turns)),
    ]
    _print_table([row for row in rows if row[1]])


def _last_context(state: SessionState) -> str:
    for turn in reversed(state.lineage.turns):
        told = Transcript(turn.events)
        responses = as_recorded(told.responses) or answered(told.responses)
        if size := context_size(responses, told.context_tokens or 0):
            return f"{size}, in the last request"
    return ""


def show_history(
    kernel: KernelState, session: str | None = None, code: bool = False, context: bool = False
) -> None:
    state = kernel.session(session)
    if code:
        _insert_code(kernel, state)
    elif (source := as_it_stands(state, kernel.cells)).turns:
        show_turns(kernel, source, context=context)
    else:
        print("No turns yet. Start one with %%kaji.")


def _insert_code(kernel: KernelState, state: SessionState) -> None:
    with recorded(kernel, state, "%kaji_history --code") as run:
        if not run.is_repeat:
            last = state.lineage.turns[-1:]
            if not (last and (code := code_that_worked(last[0].events))):
                raise usage(
                    "The last turn ran no code that worked", "%kaji_save FILE.py keeps that of all turns."
                )
            kernel.shell.set_next_input(code)
            run.choose(last)
            state.step_of(last[0].id).is_copied = True
        run.lines.append(
            "The turn's code was put in a cell below, once. With Run All, the turn and its copy would both "
            "run: delete the cell of one. To insert the code again, run this cell twice in a row."
        )


def show_turns(
    kernel: KernelState, session: Session, ids: Collection[str] | None = None, context: bool = False
) -> None:
    standing, transcripts = {turn.id for turn in Lineage(session).turns}, []
    for number, turn in enumerate(session.turns, 1):
        if ids is not None and turn.id not in ids:
            continue
        transcript = Transcript(turn.events)
        gone = " (taken out of the conversation)" if turn.prompt and turn.id not in standing else ""
        transcript.prompt = f"[{number}]{gone} {transcript.prompt}"
        if transcript.replayed:
            make_steady(transcript)
        if not context:
            transcript.blocks = [block for block in transcript.blocks if not isinstance(block, Context)]
        transcripts.append(transcript)
    if transcripts:
        html = "".join(card_html(transcript, prompt=True) for transcript in transcripts)
        text = "\n\n".join(card_text(transcript, prompt=True) for transcript in transcripts)
        kernel.shell.display_pub.publish({"text/html": html, "text/plain": text})


def show_tools(kernel: KernelState, **options: Any) -> None:
    try:
        setup = TurnSetup.resolve(kernel, TurnOptions("tools", **options))
        tools, grants = setup.tools, setup.grants
    except ProviderError:  # Tools can be listed before there is a model.
        tools = kernel.outside_tools() | kernel.toolbox.tools(FULL)
        grants = Grants(kernel.settings.resolved()["allow"])
    rows = [("tool", "risk", "approval", "")]
    for tool in tools.values():
        approval = "allowed" if grants.source(tool) else "asks"
        purpose = tool.description.partition("\n")[0].partition(". ")[0].partition(": ")[0].rstrip(".")[:80]
        rows.append(
            (tool.name, tool.risk, approval if Policy().needs_approval(tool) else "not needed", purpose)
        )
    _print_table(rows)


def _print_table(rows: list[Any]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(plain(redact("   ".join(map(str.ljust, row, widths)).rstrip())))
