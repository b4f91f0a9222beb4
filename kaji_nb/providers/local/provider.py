"""The provider: Chat Completions, spoken to a server that we start."""

import glob
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import anyio

from kaji_nb.providers.client.provider import RemoteProvider
from kaji_nb.providers.local import cache
from kaji_nb.providers.local.examples import preload
from kaji_nb.providers.local.guided import Guide
from kaji_nb.providers.local.server import Server, server_for
from kaji_nb.providers.local.source import DEFAULT, FALLBACK, OTHER_WAYS, Repository, family_of, parse
from kaji_nb.providers.quirks import without_images
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.providers.vendors import Endpoint, Vendor
from kaji_nb.providers.wire.base import Model
from kaji_nb.providers.wire.chat import ChatFormat
from kaji_nb.providers.wire.reading import Json
from kaji_nb.runtime.provider import Finish, Message, ModelInfo, ProviderError, Reply, Request, Setup

_VENDOR = Vendor("local", "chat", url="", url_variable="", key_variables=())
_NOT_STARTED = Endpoint("http://127.0.0.1:PORT/v1")
_SMALL_BYTES = 2_000_000_000  # About three billion parameters at four bits.
_NOTE = (
    "This small model is for simple questions, and can be wrong: read its code before you approve it. "
    "For real work, set an API key or name a larger model."
)
_UPGRADE = f" `local:{DEFAULT}` is a larger one, with a download of 6.2 GB."
_EXTRA = ("filelock", "gguf", "numpy", "xllamacpp")

_locks: dict[Path | Repository, threading.Lock] = {}


class LocalProvider:
    def __init__(self, source: str | None, settings: ModelSettings) -> None:
        self._falls_back = bool(not source and not cache.find(DEFAULT) and cache.find(FALLBACK))
        self._source = FALLBACK if self._falls_back else parse(source)
        self._is_smollm = bool(family_of(self._source))
        self._settings = _with_defaults(settings, self._is_smollm)
        self._server: Server | None = None

    @property
    def info(self) -> ModelInfo:
        """Of a GGUF repository, `small` is known only once the model is in the cache."""
        small = self._is_smollm or 0 < self._size() < _SMALL_BYTES
        note = _NOTE * small + _UPGRADE * self._falls_back
        return ModelInfo(f"local:{self._source}", "local", "this machine", small, note)

    async def prepare(self, setup: Setup) -> None:
        self._server = await launch(self._source, setup)
        await self._chat(self._server, {}).prepare(setup)

    def preview(self, request: Request) -> tuple[str, Json]:
        file = self._file()
        guide = self._guide(request)
        request, fields = guide.rewritten() if guide else (request, {})
        return self._chat(server_for(file) if file else None, fields).preview(_without_plots(request))

    def context_tokens(self) -> int:
        """The answer needs room in the same context."""
        context = context_of(self._source)
        return max(context - (self._settings.max_tokens or 0), context // 2)

    async def respond(self, request: Request, reply: Reply) -> Finish:
        server = self._server
        if server and server.is_running:
            try:
                if request.examples:
                    messages = [*request.messages[: request.examples], Message("user", "?")]
                    await preload(
                        server, self.preview(replace(request, messages=messages, call_now=False))[1]
                    )
                send, guide = partial(self._send, server), self._guide(request)
                finish = await (guide.respond(send, reply) if guide else send(request, {}, reply))
                return replace(finish, cost_usd=0.0)
            except ProviderError:
                if server.is_running:
                    raise
        hint = "Ask again to restart it. If it keeps stopping, it may need more memory than is free."
        raise ProviderError("api", "The local model's server is not running", service="local", hint=hint)

    def _guide(self, request: Request) -> Guide | None:
        return Guide.of(request) if self._is_smollm else None

    async def _send(self, server: Server, request: Request, fields: Json, reply: Reply) -> Finish:
        return await self._chat(server, fields).respond(_without_plots(request), reply)

    def _chat(self, server: Server | None, fields: Json) -> RemoteProvider:
        settings = replace(self._settings, extra_body={**fields, **self._settings.extra_body})
        endpoint = Endpoint(f"{server.url}/v1", server.key) if server and server.url else _NOT_STARTED
        name = self._source.stem if isinstance(self._source, Path) else str(self._source)
        model = Model(f"local:{self._source}", name, _VENDOR, endpoint, settings)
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


def _with_defaults(settings: ModelSettings, is_smollm: bool) -> ModelSettings:
    if is_smollm:
        settings = replace(
            settings,
            temperature=settings.temperature or 0,
            # Allowed several calls in one response, it lists them until the cap.
            extra_body={"parallel_tool_calls": False, **settings.extra_body},
        )
    return replace(
        settings,
        max_tokens=settings.max_tokens or (512 if is_smollm else 4096),  # A model that loops must end.
        price={"input": 0, "output": 0},
        client=None,  # This and the headers are meant for some other server.
        headers={},
    )


async def launch(source: Path | Repository, setup: Setup) -> Server:
    async with _alone(source):
        model = await _obtain(source, setup)
    server = server_for(model)
    async with _alone(model):
        if not server.is_running:
            setup.progress(f"Starting {model.stem}", 0, 0)
            family = family_of(source)
            template = family and Path(__file__).with_name(f"{family}.jinja").read_text(encoding="utf-8")
            await server.start(context=context_of(source), template=template, states=cache.states())
    return server


def context_of(source: Path | Repository) -> int:
    return 8192 if family_of(source) else 16_384


async def _obtain(source: Path | Repository, setup: Setup) -> Path:
    if missing := [module for module in _EXTRA if find_spec(module) is None]:
        raise ProviderError(
            "config",
            f"The local model needs the `local` extra ({missing[0]} is not installed)",
            hint=f'Run pip install "kaji-nb[local]". {OTHER_WAYS}',
        )
    if isinstance(source, Path):
        if not source.is_file():
            hint = "Check the path. A file on the hub is named `local:OWNER/NAME:FILE.gguf`."
            raise ProviderError("config", f"There is no file {source}", hint=hint)
        return source
    if model := cache.find(source):
        return model
    await anyio.to_thread.run_sync(import_module, f"{__package__}.fetch")  # numpy is slow to import.
    from kaji_nb.providers.local.fetch import fetch

    return await fetch(source, setup)


@asynccontextmanager
async def _alone(subject: Path | Repository) -> AsyncIterator[None]:
    """Parallel turns share one question and one start. They may run on different loops, hence the polling."""
    lock = _locks.setdefault(subject, threading.Lock())
    while not lock.acquire(blocking=False):
        await anyio.sleep(0.05)
    try:
        yield
    finally:
        lock.release()
