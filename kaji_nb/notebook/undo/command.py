"""`%kaji_undo`."""

from typing import Any


def undo(notebook: Any, session: str | None = None, force: bool = False) -> None:
    log = notebook.session(session)
    if turns := notebook.standing_turns(log):
        notebook.withdraw(log, [turns[-1].id], "undo")
