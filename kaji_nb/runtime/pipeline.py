"""The road of every call: validated, authorised, approved, run at most once, recorded."""

import copy
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from kaji_nb.events.canonical import well_formed
from kaji_nb.events.errors import Code, KajiError, Outcome
from kaji_nb.events.extensions import CallFinished
from kaji_nb.events.models import CallCompleted, CallFailed, CallRequested, CallStarted, ToolEvent, brief
from kaji_nb.events.secrets import protect_environment, redact
from kaji_nb.runtime.approval import Approver, refusal, seek_approval
from kaji_nb.runtime.cancellation import supervised
from kaji_nb.runtime.limits import shortest
from kaji_nb.runtime.output import CallOutput
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import ToolCall
from kaji_nb.runtime.results import Verbatim, cut_middle, to_result
from kaji_nb.runtime.scope import TurnScope
from kaji_nb.runtime.slots import Slots
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError


@dataclass
class _Call:
    request: ToolCall
    tool: Tool | None
    context: ToolContext
    output: CallOutput
    keywords: dict[str, Any] = field(default_factory=dict)
    started: bool = False
    terminal: CallCompleted | CallFailed | None = None

    def fields(self, **metadata: object) -> dict[str, Any]:
        """What all of this call's events have in common."""
        metadata["catalog_name"] = self.tool and self.tool.catalog_name
        given = {key: value for key, value in metadata.items() if value}
        return {"tool_name": self.request.name, "tool_call_id": self.request.id, "metadata": given}


