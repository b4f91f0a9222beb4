"""The provider: Chat Completions, spoken to a server that we start."""

import glob
from dataclasses import replace
from pathlib import Path

from kaji_nb.providers.client.provider import RemoteProvider
from kaji_nb.providers.local import cache
from kaji_nb.providers.local.launch import context_of, launch
from kaji_nb.providers.local.server import Server, server_for
from kaji_nb.providers.local.source import is_smollm2, parse
from kaji_nb.providers.quirks import without_images
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import Endpoint, Vendor
from kaji_nb.providers.wire.base import Model
from kaji_nb.providers.wire.chat.format import ChatFormat
from kaji_nb.providers.wire.parts import Json
from kaji_nb.runtime.provider import Finish, ModelInfo, ProviderError, Reply, Request, Setup

_VENDOR = Vendor("local", "chat", url="", url_variable="", key_variables=())
_NOT_STARTED = Endpoint("http://127.0.0.1:PORT/v1")
_SMALL_BYTES = 2_000_000_000  # About three billion parameters at four bits.
_NOTE = (
    "This small model is for trying things out, and is often wrong: read its code before you approve it. "
    "For real work, set an API key or name a larger model."
)


class LocalProvider:
    def __init__(self, source: str | None, settings: ModelSettings) -> None:
        self._source = parse(source)
        self._settings = _with_defaults(settings, is_smollm2(self._source))
        self._server: Server | None = None

    @property
    def info(self) -> ModelInfo:
        """Of a GGUF repository, `small` is known only once the model is in the cache."""
        small = is_smollm2(self._source) or 0 < self._size() < _SMALL_BYTES
        return ModelInfo(f"local:{self._source}", "local", "this machine", small, _NOTE if small else "")

    async def prepare(self, setup: Setup) -> None:
        self._server = await launch(self._source, setup)
        await self._chat(self._server).prepare(setup)

    def preview(self, request: Request) -> tuple[str, Json]:
        file = self._file()
        return self._chat(server_for(file) if file else None).preview(_without_plots(request))

    def context_tokens(self) -> int:
        """The answer needs room in the same context."""
        context = context_of(self._source)
        return max(context - (self._settings.max_tokens or 0), context // 2)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        server = self._server
        if server and server.is_running:
            try:
                finish = await self._chat(server).respond(_without_plots(request), reply)
                return replace(finish, cost_usd=0.0)
            except ProviderError:
                if server.is_running:
                    raise
        hint = "Ask again to restart it. If it keeps stopping, it may need more memory than is free."
        raise ProviderError("api", "The local model's server is not running", service="local", hint=hint)

    def _chat(self, server: Server | None) -> RemoteProvider:
        endpoint = Endpoint(f"{server.url}/v1", server.key) if server and server.url else _NOT_STARTED
        name = self._source.stem if isinstance(self._source, Path) else str(self._source)
        model = Model(f"local:{self._source}", name, _VENDOR, endpoint, self._settings)
        return RemoteProvider(model, ChatFormat)

    def _file(self) -> Path | None:
        return self._source if isinstance(self._source, Path) else cache.find(self._source)

    def _size(self) -> int:
        if (model := self._file()) is None:
            return 0
        stem, is_split, _ = model.name.partition("-00001-of-")
        try:
            parts = model.parent.glob(f"{glob.escape(stem)}-?????-of-*") if is_split else [model]
            return sum(part.stat().st_size for part in parts)
        except OSError:  # `prepare` will say what is wrong.
            return 0


def _without_plots(request: Request) -> Request:
    """The server takes no images. Only of those that the user attached is that worth a notice."""
    messages = [
        without_images(message) if message.role == "tool" and message.images else message
        for message in request.messages
    ]
    return replace(request, messages=messages)


def _with_defaults(settings: ModelSettings, smollm2: bool) -> ModelSettings:
    if smollm2:
        settings = replace(
            settings,
            temperature=settings.temperature or 0,
            # Allowed several calls in one response, it lists them until the cap.
            extra_body={"parallel_tool_calls": False, **settings.extra_body},
        )
    return replace(
        settings,
        max_tokens=settings.max_tokens or (512 if smollm2 else 4096),  # A model that loops must end.
        price={"input": 0, "output": 0},
        client=None,  # This and the headers are meant for some other server.
        headers={},
    )
