"""Listing and downloading the files of a repository on huggingface.co.

The hub's own client cannot resume a download, cannot be cancelled, and reports on its environment.
"""

import hashlib
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import anyio
import httpx2

from kaji_nb.core.http import new_client
from kaji_nb.core.keys import protect
from kaji_nb.runtime.provider import ProviderError

_CHUNK = 4 << 20
_SILENCE_SECONDS = 300  # A mirror may fetch a whole file before it sends the first byte.
_UNPROXIED = ("all://127.0.0.1", "all://localhost", "all://[::1]")

Report = Callable[[int], None]
"""Takes the number of bytes done."""


@dataclass(frozen=True)
class RemoteFile:
    path: str
    size: int
    sha256: str = ""
    """The hub knows it for large files only."""

    @property
    def name(self) -> str:
        return Path(self.path).name


class Hub:
    """One repository on the hub."""

    def __init__(self, client: httpx2.AsyncClient, repository: str) -> None:
        self._client = client
        self._repository = repository
        self.host = client.base_url.host

    async def files(self) -> list[RemoteFile]:
        files: list[RemoteFile] = []
        page: httpx2.QueryParams | None = httpx2.QueryParams(recursive="true")
        while page:
            response = await self._client.get(f"/api/models/{self._repository}/tree/main", params=page)
            self._check(response)
            try:
                files += [
                    RemoteFile(entry["path"], int(entry["size"]), (entry.get("lfs") or {}).get("oid", ""))
                    for entry in response.json()
                    if entry["type"] == "file"
                ]
            except (ValueError, KeyError, TypeError) as error:
                message = f"{self.host} did not answer with a list of files"
                raise ProviderError("api", message, hint="Check HF_ENDPOINT and your proxy.") from error
            page = httpx2.URL(response.links["next"]["url"]).params if "next" in response.links else None
        return files

    async def download(self, file: RemoteFile, target: Path, report: Report) -> None:
        """Complete `target`, which may hold the start of the file already."""
        target.touch()
        while (before := target.stat().st_size) < file.size:
            try:
                await self._append(file, target, before, report)
            except httpx2.TransportError:
                if target.stat().st_size <= before:
                    raise
            else:
                break

    async def _append(self, file: RemoteFile, target: Path, offset: int, report: Report) -> None:
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
        url = f"/{self._repository}/resolve/main/{quote(file.path)}"
        report(offset)
        async with self._client.stream("GET", url, headers=headers) as response:
            self._check(response)
            with target.open("ab" if response.status_code == httpx2.codes.PARTIAL_CONTENT else "wb") as out:
                async for piece in response.aiter_bytes():
                    await anyio.to_thread.run_sync(out.write, piece)
                    report(out.tell())

    def _check(self, response: httpx2.Response) -> None:
        status = response.status_code
        if response.headers.get("x-error-code") == "GatedRepo":
            page = f"{str(self._client.base_url).rstrip('/')}/{self._repository}"
            hint = f"Accept its licence at {page}. Then set HF_TOKEN, or run `hf auth login`."
            raise ProviderError("config", f"{self._repository} is gated (HTTP {status})", hint=hint)
        if status == 429:
            wait = re.search(r"\bt=(\d{1,6})", response.headers.get("ratelimit", ""))
            hint = (
                f"Ask again {f'in {wait[1]} s' if wait else 'later'}. With HF_TOKEN set, the limit is higher."
            )
            raise ProviderError("rate_limit", f"{self.host} is limiting requests", status=status, hint=hint)
        if status in (401, 403, 404):
            raise ProviderError(
                "config",
                f"{self.host} has no repository {self._repository} that you may read (HTTP {status})",
                hint="Check the name. For a private or gated one, set HF_TOKEN.",
            )
        if not response.is_success:
            message = f"{self.host} answered HTTP {status} for {self._repository}"
            raise ProviderError("api", message, status=status, hint="Try again later.")


@asynccontextmanager
async def connect(repository: str) -> AsyncIterator[Hub]:
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
        message = f"{repository} is not in the cache, and HF_HUB_OFFLINE is set"
        raise ProviderError("config", message, hint="Unset it for one download.")
    endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    try:
        client = await anyio.to_thread.run_sync(_client, endpoint)
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
        hint = "Check HF_ENDPOINT and your proxy and certificate variables."
        raise ProviderError("config", f"Cannot connect to the hub: {error}", hint=hint) from error
    try:
        async with client:
            yield Hub(client, repository)
    except (httpx2.HTTPError, httpx2.StreamError) as error:
        cause = str(error) or type(error).__name__
        raise ProviderError(
            "network",
            f"Could not download {repository} from {client.base_url.host or endpoint}: {cause}",
            hint="Check your connection and ask again: the download resumes.",
        ) from error


def _client(endpoint: str) -> httpx2.AsyncClient:
    token = os.environ.get("HF_TOKEN", "").strip() or _saved_token()
    protect(token)
    return new_client(
        endpoint,
        base_url=endpoint,
        headers={"User-Agent": "kaji-nb"} | ({"Authorization": f"Bearer {token}"} if token else {}),
        follow_redirects=True,
        timeout=httpx2.Timeout(_SILENCE_SECONDS, connect=15),
        mounts=dict.fromkeys(_UNPROXIED),
    )


def _saved_token() -> str:
    """Where `hf auth login` keeps it."""
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    try:
        return (
            Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token"))
            .expanduser()
            .read_text("ascii")
            .strip()
        )
    except (OSError, ValueError, RuntimeError):
        return ""


async def verify(file: RemoteFile, copy: Path, report: Report) -> None:
    """Delete a bad copy, so that the next attempt does not build on it."""
    digest = hashlib.sha256()
    with copy.open("rb") as stream:
        while chunk := await anyio.to_thread.run_sync(stream.read, _CHUNK):
            await anyio.to_thread.run_sync(digest.update, chunk)
            report(stream.tell())
    if copy.stat().st_size != file.size or file.sha256 not in ("", digest.hexdigest()):
        copy.unlink()
        message = f"{file.name} arrived damaged, and was deleted"
        raise ProviderError("network", message, hint="Ask again to download it anew.")
