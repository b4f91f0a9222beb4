"""A model behind HTTP: send, adapt to refusals, retry, and price the answer."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any
from urllib.parse import urlencode

import anyio

from kaji_nb.core.keys import redact
from kaji_nb.providers.client import prices, transport
from kaji_nb.providers.client.advice import explain
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.quirks import Concessions, Quirk
from kaji_nb.providers.vendors import VENDORS
from kaji_nb.providers.wire.base import Model, WireFormat
from kaji_nb.providers.wire.framing import Framing
from kaji_nb.providers.wire.parts import Json
from kaji_nb.runtime.provider import Finish, ModelInfo, Reply, Request, Setup

LINGER = 0.25
"""Seconds to wait after the last event for the response to end, so that its connection can be reused."""

# A notebook makes a provider for each turn, so what a server has taught us is kept here.
_learnt: dict[tuple[str, str], Concessions] = {}


class RemoteProvider:
    def __init__(self, model: Model, wire: type[WireFormat]) -> None:
        self._model = model
        self._wire = wire
        self._transport = transport.Transport(model)
        self.info = ModelInfo(model.spec, model.vendor.service, model.endpoint.host)

    def __repr__(self) -> str:
        return f"<{self.info.spec} at {self.info.host}>"

    async def prepare(self, setup: Setup) -> None:
        await transport.load(self._model.vendor.sdk)

    def preview(self, request: Request) -> tuple[str, Json]:
        unheard: Any = None  # No response is read.
        body = self._wire(self._model, request, self._concessions(), unheard).body()
        url = self._model.endpoint.shown + self._wire.path
        url += self._model.endpoint.query
        if query := getattr(self._model.settings.client, "default_query", None):
            url += f"?{urlencode(query)}"
        return redact(url), redact(body)

    def context_tokens(self) -> int | None:
        return prices.context_tokens(self._model)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        attempt = 1
        while isinstance(outcome := await self._negotiate(request, reply), Failure):
            error, delay = explain(outcome, self._model), outcome.delay(attempt)
            if delay is None or attempt > self._model.settings.retries:
                raise error
            reply.retry(attempt, delay, error)
            await anyio.sleep(delay)
            attempt += 1
        return outcome

    async def _negotiate(self, request: Request, reply: Reply) -> Finish | Failure:
        """Send the request, and again at once while the refusal names something that can be done without."""
        model = self._model
        concessions = self._concessions()
        # A refusal that comes again takes its next remedy in place of the last, which did not help.
        remedies: dict[str, Iterator[Concessions]] = {}
        while True:
            exchange = self._wire(model, request, concessions, reply)
            outcome = await self._attempt(exchange)
            if isinstance(outcome, Finish):
                _learnt[model.endpoint.url, model.spec] = concessions
                self._own_up(concessions, request, reply)
                return await self._priced(outcome, exchange.served_by)
            if exchange.parts or not outcome.may_be_quirk:
                return outcome
            untried = remedies.setdefault(
                outcome.wording, self._remedies(outcome, concessions, request, reply)
            )
            if (remedy := next(untried, None)) is None:
                return outcome
            concessions = remedy

    def _concessions(self) -> Concessions:
        model = self._model
        known = model.vendor.quirks if model.is_at_vendor else ()
        return _learnt.get((model.endpoint.url, model.spec)) or Concessions(frozenset(known))

    async def _attempt(self, exchange: WireFormat) -> Finish | Failure:
        try:
            await self._stream(exchange)
            while exchange.resume():
                await self._stream(exchange)
            return exchange.finish()
        except Failure as failure:
            return failure

    async def _stream(self, exchange: WireFormat) -> None:
        framing = Framing(exchange.receive)
        scope = anyio.CancelScope()

        def consume(chunk: bytes) -> None:
            framing.feed(chunk)
            if exchange.is_over:
                scope.deadline = min(scope.deadline, anyio.current_time() + LINGER)

        try:
            with scope:
                await self._transport.post(exchange.path, exchange.body(), consume)
            framing.close()
        except Failure as failure:
            # Once the model has said why it stopped, a lost connection costs only the token counts.
            if exchange.reason is None or not (exchange.is_over or failure.problem in ("dropped", "silent")):
                raise
        if exchange.reason is None and not exchange.parts and framing.first:
            _refuse_if_foreign(framing.first, self._model)

    def _remedies(
        self, refusal: Failure, made: Concessions, request: Request, reply: Reply
    ) -> Iterator[Concessions]:
        refused = self._wire(self._model, request, made, reply).body()
        for remedy in made.after(refusal.wording, request):
            if self._wire(self._model, request, remedy, reply).body() != refused:
                yield remedy

    def _own_up(self, concessions: Concessions, request: Request, reply: Reply) -> None:
        new = list(takewhile(lambda message: message.role != "assistant", reversed(request.messages)))
        if any(map(concessions.withholds_image, new)):
            reply.notice(f"{self._model.name} refused an image, so it answered without seeing it.")
        if any(message.role == "user" for message in new):
            for quirk, name in ((Quirk.NO_TEMPERATURE, "temperature"), (Quirk.NO_EFFORT, "effort")):
                if quirk in concessions.quirks and getattr(self._model.settings, name) is not None:
                    reply.notice(
                        f"{self._model.name} does not take this {name}, so the setting was left out."
                    )

    async def _priced(self, finish: Finish, served_by: str) -> Finish:
        if finish.usage is None:
            return finish
        if self._model.settings.price is None:
            await transport.load("genai_prices")
        return replace(finish, cost_usd=prices.cost(self._model, finish.usage, served_by))


def _refuse_if_foreign(event: Json, model: Model) -> None:
    """A reply in another format, or a gateway's own message, would otherwise pass for a broken stream."""
    type = str(event.get("type"))
    if "choices" in event:
        prefix = "openai-chat"
    elif type.startswith("response.") or "output" in event:
        prefix = "openai"
    elif type.startswith(("message", "content_block")):
        prefix = "anthropic"
    elif event.keys() & {"message", "msg", "detail", "errors", "fault"}:
        raise Failure.from_body(event)
    else:
        return
    if VENDORS[prefix].wire != model.vendor.wire:
        raise Failure(f"it is in the format of {prefix}:{model.name}", problem="unreadable")
