"""`--dry-run`: the first request of a turn, exactly as it would be sent."""

import json

from kaji_nb.core.errors import usage
from kaji_nb.core.keys import protect_environment, redact
from kaji_nb.core.text import plain
from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.document.file import saved_markdown
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.prompt_context import PromptContext
from kaji_nb.notebook.turn.setup import resolve_setup
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.history import NEARLY_FULL, History
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Previewing


def dry_run(notebook: KernelState, wish: TurnOptions) -> Turn:
    """It works on a copy of the session. The turn that it returns is in none."""
    plan, session = resolve_setup(notebook, wish), notebook.session(wish.session)
    if not isinstance(plan.provider, Previewing):
        raise usage(f"{plan.provider.info.spec} sends no request that could be shown", "Leave out --dry-run.")
    protect_environment()
    answer = wish.answer_type(notebook.shell.user_ns)
    runtime = Runtime(**plan.runtime_fields(MainThread(Cancellation())))
    preamble = PromptContext(plan, wish, replaying=False)
    replaced = notebook.reruns.replaced(session)
    context = preamble.events(
        saved_markdown(notebook.shell, notebook.runs.cell_id, wish.prompt) if preamble.wants_markdown else (),
        (),
    )
    draft = Session(session.id, max_event_bytes=runtime.limits.event_bytes)
    draft.append(TurnsWithdrawn(turn_ids=tuple(replaced), reason="rerun"))
    for event in runtime.opening(wish.prompt, context, answer):
        draft.append(event, "dry-run")
    later = (
        e.model_copy(update={"sequence": session.last_sequence + n}) for n, e in enumerate(draft.events, 1)
    )
    history = History([*session.events, *later])
    url, body = plan.provider.preview(runtime.request(history, answer))
    lines = [
        f"Nothing was sent. This turn would POST to {url}:",
        json.dumps(body, ensure_ascii=False, indent=2),
    ]
    if any(attachment.guarded for attachment in preamble.attachments):
        lines.append("You would be asked whether to send the attachments' values too.")
    room = runtime.limits.history_characters
    if runtime.summarises and room and history.size > NEARLY_FULL * room:
        lines.append("The history is long, so the model would be asked to summarise its older turns first.")
    print(plain(redact("\n".join(lines))))
    return draft.turn("dry-run")
