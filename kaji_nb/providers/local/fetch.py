"""From a repository to a model in the cache: consent, download, conversion."""

import os
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
import filelock

from kaji_nb.providers.local import cache, hub
from kaji_nb.providers.local.convert import convert
from kaji_nb.providers.local.source import OTHER_WAYS, Repository
from kaji_nb.providers.local.variants import Variant, choose
from kaji_nb.runtime.provider import ProviderError, Setup

_SHARES = {"Q8_0": 0.54, "Q4_0": 0.31}  # Of the download, what the converted file takes.
_ELSEWHERE = "or set KAJI_CACHE_DIR to another folder"


async def fetch(repository: Repository, setup: Setup) -> Path:
    setup.progress(f"Looking up {repository}", 0, 0)
    try:
        async with hub.connect(repository.id) as remote:
            variant = choose(repository, await remote.files())
            await _Download(repository, variant, remote, setup).run()
        cache.remember(repository, variant.name)
    except OSError as error:
        message = f"Could not write to {cache.folder(repository)}: {error.strerror or error}"
        raise ProviderError("config", message, hint=f"Put that right and ask again, {_ELSEWHERE}.") from error
    model = cache.find(repository)
    assert model
    return model


class _Download:
    def __init__(self, repository: Repository, variant: Variant, remote: hub.Hub, setup: Setup) -> None:
        self._variant = variant
        self._remote = remote
        self._setup = setup
        self._converts_to = repository.quantisation if repository.is_convertible else ""
        self._name = str(repository) if self._converts_to else variant.name
        self._home = cache.folder(repository)
        self._final = self._home / variant.name
        self._partial = self._home / f"{variant.name}.partial"

    async def run(self) -> None:
        if cache.model_in(self._final):
            return
        await self._ask()
        async with self._lock():
            if cache.model_in(self._final):
                return
            self._partial.mkdir(exist_ok=True)
            await self._download()
            if self._converts_to:
                await self._convert()
            await anyio.to_thread.run_sync(self._publish)

    async def _ask(self) -> None:
        size = self._variant.size
        converted = int(size * _SHARES.get(self._converts_to, 0))
        held = sum(copy.stat().st_size for copy in self._partial.glob("*"))
        needed = max(size + converted - held, 0)
        existing = next(folder for folder in (self._home, *self._home.parents) if folder.exists())
        if (free := shutil.disk_usage(existing).free) < needed:
            message = f"{self._name} needs {_bytes(needed)} in {self._home}, and {_bytes(free)} is free"
            raise ProviderError("config", message, hint=f"Make room, {_ELSEWHERE}.")
        resumed = f", {_bytes(min(held, size))} of it already here" if held else ""
        kept = f", and {_bytes(converted)} once converted" if converted else ""
        if not await self._setup.confirm(
            f"Download {self._name} ({_bytes(size)}{resumed}) from {self._remote.host}? "
            f"It needs {_bytes(size + converted)} of disk space in {self._home.parent}{kept}.",
            unattended=True,  # It sends nothing of the user's.
        ):
            raise ProviderError("config", f"{self._name} was not downloaded", hint=OTHER_WAYS)

    @asynccontextmanager
    async def _lock(self) -> AsyncIterator[None]:
        """The system releases this lock when its holder is killed."""
        self._home.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._home / f"{self._variant.name}.lock")
        while True:
            try:
                lock.acquire(blocking=False)
                break
            except filelock.Timeout:
                self._setup.progress(f"Waiting for another process that is fetching {self._name}", 0, 0)
                await anyio.sleep(0.2)
        try:
            yield
        finally:
            lock.release()

    async def _download(self) -> None:
        for verb, step in (("Downloading", self._remote.download), ("Checking", hub.verify)):
            meter = _Meter(self._setup, f"{verb} {self._name}", self._variant.size)
            for file in self._variant.files:
                await step(file, self._partial / file.name, meter.report)
                meter.finish(file.size)

    async def _convert(self) -> None:
        target = self._partial / f"{self._variant.name}.gguf"
        meter = _Meter(self._setup, f"Converting {self._name}", self._variant.size)
        try:
            with closing(convert(self._partial, target, self._converts_to)) as steps:
                while done := await anyio.to_thread.run_sync(next, steps, 0):
                    meter.report(done)
        except (KeyError, ValueError) as error:
            shutil.rmtree(self._partial)
            message = f"Could not convert {self._name}: {error}"
            raise ProviderError("config", message, hint=OTHER_WAYS) from error
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        meter.finish(self._variant.size)

    def _publish(self) -> None:
        if self._converts_to:
            for file in self._variant.files:
                (self._partial / file.name).unlink()
        for path in self._partial.iterdir():
            with path.open("ab") as model:
                os.fsync(model.fileno())  # Else a power cut could keep the rename and lose the data.
        shutil.rmtree(self._final, ignore_errors=True)  # The user may have deleted just the model in it.
        self._partial.rename(self._final)


class _Meter:
    """One progress bar over several files, moved at most ten times a second."""

    def __init__(self, setup: Setup, label: str, total: int) -> None:
        self._setup = setup
        self._label = label
        self._total = total
        self._finished = 0
        self._due = 0.0

    def report(self, done: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + 0.1
            self._setup.progress(self._label, self._finished + done, self._total)

    def finish(self, size: int) -> None:
        self._finished += size
        self._setup.progress(self._label, self._finished, self._total)


def _bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
