"""From a source to a running server, doing only what is not done yet."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import anyio

from kaji_nb.providers.local import cache
from kaji_nb.providers.local.server import Server, server_for
from kaji_nb.providers.local.source import OTHER_WAYS, Repository, is_smollm2
from kaji_nb.runtime.provider import ProviderError, Setup

_EXTRA = ("filelock", "gguf", "numpy", "xllamacpp")
_TEMPLATE = Path(__file__).with_name("smollm2.jinja")

_locks: dict[Path | Repository, threading.Lock] = {}


async def launch(source: Path | Repository, setup: Setup) -> Server:
    async with _alone(source):
        model = await _obtain(source, setup)
    server = server_for(model)
    async with _alone(model):
        if not server.is_running:
            setup.progress(f"Starting {model.stem}", 0, 0)
            template = _TEMPLATE.read_text(encoding="utf-8") if is_smollm2(source) else ""
            await server.start(context=context_of(source), template=template)
    return server


def context_of(source: Path | Repository) -> int:
    return 8192 if is_smollm2(source) else 16_384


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
