"""An `Agent`'s tape: the model's side of each turn is recorded and replayed, while its tools really run."""

import hashlib
import json
import os
import threading
import warnings
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import short_digest
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.remote import RemoteEvent
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import Record
from kaji_nb.replay.noise import same_result
from kaji_nb.replay.tape import Tape
from kaji_nb.runtime.history import result_text
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Finish, ModelInfo, Provider, Reply, Request, Setup, ToolCall
from kaji_nb.runtime.sessions import Conversation, TurnScope
from kaji_nb.runtime.typed import AnswerType

_RECORD_IT = "Record it with KAJI_REPLAY=auto and a key."


@dataclass
class Step:
    """One request of a turn: the summaries made ahead of it, the response, and what its calls returned."""

    summaries: list[ext.Compacted] = field(default_factory=list)
    events: list[models.Event] = field(default_factory=list)

    @property
    def results(self) -> list[str]:
        return [
            result_text(e) for e in self.events if isinstance(e, models.CallCompleted | models.CallFailed)
        ]

    @property
    def response(self) -> list[object]:
        said: list[object] = [e.content for e in self.events if isinstance(e, models.MessageCompleted)]
        return said + [(e.tool_name, e.arguments) for e in self.events if isinstance(e, models.CallRequested)]

    def went_like(self, other: "Step") -> bool:
        return self.response == other.response and all(map(same_result, self.results, other.results))


def steps_of(turn: Turn) -> list[Step]:
    """Those that got a response."""
    steps: list[Step] = []
    summaries: list[ext.Compacted] = []
    for event in (event for event in turn.events if not event.parent):
        if isinstance(event, ext.Compacted):
            summaries.append(event)
        elif isinstance(event, models.ReasoningStarted):
            steps.append(Step())
        elif isinstance(event, ext.ResponseEnded) and event.stop_reason in ("summary", "interrupted"):
            continue
        elif steps:
            steps[-1].events.append(event)
            if isinstance(event, ext.ResponseEnded):
                steps[-1].summaries, summaries = summaries, []
    return [step for step in steps if any(isinstance(event, ext.ResponseEnded) for event in step.events)]


@dataclass(frozen=True)
class RecordedStep:
    """Stands in for the model for one request, at no cost."""

    info: ModelInfo
    step: Step

    async def prepare(self, setup: Setup) -> None:
        pass

    async def respond(self, request: Request, reply: Reply) -> Finish:
        (ended,) = (event for event in self.step.events if isinstance(event, ext.ResponseEnded))
        reply.thinking(ended.thinking or "")
        for index, event in enumerate(self.step.events):
            if isinstance(event, models.MessageCompleted) and not event.notes.interim:
                reply.text(event.content)
            elif isinstance(event, models.CallRequested):
                reply.call(
                    index, id=event.tool_call_id, name=event.tool_name, arguments=json.dumps(event.arguments)
                )
            elif isinstance(event, RemoteEvent | models.MessageCompleted) or event.notes.attachment_lost:
                reply.log(_draft(event))
        reason: Any = ended.stop_reason
        return Finish(reason, ext.Usage(input=0, output=0), 0.0, ended.provider_data)


class AgentTape:
    """The records of one file, by the digest of the request that opened each."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise usage(f"`tape` cannot be a {type(path).__name__}", "Give the path of a .jsonl file.")
        self.path = Path(path).expanduser().resolve()
        self._tape = Tape.read(
            self.path, lambda text: warnings.warn(f"{self.path.name}: {text}", stacklevel=2)
        )
        self._lock = threading.Lock()
        self._by_prompt: dict[str, list[Record]] = {}
        for key, records in self._tape.records.items():
            self._by_prompt.setdefault(key.prompt, []).extend(records.values())

    def find(self, prompt: str, digest: str, system: str, repeats: int) -> list[Turn]:
        """The newest first. A notebook's records have no digest, so they match by prompt and order."""
        turns = [
            record.turn
            for record in self._by_prompt.get(prompt.replace("\r\n", "\n"), ())
            if not record.notes.own_agent or record.notes.system == short_digest(system)
        ]
        own = [turn for turn in reversed(turns) if _digest_in(turn) == digest]
        return own or [turn for turn in turns if not _digest_in(turn)][repeats : repeats + 1]

    def has(self, prompt: str) -> bool:
        return prompt.replace("\r\n", "\n") in self._by_prompt

    def add(self, turn: Turn, digest: str) -> None:
        """It replaces a record of the same request whose calls returned the same."""
        place = _hashed([digest, [step.results for step in steps_of(turn)]]), 0
        record = Record.of(replace(turn, events=[_with_notes(e, digest, place) for e in turn.events]))
        with self._lock:
            self._by_prompt.setdefault(record.key.prompt, []).append(record)
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._tape.add(record, place)
            except OSError as cause:
                message = f"The turn cannot be recorded in {self.path}: {cause.strerror or cause}"
                error = usage(message, "Its answer is in this error's `turn`.")
                error.turn = turn
                raise error from None


