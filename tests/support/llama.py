"""A real llama.cpp server with a real, tiny model. The first use on a machine downloads 726 MB."""

from contextlib import closing
from dataclasses import dataclass, field

import anyio
import pytest

from kaji_nb.core.keys import redact
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.providers.local.provider import launch
from kaji_nb.providers.local.source import parse

SMALL_MODEL = "local:SmolLM2-360M-Instruct"


class Consenting(ConsoleSetup):
    async def confirm(self, question, unattended):
        return True


@dataclass(frozen=True)
class LlamaServer:
    url: str
    """Without `/v1`."""
    key: str = field(repr=False)
    key_as_logged: str = field(repr=False)
    """Taken at the launch, since each test begins with no known secrets."""


@pytest.fixture(scope="session")
def llama_server():
    """Speaks Chat Completions, Responses and Messages. Mark its tests `xdist_group("llama")`."""
    with closing(Consenting()) as setup, pytest.MonkeyPatch.context() as patch:
        # A registry of its own, so that a test's `stop_servers()` leaves this server alone.
        patch.setattr("kaji_nb.providers.local.server._servers", {})
        server = anyio.run(launch, parse(SMALL_MODEL.removeprefix("local:")), setup)
    yield LlamaServer(server.url, server.key, redact(server.key))
    server.stop()
