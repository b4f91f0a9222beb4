"""What the extension keeps for a kernel."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from kaji_nb.core.errors import usage
from kaji_nb.core.text import suggest
from kaji_nb.events.extensions import TurnsWithdrawn
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.config.prompts import FULL, Profile
from kaji_nb.notebook.config.settings import Settings, names
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.context.gather import Context
from kaji_nb.notebook.kernel.cell_tracker import CellTracker
from kaji_nb.notebook.state.reruns import Reruns
from kaji_nb.notebook.state.tapes import Tapes
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.undo.history import UndoHistory
from kaji_nb.replay.lineage import Lineage
from kaji_nb.runtime import portal
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.sessions import Sessions
from kaji_nb.runtime.tools import Tool

if TYPE_CHECKING:
    from kaji_nb.notebook.display.player.widget import Player
    from kaji_nb.notebook.tools.mcp import McpServers

# A person is watching and can press Stop, so nothing has a deadline. The log has room for a day's plots.
LIMITS = Limits(
    turn_timeout=None,
    tool_timeout=None,
    approval_timeout=None,
    history_turns=None,
    events=1_000_000,
    event_bytes=32 * 2**20,
)


@dataclass
class SessionState:
    """What a notebook knows of a session beyond its log."""

    lineage: Lineage
    always: set[str] = field(default_factory=set)
    """The tools that Always allow has covered."""
    always_recorded: set[str] = field(default_factory=set)
    """The same for records that are not trusted: the user's word for a model does not hold for a stranger."""
    forked_in: str | None = None
    """The id of the cell that made it."""


class KernelState:
    def __init__(
        self, shell: Any, settings: Settings, runs: CellTracker, activity: Activity, tapes: Tapes
    ) -> None:
        self.shell = shell
        self.settings = settings
        self.runs = runs
        self.activity = activity
        self.tapes = tapes
        self.sessions = Sessions()
        self.context = Context(shell, activity)
        self.undo_history = UndoHistory(shell, lambda: settings.value("undo_memory"))
        self.toolbox = Toolbox(shell, self.undo_history)
        self.reruns = Reruns(self)
        self.introduced: set[str] = set()
        """The models that a card has said something about."""
        self.players: list[Player] = []
        self._threads: dict[str, SessionState] = {}

    @cached_property
    def mcp(self) -> McpServers:
        from kaji_nb.notebook.tools.mcp import McpServers

        return McpServers()

    def session(self, name: str | None = None) -> Session:
        return self.sessions.open(name or self.settings.value("session"), self.limits()).session

    def thread(self, session: Session) -> SessionState:
        if session.id not in self._threads:
            self._threads[session.id] = SessionState(Lineage(session))
        return self._threads[session.id]

    def standing_turns(self, session: Session) -> list[Turn]:
        """Those that are still in the conversation."""
        return self.thread(session).lineage.turns

    def withdraw(self, session: Session, turn_ids: Sequence[str], reason: Literal["undo", "rerun"]) -> None:
        session.append(TurnsWithdrawn(turn_ids=tuple(turn_ids), reason=reason))
        self.context.withdraw(session.id, turn_ids)

    def reset(self, session: str | None = None) -> str:
        name: str = session or self.settings.value("session")
        self.sessions.forget(name)
        self.context.forget(name)
        self.undo_history.forget(name)
        self.reruns.forget(name)
        self._threads.pop(name, None)
        return name

    def limits(self, profile: Profile = FULL, **overrides: Any) -> Limits:
        known, given = [field.name for field in fields(Limits)], self.settings.value("limits")
        for name in given:
            if name not in known:
                raise usage(f"Kaji.limits has no {name}", suggest(name, known))
        return replace(LIMITS, **{"history_characters": profile.history_characters, **given, **overrides})

    def outside_tools(self) -> dict[str, Tool]:
        """Those of tool packs and MCP servers. They touch none of the user's objects."""
        tools = {tool.name: tool for tool in (self.mcp.tools() if "mcp" in vars(self) else ())}
        if packs := names(self.settings.value("integrations")):
            from kaji_nb.integrations.discovery import gather

            tools |= gather(packs)
        return tools

    def close(self) -> None:
        while self.players:
            self.players.pop().retire()
        if "mcp" in vars(self):
            self.mcp.close()
        self.toolbox.awaiter.close()
        portal.stop()
        if local := sys.modules.get("kaji_nb.providers.local"):
            local.stop_servers()
