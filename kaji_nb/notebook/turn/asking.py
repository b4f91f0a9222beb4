"""One prompt: replayed if it has a record, and otherwise put to the model."""

import re
from textwrap import dedent
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import plain
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.context.request import request_snapshots
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.dry_run import dry_run
from kaji_nb.notebook.turn.live import LiveTurn
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.replayed import ReplayedTurn
from kaji_nb.notebook.turn.staged import StagedTurn

_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*(\w*)[ \t]*\n(.*?)^[ \t]*\1", re.DOTALL | re.MULTILINE)


def ask(notebook: KernelState, prompt: str, **options: Any) -> Turn:
    wish = TurnOptions(prompt, **options)
    if wish.dry_run:
        return dry_run(notebook, wish)
    key = wish.key(notebook.session(wish.session).id)
    place = notebook.tapes.place(key)
    record = notebook.tapes.find(key, place, wish.live)
    replay = ReplayedTurn(notebook, wish, key, place, record) if record else None
    if replay and replay.is_about_another_error and notebook.tapes.mode != "only":
        replay = None
    turn = _run(replay or LiveTurn(notebook, wish, key, place))
    if turn.status != "completed" and (wish.into or wish.type is not None):
        unchanged = f", so `{wish.into}` is unchanged" if wish.into else ""
        hint = (
            "Answer it in the next turn."
            if turn.status == "waiting"
            else "Raise --max-steps, and add --live."
        )
        raise KajiError("INVALID_ANSWER", f"The turn ended without an answer{unchanged}", hint=hint)
    if wish.into:
        notebook.undo_history.bind(turn.session_id, turn.id, wish.into, turn.value)
    if wish.cell and not replay:
        notebook.shell.set_next_input(_code_in(turn.text))
    return turn


def _run(staged: StagedTurn) -> Turn:
    session, start = staged.session, staged.session.last_sequence
    try:
        return staged.run()
    finally:  # What the model saw matters most when its turn has failed.
        if session.last_sequence > start and (id := session.page(session.last_sequence - 1)[0].turn_id):
            request_snapshots[session.turn(id)] = staged.plan.snapshot(staged.wish)


def _code_in(answer: str) -> str:
    blocks = [(match[2].lower(), dedent(match[3]).strip("\n")) for match in _FENCE.finditer(answer)]
    python = [code for language, code in blocks if language in ("python", "py", "python3", "ipython")]
    # A model that quotes the old code does so first.
    if code := (python or [code for _, code in blocks] or [""])[-1]:
        return plain(code)
    raise KajiError(
        "INVALID_ANSWER", "The answer holds no block of code", hint="Run the cell again to ask anew."
    )
