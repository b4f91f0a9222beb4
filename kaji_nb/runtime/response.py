"""One request to the model: its pieces are logged as they come, and add up to text and calls."""

import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.text import well_formed
from kaji_nb.events.canonical import exact_json
from kaji_nb.events.extensions import ArgumentsDelta, Notice, RequestRetrying, ResponseEnded, ThinkingDelta
from kaji_nb.events.models import Event, MessageCompleted, MessageDelta, Tokens
from kaji_nb.runtime.cancellation import supervised
from kaji_nb.runtime.output import Fragments
from kaji_nb.runtime.provider import PARSE_ERROR, Finish, Provider, ProviderError, Request, ToolCall
from kaji_nb.runtime.sessions import TurnScope


@dataclass
class _PartialCall:
    arguments: Fragments
    id: str = ""
    name: str = ""
    size: int = 0


class Response:
    """The runtime's `Reply`."""

    def __init__(self, scope: TurnScope) -> None:
        self._scope = scope
        self._limits = scope.limits
        self._open = True
        self._begin()

    def _begin(self) -> None:
        emit = self._scope.emit
        self._scope.phase = "provider_open"
        self._text = Fragments(lambda delta: emit(MessageDelta(delta=delta)))
        self._thinking = Fragments(lambda delta: emit(ThinkingDelta(delta=delta)))
        self._drafts: dict[int, _PartialCall] = {}
        self._current = self._text
        self._size = self._text_size = 0

    def text(self, piece: str) -> None:
        self._text_size += _bytes(piece)
        if self._text_size > self._limits.text_bytes:
            raise _too_much("text", "text_bytes", self._limits.text_bytes)
        self._add(self._text, piece)

    def thinking(self, piece: str) -> None:
        self._add(self._thinking, piece)

    def call(self, index: int, *, id: str = "", name: str = "", arguments: str = "") -> None:
        if index not in self._drafts:
            position = len(self._drafts)
            if position >= self._limits.calls_per_step:
                raise _too_much("list of calls", "calls_per_step", self._limits.calls_per_step)
            emit, piece = self._scope.emit, partial(ArgumentsDelta, index=position)
            self._drafts[index] = _PartialCall(
                Fragments(lambda delta: emit(piece(name=draft.name, delta=delta)))
            )
        draft = self._drafts[index]
        draft.id, draft.name = draft.id or id, draft.name or (name and _tool_name(name))
        draft.size += _bytes(arguments)
        if draft.size > self._limits.arguments_bytes:
            raise _too_much("call", "arguments_bytes", self._limits.arguments_bytes)
        self._add(draft.arguments, arguments)

    def retry(self, attempt: int, delay: float, error: ProviderError) -> None:
        if self._open:
            self._flush()
            self._scope.emit(RequestRetrying(attempt=attempt, delay=delay, reason=error.message))
            self._begin()

    def notice(self, text: str) -> None:
        self.log(Notice(text=text))

    def log(self, event: Event) -> None:
        if self._open:
            self._current.flush()
            self._scope.emit(event)

    async def receive(self, provider: Provider, request: Request) -> Finish:
        """Send the request. If it is broken off, what was streamed is kept, and its calls never run."""
        try:
            with self._scope.measure("provider", {"provider.family": provider.info.family}):
                work = provider.respond(request, self)
                return await supervised(work, self._limits.cancellation_grace, _ignored_cancellation)
        except BaseException:
            self._open = False
            thinking, text, _ = self._flush()
            ended = ResponseEnded(stop_reason="interrupted", thinking=thinking or None, partial=text or None)
            self._scope.emit(ended)
            raise

    def finish(self, finish: Finish, used_ids: Container[str], new_id: Callable[[], str]) -> list[ToolCall]:
        """Log the end of the response, and return its calls, each with an id of its own."""
        self._open = False
        thinking, text, arguments = self._flush()
        if finish.thinking_mark and finish.thinking_mark in text:
            thought, _, text = text.partition(finish.thinking_mark)
            thinking, text = thinking + thought.strip(), text.lstrip()
        usage = finish.usage
        if text:
            tokens = Tokens(input=usage.input, output=usage.output) if usage else None
            self._scope.emit(MessageCompleted(content=text, tokens=tokens, cost_usd=finish.cost_usd))
        self._scope.emit(
            ResponseEnded(
                stop_reason=finish.reason,
                thinking=thinking or None,
                usage=usage,
                cost_usd=finish.cost_usd,
                provider_data=finish.provider_data,
            )
        )
        calls: dict[str, ToolCall] = {}
        for draft, raw in zip(self._drafts.values(), arguments, strict=True):
            is_new = draft.id not in used_ids and draft.id not in calls
            id = draft.id if is_new and re.fullmatch(r"[!-~]{1,256}", draft.id) else new_id()
            calls[id] = ToolCall(id, draft.name or "unnamed", parse_arguments(raw))
        return list(calls.values())

    def _add(self, stream: Fragments, piece: str) -> None:
        if not self._open or not piece:  # An abandoned provider may go on talking.
            return
        self._scope.phase = "provider_stream"
        self._size += _bytes(piece)
        if self._size > self._limits.response_bytes:
            raise _too_much("response", "response_bytes", self._limits.response_bytes)
        if stream is not self._current:
            self._current.flush()
            self._current = stream
        stream.add(piece)

    def _flush(self) -> tuple[str, str, list[str]]:
        thinking, text = self._thinking.close(), self._text.close()
        return thinking, text, [draft.arguments.close() for draft in self._drafts.values()]


def _ignored_cancellation() -> None:
    message = "The provider went on after it was cancelled, and was left behind"
    raise KajiError("PROVIDER_CANCELLATION_CONTRACT_VIOLATION", message, outcome="unknown")


def parse_arguments(raw: str) -> dict[str, Any]:
    """Arguments are never completed by guesswork. Raw line breaks inside strings are taken as meant."""
    try:
        value = json.loads(raw.strip() or "{}", strict=False)
        if isinstance(value, str):  # Some servers encode them twice.
            value = json.loads(value or "{}", strict=False)
        if value is None:
            return {}
        if "\\ud" in raw.lower():  # Perhaps half of a surrogate pair.
            value = json.loads(well_formed(json.dumps(value, ensure_ascii=False)))
        if isinstance(value, dict):
            exact_json(value)
            return value
    except (ValueError, RecursionError, KajiError):
        pass
    return {PARSE_ERROR: "invalid JSON"}


def _tool_name(name: str) -> str:
    """Vendors refuse a history with other names, even ones that their own model made up."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name.strip())[:64]


def _bytes(piece: str) -> int:
    return len(piece) if piece.isascii() else len(piece.encode("utf-8", "surrogatepass"))


def _too_much(what: str, setting: str, limit: int) -> KajiError:
    return KajiError(
        "PROVIDER_OUTPUT_LIMIT",
        f"The model's {what} went past the limit of {limit:,}",
        hint=f"Ask for less, or raise the limit `{setting}`.",
    )
