"""Ask the model about many items at once, each in a turn of its own."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import anyio

from kaji_nb.batch.task import Task
from kaji_nb.batch.throttle import Stop, Throttle
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import redact
from kaji_nb.events.extensions import Notice
from kaji_nb.runtime.provider import Finish, Provider, ProviderError, Reply, Request, Setup
from kaji_nb.runtime.typed import latest_text

ROUNDS = 6
"""How often an item is taken up while it meets only rate limits. The pause doubles each time."""
FIRST_PAUSE = 0.5
"""Seconds, at least. A server may ask for no wait at all, and still refuse for a while."""
GRACE = 3.0
"""Seconds that the items under way get to finish after a Stop or a fatal error. They are paid for."""
BUSY = (429, 503, 529)
"""The statuses of a server that has too much to do."""

Pending = tuple[str, str]
"""An item's key and its text."""


class Outcome(NamedTuple):
    """How one item's turn ended."""

    key: str
    model: str
    cost: float | None
    text: str = ""
    error: KajiError | None = None
    notices: tuple[str, ...] = ()


class Asker:
    """Asks the pending items as fast as the throttle allows, and hands on each outcome."""

    def __init__(
        self, task: Task, provider: Provider, throttle: Throttle, settle: Callable[[Outcome], None]
    ) -> None:
        self._task = task
        self._provider = provider
        self._throttle = throttle
        self._settle = settle
        self._answers = 0

    async def run(self, pending: Iterator[Pending], count: int, stop: Stop) -> None:
        """Ends early once the budget is spent. An error that would fail every item is raised."""
        fatal: list[Exception] = []
        # An agent's turn would go on to call tools.
        grace = 0 if self._task.agent and self._task.agent.tools else GRACE

        def wind_down() -> None:
            self._throttle.close()
            group.cancel_scope.deadline = min(group.cancel_scope.deadline, anyio.current_time() + grace)

        async def watch() -> None:
            with stop.scope():
                await anyio.sleep_forever()
            wind_down()

        async def work() -> None:
            slot = _TurnSlot(self._task, self._provider, self._throttle)
            try:
                for key, text in pending:
                    if stop.requested or not await self._ask_with_retries(slot, key, text):
                        return
            except Exception as error:  # The user should get the error itself, not a group of its copies.
                fatal.append(error)
                wind_down()

        watching = asyncio.ensure_future(watch())
        try:
            with stop.at_once.scope():
                async with anyio.create_task_group() as group:
                    for _ in range(min(self._task.concurrency, count)):
                        group.start_soon(work)
        finally:
            watching.cancel()
        if fatal:
            raise fatal[0]

    async def _ask_with_retries(self, slot: "_TurnSlot", key: str, text: str) -> bool:
        answers_before, cost = self._answers, cast(float | None, 0.0)
        for round in range(ROUNDS):
            if not await self._throttle.enter():
                return False
            outcome = await slot.ask(key, text)
            error = outcome.error
            cost = None if cost is None or outcome.cost is None else cost + outcome.cost
            self._throttle.leave(outcome.cost, answered=error is None)
            if isinstance(error, ProviderError) and error.lasting:
                raise error
            if not (isinstance(error, ProviderError) and error.type == "rate_limit") or slot.has_acted:
                break
            if round < ROUNDS - 1:
                slot.back_off(max(error.wait, min(max(slot.delay, FIRST_PAUSE) * 2**round, 60)))
            elif self._answers == answers_before and self._throttle.is_awaited:
                raise error
        self._answers += error is None
        self._settle(outcome._replace(cost=cost, error=error and _detached(error)))
        if cost is None and self._task.budget is not None:
            message = f"The budget cannot be enforced, as the cost of {outcome.model} is unknown"
            raise usage(message, "Set `price`, if the server counts tokens, or leave out the budget.")
        return True


class _TurnSlot:
    """Runs one turn at a time. It stands in for the provider, to hear of each retry and each cost."""

    def __init__(self, task: Task, provider: Provider, throttle: Throttle) -> None:
        self.info = provider.info
        self.delay = 1.0
        """Of the latest retry."""
        self._task, self._provider, self._throttle = task, provider, throttle
        self._runtime = task.runtime(self)
        self._finishes: list[Finish] = []
        self._sent = 0.0

    async def ask(self, key: str, text: str) -> Outcome:
        self._finishes.clear()
        try:
            turn = await self._runtime.turn(
                self._task.message(text), session="map", principal="user", answer=self._task.answer
            )
            if turn.shortfall:
                raise KajiError("INVALID_ANSWER", turn.shortfall)
            answer = latest_text(turn)
        except KajiError as error:
            return Outcome(key, self.info.spec, self._cost(), error=error)
        finally:
            self._runtime.sessions.forget("map")
        notices = tuple(event.text for event in turn.events if isinstance(event, Notice))
        return Outcome(key, self.info.spec, self._cost(), answer, notices=notices)

    async def prepare(self, setup: Setup) -> None:
        await self._provider.prepare(setup)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        self._sent = time.monotonic()
        request = replace(request, shared=redact(self._task.preface))
        finish = await self._provider.respond(request, cast(Reply, _RetryListener(reply, self._on_retry)))
        self._finishes.append(finish)
        return finish

    @property
    def has_acted(self) -> bool:
        """Whether the latest turn got as far as its tools, which must not run twice."""
        return bool(self._runtime.tools and self._finishes)

    def back_off(self, delay: float) -> None:
        self._throttle.back_off(self._sent, delay)

    def _on_retry(self, delay: float, error: ProviderError) -> None:
        if error.status in BUSY:
            self.delay = delay
            self.back_off(delay)

    def _cost(self) -> float | None:
        costs = [finish.cost_usd for finish in self._finishes]
        return None if None in costs else sum(filter(None, costs))


class _RetryListener:
    def __init__(self, reply: Reply, on_retry: Callable[[float, ProviderError], None]) -> None:
        self._reply, self._on_retry = reply, on_retry
        self.text = reply.text

    def retry(self, attempt: int, delay: float, error: ProviderError) -> None:
        self._on_retry(delay, error)
        self._reply.retry(attempt, delay, error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reply, name)


def _detached(error: KajiError) -> KajiError:
    """Without the turn and the traceback, which would keep kilobytes alive for each failed item."""
    if getattr(error, "overflow", False) or error.code == "CONTEXT_WINDOW_OVERFLOW":
        message = error.message.replace("conversation", "item", 1)
        return KajiError("CONTEXT_WINDOW_OVERFLOW", message, hint="Shorten it, or choose another model.")
    return KajiError(error.code, error.message, hint=error.hint, retryable=error.retryable)
