"""One turn's dealings with a remote agent: send, follow the task until it rests, and cancel it on Stop."""

import asyncio
import math
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio
from pydantic_core import to_json

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import Notice
from kaji_nb.events.models import Event
from kaji_nb.events.remote import TERMINAL, WAITING, Part
from kaji_nb.formats.a2a import frames
from kaji_nb.formats.a2a.task import TaskFold
from kaji_nb.providers.a2a.card import Interface
from kaji_nb.providers.a2a.client import AgentClient, Method
from kaji_nb.providers.a2a.server import AgentServer, failed
from kaji_nb.providers.failures import Failure, ended_early

FIRST_POLL, LONGEST_POLL = 0.05, 2
PATIENCE = 5
"""Seconds for which a task may report no state, or the question that was just answered."""
STOP_WAIT = 2
"""Seconds that Stop waits for a new task's id, and then for the agent to cancel it."""

_ENDINGS = {
    "failed": "The agent's task failed",
    "rejected": "The agent rejected the task",
    "canceled": "The task was cancelled at the agent",
}
_ENVELOPE_BYTES = 512
_NO_TASK = r"-32001|TASK.NOT.FOUND"

Inquire = Callable[[str], Awaitable[str | None]]


@dataclass(frozen=True)
class TaskPosition:
    """Where a conversation stands. It has a `task_id` only while that task waits."""

    context_id: str = ""
    task_id: str = ""

    def message(self, parts: Sequence[Part]) -> frames.Message:
        return frames.Message.model_construct(
            message_id=str(uuid.uuid4()),
            role="user",
            parts=tuple(parts),
            context_id=self.context_id,
            task_id=self.task_id,
        )


class _Rests(Exception):
    """Leaves a stream that has nothing more to say, and may yet stay open."""


