"""The card, the raw event and the model's view, at any point of a log."""

import json
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.keys import redact
from kaji_nb.core.text import cut_middle
from kaji_nb.events import models
from kaji_nb.events.canonical import exact_json
from kaji_nb.events.session import Session
from kaji_nb.events.turn import own_agent_of
from kaji_nb.notebook.config.prompts import SMALL
from kaji_nb.notebook.context.request import RequestSnapshot
from kaji_nb.notebook.display.player.timeline import Timeline
from kaji_nb.runtime.history import History
from kaji_nb.runtime.provider import Message
from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import LiveParts
from kaji_nb.transcript.outputs import printed_html, text_html
from kaji_nb.transcript.text import footer

# Only the newest are drawn, so that a frame costs the same however long the log is.
MAX_BLOCKS = 40
MAX_MESSAGES = 40
REBUILT = "This turn was replayed, so its system prompt, tools and context are this kernel's."


class FrameRenderer:
    def __init__(
        self,
        session: Session,
        turn_number: int | None = None,
        snapshots: Mapping[str, RequestSnapshot] | None = None,
    ) -> None:
        self._log = session.events
        self._numbers = {turn.id: number for number, turn in enumerate(session.turns, 1)}
        self._agents = {turn.id: own_agent_of(turn) for turn in session.turns}
        turns = session.turns if turn_number is None else [session.turns[turn_number - 1]]
        self._snapshots = snapshots or {}
        self.events: Sequence[models.Event] = [event for turn in turns for event in turn.events]
        self.timeline = Timeline(self.events)
        own = ((n, event) for n, event in enumerate(self.events) if not event.parent)
        self._steps = [n for n, event in own if isinstance(event, models.ReasoningStarted)]
        self._history = History()
        self._rewind(0)

    def _rewind(self, start: int) -> None:
        self._start = self._position = start
        self._transcript = Transcript()
        self._parts = LiveParts(self._transcript)

    def card(self, index: int) -> dict[str, str]:
        """Keyed parts of HTML: the turn of event `index`, as it stood then."""
        start = self._turn_start(index)
        if start != self._start or index + 1 < self._position:
            self._rewind(start)
        for event in self.events[self._position : index + 1]:
            self._transcript.apply(event)
        self._position, event = index + 1, self.events[index]
        prompt = text_html(
            f"[{self._numbers[event.turn_id or '']}] {cut_middle(self._transcript.prompt, 2_000)}"
        )
        parts = {"prompt": f'<blockquote class="k-prompt">{prompt}</blockquote>'}
        if (hidden := len(self._transcript.blocks) - MAX_BLOCKS) > 0:
            parts["hidden"] = f'<p class="k-note">Scrub back for the {hidden:,} parts above.</p>'
        for block in self._transcript.blocks[-MAX_BLOCKS:]:
            parts |= self._parts.of(block, event.timestamp)
        parts["footer"] = f'<p class="k-foot"><small>{text_html(footer(self._transcript))}</small></p>'
        return {f"{start}:{key}": html for key, html in parts.items()}

    def raw(self, index: int) -> str:
        return code_html(
            json.dumps(_shortened(self.events[index].to_json()), ensure_ascii=False, indent=2), "json"
        )

    def seen(self, index: int) -> str:
        """The request that was under way, or was the last."""
        step = bisect_right(self._steps, index) - 1
        if step < 0 or self._steps[step] < (start := self._turn_start(index)):
            return _note("The model has not been asked yet in this turn.")
        sequence = self.events[self._steps[step]].sequence or 0
        asked = self._agents[self.events[index].turn_id or ""]
        others = {id for id, agent in self._agents.items() if agent != asked}
        if sequence < self._history.sequence or others != self._history.left_out:
            self._history = History(left_out=others)
        for event in self._log[self._history.sequence : sequence]:
            self._history.apply(event)
        messages = self._history.messages
        prompts = (e for e in self.events[start : start + 2] if isinstance(e, models.UserMessage))
        notes = next((prompt.notes for prompt in prompts), models.PromptNotes())
        if snapshot := self._snapshots.get(self.events[index].turn_id or ""):
            room = snapshot.limits.history_turns, snapshot.limits.history_characters
            head = (_note(REBUILT) if notes.replayed else "") + _snapshot_html(snapshot)
        else:
            room = None, SMALL.history_characters if notes.small else None
            head = _note("This turn was loaded or forked, so its system prompt and tools are not known.")
        with suppress(KajiError):  # Another agent's log may leave calls open.
            messages = self._history.window(*room)
        if (hidden := len(messages) - MAX_MESSAGES) > 0:
            head += _note(f"{hidden:,} older messages are not shown.")
        return head + "".join(map(_message_html, messages[-MAX_MESSAGES:]))

    def _turn_start(self, index: int) -> int:
        starts = self.timeline.turn_starts
        return starts[bisect_right(starts, index) - 1]


def _snapshot_html(snapshot: RequestSnapshot) -> str:
    tools = "\n\n".join(f"{name}: {about}\n{json.dumps(schema)}" for name, about, schema in snapshot.tools)
    parts = [
        _part(role, text) for role, text in (("system", redact(snapshot.system)), ("tools", tools)) if text
    ]
    return "".join([*parts, *map(_message_html, snapshot.examples)])


def _message_html(message: Message) -> str:
    calls = [f"{call.name} {exact_json(call.arguments)}" for call in message.tool_calls]
    pictures = [f"[{image.media_type}]" for image in message.images]
    text = "\n".join(filter(None, [message.content, *calls, *pictures]))
    return _part(f"{message.role} {message.name}", text)


def _part(role: str, text: str) -> str:
    return f'<p class="k-role">{text_html(role)}</p>{printed_html(text)}'


def _note(text: str) -> str:
    return f'<p class="k-note">{text}</p>'


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    return cut_middle(value, 4_000) if isinstance(value, str) else value