@dataclass
class Pipeline:
    scope: TurnScope
    tools: Mapping[str, Tool]
    policy: Policy
    approver: Approver | None
    pool: Slots

    async def run(self, requests: Sequence[ToolCall], refused: KajiError | None = None) -> list[ToolEvent]:
        """Take a batch through each stage in order. However it ends, every call gets a terminal event."""
        calls: list[_Call] = []
        try:
            for request in requests:
                calls.append(self._open(request))
            self.scope.phase = "approval"
            for call in calls:
                await self._admit(call, refused)
            self.scope.phase = "tool"
            for group in _overlapping([call for call in calls if not call.terminal]):
                await self._execute_together(group)
        finally:
            for call in calls:
                self._cut_short(call, timed_out=False)
            terminals: list[ToolEvent] = [self.scope.emit(call.terminal) for call in calls if call.terminal]
        return terminals

    def _open(self, request: ToolCall) -> _Call:
        scope = self.scope
        output = CallOutput(scope.emit, request.name, request.id)
        context = ToolContext(
            session_id=scope.session.id,
            turn_id=scope.turn_id,
            tool_call_id=request.id,
            principal=scope.principal,
            request_id=scope.request_id,
            trace_id=scope.trace_id,
            idempotency_key=f"{scope.session.id}:{request.id}",
            _output=output,
        )
        call = _Call(request, self.tools.get(request.name), context, output)
        scope.emit(CallRequested(**call.fields(), tool_args=request.arguments))
        return call

    async def _admit(self, call: _Call, refused: KajiError | None) -> None:
        await self.scope.checkpoint()
        tool, request = call.tool, copy.deepcopy(call.request)  # Foreign code never holds the log's copy.
        if refused or tool is None:
            return self._fail(call, refused or self._unknown(request.name))
        try:
            call.keywords = tool.validate(copy.deepcopy(request.arguments))
            if not self.policy.permits(tool):
                raise KajiError("TOOL_NOT_ALLOWED", "Tool not permitted", outcome="not_started")
            if self.policy.needs_approval(tool):
                with self.scope.cancellation.call(request.id).scope():
                    decision = await seek_approval(self.approver, request, tool, call.context, self.scope)
                    if not decision.granted:
                        raise refusal(decision)
                    if decision.arguments is not None:
                        call.keywords = tool.validate(copy.deepcopy(decision.arguments))
                    return None
                self._cut_short(call, timed_out=False)
        except KajiError as error:
            self._fail(call, error)
        except Exception as error:  # From a validator of the tool's own.
            self._crashed(call, error)
        return None

    async def _execute_together(self, calls: list[_Call]) -> None:
        if len(calls) == 1:
            return await self._execute(calls[0])
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(self._execute, call)
        return None

    async def _execute(self, call: _Call) -> None:
        assert call.tool
        limits = self.scope.limits
        own = self.scope.cancellation.call(call.request.id)
        with own.scope(), anyio.move_on_after(shortest(limits.tool_timeout, call.tool.timeout)):
            async with self.pool:
                await self.scope.checkpoint()
                try:
                    self.scope.emit(CallStarted(**call.fields()))
                except KajiError as error:
                    return self._fail(call, _unrecorded(error))
                call.started = True
                work = self._invoke(call, call.tool.bind(call.keywords, call.context))
                try:
                    call.terminal = await supervised(work, limits.cancellation_grace)
                    self._finished(call)
                except Exception as error:
                    self._crashed(call, error)
        return self._cut_short(call, timed_out=not own.requested)

    async def _invoke(self, call: _Call, function: Callable[[], Any]) -> CallCompleted:
        try:
            if inspect.iscoroutinefunction(function):
                value = function()
            else:
                value = await anyio.to_thread.run_sync(function, abandon_on_cancel=True)
            value = await value if inspect.isawaitable(value) else value
        except anyio.get_cancelled_exc_class():
            call.context.cancelled = True
            raise
        protect_environment()  # The tool may just have loaded a key.
        metadata = {"verbatim": True, "is_error": value.is_error} if isinstance(value, Verbatim) else {}
        value = value.text if metadata else value
        result = to_result(value, self.scope.limits.result_bytes, call.output.display)
        return CallCompleted(**call.fields(**metadata), result=result)

    def _cut_short(self, call: _Call, *, timed_out: bool) -> None:
        if call.terminal:
            return
        code: Code = (
            "TURN_TIMEOUT" if self.scope.timed_out else "TOOL_TIMEOUT" if timed_out else "TOOL_CANCELLED"
        )
        error = KajiError(
            code,
            "Tool execution cancelled" if code == "TOOL_CANCELLED" else "Tool execution timed out",
            hint="It may have partly run." if call.started else "It did not run.",
            retryable=not call.started,
            outcome="unknown" if call.started else "not_started",
        )
        call.context.cancelled = True
        self._fail(call, error)

    def _crashed(self, call: _Call, error: Exception) -> None:
        protect_environment()
        if isinstance(error, ToolError) or (
            isinstance(error, KajiError) and error.code == "INVALID_TOOL_RESULT"
        ):
            return self._fail(call, error)
        outcome: Outcome = "unknown" if call.started else "not_started"
        hidden = KajiError("TOOL_EXECUTION_FAILED", "Tool execution failed", outcome=outcome)
        return self._fail(call, hidden, detail=_traceback(error))

    def _fail(self, call: _Call, error: KajiError, detail: str = "") -> None:
        """The model reads the error and its `feedback`. `detail` is for the user alone."""
        message = well_formed(error.message)
        feedback = well_formed(str(error) if message != brief(message) else error.hint)
        call.terminal = CallFailed(
            **call.fields(feedback=cut_middle(feedback, 10_000), detail=detail),
            error=brief(message),
            error_code=error.code,
            error_path=error.path,
            retryable=error.retryable,
            outcome=error.outcome,
        )
        self._finished(call)

    def _finished(self, call: _Call) -> None:
        call.output.close()
        ok = isinstance(call.terminal, CallCompleted) and not call.terminal.metadata.get("is_error")
        self.scope.emit(CallFinished(**call.fields(), ok=ok))

    def _unknown(self, name: str) -> KajiError:
        hint = f"The tools are: {', '.join(self.tools)}." if self.tools else "Answer without tools."
        return KajiError("UNKNOWN_TOOL", f"There is no tool named {name}", hint=hint, outcome="not_started")


def _overlapping(calls: list[_Call]) -> Iterator[list[_Call]]:
    """Adjacent parallel-safe calls form a group. Any other runs alone."""
    group: list[_Call] = []
    for call in calls:
        if group and not all(c.tool and c.tool.parallel_safe for c in (call, group[-1])):
            yield group
            group = []
        group.append(call)
    if group:
        yield group


def _unrecorded(error: KajiError) -> KajiError:
    message = "The call's start could not be recorded"
    return KajiError(
        "TOOL_START_RECORD_FAILED", message, hint=str(error), retryable=True, outcome="not_started"
    )


def _traceback(error: Exception) -> str:
    """The exception as the tool's author would want it: from the tool's own frames on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("kaji_nb.", "anyio.", "asyncio.", "concurrent.")
    ):
        frames = frames.tb_next
    return cut_middle(
        redact(well_formed("".join(traceback.format_exception(type(error), error, frames)))), 10_000
    )
