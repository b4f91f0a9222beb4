"""`Agent`: a model and tools put together. It needs no IPython."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import fields, replace
from functools import partial
from inspect import signature
from typing import Any

import anyio

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import closest
from kaji_nb.events.extensions import ContextAttached
from kaji_nb.events.models import Event
from kaji_nb.events.session import Session, random_id
from kaji_nb.events.turn import Turn
from kaji_nb.integrations.discovery import gather
from kaji_nb.integrations.pack import Integration
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.scripted import ScriptedProvider
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime import portal
from kaji_nb.runtime.approval import Approver, Policy
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.images import to_image
from kaji_nb.runtime.limits import Budget, Limits
from kaji_nb.runtime.loop import DEFAULT_SYSTEM, Runtime
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import ModelInfo, Provider, ProviderError
from kaji_nb.runtime.tools import Tool
from kaji_nb.runtime.typed import AnswerType

DEFAULT_PRINCIPAL = "user"


class Agent:
    """Runs turns, and remembers them in its sessions.

    Args:
        model: A spec such as `"anthropic:NAME"`, or a provider. None picks one as `%%kaji` does.
        tools: Tools, tool packs, and the names of installed tool packs.
        approve: Decides on calls above risk `read`: a handler, or a function of the call, or of the call and
            its context, that returns a bool or a `Decision`. Without one they are refused.
        budget: US dollars for each turn.
        store: A SQLite file that keeps the sessions. Several processes may share it.
        tape: A .jsonl file that records the model's answers, and replays them as KAJI_REPLAY says.
        settings: For the model: `effort`, `max_tokens`, `temperature`, `headers`, `extra_body`, `price`,
            `retries` and `client`.
    """

    def __init__(
        self,
        model: str | Provider | None = None,
        *,
        tools: Iterable[Tool | Integration | str] = (),
        system: str = DEFAULT_SYSTEM,
        approve: Approver | None = None,
        policy: Policy | None = None,
        max_steps: int | None = None,
        limits: Limits | None = None,
        budget: float | None = None,
        session_budget: float | None = None,
        store: str | os.PathLike[str] | None = None,
        tape: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        for name, value, kind in (
            ("system", system, str),
            ("policy", policy, Policy),
            ("limits", limits, Limits),
        ):
            if not isinstance(value, kind) and (value is not None or kind is str):
                raise usage(f"`{name}` cannot be a {type(value).__name__}", f"Give a {kind.__name__}.")
        check_settings(Agent, settings)
        self._settings = ModelSettings(**settings)
        self._preparing = SharedSemaphore(1)
        self._connected: Provider | None = None
        self._tape = None
        if tape is not None:
            from kaji_nb.replay.agent_tape import AgentTape

            self._tape = AgentTape(tape)
        limits = limits or Limits()
        self._runtime = Runtime(
            provider=self._provider_for(model),
            tools=dict(gather(tools)),
            system=system,
            approver=approve,
            policy=policy or Policy(),
            limits=limits if max_steps is None else replace(limits, max_steps=max_steps),
            budget=Budget(budget, session_budget),
            logs_crashes=True,
        )
        self._runtime.policy.check_names(self._runtime.tools.values())
        if store is not None:
            from kaji_nb.runtime.store import StoredSessions

            self._runtime.sessions = StoredSessions(store, limits)
        self.model: str | Provider | None
        """Set it to another spec or provider, and later turns go there."""
        vars(self)["model"] = model

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "model" and "_runtime" in vars(self):
            self._runtime.provider, self._connected = self._provider_for(value), None
        elif type(self) is Agent and not (name.startswith("_") or hasattr(Agent, name)):
            raise AttributeError(f"An Agent's `{name}` cannot be set, only its `model`. Make another Agent.")
        super().__setattr__(name, value)

    def session(self, name: str | None = None, *, principal: str = DEFAULT_PRINCIPAL) -> Session:
        """The log of the session with this name, or else of the principal's own."""
        return self._runtime.sessions.read(_session_name(name, principal), self._runtime.limits)

    def forget(self, session: str | None = None, *, principal: str = DEFAULT_PRINCIPAL) -> None:
        self._runtime.sessions.forget(_session_name(session, principal))

    async def turn(
        self,
        prompt: str,
        *,
        session: str | None = None,
        images: Sequence[object] = (),
        type: Any = None,
        principal: str = DEFAULT_PRINCIPAL,
        deps: Any = None,
        cancellation: Cancellation | None = None,
        timeout: float | None = None,
        request_id: str | None = None,
        trace_id: str | None = None,
        _watch: Callable[[Event], None] | None = None,
    ) -> Turn:
        """Turns of one session run in order, and sessions in parallel. A failure raises `KajiError`.

        Args:
            session: Its name. By default, each principal has one of their own.
            images: Paths, bytes, PIL images, figures, or anything with `_repr_png_`.
            type: Any type that pydantic takes. `turn.value` is then of it.
            deps: Any object, for tools and the approval handler. It is never logged or sent.
            timeout: Seconds. It can only shorten the limit `turn_timeout`.
            request_id: Your own, for the log, tools and spans. So is `trace_id`.
        """
        sources = images if isinstance(images, list | tuple) else [images]
        preamble = [ContextAttached(images=(to_image(source),)) for source in sources]
        answer = None if type is None else AnswerType(type)
        cancellation = cancellation or Cancellation()
        request_id = request_id or random_id("request")
        runtime = self._runtime
        with cancellation.scope():
            runtime = await self._ready()
        return await runtime.turn(
            prompt,
            session=_session_name(session, principal),
            principal=principal,
            preamble=preamble,
            answer=answer,
            notes={"principal": str(principal), "request_id": str(request_id)},
            cancellation=cancellation,
            timeout=timeout,
            request_id=request_id,
            trace_id=trace_id,
            deps=deps,
            watch=_watch,
        )

    def run(self, prompt: str, *, cancellation: Cancellation | None = None, **options: Any) -> Turn:
        """`turn`, blocking. It also works while an event loop runs, as in a notebook."""
        cancellation = cancellation or Cancellation()
        return portal.run(partial(self.turn, prompt, cancellation=cancellation, **options), cancellation)

    def stream(self, prompt: str, **options: Any) -> "TurnStream":
        """`turn`, as that turn's events for `async for`. Leaving the loop cancels the turn."""
        return TurnStream(self._events(prompt, options))

    async def _events(self, prompt: str, options: dict[str, Any]) -> AsyncGenerator[Event, None]:
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

        def hand_on(event: Event) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        running = asyncio.ensure_future(self.turn(prompt, **options, _watch=hand_on))
        running.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            running.result()
        finally:
            running.cancel()
            running.add_done_callback(lambda _: running.cancelled() or running.exception())
            with anyio.CancelScope(shield=True):
                await asyncio.wait([running])

    async def _ready(self) -> Runtime:
        mode = os.environ.get("KAJI_REPLAY", "").strip() or "auto"
        if mode not in ("auto", "only", "off"):
            raise usage("KAJI_REPLAY is not valid", "It must be auto, only or off.")
        if self._tape:
            from kaji_nb.replay.agent_tape import TapedRuntime

            shared = {field.name: getattr(self._runtime, field.name) for field in fields(Runtime)}
            taped = TapedRuntime(
                **shared, tape=self._tape, mode=mode, named_model=self._named_model, connect=self._connect
            )
            taped.pool = self._runtime.pool
            return taped
        if mode == "only" and not isinstance(self._runtime.provider, ScriptedProvider):
            message = "This agent has no tape, and the replay mode is 'only', so no model is asked"
            raise KajiError("REPLAY_MISSED", message, hint='Give it tape="NAME.jsonl", and run it once.')
        await self._prepare(self._runtime.provider)
        return self._runtime

    @property
    def _named_model(self) -> str:
        return self.model if isinstance(self.model, str) else self.model.info.spec if self.model else ""

    def _live_provider(self) -> Provider:
        """The real model, which an agent with a tape has not needed so far."""
        if self._tape:
            self._connected = self._connected or resolve(self.model, self._settings, own_headers=True)
        return self._connected or self._runtime.provider

    async def _connect(self) -> Provider:
        await self._prepare(provider := self._live_provider())
        return provider

    async def _prepare(self, provider: Provider) -> None:
        # A provider may take its time to get ready, and turns must still queue in the order that they came.
        with closing(ConsoleSetup()) as setup:
            async with self._preparing:
                await provider.prepare(setup)

    def _provider_for(self, model: str | Provider | None) -> Provider:
        """With a tape, a key or a default model is needed only once something is not on it."""
        if self._tape and model is None:
            from kaji_nb.replay.runtime import RecordedModel

            with suppress(ProviderError):
                return resolve(None, self._settings, own_headers=True, needs_key=False)
            return RecordedModel(ModelInfo("recorded", "replay"))
        return resolve(model, self._settings, own_headers=True, needs_key=not self._tape)

    def __repr__(self) -> str:
        runtime = self._runtime
        return f"<Agent {runtime.provider.info.spec}, tools: {', '.join(runtime.tools) or 'none'}>"


class TurnStream:
    """The events of one turn, which starts when the first is asked for."""

    def __init__(self, events: AsyncGenerator[Event, None]) -> None:
        self._events = events

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        # Only the loop holds this generator, so a `break` closes it even while a variable holds the stream.
        async with aclosing(self._events):
            async for event in self._events:
                yield event

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()


def _session_name(name: str | None, principal: str) -> str:
    if name is not None:
        return name
    return "default" if principal == DEFAULT_PRINCIPAL else f"principal:{principal}"


def check_settings(owner: Callable[..., Any], settings: dict[str, Any]) -> None:
    """`settings` are the keywords that `owner` does not name itself, and so must be the model's."""
    known = [field.name for field in fields(ModelSettings)]
    for name in sorted(settings.keys() - known):
        own = [option for option in signature(owner).parameters if option not in ("settings", *known)]
        if name in (field.name for field in fields(Limits)):
            hint = f"It is a limit: pass limits=kaji_nb.Limits({name}=...)."
        elif close := closest(name, own + known):
            hint = f"Did you mean `{close}`?"
        else:
            hint = f"It takes: {', '.join(own + known)}."
        raise usage(f"{owner.__name__} has no setting `{name}`", hint)
