"""The settings and options of one turn, resolved."""

from dataclasses import dataclass, fields
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.text import suggest
from kaji_nb.formats.records import Record
from kaji_nb.notebook.config.prompts import FULL, SMALL, Profile
from kaji_nb.notebook.config.settings import names
from kaji_nb.notebook.context.request import RequestSnapshot
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.replay.runtime import RecordedModel
from kaji_nb.runtime.limits import Budget, Limits
from kaji_nb.runtime.provider import Bounded, ModelInfo, Provider
from kaji_nb.runtime.tools import RISKS, Tool

CHARACTERS_PER_TOKEN = 2
"""Low, since tables of numbers are dense, and the system prompt and the answer need room too."""


@dataclass
class TurnSetup:
    notebook: KernelState
    settings: dict[str, Any]
    provider: Provider
    profile: Profile
    kernel_tools: dict[str, Tool]
    outside_tools: dict[str, Tool]
    grants: Grants

    @property
    def tools(self) -> dict[str, Tool]:
        return self.outside_tools | self.kernel_tools

    @property
    def shares_values(self) -> bool:
        return bool(self.settings["share"] == "all")

    @property
    def system(self) -> str:
        return (
            ""
            if self.provider.info.is_agent
            else f"{self.profile.system}\n\n{self.settings['system']}".strip()
        )

    def snapshot(self, wish: TurnOptions) -> RequestSnapshot:
        tools = self.tools.values() if _offers_tools(wish, self.provider) else ()
        described = [(tool.name, tool.description, tool.parameters) for tool in tools]
        return RequestSnapshot(self.system, described, self.profile.examples if tools else (), self.limits())

    def limits(self) -> Limits:
        """Ask once the provider is prepared, which is when it knows its model's size."""
        overrides = {"max_steps": self.settings["max_steps"]}
        tokens = self.provider.context_tokens() if isinstance(self.provider, Bounded) else None
        if tokens and "history_characters" not in self.settings["limits"]:
            overrides["history_characters"] = min(
                self.profile.history_characters, tokens * CHARACTERS_PER_TOKEN
            )
        return self.notebook.limits(self.profile, **overrides)

    def runtime_fields(self, main: MainThread) -> dict[str, Any]:
        profile, info = self.profile, self.provider.info
        in_kernel = self.notebook.toolbox.in_kernel
        tools = {name: in_kernel(t, main, profile.result_characters) for name, t in self.kernel_tools.items()}
        return {
            "provider": self.provider,
            "tools": self.outside_tools | tools,
            "system": self.system,
            "examples": profile.examples if tools else (),
            "limits": self.limits(),
            "budget": Budget(self.settings["budget"], self.settings["session_budget"]),
            "sessions": self.notebook.sessions,
            # A small model's summary misleads it more than a gap does.
            "summarises": not (info.small or info.is_agent),
        }


def resolve_setup(notebook: KernelState, wish: TurnOptions, record: Record | None = None) -> TurnSetup:
    """A replay needs no provider and no key."""
    options = {name: getattr(wish, name) for name in ("model", "session", "max_steps", "budget")}
    settings = notebook.settings.resolved() | {n: value for n, value in options.items() if value is not None}
    provider = _absent(record) if record else provider_of(settings, needs_key=not wish.dry_run)
    profile = SMALL if provider.info.small else FULL
    kernel_tools, outside_tools = notebook.toolbox.tools(profile), notebook.outside_tools()
    allowed = names(wish.allow)
    if not record:
        _check_allowed(allowed, {**outside_tools, **notebook.toolbox.tools(FULL)})
    if not (record or _offers_tools(wish, provider)):
        kernel_tools, outside_tools = {}, {}
    thread = notebook.thread(notebook.session(settings["session"]))
    grants = (
        Grants([], thread.always_recorded) if record else Grants(allowed or settings["allow"], thread.always)
    )
    return TurnSetup(notebook, settings, provider, profile, kernel_tools, outside_tools, grants)


def provider_of(settings: dict[str, Any], needs_key: bool = True) -> Provider:
    model: str | Provider | None = settings["model"]
    if model is not None and not isinstance(model, str):
        return model
    given = {field.name: settings[field.name] for field in fields(ModelSettings) if field.name in settings}
    return resolve(model or None, ModelSettings(**given), needs_key=needs_key)


def _offers_tools(wish: TurnOptions, provider: Provider) -> bool:
    return not (wish.no_tools or wish.cell or provider.info.is_agent)


def _absent(record: Record) -> RecordedModel:
    notes = record.notes
    name, host = str(notes.get("model", "")), str(notes.get("host", ""))
    return RecordedModel(ModelInfo(name, "replay", host, small="small" in notes, is_agent="agent" in notes))


def _check_allowed(allowed: list[str], tools: dict[str, Tool]) -> None:
    choices = [*RISKS, *tools, *filter(None, (tool.catalog_name for tool in tools.values()))]
    for name in allowed:
        if name not in choices:
            raise usage(
                f"{name} is neither a tool nor a risk, so it cannot be allowed", suggest(name, choices)
            )
