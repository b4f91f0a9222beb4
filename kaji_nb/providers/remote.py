"""A model behind HTTP: send, adapt to refusals, retry, and price the answer."""

from dataclasses import replace
from itertools import takewhile

import anyio

from kaji_nb.providers import prices, transport
from kaji_nb.providers.exchange import Exchange, Model
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.framing import Framing
from kaji_nb.providers.quirks import Concessions, Quirk
from kaji_nb.runtime.provider import Finish, ModelInfo, Reply, Request, Setup

LINGER = 0.25
"""Seconds to wait after the last event for the response to end, so that its connection can be reused."""

# A notebook makes a provider for each turn, so what a server has taught us is kept here.
_learnt: dict[tuple[str, str], Concessions] = {}


class RemoteProvider:
    def __init__(self, model: Model, wire: type[Exchange]) -> None:
        self._model = model
        self._wire = wire
        self.info = ModelInfo(model.spec, model.vendor.service, model.endpoint.host)

    def __repr__(self) -> str:
        return f"<{self.info.spec} at {self.info.host}>"

    async def prepare(self, setup: Setup) -> None:
        await transport.load(self._model.vendor.sdk)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        model = self._model
        server = (model.endpoint.url, model.spec)
        known = model.vendor.quirks if model.endpoint.url == model.vendor.url else ()
        concessions = _learnt.get(server) or Concessions(frozenset(known))
        attempt = 1
        while True:
            exchange = self._wire(model, request, concessions, reply)
            outcome = await self._attempt(exchange)
            if isinstance(outcome, Finish):
                _learnt[server] = concessions
                self._own_up(concessions, request, reply)
                return await self._priced(outcome, exchange.served_by)
            if not exchange.parts and (milder := self._concede(outcome, concessions, request, reply)):
                concessions = milder
                continue
            error, delay = outcome.explain(model), outcome.delay(attempt)
            if delay is None or attempt > model.settings.retries:
                raise error
            reply.retry(attempt, delay, error.message)
            await anyio.sleep(delay)
            attempt += 1

    async def _attempt(self, exchange: Exchange) -> Finish | Failure:
        try:
            await self._stream(exchange)
            while exchange.resume():
                await self._stream(exchange)
            return exchange.finish()
        except Failure as failure:
            return failure

    async def _stream(self, exchange: Exchange) -> None:
        framing = Framing(exchange.receive)
        scope = anyio.CancelScope()

        def consume(chunk: bytes) -> None:
            framing.feed(chunk)
            if exchange.is_over:
                scope.deadline = min(scope.deadline, anyio.current_time() + LINGER)

        try:
            with scope:
                await transport.post(self._model, exchange.path, exchange.body(), consume)
            framing.close()
        except Failure as failure:
            # Once the model has said why it stopped, a lost connection costs only the token counts.
            if exchange.reason is None or failure.problem not in ("dropped", "silent"):
                raise

    def _concede(
        self, refusal: Failure, made: Concessions, request: Request, reply: Reply
    ) -> Concessions | None:
        """The first concession that the refusal asks for and that changes the request."""
        if not refusal.may_be_quirk:
            return None
        refused = self._wire(self._model, request, made, reply).body()
        for candidate in made.after(refusal.wording, request):
            if self._wire(self._model, request, candidate, reply).body() != refused:
                return candidate
        return None

    def _own_up(self, concessions: Concessions, request: Request, reply: Reply) -> None:
        new = list(takewhile(lambda message: message.role != "assistant", reversed(request.messages)))
        if any(map(concessions.withholds_image, new)):
            reply.notice(f"{self._model.name} refused an image, so it answered without seeing it.")
        starts_turn = any(message.role == "user" for message in new)
        if (
            starts_turn
            and Quirk.NO_TEMPERATURE in concessions.quirks
            and self._model.settings.temperature is not None
        ):
            reply.notice(f"{self._model.name} does not take this temperature, so the setting was left out.")

    async def _priced(self, finish: Finish, served_by: str) -> Finish:
        if finish.usage is None:
            return finish
        if self._model.settings.price is None:
            await transport.load("genai_prices")
        return replace(finish, cost_usd=prices.cost(self._model, finish.usage, served_by))
