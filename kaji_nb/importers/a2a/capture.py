"""A capture of A2A traffic as events. One task is one turn, however many exchanges it took."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.formats.a2a import frames
from kaji_nb.formats.a2a.task import TaskFold
from kaji_nb.importers.a2a.documents import MAX_WRAPPING, WRAPPERS, damaged, documents, loads
from kaji_nb.importers.a2a.streams import Streams

MAX_FRAGMENTS = 20_000
"""Further ones would only cost memory, since a turn's last events sum them all up."""

_SIGNS = re.compile(
    r'"(statusUpdate|artifactUpdate|artifactId|artifact_id|supportedInterfaces)"\s*:'
    r'|:\s*"(TASK_STATE_[A-Z_]+|ROLE_USER|ROLE_AGENT|status-update|artifact-update)"'
    r'|"kind"\s*:\s*"task"|(?im:^(> )?A2A-Version:)|GET \S*/\.well-known/agent'
    r'|"domain"\s*:\s*"a2a-protocol\.org"'
    r'|"method"\s*:\s*"(Send(Streaming)?Message|(Get|Cancel|SubscribeTo)Task|message/s|tasks/resubscribe)'
)
_MESSAGE_SIGNS = (re.compile(r'"role"\s*:\s*"agent"'), re.compile(r'"parts"\s*:'))
_OTHER_LOG = re.compile(
    r'"type"\s*:\s*"(session|session\.created|user[./]message|turn/start)"|"cell_type"\s*:'
)
_BODIES = (dict, list, str)
_STATUSES: dict[remote.State | None, ext.Status] = {
    "completed": "completed",
    "failed": "failed",
    "rejected": "failed",
    "canceled": "cancelled",
    "input-required": "waiting",
    "auth-required": "waiting",
}


def looks_like(head: str) -> bool:
    """Another kind of log may quote A2A, but only after a sign of its own."""
    sign = _SIGNS.search(head) or (_MESSAGE_SIGNS[1].search(head) and _MESSAGE_SIGNS[0].search(head))
    return bool(sign and not _OTHER_LOG.search(head, 0, sign.start()))


def read(lines: Iterable[str], warn: Callable[[str], None]) -> Iterator[models.Event]:
    capture = _Capture()
    for line, document in documents(lines, warn):
        try:
            capture.take(document)
        except frames.Malformed as error:
            raise damaged(line, str(error)) from None
    if not (capture.turns or capture.strays):
        hint = "Capture a whole request or response, at the least."
        raise KajiError("INVALID_LOG", "The A2A capture holds no whole message or task", hint=hint)
    if not capture.turns:
        warn("The capture holds no message or task, so it has no turns.")
    yield from capture.strays
    turns = deque(capture.turns)
    del capture  # Each turn's memory is free for its events once it has given them.
    for number in range(len(turns)):
        yield from turns.popleft().events(number)


class _Turn:
    def __init__(self, fragments: Iterator[int]) -> None:
        self.fold = TaskFold(self.add)
        self.error = ""
        self._body: list[tuple[float, type[models.Event], dict[str, Any]]] = []
        """Every turn is held to the end of the capture, and an event's fields take a third of its room."""
        self._started = self._now = 0.0
        self._fragments = fragments
        self._streams: Streams | None = None

    def take(self, stream: str, frame: frames.Frame) -> None:
        if isinstance(frame, frames.Task | frames.StatusUpdate):
            self._now = max(self._now, frame.status.timestamp)
            self._started = self._started or self._now
        self._streams = self._streams or Streams()
        if news := self._streams.news(stream, frame):
            self.fold.take(news)
        if self.fold.state in remote.TERMINAL:  # Its artifacts are sealed.
            self._streams = None

    def answer(self, message: frames.Message) -> None:
        """What follows is new, even if it says what was said before."""
        self.fold.sent(message)
        self._streams = None

    def add(self, event: models.Event) -> None:
        if not event.fragment or next(self._fragments) < MAX_FRAGMENTS:
            given = {name: getattr(event, name) for name in event.model_fields_set}
            self._body.append((self._now, type(event), given))

    @property
    def is_unanswered(self) -> bool:
        return self.fold.state is None and not (self.fold.task_id or self.error)

    def events(self, number: int) -> Iterator[models.Event]:
        fold = self.fold
        identity = (number, fold.task_id, fold.context_id, fold.prompt and fold.prompt.message_id, fold.text)
        turn_id = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
        fold.close()
        state = fold.state
        status = _STATUSES.get(state, "failed" if self.error else "interrupted")
        if status == "failed":
            cause = "The agent rejected the task" if state == "rejected" else "The agent's task failed"
            cause = cause if fold.rests else self.error
            self.add(models.TurnFailed(error=models.brief(cause), error_code="PROVIDER_API_ERROR"))
        elif status == "cancelled":
            self.add(models.CancellationCompleted())
        self.add(ext.TurnEnded(status=status))
        for event in self._opening():
            yield event.model_copy(update={"turn_id": turn_id, "timestamp": self._started})
        for moment, kind, given in self._body:
            yield kind(**given, turn_id=turn_id, timestamp=moment or self._started)
        del self.fold  # It refers back to this turn, so both would wait for the garbage collector.

    def _opening(self) -> list[models.Event]:
        parts = self.fold.prompt.parts if self.fold.prompt else ()
        sent = remote.Artifact("file", parts=list(parts))
        attached = [ext.ContextAttached(summary=file.name, text=_shown(file)) for file in sent.files]
        if sent.data is not None:
            attached.append(
                ext.ContextAttached(summary="data", text=json.dumps(sent.data, ensure_ascii=False))
            )
        prompt = models.UserMessage(content=remote.message_text(parts), metadata={"model": "a2a"})
        return [prompt, *attached, models.ReasoningStarted()]


