"""What `%kaji_status`, `%kaji_history` and `%kaji_tools` show."""

from typing import Any

from kaji_nb.events.errors import KajiError
from kaji_nb.events.secrets import redact
from kaji_nb.notebook.desk import Grants
from kaji_nb.notebook.notebook import Notebook
from kaji_nb.notebook.prompts import FULL
from kaji_nb.notebook.stage import front_end
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import ProviderError
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.plain import plain
from kaji_nb.transcript.summary import dollars, tokens
from kaji_nb.transcript.text import card_text


def show_status(notebook: Notebook, **options: Any) -> None:
    settings, session = notebook.settings.resolved(), notebook.session(options.get("session"))
    try:
        info = notebook.plan(**options).provider.info
        model = f"{info.spec} on {info.host}"
    except KajiError as error:
        model = str(error)
    count = len(session.turns)
    budgets = [
        f"${settings[n]:g} a {per}"
        for n, per in (("budget", "turn"), ("session_budget", "session"))
        if settings[n] is not None
    ]
    rows = [
        ("model", model),
        ("session", f"{session.id}, {count} turn{'s' * (count != 1)}"),
        ("used", f"{tokens(session.usage)}; {dollars(session.cost)}" if count else "nothing yet"),
        ("budget", ", ".join(budgets) or "none"),
        ("runs unasked", ", ".join(["read tools", *settings["allow"], *sorted(notebook.always[session.id])])),
        ("front end", front_end(notebook.shell).description),
        (
            "other sessions",
            ", ".join(other.id for other in notebook.sessions if other is not session and other.turns),
        ),
    ]
    _print_table([row for row in rows if row[1]])


def show_history(notebook: Notebook, session: str | None = None) -> None:
    transcripts = [Transcript(turn.events) for turn in notebook.session(session).turns]
    if not transcripts:
        return print("No turns yet. Start one with %%kaji.")
    html = "".join(card_html(transcript, prompt=True) for transcript in transcripts)
    text = "\n\n".join(card_text(transcript, prompt=True) for transcript in transcripts)
    notebook.shell.display_pub.publish({"text/html": html, "text/plain": text})
    return None


def show_tools(notebook: Notebook, **options: Any) -> None:
    try:
        plan = notebook.plan(**options)
        tools, grants = plan.tools, plan.grants
    except ProviderError:  # Tools can be listed before there is a model.
        tools, grants = notebook.toolbox.tools(FULL), Grants(notebook.settings.resolved()["allow"])
    rows = [("tool", "risk", "approval", "")]
    for tool in tools.values():
        approval = (
            "not needed"
            if not Policy().needs_approval(tool)
            else "allowed"
            if grants.source(tool)
            else "asks"
        )
        rows.append((tool.name, tool.risk, approval, tool.description.partition("\n")[0].partition(". ")[0]))
    _print_table(rows)


def _print_table(rows: list[Any]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(plain(redact("   ".join(map(str.ljust, row, widths)).rstrip())))