@dataclass(kw_only=True)
class TapedRuntime(Runtime):
    """For one turn. Each request is answered from a record for as long as the turn goes as that one went."""

    tape: AgentTape
    mode: str
    named_model: str
    """Empty if the agent takes the default, since a colleague's may differ."""
    connect: Callable[[], Awaitable[Provider]]
    """Gives the real model, ready to answer. A replay needs no key."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._info, self._summarises = self.provider.info, self.summarises
        self._digest, self._is_live = "", False
        self._recorded: list[list[Step]] = []

    async def turn(self, prompt: str, **options: Any) -> Turn:
        turn = await super().turn(prompt, **options)
        if self._is_live and turn.status != "cancelled":
            self.tape.add(turn, self._digest)
        return turn

    async def converse(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None
    ) -> ext.Status:
        self._digest = self._digest_of(scope, answer)
        prompt = scope.turn.prompt
        repeats = sum(turn.prompt == prompt for turn in scope.session.turns) - 1
        found = [] if self.mode == "off" else self.tape.find(prompt, self._digest, self.system, repeats)
        if self.mode == "only" and not found:
            cause = " with this model, system prompt, tools and conversation" if self.tape.has(prompt) else ""
            message = f"{self.tape.path.name} has no record of {prompt!r:.80}{cause}"
            raise KajiError("REPLAY_MISSED", message, hint=_RECORD_IT)
        self._recorded = list(map(steps_of, found))
        return await super().converse(scope, conversation, answer)

    async def _ask(
        self, scope: TurnScope, conversation: Conversation, answer: AnswerType | None, answer_now: bool
    ) -> tuple[list[ToolCall], Finish]:
        if not self._is_live and (step := self._next_step(scope.turn)):
            for summary in step.summaries:
                scope.emit(_draft(summary))
            self.provider, self.summarises = RecordedStep(self._info, step), False
        elif not self._is_live:
            self.provider, self.summarises, self._is_live = await self.connect(), self._summarises, True
        return await super()._ask(scope, conversation, answer, answer_now)

    def _next_step(self, turn: Turn) -> Step | None:
        done = steps_of(turn)
        for steps in self._recorded:
            if len(steps) > len(done) and all(map(Step.went_like, steps, done)):
                return steps[len(done)]
        if self.mode != "only":
            return None
        pairs = (
            pair
            for then, now in zip(self._recorded[0], done, strict=False)
            for pair in zip(then.results, now.results, strict=False)
        )
        changed = (
            f"A tool returned {now:.200}, where the record has {then:.200}"
            for then, now in pairs
            if not same_result(then, now)
        )
        raise KajiError(
            "REPLAY_DIFFERED", next(changed, "The record ends before the turn does"), hint=_RECORD_IT
        )

    def _digest_of(self, scope: TurnScope, answer: AnswerType | None) -> str:
        """Earlier turns count by what was said. Their results were compared when they ran."""
        said = [[turn.prompt, turn.text] for turn in scope.session.turns]
        attached = (event for event in scope.session.events if isinstance(event, ext.ContextAttached))
        images = [image.data for event in attached for image in event.images]
        tools = [[tool.name, tool.description, tool.parameters] for tool in self.offered_tools()]
        return _hashed([self.named_model, self.system, tools, said, images, answer and answer.schema])


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _digest_in(turn: Turn) -> str:
    return next(event.notes.request_digest for event in turn.events if isinstance(event, models.UserMessage))


def _with_notes(event: models.Event, digest: str, place: tuple[str, int]) -> models.Event:
    if not isinstance(event, models.UserMessage):
        return event
    return event.model_copy(update={"metadata": {**event.metadata, "request_digest": digest, "place": place}})


def _draft(event: Any) -> Any:
    return event.model_copy(update={"id": "", "timestamp": 0, "turn_id": None})
