"""Events wait here, stamped with their turn and time, until the reader hands them on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from kaji_nb.events.models import Event


@dataclass(eq=False)
class EventBuffer:
    session_id: str
    turn_id: str | None = None
    parent: str | None = None
    """The call that a subagent's events belong to."""
    now: float = 0
    """The time of the row in hand. It stays 0 in a log without times."""
    _latest: float = 0
    _ready: list[Iterable[Event]] = field(default_factory=list)

    def add(
        self, kind: type[Event], *, at: float = 0, metadata: dict[str, Any] | None = None, **fields: Any
    ) -> None:
        self._latest = max(self._latest, at or self.now)
        given = {name: value for name, value in (metadata or {}).items() if value}
        notes = {"parent": self.parent, **given} if self.parent else given
        stamp: dict[str, Any] = {"session_id": self.session_id, "turn_id": self.turn_id}
        self._ready.append([kind(timestamp=self._latest, metadata=notes, **stamp, **fields)])

    def include(self, events: Iterable[Event]) -> None:
        self._ready.append(events)

    def take(self) -> Iterator[Event]:
        ready, self._ready = self._ready, []
        return chain.from_iterable(ready)
