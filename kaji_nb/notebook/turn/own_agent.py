"""`--agent`: a turn of the user's own `Agent`, to which the notebook adds no prompt, context or tool."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from kaji_nb.agent import Agent
from kaji_nb.core.errors import usage
from kaji_nb.formats.records import Record
from kaji_nb.notebook.config.options import TURN
from kaji_nb.notebook.config.prompts import FULL, SMALL
from kaji_nb.notebook.config.settings import check_attempts, names
from kaji_nb.notebook.context.request import RequestSnapshot
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.notebook.turn.setup import TurnSetup, check_allowed, recorded_model
from kaji_nb.runtime.approval import Approver
from kaji_nb.runtime.limits import Limits

_THE_AGENTS_OWN = ("model", "no_tools", "max_steps", "budget", "cell", "write")
"""Options that would make it another agent."""


@dataclass
class AgentSetup(TurnSetup):
    """The turn goes to the notebook's session and record. The agent's own store and tape are not touched."""

    name: str
    agent: Agent

    @classmethod
    def resolve(cls, kernel: KernelState, options: TurnOptions, record: Record | None = None) -> Self:
        name, agent = options.own_agent(kernel)
        _refuse_changes(options)
        settings, session = kernel.settings.resolved(), kernel.session(options.session)
        # A replay has no policy of its own, so it must not find a tool that is denied now.
        offered = agent._runtime.offered_tools() if record else agent._runtime.tools.values()
        tools, grants = {tool.name: tool for tool in offered}, Grants()
        if not record:
            check_attempts(kernel.settings, kernel.shell)
            check_allowed(allowed := names(options.allow), tools)
            grants = Grants(allowed or settings["allow"], session.always)
        own = agent._runtime.provider
        provider = recorded_model(record) if record else own if options.dry_run else agent._live_provider()
        return cls(
            kernel,
            session,
            options,
            settings | {"model": agent.model},
            provider,
            SMALL if provider.info.small else FULL,
            options.answer_type(kernel.shell.user_ns),
            grants,
            kernel_tools=tools,
            outside_tools={},
            record=record,
            name=name,
            agent=agent,
        )

    @property
    def own_agent(self) -> str:
        return self.name

    @property
    def system(self) -> str:
        return self.agent._runtime.system

    def approver(self, questions: Approver) -> Approver:
        return self.agent._runtime.approver or questions

    def limits(self) -> Limits:
        """The log is the notebook's, and so is its capacity."""
        ours = self.kernel.limits()
        return replace(self.agent._runtime.limits, events=ours.events, sessions=ours.sessions)

    def _result_bytes(self) -> int:
        return 0

    def runtime_fields(self, main: MainThread) -> dict[str, Any]:
        own = self.agent._runtime
        return super().runtime_fields(main) | {"policy": own.policy, "budget": own.budget, "trims": False}

    def snapshot(self) -> RequestSnapshot:
        tools = [
            (tool.name, tool.description, tool.parameters) for tool in self.agent._runtime.offered_tools()
        ]
        return RequestSnapshot(self.system, tools, (), self.limits())


def _refuse_changes(options: TurnOptions) -> None:
    given = {field.name for field in fields(options) if getattr(options, field.name) is not field.default}
    for option in (option for option in TURN if option.name in _THE_AGENTS_OWN and option.name in given):
        hint = "Leave it out, or make an Agent that differs in this."
        raise usage(f"--agent runs your agent just as it is, so it cannot take {option.flags[-1]}", hint)
