"""`--dry-run`: the first request of a turn, exactly as it would be sent."""

import json

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.core.text import plain
from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import origin
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.turn.prompt_context import PromptContext
from kaji_nb.notebook.turn.setup import TurnSetup
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.history import NEARLY_FULL, History
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Previewing


def preview_request(setup: TurnSetup) -> Turn:
    """It works on a copy of the session. The turn that it returns is in none."""
    kernel, state, options, session = setup.kernel, setup.session, setup.options, setup.session.log
    if not isinstance(setup.provider, Previewing):
        raise usage(
            f"{setup.provider.info.spec} sends no request that could be shown", "Leave out --dry-run."
        )
    protect_environment()
    answer, runtime = setup.answer, Runtime(**setup.runtime_fields(MainThread(Cancellation())))
    preamble, earlier = PromptContext(setup), kernel.earlier_steps(state)
    withheld = [attachment for attachment in preamble.attachments if attachment.guarded]
    held_back = [turn for turn in setup.local_turns() if state.may_leave.get(origin(turn)) is False]
    context = preamble.events(state.told(without=earlier), (), withheld)
    replaced = [id for step in earlier for id in step.turn_ids]
    draft = Session(session.id, max_event_bytes=runtime.limits.event_bytes)
    draft.append(TurnsWithdrawn(turn_ids=tuple(replaced), reason="rerun"))
    for event in runtime.opening(options.prompt, context, answer):
        draft.append(event, "dry-run")
    later = (
        e.model_copy(update={"sequence": session.last_sequence + n}) for n, e in enumerate(draft.events, 1)
    )
    history = History([*session.events, *later], setup.hidden(held_back))
    if runtime.trims and (trim := history.trim_needed(runtime.limits)):
        history.trim(trim.kept)
    url, body = setup.provider.preview(runtime.request(history, answer))
    lines = [
        f"Nothing was sent. This turn would POST to {url}:",
        json.dumps(body, ensure_ascii=False, indent=2),
    ]
    if withheld:
        lines.append("You would be asked whether to send the attachments' values too.")
    if any(step.changes.changes for step in earlier):
        lines.append("What this cell's last turn changed would first be taken back.")
    if any(origin(turn) not in state.may_leave for turn in setup.local_turns()):
        lines.append("You would be asked whether to send the turns that stayed on this machine.")
    room = runtime.limits.history_characters
    if runtime.summarises and room and history.size > NEARLY_FULL * room:
        lines.append("The history is long, so the model would be asked to summarise its older turns first.")
    print(plain(redact("\n".join(lines))))
    return draft.turn("dry-run")
