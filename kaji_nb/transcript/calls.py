"""One call's events, folded into its block."""

from kaji_nb.core.errors import explain
from kaji_nb.core.text import CUT, as_printed
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.transcript.blocks import Call, CallState, Display, Stream
from kaji_nb.transcript.code import pretty
from kaji_nb.transcript.outputs import bundle_text

_FAILURES: dict[str | None, CallState] = {
    "APPROVAL_REJECTED": "refused",
    "APPROVAL_TIMEOUT": "refused",
    "APPROVAL_UNAVAILABLE": "refused",
    "TOOL_NOT_ALLOWED": "refused",
    "TOOL_NOT_STARTED": "refused",
    "TOOL_CANCELLED": "stopped",
    "TOOL_OUTCOME_UNKNOWN": "stopped",
}


def apply_to_call(call: Call, event: models.ToolEvent) -> None:
    match event:
        case models.CallRequested():
            call.state, call.final_arguments = "queued", event.tool_args
            call.title, call.language = noted(event, "title"), noted(event, "language")
        case models.ApprovalRequested():
            call.state, call.reason = "asking", noted(event, "reason")
        case models.ApprovalApproved():
            call.state = "queued"
            call.approval = "approved" if event.metadata.get("by") in (None, "user") else "allowed"
            if isinstance(edit := event.metadata.get("arguments"), dict):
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
        case ext.OutputDisplayed():
            _display(call, event)
        case ext.EffectsObserved():
            call.changes += event.changes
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
            call.problem = noted(event, "detail") or _problem(event)


def noted(event: models.Event, name: str) -> str:
    """Text in an event's metadata, which in a loaded file may be of any type."""
    value = event.metadata.get(name)
    return value if isinstance(value, str) else ""


def _display(call: Call, event: ext.OutputDisplayed) -> None:
    if shown := call.displays.get(event.display_id or ""):
        shown.bundle = event.data
    else:
        display = Display(event.data, event.display_id, f"{call.number}.{len(call.displays)}")
        call.displays[event.display_id or display] = display
        call.outputs.append(display)


def _complete(call: Call, event: models.CallCompleted) -> None:
    call.state = "failed" if event.metadata.get("is_error") else "done"
    call.ended, call.verdict = call.ended or event.timestamp, noted(event, "verdict")
    call.result = event.result if isinstance(event.result, str) else pretty(event.result)
    if event.metadata.get("verbatim"):  # It repeats the outputs, though a record has none that streamed.
        displays = [output for output in call.outputs if isinstance(output, Display)]
        shown = [as_printed(bundle_text(display.bundle)) for display in displays]
        call.result = _without(shown, call.result) if len(displays) == len(call.outputs) else ""


def _without(shown: list[str], result: str) -> str:
    """Only whole lines go, and the two that a cut in the middle has torn."""
    result, unseen = f"\n{result}\n", set()
    for text in shown:
        if f"\n{text}\n" in result:
            result = result.replace(f"\n{text}\n", "\n\n", 1)
        else:
            unseen.update(text.split("\n"))
    if not (unseen and (cut := CUT.search(result))):
        return result[1:-1]
    head, tail = result[: cut.start()].split("\n"), result[cut.end() :].split("\n")
    if any(line.startswith(head[-1]) for line in unseen):
        del head[-1]
    if any(line.endswith(tail[0]) for line in unseen):
        del tail[0]
    start, end = ("\n".join(line for line in half if line not in unseen) for half in (head, tail))
    return start + cut[0] + end if (start + end).strip() else ""


def _problem(event: models.CallFailed) -> str:
    feedback = noted(event, "feedback")
    if feedback and event.error_code == "APPROVAL_REJECTED":
        return f"Rejected: {feedback}"
    return explain(event.error, feedback)
