"""What the extension keeps for a kernel, and how it turns settings into a turn."""

import sys
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from typing import Any

from kaji_nb.events.extensions import ContextAttached, Notice
from kaji_nb.events.models import Event
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.notebook.desk import Grants
from kaji_nb.notebook.magics.options import suggest, usage
from kaji_nb.notebook.magics.settings import Settings, names
from kaji_nb.notebook.prompts import FULL, SMALL, Profile
from kaji_nb.notebook.stage import Stage
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.variables import describe_variables
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.specs import resolve
from kaji_nb.runtime import portal
from kaji_nb.runtime.budget import Budget
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Provider
from kaji_nb.runtime.sessions import Sessions
from kaji_nb.runtime.tools import RISKS, Tool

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
class Plan:
    """The settings and options of one turn, resolved."""

    settings: dict[str, Any]
    provider: Provider
    profile: Profile
    tools: dict[str, Tool]
    grants: Grants
    limits: Limits


class Notebook:
    def __init__(self, shell: Any, settings: Settings) -> None:
        self.shell = shell
        self.settings = settings
        self.sessions = Sessions()
        self.always: defaultdict[str, set[str]] = defaultdict(set)
        self.toolbox = Toolbox(shell)
        self._introduced: set[str] = set()

    def session(self, name: str | None = None) -> Session:
        settings = self.settings.resolved()
        return self.sessions.open(name or settings["session"], self.limits(settings)).session

    def reset(self, session: str | None = None) -> str:
        name = session or self.settings.resolved()["session"]
        self.sessions.forget(name)
        self.always.pop(name, None)
        return name

    def limits(self, settings: dict[str, Any], profile: Profile = FULL) -> Limits:
        known = [field.name for field in fields(Limits)]
        for name in settings["limits"]:
            if name not in known:
                raise usage(f"Kaji.limits has no {name}", suggest(name, known))
        given = {"history_characters": profile.history_characters, **settings["limits"]}
        return replace(LIMITS, **{**given, "max_steps": settings["max_steps"]})

    def plan(self, *, allow: Any = None, no_tools: bool = False, **options: Any) -> Plan:
        settings = self.settings.resolved() | {
            name: value for name, value in options.items() if value is not None
        }
        provider = settings["model"]
        if provider is None or isinstance(provider, str):
            provider = resolve(
                provider or None,
                ModelSettings(
                    **{f.name: settings[f.name] for f in fields(ModelSettings) if f.name in settings}
                ),
            )
        profile = SMALL if provider.info.small else FULL
        tools = self.toolbox.tools(profile)
        choices = [*RISKS, *tools, *filter(None, (tool.catalog_name for tool in tools.values()))]
        for name in (allowed := names(allow or ())):
            if name not in choices:
                raise usage(
                    f"{name} is neither a tool nor a risk, so it cannot be allowed", suggest(name, choices)
                )
        grants = Grants(allowed or settings["allow"], self.always[settings["session"]])
        return Plan(
            settings, provider, profile, {} if no_tools else tools, grants, self.limits(settings, profile)
        )

    def ask(self, prompt: str, **options: Any) -> Turn:
        if not prompt.strip():
            raise usage("There is no prompt", "Write it below %%kaji, or after %kaji on the same line.")
        plan = self.plan(**options)
        session = self.sessions.open(plan.settings["session"], plan.limits).session
        stage = Stage(self.shell, session, plan.grants)
        runtime = self._runtime(plan, stage)
        preamble = self._preamble(plan)

        async def work() -> Turn:
            with stage.cancellation.scope():
                await plan.provider.prepare(stage.desk)
            stage.desk.underway = None
            self._introduced.add(plan.provider.info.spec)
            return await runtime.turn(
                prompt,
                session=session.id,
                principal="user",
                preamble=preamble,
                cancellation=stage.cancellation,
            )

        turn = stage.run(work)
        stage.check_nothing_went_unasked()
        return turn

    def close(self) -> None:
        self.toolbox.awaiter.close()
        portal.stop()
        if local := sys.modules.get("kaji_nb.providers.local"):
            local.stop_servers()

    def _runtime(self, plan: Plan, stage: Stage) -> Runtime:
        profile, settings = plan.profile, plan.settings
        return Runtime(
            provider=plan.provider,
            tools={
                n: self.toolbox.in_kernel(t, stage.main, profile.result_characters)
                for n, t in plan.tools.items()
            },
            system=f"{profile.system}\n\n{settings['system']}".strip(),
            examples=profile.examples if plan.tools else (),
            approver=stage.desk,
            limits=plan.limits,
            budget=Budget(settings["budget"], settings["session_budget"]),
            sessions=self.sessions,
        )

    def _preamble(self, plan: Plan) -> list[Event]:
        info, events = plan.provider.info, list[Event]()
        if context := describe_variables(self.shell, min(8_000, plan.profile.history_characters // 4)):
            events.append(ContextAttached(text=context))
        chosen = (
            "" if plan.settings["model"] else f"No model is set, so this uses {info.spec} on {info.host}."
        )
        if info.spec not in self._introduced and (text := f"{chosen} {info.note}".strip()):
            events.append(Notice(text=text))
        return events