class _Capture:
    """Sorts requests and responses into turns."""

    def __init__(self) -> None:
        self.turns: dict[_Turn, None] = {}
        self.strays: list[models.Event] = []
        """What came before the first turn."""
        self._tasks: dict[str, _Turn] = {}
        self._calls: dict[str, _Turn | None] = {}
        """By JSON-RPC id. REST has none, so there a response belongs to the latest request."""
        self._last_call: str | None = None
        self._unsure: dict[str, frames.Message] = {}
        self._queries: set[str] = set()
        """Calls that sent no message."""
        self._latest: _Turn | None = None
        self._fragments = count()

    def take(self, document: Any, depth: int = 0) -> None:
        if depth > MAX_WRAPPING:
            raise frames.Malformed("it nests too deeply")
        if isinstance(document, str):  # Some recorders keep a body as text.
            with suppress(ValueError, RecursionError):
                document = loads(document)
        if not isinstance(document, dict):
            for item in document if isinstance(document, list) else ():
                self.take(item, depth + 1)
            return
        call = str(document.get("id")) if "jsonrpc" in document else ""
        result = document.get("result", document)
        if wrapped := _wrapped(document):
            for item in wrapped:
                self.take(item, depth + 1)
        elif "method" in document:
            self._last_call = call
            self._request(call, document.get("params"))
        elif document.get("error"):
            self._refused(self._answered(call), frames.refusal(document["error"])[1])
        elif isinstance(result, dict) and isinstance(result.get("tasks"), list):
            self.take(result["tasks"], depth + 1)
        elif (frame := frames.frame(result)) is None:
            self._note(
                ext.UnknownEvent.model_validate({"type": "a2a.other", "body": frames.storable(result)})
            )
        elif isinstance(frame, frames.Message) and frame.is_users:
            self._last_call = call
            self._sent(call, frame)
        else:
            self._received(self._answered(call), frame)

    def _answered(self, call: str) -> str:
        """A recorder may keep the envelope, and so the id, of only the request or only the response."""
        last = self._last_call
        return call if last is None or (call and (last or call in self._calls)) else last

    def _request(self, call: str, params: Any) -> None:
        params = params if isinstance(params, dict) else {}
        try:
            message = frames.frame({"message": params.get("message")})
        except frames.Malformed:  # The agent will say what is wrong with it.
            message = None
        if isinstance(message, frames.Message):
            self._sent(call, message.model_copy(update={"role": "user"}))
        else:
            self._calls[call] = self._tasks.get(str(params.get("id")))
            self._unsure.pop(call, None)
            self._queries.add(call)

    def _sent(self, call: str, message: frames.Message) -> None:
        self._unsure.pop(call, None)
        self._queries.discard(call)
        if turn := self._tasks.get(message.task_id):
            self._unsure[call] = message  # It is an answer only if the agent takes it.
        else:
            turn = self._open()
            turn.fold.sent(message)
        self._calls[call] = self._latest = turn

    def _received(self, call: str, frame: frames.Frame) -> None:
        asked = self._calls.get(call)
        turn = self._tasks.get(frame.task_id)
        if turn is None:
            is_reply = asked and asked.is_unanswered
            is_update = asked and not (frame.task_id or isinstance(frame, frames.Message))
            turn = asked if asked and (is_reply or is_update) else self._open()
            if frame.task_id:
                self._tasks[frame.task_id] = turn
        elif asked and asked.is_unanswered and asked.fold.prompt and isinstance(frame, frames.Task):
            # The message named no task, and the agent gave it to one that it had.
            self.turns.pop(asked, None)
            turn.fold.sent(asked.fold.prompt)
        if turn is asked and (answer := self._unsure.pop(call, None)):
            turn.answer(answer)
        turn.error = ""
        turn.take(call, frame)
        self._calls[call] = self._latest = turn

    def _refused(self, call: str, reason: str) -> None:
        text = f"The agent answered with an error: {reason}"
        turn = self._calls.pop(call, None) if call or call in self._calls else self._latest
        is_aside = call in self._queries or call in self._unsure  # The task goes on all the same.
        if turn and not (is_aside or turn.fold.rests or turn.error):
            turn.error = text
        else:
            (turn.add if turn else self._note)(ext.Notice(text=text[:2000], warning=True))

    def _note(self, event: models.Event) -> None:
        (self._latest.add if self._latest else self.strays.append)(event)

    def _open(self) -> _Turn:
        turn = _Turn(self._fragments)
        self.turns[turn] = None
        for event in self.strays:
            turn.add(event)
        self.strays.clear()
        return turn


def _wrapped(document: dict[str, Any]) -> list[Any]:
    return [document[key] for key in WRAPPERS if key in document and isinstance(document[key], _BODIES)]


def _shown(file: remote.File) -> str:
    with suppress(UnicodeDecodeError):
        return (file.url or "") if file.content is None else file.content.decode()
    return f"{file.name}: {len(file.content or b''):,} bytes"
