"""What `%kaji_status`, `%kaji_history` and `%kaji_tools` show."""

from typing import Any

from kaji_nb.events.errors import KajiError
from kaji_nb.events.secrets import redact
from kaji_nb.events.session import Session
from kaji_nb.notebook.desk import Grants
from kaji_nb.notebook.magics.options import usage
from kaji_nb.notebook.notebook import Notebook
from kaji_nb.notebook.prompts import FULL
from kaji_nb.notebook.stage import front_end
from kaji_nb.notebook.turns.plan import make_plan
from kaji_nb.notebook.turns.wish import Wish
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import ProviderError
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.plain import plain
from kaji_nb.transcript.script import code_that_worked
from kaji_nb.transcript.summary import dollars, tokens
from kaji_nb.transcript.text import card_text


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def show_status(notebook: Notebook, **options: Any) -> None:
    settings, session = notebook.settings.resolved(), notebook.session(options.get("session"))
    try:
        info = make_plan(notebook, Wish("status", **options)).provider.info
        model = f"{info.spec} on {info.host}"
    except KajiError as error:
        model = str(error)
    budgets = {"turn": settings["budget"], "session": settings["session_budget"]}
    tape = notebook.tapes.tape
    source = f"{tape.path.name if tape.path else 'kernel memory'}{', trusted' * tape.trusted}"
    rows = [
        ("model", model),
        ("session", f"{session.id}, {plural(len(session.turns), 'turn')}"),
        ("used", f"{tokens(session.usage)}; {dollars(session.cost)}" if session.turns else "nothing yet"),
        ("budget", ", ".join(f"${n:g} a {per}" for per, n in budgets.items() if n is not None) or "none"),
        (
            "runs unasked",
            ", ".join(["read tools", *settings["allow"], *sorted(notebook.thread(session).always)]),
        ),
        ("shares", settings["share"]),
        ("replay", f"{notebook.tapes.mode}, {plural(len(tape), 'record')} in {source}"),
        ("front end", front_end(notebook.shell).description),
        ("other sessions", ", ".join(s.id for s in notebook.sessions if s is not session and s.turns)),
    ]
    _print_table([row for row in rows if row[1]])


def show_history(notebook: Notebook, session: str | None = None, code: bool = False) -> None:
    source = notebook.session(session)
    if code:
        last = notebook.standing_turns(source)[-1:]
        if not (last and (worked := code_that_worked(last[0].events))):
            raise usage(
                "The last turn ran no code that worked", "%kaji_save FILE.py keeps that of all turns."
            )
        notebook.shell.set_next_input(worked)
    elif source.turns:
        show_turns(notebook, source)
    else:
        print("No turns yet. Start one with %%kaji.")


def show_turns(notebook: Notebook, session: Session, first: int = 0) -> None:
    lineage, transcripts = notebook.thread(session).lineage, []
    for number, turn in enumerate(session.turns[first:], first + 1):
        transcript = Transcript(turn.events)
        gone = " (taken out of the conversation)" if turn.prompt and not lineage.stands(turn.id) else ""
        transcript.prompt = f"[{number}]{gone} {transcript.prompt}"
        transcripts.append(transcript)
    if transcripts:
        html = "".join(card_html(transcript, prompt=True) for transcript in transcripts)
        text = "\n\n".join(card_text(transcript, prompt=True) for transcript in transcripts)
        notebook.shell.display_pub.publish({"text/html": html, "text/plain": text})


def show_tools(notebook: Notebook, **options: Any) -> None:
    try:
        plan = make_plan(notebook, Wish("tools", **options))
        tools, grants = plan.tools, plan.grants
    except ProviderError:  # Tools can be listed before there is a model.
        tools = notebook.outside_tools() | notebook.toolbox.tools(FULL)
        grants = Grants(notebook.settings.resolved()["allow"])
    rows = [("tool", "risk", "approval", "")]
    for tool in tools.values():
        approval = "allowed" if grants.source(tool) else "asks"
        purpose = tool.description.partition("\n")[0].partition(". ")[0]
        rows.append(
            (tool.name, tool.risk, approval if Policy().needs_approval(tool) else "not needed", purpose)
        )
    _print_table(rows)


def _print_table(rows: list[Any]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(plain(redact("   ".join(map(str.ljust, row, widths)).rstrip())))
