"""Which turns of a session still stand, and one digest for the conversation that they make up."""

import hashlib

from kaji_nb.events.extensions import TurnEnded, TurnsWithdrawn
from kaji_nb.events.models import UserMessage
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.formats.records import can_replay


class Lineage:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._position = 0
        self._standing: dict[str, UserMessage] = {}
        self._digests: dict[str, str] = {}

    @property
    def turns(self) -> list[Turn]:
        self._catch_up()
        return [self.session.turn(id) for id in self._standing]

    def stands(self, turn_id: str) -> bool:
        self._catch_up()
        return turn_id in self._standing

    @property
    def digest(self) -> str:
        """The same after a replay as when it was recorded. Turns that never replay do not count."""
        self._catch_up()
        return next(reversed(self._digests.values()), "")

    def _catch_up(self) -> None:
        while events := self.session.page(self._position):
            self._position += len(events)
            for event in events:
                match event:
                    case _ if "parent" in event.metadata:
                        pass
                    case UserMessage(turn_id=str(id)):
                        self._standing.setdefault(id, event)
                    case TurnEnded(turn_id=str(id)) if id in self._standing and can_replay(
                        self.session.turn(id)
                    ):
                        notes = self._standing[id].metadata
                        chain = f"{notes.get('after', '')} {notes.get('replayed', id)}"
                        self._digests[id] = hashlib.sha256(chain.encode()).hexdigest()[:12]
                    case TurnsWithdrawn():
                        for id in event.turn_ids:
                            self._standing.pop(id, None)
                            self._digests.pop(id, None)
