"""A whole session as one document."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.text import counted
from kaji_nb.events import frames
from kaji_nb.events.extensions import SessionTitled
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn, as_recorded, total_cost, total_usage
from kaji_nb.transcript.document import literal, turn_markdown
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import ROOT_CLASSES, styles_for, turn_html
from kaji_nb.transcript.outputs import text_html
from kaji_nb.transcript.script import script, snippets
from kaji_nb.transcript.text import card_text, dollars, first_cost, tokens

_WITHDRAWN = {"undo": "withdrawn: undone", "rerun": "withdrawn: its cell was run again"}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{styles}</style>
<header><h1>{title}</h1><p>{totals}</p></header>
<main>
{turns}
</main>
</html>
"""


def export(session: Session, format: str) -> str:
    if format not in _WRITERS:
        raise usage(f"There is no format {format!r}", f"Use {', '.join(_WRITERS)}.")
    return _WRITERS[format](session)


@dataclass
class _Part:
    """A turn, and its standing in the session."""

    number: int
    turn: Turn
    withdrawn: str | None = None

    @property
    def heading(self) -> str:
        if not self.number:
            return "Outside any turn"
        inherited = "inherited from the parent session" if frames.turn_row(self.turn)["inherited"] else ""
        remark = _WITHDRAWN.get(self.withdrawn or "", inherited)
        return f"Turn {self.number} ({remark})" if remark else f"Turn {self.number}"

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.turn.events)


def _parts(session: Session) -> Iterator[_Part]:
    withdrawn = frames.withdrawals(session.events)
    return (_Part(number, turn, withdrawn.get(turn.id)) for number, turn in enumerate(session.turns, 1))


def _shown(session: Session) -> Iterator[_Part]:
    rest = _Part(0, Turn("", session.id, [event for event in session.events if not event.turn_id]))
    return chain(_parts(session), [rest] if rest.transcript.blocks else [])


def _title(session: Session) -> str:
    titles = (event.title for event in reversed(session.events) if isinstance(event, SessionTitled))
    return next(titles, "") or ("kaji-nb session" if session.id == "default" else f"Session {session.id}")


def _totals(session: Session) -> str:
    spent = [session.usage and tokens(session.usage), session.cost is not None and dollars(session.cost)]
    spent.append(first_cost(session.events) or None)
    return " · ".join(
        [counted(len(session.turns), "turn"), *(part for part in spent if isinstance(part, str))]
    )


def _text(session: Session) -> str:
    turns = (f"── {part.heading} ──\n\n{card_text(part.transcript, prompt=True)}" for part in _shown(session))
    return ("\n\n".join(turns) or "The session has no turns.") + "\n"


def _markdown(session: Session) -> str:
    turns = (f"## {part.heading}\n\n{turn_markdown(part.transcript)}" for part in _shown(session))
    return "\n\n".join([f"# {literal(_title(session))}", literal(_totals(session)), *turns]) + "\n"


def _html(session: Session) -> str:
    turns = "\n".join(
        f'<section id="turn-{part.number}"{" class=withdrawn" if part.withdrawn else ""}>'
        f'<h2><a href="#turn-{part.number}">{part.heading}</a></h2>'
        f'<div class="{ROOT_CLASSES}">{turn_html(part.transcript, prompt=True)}</div></section>'
        for part in _shown(session)
    )
    styles = files("kaji_nb.transcript").joinpath("page.css").read_text("utf-8") + styles_for(turns)
    title, totals = text_html(_title(session)), text_html(_totals(session))
    return _PAGE.format(title=title, totals=totals, styles=styles, turns=turns)


def _python(session: Session) -> str:
    kept = (part for part in _parts(session) if not part.withdrawn)
    return script([(f"{part.heading}: {part.turn.prompt[:500]}", snippets(part.turn)) for part in kept])


def _json(session: Session) -> str:
    turns = list(map(_turn_json, _parts(session)))
    report = {"format": "kaji-nb/transcript", "version": 1, "session": session.id, "turns": turns}
    text = json.dumps(report, ensure_ascii=False, indent=2)
    # JSON escapes only the first block of control characters, and a terminal obeys these too.
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda c: f"\\u{ord(c[0]):04x}", text) + "\n"


def _turn_json(part: _Part) -> dict[str, Any]:
    row, recorded = frames.turn_row(part.turn), as_recorded(part.turn.events)
    first = total_usage(recorded)
    calls = [
        {k: v for k, v in call.items() if k not in ("session", "turn_id")}
        for call in frames.call_rows(part.turn)
    ]
    return {
        "id": part.turn.id,
        **{name: row[name] for name in ("prompt", "status", "text", "error", "model", "seconds", "cost")},
        "usage": part.turn.usage and part.turn.usage.model_dump(),
        **({"first_run": {"usage": first.model_dump(), "cost": total_cost(recorded)}} if first else {}),
        "withdrawn": part.withdrawn,
        "inherited": row["inherited"],
        "tool_calls": [call for call in calls if not call["parent"]],
        "nested_calls": [call for call in calls if call["parent"]],
        "artifacts": [
            {"id": a.id, "name": a.name, "text": a.text, "data": a.data} for a in part.turn.artifacts
        ],
    }


_WRITERS: dict[str, Callable[[Session], str]] = {
    "text": _text,
    "json": _json,
    "markdown": _markdown,
    "html": _html,
    "python": _python,
}
