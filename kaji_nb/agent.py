"""`Agent`: a model and tools put together. It needs no IPython."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from inspect import signature
from typing import Any

from kaji_nb.core.errors import usage
from kaji_nb.core.text import closest
from kaji_nb.events.extensions import ContextAttached
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.integrations.discovery import gather
from kaji_nb.integrations.pack import Integration
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.runtime import portal
from kaji_nb.runtime.approval import Approver, Policy
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.images import to_image
from kaji_nb.runtime.limits import Budget, Limits
from kaji_nb.runtime.loop import DEFAULT_SYSTEM, Runtime
from kaji_nb.runtime.portal import SharedSemaphore
from kaji_nb.runtime.provider import Provider
from kaji_nb.runtime.tools import Tool
from kaji_nb.runtime.typed import AnswerType


class Agent:
    """Runs turns, and remembers them in its sessions.

    Args:
        model: A spec such as `"anthropic:NAME"`, or a provider. None picks one as `%%kaji` does.
        tools: Tools, tool packs, and the names of installed tool packs.
        approve: Decides on calls above risk `read`: a handler, or a function of the call that returns a
            bool or a `Decision`. Without one they are refused.
        budget: US dollars for each turn.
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
        limits = limits or Limits()
        self._runtime = Runtime(
            provider=resolve(model, ModelSettings(**settings), own_headers=True),
            tools=dict(gather(tools)),
            system=system,
            approver=approve,
            policy=policy or Policy(),
            limits=limits if max_steps is None else replace(limits, max_steps=max_steps),
            budget=Budget(budget, session_budget),
        )
        self._preparing = SharedSemaphore(1)

    def session(self, name: str = "default") -> Session:
        return self._runtime.sessions.open(name, self._runtime.limits).session

    def forget(self, session: str = "default") -> None:
        self._runtime.sessions.forget(session)

    async def turn(
        self,
        prompt: str,
        *,
        session: str = "default",
        images: Sequence[object] = (),
        type: Any = None,
        principal: str = "user",
        cancellation: Cancellation | None = None,
        timeout: float | None = None,
        request_id: str | None = None,
        trace_id: str | None = None,
    ) -> Turn:
        """Turns of one session run in order, and sessions in parallel. A failure raises `KajiError`.

        Args:
            images: Paths, bytes, PIL images, figures, or anything with `_repr_png_`.
            type: Any type that pydantic takes. `turn.value` is then of it.
            timeout: Seconds. It can only shorten the limit `turn_timeout`.
            request_id: Your own, for tools and spans. So is `trace_id`.
        """
        sources = images if isinstance(images, list | tuple) else [images]
        preamble = [ContextAttached(images=(to_image(source),)) for source in sources]
        answer = None if type is None else AnswerType(type)
        cancellation = cancellation or Cancellation()
        # A provider may take its time to get ready, and turns must still queue in the order that they came.
        with cancellation.scope(), closing(ConsoleSetup()) as setup:
            async with self._preparing:
                await self._runtime.provider.prepare(setup)
        return await self._runtime.turn(
            prompt,
            session=session,
            principal=principal,
            preamble=preamble,
            answer=answer,
            cancellation=cancellation,
            timeout=timeout,
            request_id=request_id,
            trace_id=trace_id,
        )

    def run(self, prompt: str, *, cancellation: Cancellation | None = None, **options: Any) -> Turn:
        """`turn`, blocking. It also works while an event loop runs, as in a notebook."""
        cancellation = cancellation or Cancellation()
        return portal.run(partial(self.turn, prompt, cancellation=cancellation, **options), cancellation)

    def __repr__(self) -> str:
        runtime = self._runtime
        return f"<Agent {runtime.provider.info.spec}, tools: {', '.join(runtime.tools) or 'none'}>"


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
