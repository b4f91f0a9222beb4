"""The SDK's transports, set up for a kernel."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, Any, TextIO, cast

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from kaji_nb.core.http import MAX_MESSAGE_BYTES, NETWORK_VARIABLES, is_loopback, new_client
from kaji_nb.integrations.mcp.server import Server

_WATCHDOG = str(Path(__file__).with_name("watchdog.py"))
# The SDK passes on little but PATH and HOME. Without these, `npx` and `uvx` fail behind a company's proxy.
_INHERITED = (*NETWORK_VARIABLES, "NODE_EXTRA_CA_CERTS", "LANG", "TMPDIR")


@asynccontextmanager
async def over_stdio(server: Server, stderr: IO[bytes]) -> AsyncIterator[Any]:
    """`stderr` is a real file, since the kernel's own may have no descriptor."""
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    env |= {"PATH": _search_path(), **server.env}
    command = list(server.command)
    if not Path(server.cwd).is_dir():
        raise FileNotFoundError(f"there is no folder {server.cwd}")
    if Path(command[0]).name == command[0]:
        if not (found := shutil.which(command[0], path=env["PATH"])):
            raise FileNotFoundError(f"the program {command[0]} is not on the kernel's PATH")
        command[0] = found
    command = [sys.executable, "-I", "-S", _WATCHDOG, str(os.getpid()), str(MAX_MESSAGE_BYTES), *command]
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=server.cwd)
    async with stdio_client(parameters, errlog=cast(TextIO, stderr)) as streams:
        yield streams


@asynccontextmanager
async def over_http(server: Server, on_status: Callable[[int], None]) -> AsyncIterator[Any]:
    """The SDK follows no redirect to another origin, so the headers stay with this one."""

    async def note(response: httpx2.Response) -> None:  # The SDK's errors leave the status out.
        if response.request.method == "POST" or server.is_sse:
            on_status(response.status_code)

    client = new_client(
        server.url,
        headers=server.headers,
        timeout=httpx2.Timeout(30, read=None),
        trust_env=not is_loopback(server.url),
        event_hooks={"response": [note]},
    )
    if server.is_sse:
        factory: Any = lambda **_: client  # noqa: E731
        async with sse_client(
            server.url, httpx_client_factory=factory, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams:
            yield streams
    else:
        transport = streamable_http_client(
            server.url,
            http_client=client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )
        async with client, transport as streams:
            yield streams


def _search_path() -> str:
    """As if the kernel's environment were activated, so that what `%pip` installed is found."""
    path, own = os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)
    return path if own in path.split(os.pathsep) else own + os.pathsep + path
