"""A model behind HTTP: send, adapt to refusals, retry, and price the answer."""

import time
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import takewhile
from typing import Any
from urllib.parse import urlencode

import anyio

from kaji_nb.core.keys import redact
from kaji_nb.events import pricing
from kaji_nb.events.extensions import Notice, Usage
from kaji_nb.providers.client import credentials, transport
from kaji_nb.providers.client.advice import explain
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.quirks import Quirk, Workarounds
from kaji_nb.providers.vendors import VENDORS
from kaji_nb.providers.wire.base import Model, WireFormat
from kaji_nb.providers.wire.framing import Framing
from kaji_nb.providers.wire.reading import Json
from kaji_nb.runtime.provider import Finish, ModelInfo, Reply, Request, Setup

LINGER = 0.25
"""Seconds to wait after the last event for the response to end, so that its connection can be reused."""

# A notebook makes a provider for each turn, so what a server has taught us is kept here.
_learnt: dict[tuple[object, ...], Workarounds] = {}


class RemoteProvider:
    def __init__(self, model: Model, format: type[WireFormat]) -> None:
        self._model = model
        self._format = format
        self._transport = transport.Transport(model)
        self._exact_key = model.endpoint.url, model.spec, model.settings.temperature, model.settings.effort
        self._is_cached: dict[str, bool] = {}
        """By shared prefix: False while its first request waits for a response."""
        self.info = ModelInfo(model.spec, model.vendor.service, model.endpoint.host)

    def __repr__(self) -> str:
        return f"<{self.info.spec} at {self.info.host}>"

    async def prepare(self, setup: Setup) -> None:
        await transport.load(self._model.vendor.sdk)

    def preview(self, request: Request) -> tuple[str, Json]:
        unheard: Any = None  # No response is read.
        body = self._format(self._model, request, self._workarounds(), unheard).body()
        url = self._model.endpoint.shown + self._format.path
        url += self._model.endpoint.query
        if query := getattr(self._model.settings.client, "default_query", None):
            url += f"?{urlencode(query)}"
        return redact(url), redact(body)

    def context_tokens(self) -> int | None:
        listing = self._listing()
        return listing and pricing.quote(listing, time.time()).model.context_window

    async def respond(self, request: Request, reply: Reply) -> Finish:
        attempt = 1
        while isinstance(outcome := await self._negotiate(request, reply), Failure):
            error, delay = explain(outcome, self._model, self._held_back()), outcome.delay(attempt)
            if delay is None or attempt > self._model.settings.retries:
                raise error
            reply.retry(attempt, delay, error)
            await anyio.sleep(delay)
            attempt += 1
        return outcome

    def _held_back(self) -> frozenset[str]:
        return credentials.held_back(self._transport.credentials, self._model.endpoint.url)

    async def _negotiate(self, request: Request, reply: Reply) -> Finish | Failure:
        """Send the request, and again at once while the refusal names something that can be done without."""
        model = self._model
        workarounds = self._workarounds()
        # A refusal that comes again takes its next remedy in place of the last, which did not help.
        remedies: dict[str, Iterator[Workarounds]] = {}
        while True:
            wire = self._format(model, request, workarounds, reply)
            outcome = await self._attempt(wire)
            if isinstance(outcome, Finish):
                _learnt[self._exact_key] = workarounds
                _learnt[model.endpoint.url, model.spec] = workarounds.for_any_settings()
                self._tell_what_was_left_out(workarounds, request, reply)
                return replace(outcome, cost_usd=await self._cost(wire))
            if wire.parts or not outcome.may_be_quirk:
                return outcome
            untried = remedies.setdefault(
                outcome.wording, self._remedies(outcome, workarounds, request, reply)
            )
            if (remedy := next(untried, None)) is None:
                return outcome
            workarounds = remedy

    def _workarounds(self) -> Workarounds:
        model = self._model
        known = model.vendor.quirks if model.is_at_vendor else ()
        learnt = _learnt.get(self._exact_key) or _learnt.get((model.endpoint.url, model.spec))
        return learnt or Workarounds(frozenset(known))

    async def _attempt(self, wire: WireFormat) -> Finish | Failure:
        try:
            await self._stream(wire)
            while wire.resume():
                await self._stream(wire)
            return wire.finish()
        except Failure as failure:
            return failure

    async def _stream(self, wire: WireFormat) -> None:
        framing = Framing(wire.receive)
        scope = anyio.CancelScope()
        shared = wire.request.shared if wire.marks_cache else ""
        is_first = bool(shared) and await self._is_first_to_send(shared)

        timeout, renew_at = self._model.settings.read_timeout, 0.0

        def consume(chunk: bytes) -> None:
            nonlocal renew_at
            if is_first:
                self._is_cached[shared] = True
            is_progress = framing.feed(chunk)
            if wire.is_over:
                scope.deadline = min(scope.deadline, anyio.current_time() + LINGER)
            elif (is_progress or not renew_at) and (now := time.monotonic()) >= renew_at:
                # A new timer for each delta is costly, so the deadline has 1% to spare.
                renew_at, scope.deadline = now + timeout / 100, anyio.current_time() + timeout * 1.01

        try:
            with scope:
                await self._transport.send(wire.path, wire.body(), consume)
            if scope.cancelled_caught and not wire.is_over:
                raise Failure("", problem="silent")
            framing.close()
        except Failure as failure:
            # Once the model has said why it stopped, a lost connection costs only the token counts.
            if wire.reason is None or not (wire.is_over or failure.problem in ("dropped", "silent")):
                raise
        finally:
            if is_first and not self._is_cached[shared]:
                del self._is_cached[shared]
        if wire.reason is None and not wire.parts and framing.first:
            _refuse_if_foreign(framing.first, self._model)

    async def _is_first_to_send(self, shared: str) -> bool:
        """Until the first response has begun, each request would pay to write the cache again."""
        while self._is_cached.get(shared) is False:
            await anyio.sleep(0.02)
        return not self._is_cached.setdefault(shared, False)

    def _remedies(
        self, refusal: Failure, made: Workarounds, request: Request, reply: Reply
    ) -> Iterator[Workarounds]:
        refused = self._format(self._model, request, made, reply).body()
        for remedy in made.after(refusal.wording, request):
            if self._format(self._model, request, remedy, reply).body() != refused:
                yield remedy

    def _tell_what_was_left_out(self, workarounds: Workarounds, request: Request, reply: Reply) -> None:
        new = list(takewhile(lambda message: message.role != "assistant", reversed(request.messages)))
        if roles := {message.role for message in new if workarounds.withholds_image(message)}:
            text = f"{self._model.name} refused an image, so it answered without seeing it."
            reply.log(Notice(text=text, metadata={"attachment_lost": True} if "user" in roles else {}))
        if any(message.role == "user" for message in new):
            model, quirks = self._model, workarounds.quirks
            for quirk, name in ((Quirk.NO_TEMPERATURE, "temperature"), (Quirk.NO_EFFORT, "effort")):
                if quirk in quirks and getattr(model.settings, name) is not None:
                    reply.notice(f"{model.name} does not take this {name}, so the setting was left out.")
            if (
                model.settings.effort == "none"
                and Quirk.ALWAYS_THINKS in quirks
                and Quirk.NO_EFFORT not in quirks
            ):
                reply.notice(f"{model.name} cannot stop thinking, so it was given the effort low.")

    async def _cost(self, wire: WireFormat) -> float | None:
        """By the user's price, else as the server reports it, else by the list."""
        is_priced = self._model.settings.price is not None
        if wire.usage is None or (wire.charged is not None and not is_priced):
            return wire.charged
        if not is_priced:
            await transport.load("genai_prices")
        return self.price(wire.usage, wire.served_by)

    def price(self, usage: Usage, served_by: str = "") -> float | None:
        """US dollars, if known."""
        if (price := self._model.settings.price) is not None:
            rates = {kind: Decimal(str(rate)) for kind, rate in price.items()}
            return pricing.rounded(pricing.at_rates(rates, usage))
        if (listing := self._listing(served_by)) is None:
            return None
        total = pricing.listed_cost(listing, usage, time.time())
        # A listing without rates, such as a router's, comes to 0. That is not a price.
        return pricing.rounded(total) if total > 0 or listing[0].endswith(":free") else None

    def _listing(self, served_by: str = "") -> pricing.Listing | None:
        """`served_by` is the model behind a deployment's or a router's name."""
        model = self._model
        price_list = model.vendor.price_list or model.vendor.service
        names = (served_by, model.name) if price_list == "azure" else (model.name, served_by)
        return pricing.find_listing(names, price_list, model.endpoint.url)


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