class TaskRunner:
    """Sends one message, and follows the task that it starts or continues."""

    def __init__(
        self, server: AgentServer, interface: Interface, emit: Callable[[Event], object], event_bytes: int
    ) -> None:
        self._event_bytes = event_bytes
        self._sizes: dict[str, int] = {}
        self.task = TaskFold(emit, server.url)
        self._server = server
        self._client = AgentClient(server, interface)
        self._emit = emit
        self._status: frames.Status | None = None
        self._answered: frames.Status | None = None
        self._heard = asyncio.Event()
        self._is_sent = False
        self._frames = 0
        self._timer = anyio.CancelScope()

    @property
    def position(self) -> TaskPosition:
        return TaskPosition(self.task.context_id, self.task.task_id if self.task.state in WAITING else "")

    async def run(self, position: TaskPosition, parts: Sequence[Part], inquire: Inquire | None) -> None:
        """Return once the task is complete or waits. Any other end is raised."""
        # A task of its own, so that a Stop can first wait to learn what there is to cancel.
        work = asyncio.ensure_future(self._converse(position, parts, inquire))
        try:
            await asyncio.shield(work)
        except Failure as failure:
            if self.task.task_id and failure.says(_NO_TASK):
                message = f"The agent has lost the task {self.task.task_id}, perhaps in a restart"
                raise failed("api", message, "Ask again to start a new one.") from None
            if self.task.task_id and self._frames and not self.task.rests:
                await self._cancel()  # Nobody would see what it goes on to do.
            raise self._client.explain(failure) from None
        except (asyncio.CancelledError, KajiError):
            with anyio.CancelScope(shield=True):
                with anyio.move_on_after(STOP_WAIT if self._is_sent and not work.done() else 0):
                    await self._heard.wait()
                work.cancel()
                await asyncio.gather(work, return_exceptions=True)
                await self._cancel()
            raise
        finally:
            self.task.close()
        if ending := _ENDINGS.get(self.task.state or ""):
            reason = " ".join(self.task.remark.split())[:500]
            message = ": ".join(filter(None, [ending, reason]))
            raise failed("api", message, "The next turn starts a new task in the same context.")

    async def _converse(self, position: TaskPosition, parts: Sequence[Part], inquire: Inquire | None) -> None:
        self.task.context_id = position.context_id
        if position.task_id:
            await self._resume(position.task_id)
        while True:
            await self._deliver(TaskPosition(self.task.context_id, self.task.task_id).message(parts))
            if self.task.state != "input-required" or inquire is None:
                return
            if (answer := await inquire(self.task.question or "The agent needs more input.")) is None:
                return
            parts = [Part(text=answer)]

    async def _resume(self, task_id: str) -> None:
        """The task may have ended since the last turn, or the agent may have been restarted."""
        found: list[frames.Frame] = []
        try:
            await self._client.call("GetTask", task_id, found.append)
        except Failure as failure:
            if failure.problem != "refused" or failure.status in (401, 403):
                raise
            if not failure.says(_NO_TASK):
                self.task.task_id = task_id
                return
        task = found[0] if found and isinstance(found[0], frames.Task) else None
        if task and task.status.state not in TERMINAL:
            self._status = task.status
            self.task.resume(task)
        else:
            fate = task.status.state if task else "unknown to the agent"
            self._emit(Notice(text=f"The task that was waiting is now {fate}, so this starts a new one."))

    async def _deliver(self, message: frames.Message) -> None:
        self._answered = self._status
        self.task.sent(message)
        self._is_sent = True
        try:
            await self._listen(self._client.send(message, self._take))
        except Failure as failure:
            # The message is never sent twice, since the agent may have acted on it.
            if failure.problem not in ("dropped", "silent") or not self.task.task_id:
                raise
        if not (self.task.rests or self.task.task_id):
            raise ended_early() if self._frames else Failure("its reply is empty", problem="unreadable")
        if not self.task.rests:
            await self._follow()

    async def _follow(self) -> None:
        """Subscribe again, or poll. Each snapshot sets right what was missed or came twice."""
        subscribes = self._client.interface.streams
        pause, attempt, since = FIRST_POLL, 0, anyio.current_time()
        while not self.task.rests:
            before = self._frames
            await anyio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL)
            if self._status and self._status != self._answered and self.task.state != "unknown":
                since = anyio.current_time()
            elif anyio.current_time() - since > PATIENCE:
                if self.task.state == "unknown":
                    raise Failure("the task is in no state that A2A knows", problem="unreadable")
                self._answered = None
            try:
                await self._call("SubscribeToTask" if subscribes else "GetTask")
                attempt, subscribes = 0, subscribes and self._frames > before
            except Failure as failure:
                attempt = 1 if self._frames > before else attempt + 1
                is_lost = failure.problem in ("unreachable", "silent", "dropped")
                delay = (ended_early() if is_lost else failure).delay(attempt)
                if delay is not None and attempt <= self._server.settings.retries:
                    pause = delay
                elif subscribes:  # A finished task takes no subscriber, and a proxy may cut every stream.
                    subscribes, attempt = False, 0
                else:
                    raise
        if subscribes:  # In 0.3 a subscription starts with no snapshot.
            with suppress(Failure):
                await self._client.call("GetTask", self.task.task_id, self._take_artifacts)

    async def _cancel(self) -> None:
        if not self._is_sent or self.task.state in TERMINAL:
            return
        if self.task.task_id:
            with suppress(Failure, KajiError), anyio.move_on_after(STOP_WAIT):
                await self._call("CancelTask")
        if self.task.state not in TERMINAL:
            task = f"Task {self.task.task_id}" if self.task.task_id else "Its task"
            self._emit(Notice(text=f"{task} could not be cancelled, and may still be running.", warning=True))

    async def _call(self, method: Method) -> None:
        await self._listen(self._client.call(method, self.task.task_id, self._take))

    async def _listen(self, call: Awaitable[None]) -> None:
        """Until the task rests, or the wait for a sign-in is over."""
        with suppress(_Rests), anyio.CancelScope() as self._timer:
            await call

    def _take(self, frame: frames.Frame) -> None:
        self._frames += 1
        self._heard.set()
        self.task.task_id = self.task.task_id or frame.task_id  # It is needed to cancel, if this is refused.
        if isinstance(frame, frames.ArtifactUpdate):
            self._weigh(frame.artifact, frame.append)
        elif isinstance(frame, frames.Task):
            for artifact in frame.artifacts:
                self._weigh(artifact, append=False)
        if isinstance(frame, frames.Task):
            if frame.status == self._answered and frame.status.state in WAITING:
                return self._take_artifacts(frame)  # It is from before our answer.
            frame = frame.model_copy(update={"history": self._since_our_message(frame)})
        if isinstance(frame, frames.Task | frames.StatusUpdate):
            self._status = frame.status
        was = self.task.state
        self.task.take(frame)
        if self.task.state != "auth-required":
            self._timer.deadline = math.inf
            if self.task.rests:
                raise _Rests
        elif was != "auth-required":  # The stream may stay open, and go on once the user has signed in.
            self._timer.deadline = anyio.current_time() + self._server.settings.read_timeout
            how = self._client.how_to_sign_in()
            text = (
                f"The agent needs authorisation. Follow its message, or give it credentials. {how} "
                "If this turn has ended by then, the next one continues the task."
            )
            self._emit(Notice(text=text, warning=True))
        return None

    def _weigh(self, artifact: frames.Artifact, append: bool) -> None:
        """An artifact ends as one event, so it is refused at the chunk that makes it too large for that."""
        id = artifact.artifact_id or artifact.name
        size = sum(
            len(to_json(part)) if part.text is None else len(to_json(part.text)) - 2
            for part in artifact.parts
        )
        self._sizes[id] = size = size + (self._sizes.get(id, 0) if append else 0)
        if size > self._event_bytes - _ENVELOPE_BYTES:
            name = repr(artifact.name or id)[:200]
            raise KajiError(
                "EVENT_PAYLOAD_TOO_LARGE",
                f"The agent's artifact {name} is over the limit of {self._event_bytes:,} bytes",
                hint="Ask it for less, or raise the limit `event_bytes`.",
            )

    def _take_artifacts(self, frame: frames.Frame) -> None:
        if isinstance(frame, frames.Task):
            self.task.take_artifacts(frame)

    @staticmethod
    def _since_our_message(task: frames.Task) -> tuple[frames.Message, ...]:
        """A history may reach back into earlier turns."""
        ours = [n for n, message in enumerate(task.history) if message.is_users]
        return task.history[ours[-1] + 1 if ours else 0 :]
