"""What the extension keeps for a kernel."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kaji_nb.core.errors import usage
from kaji_nb.core.text import suggest
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.config.prompts import FULL, Profile
from kaji_nb.notebook.config.settings import Settings, names
from kaji_nb.notebook.context.activity import Activity
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.kernel.cell_tracker import CellTracker
from kaji_nb.notebook.state.reruns import Replaced, after_removal, has_lost_its_cell, take_back_steps
from kaji_nb.notebook.state.session_state import SessionState, Step
from kaji_nb.notebook.state.tapes import Tapes, warn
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
        self.toolbox.withheld_cells = activity.withheld
        self.toolbox.has_named = activity.has_named
        self.toolbox.history = lambda name: self.logs.open(name, self.limits()).history()
        self.on_screen: list[Turn] = []
        """Turns that `ask` has returned to the running cell, which must not show their cards twice."""
        self.toolbox.ran_cells = cells.last_sources
        self.introduced: set[str] = set()
        """The models that a card has said something about, and what else it says only once."""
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
        fresh = self.session(session.log.id)
        fresh.steps = [
            replace(step, turn_ids=[], undone_ids=[], told=None, request=None) for step in session.steps
        ]
        return fresh

    @property
    def steps(self) -> list[Step]:
        """Of all sessions, since they share the kernel's variables."""
        return sorted((step for each in self.sessions.values() for step in each.steps), key=lambda s: s.run)

    def earlier_steps(self, session: SessionState) -> list[Step]:
        """Those of the running cell's last execution, which this one replaces."""
        cell_id, run = self.cells.cell_id, self.cells.count
        return [step for step in session.steps if cell_id and step.cell_id == cell_id and step.run != run]

    @contextmanager
    def step(
        self, session: SessionState, command: str = "", inherits: bool = False
    ) -> Iterator[tuple[Step, Replaced]]:
        """What the running cell does to `session`, in place of what it did before.

        A command that the cell ran before goes on from there, since an undo or a load is not taken back.
        With `inherits` the earlier changes stay too, and become this step's.
        """
        ForegroundRunner.refuse_if_busy()
        same = (each for each in self.earlier_steps(session) if command and each.command == command)
        if step := next(same, None):
            session.steps.remove(step)
        old = {each: self.earlier_steps(each) for each in self.sessions.values()}
        replaced = Replaced()
        steps = sorted((one for each in old.values() for one in each), key=lambda one: one.run)
        inherited = next((one for one in steps if inherits and one.writes_cells), None)
        if steps := [one for one in steps if one is not inherited]:
            replaced = take_back_steps(steps, [one for one in self.steps if one not in steps], self.cells)
        for each, steps in old.items():
            each.withdraw([id for one in steps for id in one.turn_ids], "rerun")
            each.steps = [one for one in each.steps if one not in steps] if steps else each.steps
        step = step or Step(self.cells.cell_id, 0, command)
        step.run, step.source, step.is_cell_gone = self.cells.count, self.cells.source, False
        session.steps.append(step)
        with self.undo_history.recording(step.changes):
            step.changes = inherited.changes if inherited else step.changes  # As that step left them.
            yield step, replaced

    def cells_gone(self) -> list[str]:
        """A line, once, for each step whose cell has been deleted or has run as something else."""
        gone = [
            (step, session)
            for session in self.sessions.values()
            for step in session.steps
            if not step.is_cell_gone and has_lost_its_cell(step, self.cells)
        ]
        for step, _ in gone:
            step.is_cell_gone = True
        lines = (after_removal(step, session, self.cells) for step, session in gone)
        return list(filter(None, dict.fromkeys(lines)))

    def after_cell(self) -> None:
        if not ForegroundRunner.is_free():  # The model's code has run a cell of its own.
            return
        while self.on_screen:
            self.on_screen.pop()._is_on_screen = False
        for line in self.cells_gone():
            warn(line)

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
