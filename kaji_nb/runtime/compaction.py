"""Near the model's limit, old turns are summarised for it. The log keeps them."""

from collections.abc import Iterator

from kaji_nb.events.canonical import canonical, well_formed
from kaji_nb.events.extensions import Compacted, Notice, ResponseEnded
from kaji_nb.events.models import Event
from kaji_nb.runtime.history import Exchange, History
from kaji_nb.runtime.provider import Message, Provider, ProviderError, Request
from kaji_nb.runtime.results import cut_middle
from kaji_nb.runtime.scope import TurnScope

NEARLY_FULL = 0.85
KEPT = 0.3
"""The share of the room that the newest turns keep, word for word."""

SYSTEM = (
    "You write the notes from which an assistant continues a data analysis. From the conversation, keep the "
    "user's goals and instructions, the findings with their numbers, the names of variables and files, and "
    "what was rejected or failed. Leave out the rest. Write only the notes, in at most {words} words."
)


def size_of(history: History) -> int:
    return len(history.summary) + sum(exchange.size for exchange in history.recent)


async def compact(scope: TurnScope, history: History, provider: Provider, room: int) -> bool:
    """Summarise, so that the history is well under `room` characters. False if nothing could be."""
    old, size = history.recent[:-1], history.recent[-1].size
    kept = 0
    while old and (size := size + old[-1].size) <= KEPT * room:
        old.pop()
        kept += 1
    if not old:
        return False
    summary, length = history.summary, min(room // 8, 8_000)
    for part in _parts(old, room // 2):
        notes = f"Notes so far:\n{summary}\n\n" if summary else ""
        prompt = f"{notes}<conversation>\n{part}\n</conversation>\n\nWrite the notes."
        reply = _Notes()
        try:
            request = Request(SYSTEM.format(words=length // 8), [Message("user", prompt)])
            finish = await provider.respond(request, reply)
        except ProviderError as error:
            scope.emit(Notice(text=f"Earlier turns could not be summarised: {error.message}", warning=True))
            return False
        scope.emit(ResponseEnded(stop_reason="summary", usage=finish.usage, cost_usd=finish.cost_usd))
        summary = cut_middle(well_formed("".join(reply.pieces)).strip(), length) or summary
    scope.emit(Compacted(summary=summary, kept=kept))
    return True


def _parts(exchanges: list[Exchange], limit: int) -> Iterator[str]:
    """The turns as plain text, in parts that each fit one request."""
    part = ""
    for exchange in exchanges:
        text = cut_middle("\n".join(map(_line, exchange.messages)), limit)
        if part and len(part) + len(text) > limit:
            yield part
            part = ""
        part += f"{text}\n"
    yield part


def _line(message: Message) -> str:
    calls = "".join(f"\n{call.name} {canonical(call.arguments)}" for call in message.tool_calls)
    return f"{message.role}: {cut_middle(message.content + calls, 4_000)}"


class _Notes:
    """A `Reply` that keeps the text, and shows nothing."""

    def __init__(self) -> None:
        self.pieces: list[str] = []

    def text(self, piece: str) -> None:
        self.pieces.append(piece)

    def thinking(self, piece: str) -> None:
        pass

    def call(self, index: int, *, id: str = "", name: str = "", arguments: str = "") -> None:
        pass

    def retry(self, attempt: int, delay: float, reason: str) -> None:
        self.pieces.clear()

    def notice(self, text: str) -> None:
        pass

    def log(self, event: Event) -> None:
        pass
