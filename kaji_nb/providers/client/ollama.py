"""Ollama, which drops the start of a conversation that outgrows its context, and does not say so."""

import json
from contextlib import suppress

from kaji_nb.core.http import MAX_MESSAGE_BYTES, TOO_LARGE
from kaji_nb.providers.client.provider import RemoteProvider
from kaji_nb.providers.failures import MAKE_ROOM, Failure
from kaji_nb.providers.wire.reading import Json, count
from kaji_nb.runtime.provider import Finish, ProviderError, Reply, Request, Setup

SMALL_CONTEXT = 64_000
"""Tokens. Ollama's manual asks for this many for agents."""
ANSWER_TOKENS = 4096
_MOST_CHARACTERS_PER_TOKEN = 5
_ENLARGE = f"For more, start it with `OLLAMA_CONTEXT_LENGTH={SMALL_CONTEXT} ollama serve`."

_warned: set[tuple[str, str, int]] = set()


class OllamaProvider(RemoteProvider):
    _context: int | None = None

    async def prepare(self, setup: Setup) -> None:
        """Only a loaded model is listed with its context. Whatever is wrong, the turn itself will say."""
        await super().prepare(setup)
        with suppress(Failure, ValueError, TypeError, LookupError, AttributeError):
            self._context = await self._loaded_context()
            if self._context is None:
                await self._ask("/api/generate", {"model": self._model.name})
                self._context = await self._loaded_context()

    def context_tokens(self) -> int | None:
        """The answer needs room in the same context."""
        context, answer = self._context, self._model.settings.max_tokens or ANSWER_TOKENS
        return context and max(context - answer, context * 3 // 4)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        if not (context := self._context):
            return await super().respond(request, reply)
        name = self._model.name
        size = f"Ollama gives {name} a context of {context:,} tokens"
        characters = len(request.system) + sum(len(message.content) for message in request.messages)
        if characters > context * _MOST_CHARACTERS_PER_TOKEN:
            message = f"{size}, and would cut this request"
            raise ProviderError(
                "api", message, service="ollama", hint=f"{_ENLARGE} {MAKE_ROOM}", overflow=True
            )
        if context < SMALL_CONTEXT and (key := (self._model.endpoint.url, name, context)) not in _warned:
            _warned.add(key)
            reply.notice(f"{size}, so it is told less. {_ENLARGE}")
        finish = await super().respond(request, reply)
        if finish.usage and finish.usage.input >= context:
            reply.notice(f"{size}. This request filled it, so its start may have been dropped. {_ENLARGE}")
        return finish

    async def _loaded_context(self) -> int | None:
        names = (self._model.name.lower(), f"{self._model.name.lower()}:latest")
        loaded = json.loads(await self._ask("/api/ps", None))["models"] or ()
        return next(
            (count(model, "context_length") for model in loaded if model["name"].lower() in names), None
        )

    async def _ask(self, path: str, body: Json | None) -> bytes:
        """Its own API, which lies beside /v1. The replies are short."""
        reply = bytearray()

        def consume(chunk: bytes) -> None:
            reply.extend(chunk)
            if len(reply) > MAX_MESSAGE_BYTES:
                raise Failure(TOO_LARGE, problem="oversized")

        await self._transport.send(self._model.endpoint.url.removesuffix("/v1") + path, body, consume)
        return bytes(reply)
