"""The code of a turn, for keeping."""

from collections.abc import Iterable

from kaji_nb.events.models import Event
from kaji_nb.transcript.blocks import Call
from kaji_nb.transcript.fold import Transcript


def code_that_worked(events: Iterable[Event]) -> str:
    """What `run_python` ran without an error, with the user's edits."""
    calls = (block for block in Transcript(events).blocks if isinstance(block, Call))
    worked = (call for call in calls if call.name == "run_python" and call.state == "done")
    return "\n\n".join(str(call.arguments.get("code", "")).strip("\n") for call in worked)
