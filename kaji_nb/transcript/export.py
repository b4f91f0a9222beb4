"""A whole session as one document."""

import json

from kaji_nb.events.errors import KajiError
from kaji_nb.events.session import Session
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.script import code_that_worked
from kaji_nb.transcript.text import card_text

FORMATS = ("text", "json", "markdown", "html", "python")


def export(session: Session, format: str) -> str:
    turns = session.turns
    match format:
        case "text" | "markdown":
            return "\n\n".join(card_text(Transcript(turn.events), prompt=True) for turn in turns) + "\n"
        case "html":
            return "".join(card_html(Transcript(turn.events), prompt=True) for turn in turns)
        case "python":
            return "\n\n".join(code_that_worked(turn.events) for turn in turns) + "\n"
        case "json":
            return json.dumps({"turns": [{"prompt": t.prompt, "status": t.status} for t in turns]})
    raise KajiError("INVALID_USAGE", f"There is no format {format!r}", hint=f"Use {', '.join(FORMATS)}.")
