"""What one turn is to be, once its options are resolved against the settings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from kaji_nb.core.errors import usage
from kaji_nb.core.http import is_loopback
from kaji_nb.core.text import short_digest, suggest
from kaji_nb.events.models import Event, UserMessage
from kaji_nb.events.turn import Turn, own_agent_of
from kaji_nb.formats.records import Place, Record, origin
from kaji_nb.notebook.config.prompts import FULL, SMALL, Profile
from kaji_nb.notebook.config.settings import check_attempts, names
from kaji_nb.notebook.context.instructions import Instructions, instructions_for
from kaji_nb.notebook.context.request import RequestSnapshot
from kaji_nb.notebook.display.runner import ForegroundRunner
from kaji_nb.notebook.document.base import Document
from kaji_nb.notebook.document.bridge import open_document
from kaji_nb.notebook.document.file import notebook_path
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.kernel.question_queue import Grants
from kaji_nb.notebook.state.kernel_state import KernelState
from kaji_nb.notebook.state.session_state import SessionState
from kaji_nb.notebook.turn.options import TurnOptions
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import VENDORS
from kaji_nb.replay.runtime import RecordedModel
from kaji_nb.runtime.approval import Approver
from kaji_nb.runtime.limits import Budget, Limits
from kaji_nb.runtime.loop import Runtime
from kaji_nb.runtime.provider import Bounded, Message, ModelInfo, Provider, ToolCall
from kaji_nb.runtime.tools import RISKS, Tool
from kaji_nb.runtime.typed import AnswerType

if TYPE_CHECKING:
    from kaji_nb.notebook.tools.cell_writer import CellWriter

CHARACTERS_PER_TOKEN = 2
"""Low, since tables of numbers are dense, and the system prompt and the answer need room too."""


@dataclass
class TurnSetup:
    """The model, tools, permissions and limits of one turn."""

    kernel: KernelState
    session: SessionState
    options: TurnOptions
    settings: dict[str, Any]
    provider: Provider
    profile: Profile
    answer: AnswerType | None
    grants: Grants
    kernel_tools: dict[str, Tool]
    outside_tools: dict[str, Tool]
    record: Record | None
    writer: CellWriter | None = field(default=None, kw_only=True)

    @classmethod
    def resolve(cls, kernel: KernelState, options: TurnOptions, record: Record | None = None) -> Self:
        """A replay needs no provider and no key."""
        given = {name: getattr(options, name) for name in ("model", "session", "max_steps", "budget")}
        settings = kernel.settings.resolved() | {n: value for n, value in given.items() if value is not None}
        if not record:
            check_attempts(kernel.settings, kernel.shell)
        provider = recorded_model(record) if record else _provider(settings, needs_key=not options.dry_run)
        profile = SMALL if provider.info.small else FULL
        session, allowed = kernel.session(options.session), names(options.allow)
        tools, outside = kernel.toolbox.offered(profile), kernel.outside_tools()
        grants = Grants()  # The user's word for a model does not hold for a stranger's record.
        writer = (
            _cell_writer(kernel, provider.info, profile, options) if options.write and not record else None
        )
        tools |= writer.tools() if writer else {}
        if not record:
            check_allowed(allowed, outside | kernel.toolbox.tools(FULL) | tools)
            grants = Grants(allowed or settings["allow"], session.always)
            if options.no_tools or options.cell or provider.info.is_agent:
                tools, outside = {}, {}
        answer = options.answer_type(kernel.shell.user_ns)
        parts = settings, provider, profile, answer, grants, tools, outside, record
        return cls(kernel, session, options, *parts, writer=writer)

    @property
    def own_agent(self) -> str:
        """The name of the user's `Agent`, if that runs."""
        return ""

    @property
    def describes_kernel(self) -> bool:
        return not (self.own_agent or self.provider.info.is_agent)

    @cached_property
    def document(self) -> Document:
        """First use it on the main thread."""
        return self.writer.document if self.writer else open_document(self.kernel.shell)

    @property
    def tools(self) -> dict[str, Tool]:
        return self.outside_tools | self.kernel_tools

    @property
    def shares_values(self) -> bool:
        return bool(self.settings["share"] == "all")

    @property
    def system(self) -> str:
        if self.provider.info.is_agent:
            return ""
        parts = self.profile.system, self.instructions.text, self.settings["system"]
        return "\n\n".join(filter(None, parts)).strip()

    @cached_property
    def instructions(self) -> Instructions:
        is_wanted = self.settings["instructions"] and self.settings["share"] != "none"
        if not is_wanted or self.record or self.provider.info.is_agent:
            return Instructions()
        return instructions_for(notebook_path(self.kernel.shell), self.profile.history_characters // 8)

    @property
    def context_tokens(self) -> int:
        """The model's limit, or 0 if that is unknown."""
        return (self.provider.context_tokens() or 0) if isinstance(self.provider, Bounded) else 0

    def approver(self, questions: Approver) -> Approver:
        return questions

    def limits(self) -> Limits:
        """Ask once the provider is prepared, which is when it knows its model's size."""
        overrides = {"max_steps": self.settings["max_steps"]}
        if (tokens := self.context_tokens) and "history_characters" not in self.settings["limits"]:
            overrides["history_characters"] = min(
                self.profile.history_characters, tokens * CHARACTERS_PER_TOKEN
            )
        if result_bytes := self._result_bytes():
            overrides["result_bytes"] = result_bytes
        return self.kernel.limits(self.profile, **overrides)

    def _result_bytes(self) -> int:
        """Each result's share of a context that one of them could fill. A replay cuts them alike."""
        if self.record:
            return max(self.record.notes.result_bytes, 0)
        share = self.context_tokens * CHARACTERS_PER_TOKEN // 3
        is_ours_to_set = "result_bytes" not in self.settings["limits"]
        return share if share < self.profile.result_characters and is_ours_to_set else 0

    def runtime_fields(self, main: MainThread) -> dict[str, Any]:
        profile, info = self.profile, self.provider.info
        in_kernel = partial(
            self.kernel.toolbox.in_kernel, observed=self.record.notes.observed if self.record else 2
        )
        tools = {name: in_kernel(t, main, profile.result_characters) for name, t in self.kernel_tools.items()}
        return {
            "provider": self.provider,
            "tools": self.outside_tools | tools,
            "system": self.system,
            "examples": self.examples if tools else (),
            "limits": self.limits(),
            "budget": Budget(self.settings["budget"], self.settings["session_budget"]),
            "sessions": self.kernel.logs,
            # A small model's summary misleads it more than a gap does.
            "summarises": not (info.small or info.is_agent),
            "trims": bool(tools) and not info.small,  # It needs the tool that reads a result again.
        }

    async def start(
        self, runtime: Runtime, runner: ForegroundRunner, preamble: Sequence[Event], place: Place, past: str
    ) -> Turn:
        """Run the loop. `past` is the digest of the conversation so far."""
        info, session_id = self.provider.info, self.session.log.id
        notes = {"place": list(place), "after": past, "small": info.small, "agent": info.is_agent}
        notes |= asked_of(self.kernel, self.options)._asdict()
        notes |= {"observed": 2, "result_bytes": self._result_bytes()}
        notes = {name: note for name, note in notes.items() if note}
        if (limit := self.record.notes.context_tokens if self.record else self.context_tokens) is not None:
            notes["context_tokens"] = limit
        self.session.running_under = runtime.budget
        runner.questions.foresee = partial(self._cost_of_maps, runner.main)
        try:
            return await runtime.turn(
                self.options.prompt,
                session=session_id,
                principal="user",
                preamble=preamble,
                answer=self.answer,
                notes=self.options.key(session_id).notes | notes,
                deps=self.options.deps,
                cancellation=runner.cancellation,
            )
        finally:
            self.session.running_under = None

    async def _cost_of_maps(self, main: MainThread, call: ToolCall, tool: Tool) -> str:
        if tool._traits.undo != "code" or not re.search(r"\bmap\b", code := call.arguments["code"]):
            return ""
        from kaji_nb.notebook.turn.map_caller import NotebookMap
        from kaji_nb.notebook.turn.map_preview import cost_note

        return await main.run(lambda: cost_note(code, self.kernel.shell.user_ns, NotebookMap(self.kernel)))

    def hidden(self, held_back: Sequence[Turn]) -> set[str]:
        """The ids of `held_back`, and of other agents' turns. An undone turn may hold a summary of either."""
        turns = self.session.log.turns
        undone = set(turns) - set(self.session.lineage.turns) if held_back else ()
        others = (turn for turn in turns if own_agent_of(turn) != self.own_agent)
        return {turn.id for turn in (*held_back, *undone, *others)}

    def local_turns(self) -> list[Turn]:
        """Those of this conversation that stayed on this machine, if this turn's model is elsewhere."""
        turns = self.session.lineage.turns if self._is_elsewhere and not self.provider.info.is_agent else ()
        return [turn for turn in turns if _was_local(turn) and own_agent_of(turn) == self.own_agent]

    def stays_here(self, turn: Turn) -> bool:
        """Whether its cell, of whichever session, is kept from this turn's model."""
        sessions = self.kernel.sessions.values()
        would_leave = self._is_elsewhere and _was_local(turn)
        return would_leave and not any(each.may_leave.get(origin(turn)) for each in sessions)

    @property
    def _is_elsewhere(self) -> bool:
        info = self.provider.info
        return bool(info.host) and not _is_local(info.spec, info.host)

    def leave_out(self, turns: Sequence[Turn]) -> None:
        """The model is not shown these, and so must be told of the kernel anew."""
        if self.kernel.logs.open(self.session.log.id, self.limits()).leave_out(self.hidden(turns)):
            for step in self.session.steps:
                step.told = None

    @property
    def examples(self) -> Sequence[Message]:
        return () if self.own_agent else self.profile.examples

    def snapshot(self) -> RequestSnapshot:
        offered = not (self.options.no_tools or self.options.cell or self.provider.info.is_agent)
        tools = [(tool.name, tool.description, tool.parameters) for tool in self.tools.values() if offered]
        return RequestSnapshot(self.system, tools, self.examples if tools else (), self.limits())


class Asked(NamedTuple):
    """Who is asked. A record must agree in this, beside its key."""

    named_model: str
    system: str
    """A digest of the user's own system prompt."""
    own_agent: str = ""


def asked_of(kernel: KernelState, options: TurnOptions) -> Asked:
    if options.agent is None:
        return Asked(options.named_model, short_digest(kernel.settings.value("system")))
    name, agent = options.own_agent(kernel)
    return Asked(agent._named_model, short_digest(agent._runtime.system), name)


def _was_local(turn: Turn) -> bool:
    asked = (event.notes for event in turn.events[:2] if isinstance(event, UserMessage))
    return any(_is_local(notes.model, notes.host) for notes in asked)


@cache
def _is_local(spec: str, host: str) -> bool:
    """A loopback address under a hosted vendor's name may as well be a tunnel, so the spec counts too."""
    vendor = VENDORS.get(name := spec.partition(":")[0])
    return name == "local" or bool(vendor and is_loopback(vendor.url) and is_loopback(f"//{host}"))


def _provider(settings: dict[str, Any], needs_key: bool) -> Provider:
    given = {each.name: settings[each.name] for each in fields(ModelSettings) if each.name in settings}
    return resolve(settings["model"] or None, ModelSettings(**given), needs_key=needs_key)


def _cell_writer(kernel: KernelState, model: ModelInfo, profile: Profile, options: TurnOptions) -> CellWriter:
    from kaji_nb.notebook.tools.cell_writer import CellWriter

    if model.is_agent:
        raise usage(f"{model.spec} is an agent with its own tools, and cannot write cells", "Use --cell.")
    document = open_document(kernel.shell, to_write=True)
    if model.small and not document.is_live:
        raise usage("A small model must see its cells run, and this front end cannot run them", "Use --cell.")
    failure = kernel.activity.last_failure() if options.fix else None
    failed = document.failed(failure.source if failure else "") if options.fix else None
    return CellWriter(kernel.toolbox, document, profile, failed)


def recorded_model(record: Record) -> RecordedModel:
    notes = record.notes
    return RecordedModel(
        ModelInfo(notes.model, "replay", notes.host, small=notes.small, is_agent=notes.agent)
    )


def check_allowed(allowed: list[str], tools: dict[str, Tool]) -> None:
    choices = [*RISKS, *tools, *filter(None, (tool.catalog_name for tool in tools.values()))]
    for name in allowed:
        if name not in choices:
            raise usage(
                f"{name} is neither a tool nor a risk, so it cannot be allowed", suggest(name, choices)
            )
