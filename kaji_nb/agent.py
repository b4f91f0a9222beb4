"""`Agent`: a model and tools put together. It needs no IPython."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from kaji_nb.events.errors import KajiError
from kaji_nb.events.session import Session
from kaji_nb.events.turn import Turn
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.specs import resolve
from kaji_nb.runtime import portal
from kaji_nb.runtime.approval import Approver
from kaji_nb.runtime.budget import Budget
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.loop import DEFAULT_SYSTEM, Runtime
from kaji_nb.runtime.policy import Policy
from kaji_nb.runtime.provider import Provider
from kaji_nb.runtime.tools import Tool, unclassified


class Agent:
    """Runs turns, and remembers them in its sessions.

    Args:
        model: A spec such as `"anthropic:NAME"`, or a provider. None picks one as `%%kaji` does.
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
        tools: Iterable[Tool] = (),
        system: str = DEFAULT_SYSTEM,
        approve: Approver | None = None,
        policy: Policy | None = None,
        max_steps: int | None = None,
        limits: Limits | None = None,
        budget: float | None = None,
        session_budget: float | None = None,
        **settings: Any,
    ) -> None:
        limits = limits or Limits()
        chosen = ModelSettings(**settings)
        self._runtime = Runtime(
            provider=resolve(model, chosen) if model is None or isinstance(model, str) else model,
            tools=by_name(tools),
            system=system,
            approver=approve,
            policy=policy or Policy(),
            limits=limits if max_steps is None else replace(limits, max_steps=max_steps),
            budget=Budget(budget, session_budget),
        )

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
        principal: str = "user",
        cancellation: Cancellation | None = None,
        timeout: float | None = None,
    ) -> Turn:
        """Turns of one session run in order, and sessions in parallel. A failure raises `KajiError`."""
        cancellation = cancellation or Cancellation()
        with cancellation.scope(), closing(ConsoleSetup()) as setup:
            await self._runtime.provider.prepare(setup)
        return await self._runtime.turn(
            prompt, session=session, principal=principal, cancellation=cancellation, timeout=timeout
        )

    def run(self, prompt: str, *, cancellation: Cancellation | None = None, **options: Any) -> Turn:
        """`turn`, blocking. It also works while an event loop runs, as in a notebook."""
        cancellation = cancellation or Cancellation()
        return portal.run(partial(self.turn, prompt, cancellation=cancellation, **options), cancellation)

    def __repr__(self) -> str:
        return (
            f"<Agent {self._runtime.provider.info.spec}, tools: {', '.join(self._runtime.tools) or 'none'}>"
        )


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if not isinstance(tool, Tool):
            raise unclassified(getattr(tool, "__name__", repr(tool)))
        if named.setdefault(tool.name, tool) is not tool:
            raise KajiError(
                "INVALID_USAGE", f"Two tools are named {tool.name}", hint="Give one another name=."
            )
    return named
