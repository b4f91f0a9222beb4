"""Two cores take a minute to read the example turns. The server's state after that is kept on disk."""

import hashlib
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from kaji_nb.core.http import new_client, unlogged
from kaji_nb.providers.local.server import Server
from kaji_nb.providers.wire.reading import Json

KEPT = 3
"""Files, of about 100 MB each."""


async def preload(server: Server, body: Json) -> None:
    """`body` is a request that ends with the examples. If anything fails, the turn reads them itself."""
    import httpx2

    model = server.model
    with suppress(OSError, httpx2.HTTPError), unlogged("httpx2"):
        reading = {"messages": body["messages"], "tools": body.get("tools", []), "max_tokens": 1}
        known_by = reading, str(model), model.stat().st_mtime_ns, version("xllamacpp")
        name = f"{hashlib.sha256(repr(known_by).encode()).hexdigest()[:16]}.state"
        if not server.states or name == server.preloaded:
            return
        options = {"base_url": server.url, "headers": {"Authorization": f"Bearer {server.key}"}}
        async with new_client(server.url, timeout=None, **options) as client:
            if (await client.post("/slots/0?action=restore", json={"filename": name})).is_error:
                (await client.post("/v1/chat/completions", json=reading)).raise_for_status()
                own = server.states / f"{os.getpid()}.state"  # Another kernel may be at it too.
                (await client.post("/slots/0?action=save", json={"filename": own.name})).raise_for_status()
                own.replace(server.states / name)
                _prune(server.states)
        server.preloaded = name


def _prune(folder: Path) -> None:
    for old in sorted(folder.glob("*.state"), key=lambda file: file.stat().st_mtime)[:-KEPT]:
        old.unlink()
