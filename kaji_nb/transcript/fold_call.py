"""One call's events, folded into its block."""

from kaji_nb.core.errors import explain
from kaji_nb.core.text import as_printed, shared_start
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.transcript.blocks import Call, CallState, Display, Stream, pretty
from kaji_nb.transcript.outputs import IN_ITS_CELL, bundle_text

_RECOGNISED = 40
"""So many characters tell that a text begins or ends as a display does."""
_FAILURES: dict[str | None, CallState] = {
    "APPROVAL_REJECTED": "refused",
    "APPROVAL_TIMEOUT": "refused",
    "APPROVAL_UNAVAILABLE": "refused",
    "TOOL_NOT_ALLOWED": "refused",
    "TOOL_NOT_STARTED": "refused",
    "TOOL_CANCELLED": "stopped",
    "TOOL_OUTCOME_UNKNOWN": "stopped",
}


def update_call(call: Call, event: models.ToolEvent) -> None:
    match event:
        case models.CallRequested():
            call.state, call.final_arguments = "queued", event.arguments
            call.title, call.language = event.notes.title, event.notes.language
        case models.ApprovalRequested():
            call.state, call.reason = "asking", event.notes.reason
        case models.ApprovalApproved():
            call.state = "queued"
            call.approval = "approved" if event.notes.by in (None, "user") else "allowed"
            if (edit := event.notes.arguments) is not None:
                call.proposed, call.final_arguments = call.final_arguments, edit
                call.approval = "edited and approved"
        case models.ApprovalRejected():
            call.state = _FAILURES.get(event.error_code, "refused")
            if event.error_code == "APPROVAL_REJECTED":  # Its terminal event waits for the whole batch.
                call.problem = f"Rejected: {event.reason}"
        case models.CallStarted():
            call.state, call.started = "running", event.timestamp
        case ext.OutputDelta():
            if not call.outputs or not isinstance(call.outputs[-1], Stream):
                call.outputs.append(Stream())
            call.outputs[-1].pieces.append(event.delta)  # type: ignore[union-attr]
        case ext.OutputDisplayed() if IN_ITS_CELL not in event.data:
            _display(call, event)
        case ext.OutputCleared():
            call.outputs, call.displays = [], {}
        case ext.EffectsObserved():
            call.changes += event.changes + event.files + event.not_kept
        case ext.FileChanged():
            call.files += (event.path,) * (event.before != event.after)
        case ext.ResultReleased():
            call.withheld = not event.released
        case ext.CallReplayed():
            call.skipped, call.recorded = event.skipped, event.recorded
        case ext.CallFinished():
            call.ended = event.timestamp
            if call.state not in ("refused", "stopped"):
                call.state = "done" if event.ok else "failed"
        case models.CallCompleted():
            _complete(call, event)
        case models.CallFailed():
            call.state, call.ended = _FAILURES.get(event.error_code, "failed"), call.ended or event.timestamp
            call.problem = event.notes.detail or _problem(event)


def _display(call: Call, event: ext.OutputDisplayed) -> None:
    if shown := call.displays.get(event.display_id or ""):
        shown.bundle = event.data
    else:
        display = Display(event.data, f"{call.number}.{len(call.displays)}")
        call.displays[event.display_id or display] = display
        call.outputs.append(display)


def _complete(call: Call, event: models.CallCompleted) -> None:
    call.state = "failed" if event.notes.is_error else "done"
    call.ended, call.verdict = call.ended or event.timestamp, event.notes.verdict
    call.result = event.result if isinstance(event.result, str) else pretty(event.result)
    if event.notes.verbatim:  # It repeats the outputs, though a record has none that streamed.
        call.repeated, call.result = call.result, ""
        if len(call.displays) == len(call.outputs):
            _recover_printed(call)


def _recover_printed(call: Call) -> None:
    """What the result has between its displays was printed. Only whole lines are taken for a display."""
    rest = f"\n{call.repeated}\n"
    torn: list[str] = []
    call.outputs = []
    for display in call.displays.values():
        before, found, after = rest.partition(text := f"\n{as_printed(bundle_text(display.bundle))}\n")
        if found:
            printed, rest, torn = _without_ends(torn, before + "\n"), "\n" + after, []
            call.outputs += [Stream([printed], done=True)] if printed else []
        else:
            torn.append(text)
        call.outputs.append(display)
    call.result = _without_ends(torn, rest)


def _without_ends(torn: list[str], result: str) -> str:
    """Without the start and the end of displays whose middle was cut from the result."""
    for text in torn:
        before, start, rest = result.partition(text[:_RECOGNISED])
        if start:
            result = before + "\n" + (start + rest)[shared_start(start + rest, text) :].lstrip("\n")
        rest, end, after = result.rpartition(text[-_RECOGNISED:])
        if end:
            kept = (rest + end)[: -shared_start((rest + end)[::-1], text[::-1])].rstrip("\n")
            result = "" if start and not (before + after).strip() else f"{kept}\n{after}"
    return result.strip("\n")


def _problem(event: models.CallFailed) -> str:
    feedback = event.notes.feedback
    if feedback and event.error_code == "APPROVAL_REJECTED":
        return f"Rejected: {feedback}"
    return explain(event.error, feedback)
