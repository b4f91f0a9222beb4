"""How a turn or a session displays itself, wherever it came from."""

from collections.abc import Sequence

from kaji_nb.events.turn import Turn
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import card_html, standalone

MAX_TURNS = 20
"""A log of any length may be a cell's last value, and the page must stay usable."""


def cards_html(turns: Sequence[Turn]) -> str:
    cards = [card_html(Transcript(turn.events), prompt=True) for turn in turns[-MAX_TURNS:]]
    if len(turns) > MAX_TURNS:
        note = (
            f"These are the last {MAX_TURNS} of {len(turns):,} turns. Each of its turns displays alone too."
        )
        cards.insert(0, standalone(f'<p class="k-note">{note}</p>'))
    return "".join(cards)
