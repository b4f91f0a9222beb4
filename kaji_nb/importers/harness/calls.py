"""Tool calls and their approvals. Each call that is requested gets exactly one terminal event."""

from dataclasses import dataclass
from typing import Any

from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.importers.harness import shapes
from kaji_nb.importers.harness.event_buffer import EventBuffer
from kaji_nb.importers.harness.log_tree import LogNode
from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_object, as_text

_SHELLS = ("bash", "pwsh", "run_bash", "shell")
_LANGUAGES = {"run_code": "typescript", "pwsh": "powershell"}
_TITLES = ("description", "file_path", "path", "pattern", "query", "url")
_REFUSALS = {
    "rejected": ("APPROVAL_REJECTED", "The call was rejected"),
    "cancelled": ("TOOL_CANCELLED", "The approval was cancelled"),
    "unavailable": ("APPROVAL_UNAVAILABLE", "Nobody was there to approve the call"),
}
_ERRORS = {
    "ABORTED": ("TOOL_CANCELLED", "unknown"),
    "ABORTED_BEFORE_DISPATCH": ("TOOL_CANCELLED", "not_started"),
    "TOOL_NOT_STARTED": ("TOOL_NOT_STARTED", "not_started"),
    "TOOL_OUTCOME_UNKNOWN": ("TOOL_OUTCOME_UNKNOWN", "unknown"),
}


@dataclass(eq=False)
class _Call:
    id: str
    name: str
    arguments: Row
    parent: str | None
    dispatched: bool = False
    since: float = 0
    started: bool = False
    refusal: str = ""


