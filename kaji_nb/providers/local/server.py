"""llama.cpp servers in child processes: one for each model."""

import atexit
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import anyio

from kaji_nb.core.keys import protect
from kaji_nb.runtime.provider import ProviderError

_SCRIPT = Path(__file__).with_name("serve.py")
_LOG_PREFIX = re.compile(r"^[\d.]+ [A-Z] +|^\w+ +\w+: ")
_THREADS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "30000"}
"""Threads that spin for long crawl on a busy machine. Those that never spin write a third slower."""

if sys.platform == "win32":
    _CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    _CREATION_FLAGS = 0


class Server:
    def __init__(self, model: Path) -> None:
        self.model = model
        self.url = ""
        """Scheme, host and port, once started."""
        self.key = secrets.token_urlsafe(24)
        protect(self.key)
        self.states: Path | None = None
        """The folder in which it can save what it has read."""
        self.preloaded = ""
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def start(self, *, context: int, template: str = "", states: Path | None = None) -> None:
        self.states, self.preloaded = states, ""
        options = {"model": str(self.model), "key": self.key, "context": context, "template": template}
        options["states"] = f"{states}{os.sep}" if states else ""
        with tempfile.TemporaryFile() as log:
            self._process = process = _spawn(log)
            assert process.stdin and process.stdout
            try:
                with suppress(OSError):  # It has died already, and the log says why.
                    process.stdin.write(json.dumps(options | {"parent": os.getpid()}).encode() + b"\n")
                answer = await anyio.to_thread.run_sync(process.stdout.readline, abandon_on_cancel=True)
                if not answer:
                    raise self._failure(await anyio.to_thread.run_sync(process.wait), log)
            except BaseException:
                self.stop()
                raise
        self.url = answer.decode().strip()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()  # It holds nothing worth saving.
            with process:  # Closes the pipes and reaps it.
                pass

    def _failure(self, status: int, log: IO[bytes]) -> ProviderError:
        log.seek(0)
        lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
        # llama.cpp names the cause first, and Python last.
        causes = [line for line in lines if re.match(r"[\d.]+ E ", line)] or lines[-1:]
        cause = _LOG_PREFIX.sub("", causes[0]) if causes else f"its process ended with status {status}"
        return ProviderError(
            "config",
            f"llama.cpp could not start on {self.model}: {cause[:300]}",
            hint="It must be a whole GGUF chat model that fits in memory.",
        )


def _spawn(log: IO[bytes]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", str(_SCRIPT)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env=_THREADS | os.environ,
        start_new_session=True,  # Jupyter interrupts the kernel's whole process group.
        creationflags=_CREATION_FLAGS,
    )


_servers: dict[Path, Server] = {}


def server_for(model: Path) -> Server:
    model = model.absolute()
    return _servers.get(model) or _servers.setdefault(model, Server(model))


@atexit.register
def stop_servers() -> None:
    """End every local model of this process. The next turn starts its model again."""
    for server in list(_servers.values()):
        server.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_servers.clear)  # A fork must not stop its parent's servers.
