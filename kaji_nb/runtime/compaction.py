"""Near the model's limit, old turns are summarised for it. The log keeps them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from kaji_nb.core.text import cut_middle
from kaji_nb.events.canonical import exact_json
from kaji_nb.events.extensions import Compacted, Notice, ResponseEnded
from kaji_nb.events.session import Session
from kaji_nb.runtime.history import HistoryTurn
from kaji_nb.runtime.limits import Budget
from kaji_nb.runtime.provider import Message, Provider, ProviderError, Request
from kaji_nb.runtime.response import Response
from kaji_nb.runtime.sessions import Conversation, TurnScope

KEPT = 0.3
"""The share of the room that the newest turns keep, word for word."""
LEAST_ROOM = 2_000
"""Characters. Below this, notes would say next to nothing."""

SYSTEM = (
    "You write the notes from which an assistant continues a data analysis. From the conversation, keep the "
    "user's goals and instructions, the findings with their numbers, the names of variables and files, and "
    "what was rejected or failed. Leave out the rest. Write only the notes, in at most {words} words."
)


@dataclass
class Compactor:
    """Has the model write notes that stand for old turns."""

    scope: TurnScope
    conversation: Conversation
    provider: Provider
    budget: Budget

    async def shrink(self) -> bool:
        """Make the history much shorter than it is. False if nothing more can be summarised."""
        history = self.conversation.history()
        room = min(history.size, self.scope.limits.history_characters or history.size)
        while True:
            kept = _fitting(history.recent, KEPT * room)
            if turns := self.scope.limits.history_turns:
                kept = min(kept, int(KEPT * turns))
            if not (old := history.recent[: -1 - kept]):
                return False
            try:
                summary = await self._summarise(history.summary, old, max(room, LEAST_ROOM))
            except ProviderError as error:
                if error.overflow and room > LEAST_ROOM:
                    room //= 2
                    continue
                text = f"Earlier turns could not be summarised: {error.message}"
                self.scope.emit(Notice(text=text, warning=True))
                return False
            self.scope.emit(Compacted(summary=summary, kept=kept))
            return True

    async def summarise_all_but_last(self) -> str:
        history = self.conversation.history()
        room = self.scope.limits.history_characters or history.size
        return await self._summarise(history.summary, history.recent[:-1], max(room, LEAST_ROOM))

    async def _summarise(self, summary: str, old: list[HistoryTurn], room: int) -> str:
        length = min(room // 8, 8_000)
        system = SYSTEM.format(words=length // 8)
        for part in _parts(old, room // 2):
            notes = f"Notes so far:\n{cut_middle(summary, length)}\n\n" if summary else ""
            prompt = f"{notes}<conversation>\n{part}\n</conversation>\n\nWrite the notes."
            # Where the model writes none, or not to their end, an excerpt is better than nothing.
            written = await self._ask(Request(system, [Message("user", prompt)])) or f"{summary}\n{part}"
            summary = cut_middle(written.strip(), length)
        return summary

    async def _ask(self, request: Request) -> str:
        """The notes stream into a log of their own. The turn's gets only what they cost."""
        await self.scope.checkpoint()
        self.budget.check(self.scope.session, self.scope.turn, self.provider.info.spec)
        self.scope.phase = "provider_open"
        aside = replace(self.scope, session=Session(self.scope.session.id))
        response = Response(aside)
        finish = await response.receive(self.provider, request)
        response.finish(finish, (), str)
        self.scope.emit(ResponseEnded(stop_reason="summary", usage=finish.usage, cost_usd=finish.cost_usd))
        return "" if aside.turn._loss else aside.turn.text.strip()


def _fitting(turns: list[HistoryTurn], room: float) -> int:
    """How many of those before the last fit in with it."""
    sizes = accumulate(turn.size for turn in reversed(turns))
    return max(sum(size <= room for size in sizes) - 1, 0)


def _parts(turns: list[HistoryTurn], limit: int) -> Iterator[str]:
    """The turns as plain text, in parts that each fit one request."""
    part = ""
    for turn in turns:
        text = cut_middle("\n".join(map(_line, turn.messages)), limit)
        if part and len(part) + len(text) > limit:
            yield part
            part = ""
        part += f"{text}\n"
    yield part


def _line(message: Message) -> str:
    calls = "".join(f"\n{call.name} {exact_json(call.arguments)}" for call in message.tool_calls)
    return f"{message.role}: {cut_middle(message.content + calls, 4_000)}"