class Calls:
    """Follows each call from its request to its result."""

    def __init__(self, out: EventBuffer, node: LogNode) -> None:
        self.open: dict[str, _Call] = {}
        """By the id that the log gives them."""
        self._out = out
        self._node = node
        self._asked: dict[str, _Call] = {}
        self._latest: dict[str, _Call] = {}
        self._recent: dict[str, None] = {}
        self._overdue: dict[str, None] = {}
        """The open calls of this step, and those of earlier steps."""
        self._unannounced: set[str] = set()
        self._starting: _Call | None = None

    def announce(self, logged: str, block: Row) -> None:
        """A message asks for a call. In a desktop trace, the message may come after the call."""
        if logged in self._unannounced:
            self._unannounced.remove(logged)
        else:
            self._request(logged, block)

    def dispatch(self, logged: str, data: Row, parent: str | None = None) -> None:
        call = self.open.get(logged)
        if call is None or call.dispatched:
            call = self._request(logged, data, parent)
            self._unannounced.add(logged)
        call.dispatched, call.since = True, self._out.now
        self._starting = self._latest[call.name] = call

    def start(self) -> None:
        """The log has a call before its approval, so only the next row tells whether it began to run."""
        if (call := self._starting) and not call.started:
            call.started = True
            self._add(models.CallStarted, call, at=call.since)
        self._starting = None

    def nested(self, data: Row, ended: bool) -> None:
        logged, holder = as_text(data.get("subCallId")), self.open.get(as_text(data.get("parentCallId")))
        if not (ended and logged in self.open):
            self.dispatch(logged, data, holder.id if holder else as_text(data.get("parentCallId")) or "?")
        if ended:
            self.start()
            self.finish(logged, data, data)

    def ask(self, data: Row) -> bool:
        call = self.open.get(as_text(data.get("callId"))) or self._latest.get(as_text(data.get("toolName")))
        if call is not self._starting:
            self.start()
        if call is None:
            return False
        self._starting, self._asked[as_text(data.get("id"))] = None, call
        why = {"reason": as_text(data.get("reason"))}
        self._add(models.ApprovalRequested, call, tool_args=call.arguments, risk="write", metadata=why)
        return True

    def decide(self, data: Row) -> bool:
        call, outcome = self._asked.pop(as_text(data.get("id")), None), as_text(data.get("outcome"))
        if call is None or not call.dispatched:
            return False
        if outcome.startswith("allow"):
            self._add(models.ApprovalApproved, call)
            self._starting, call.since = call, self._out.now
        else:
            call.refusal, reason = _REFUSALS.get(outcome, _REFUSALS["rejected"])
            self._add(models.ApprovalRejected, call, error_code=call.refusal, reason=reason)
        return True

    def finish(self, logged: str, result: Row, data: Row) -> None:
        call = self._close(logged)
        text, meta = shapes.words(result.get("content")), as_object(data.get("meta"))
        if diff := shapes.diff_of(meta):
            self._add(ext.OutputDisplayed, call, data={"text/x-diff": diff})
        for block in shapes.blocks(result.get("content"), "image"):
            if picture := self._node.picture(as_object(block.get("attachment"))):
                self._add(ext.OutputDisplayed, call, data=picture)
        failed = bool(result.get("isError") or data.get("error"))
        code = as_text(as_object(data.get("error")).get("code"))
        if failed and call.refusal:
            self._fail(call, text, call.refusal, "not_started")
        elif code in _ERRORS:
            self._fail(call, text, *_ERRORS[code])
        else:
            is_shell = call.name in _SHELLS or "command" in call.arguments or meta.get("card") == "terminal"
            verdict = shapes.shell_failure(text, meta) if is_shell else ""
            outcome = {"verbatim": True, "is_error": failed or bool(verdict), "verdict": verdict or code}
            self._add(models.CallCompleted, call, result=text, metadata=outcome)

    def begin_step(self) -> None:
        """A trace may do so between a call and its result, so open calls have until the model answers."""
        self._overdue |= self._recent
        self._recent.clear()
        self._unannounced.clear()

    def abandon_overdue(self) -> None:
        for logged in sorted(self._overdue, key=lambda logged: not self.open[logged].parent):
            self._abandon(logged)

    def abandon_all(self) -> None:
        self.start()
        self.begin_step()
        self.abandon_overdue()
        self._asked.clear()

    def _request(self, logged: str, data: Row, parent: str | None = None) -> _Call:
        name, arguments = as_text(data.get("name")) or "tool", shapes.arguments_of(data.get("arguments"))
        call = _Call(self._node.unique(logged or "call"), name, arguments, parent)
        if logged in self.open:
            self._abandon(logged)
        self.open[logged], self._recent[logged] = call, None
        title = next((key for key in _TITLES if as_text(arguments.get(key))), None)
        look = {"title": title, "language": _LANGUAGES.get(name)}
        self._add(models.CallRequested, call, tool_args=arguments, metadata=look)
        return call

    def _abandon(self, logged: str) -> None:
        dispatched, call = self.open[logged].dispatched, self._close(logged)
        if call.refusal:
            self._fail(call, "The call did not run.", call.refusal, "not_started")
        elif dispatched:
            self._fail(
                call, "The log has no result, so the outcome is unknown.", *_ERRORS["TOOL_OUTCOME_UNKNOWN"]
            )
        else:
            self._fail(call, "The call was not started.", *_ERRORS["TOOL_NOT_STARTED"])

    def _close(self, logged: str) -> _Call:
        call = self.open.pop(logged)
        del (self._recent if logged in self._recent else self._overdue)[logged]
        if self._latest.get(call.name) is call:
            del self._latest[call.name]
        if call.started:
            span = None if self.open else (call.since, self._out.now)
            self._node.show_children(self._out, call.id, call.arguments, span)
        call.dispatched = False
        return call

    def _fail(self, call: _Call, text: str, code: str, outcome: str) -> None:
        error = models.brief(text.removeprefix("Error: ").strip() or code)
        detail = {"detail": text if len(text) > len(error) + len("Error: ") else ""}
        self._add(models.CallFailed, call, error=error, error_code=code, outcome=outcome, metadata=detail)

    def _add(
        self, kind: type[models.ToolEvent], call: _Call, metadata: Row | None = None, **fields: Any
    ) -> None:
        metadata = {"parent": call.parent, **(metadata or {})}
        self._out.add(kind, tool_name=call.name, tool_call_id=call.id, metadata=metadata, **fields)
