"""What the extension keeps for a kernel."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kaji_nb.core.errors import usage
from kaji_nb.core.text import suggest
from kaji_nb.events.extensions import CallReplayed, EffectsObserved, FileChanged
from kaji_nb.events.models import ApprovalApproved, CallStarted
from kaji_nb.notebook.config.prompts import FULL, Profile
from kaji_nb.notebook.config.settings import Settings, names
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.kernel.cell_tracker import CellTracker
from kaji_nb.notebook.state.session_state import SessionState, Step
from kaji_nb.notebook.state.tapes import Tapes
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.undo.history import UndoHistory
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


class KernelState:
    """The sessions, tools and tape of one kernel."""

    def __init__(
        self, shell: Any, settings: Settings, cells: CellTracker, activity: Activity, tapes: Tapes
    ) -> None:
        self.shell = shell
        self.settings = settings
        self.cells = cells
        self.activity = activity
        self.tapes = tapes
        self.logs = Sessions()
        self.sessions: dict[str, SessionState] = {}
        self.undo_history = UndoHistory(shell, lambda: settings.value("undo_memory"))
        self.toolbox = Toolbox(shell, self.undo_history)
        self.introduced: set[str] = set()
        """The models that a card has said something about."""
        self.players: list[Player] = []

    @cached_property
    def mcp(self) -> McpServers:
        from kaji_nb.notebook.tools.mcp import McpServers

        return McpServers()

    def session(self, name: str | None = None) -> SessionState:
        log = self.logs.open(name or self.settings.value("session"), self.limits()).session
        if log.id not in self.sessions:
            self.sessions[log.id] = SessionState(log)
        return self.sessions[log.id]

    def reset(self, session: SessionState) -> SessionState:
        self.logs.forget(session.log.id)
        del self.sessions[session.log.id]
        return self.session(session.log.id)

    def earlier_steps(self, session: SessionState) -> list[Step]:
        """Those of the running cell's last execution, which this one replaces."""
        cell_id, run = self.cells.cell_id, self.cells.count
        return [step for step in session.steps if cell_id and step.cell_id == cell_id and step.run != run]

    @contextmanager
    def step(self, session: SessionState) -> Iterator[Step]:
        """What the running cell does to `session`, in place of what it did before."""
        ForegroundRunner.refuse_if_busy()
        earlier = self.earlier_steps(session)
        step = Step(self.cells.cell_id, self.cells.count, is_rerun=bool(earlier))
        step.left_standing = what_stands(session, earlier)
        for each in self.sessions.values():
            for old in self.earlier_steps(each):
                each.withdraw(old, old.turn_ids, "rerun")
        session.steps.append(step)
        with self.undo_history.recording(step.changes):
            yield step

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


def what_stands(session: SessionState, steps: Sequence[Step]) -> list[str]:
    """What these steps, and the runs that they replaced, have done."""
    done = [words for step in steps for words in step.left_standing]
    for turn in (session.log.turn(id) for step in steps for id in step.turn_ids):
        skipped = {e.tool_call_id for e in turn.events if isinstance(e, CallReplayed) and e.skipped}
        approved = {e.tool_call_id for e in turn.events if isinstance(e, ApprovalApproved)} - skipped
        for event in turn.events:
            match event:
                case CallStarted() if event.tool_call_id in approved:
                    done.append(f"ran {event.tool_name}")
                case EffectsObserved():
                    done += event.changes
                case FileChanged():
                    done.append(f"wrote {event.path}")
    return done[-30:]
