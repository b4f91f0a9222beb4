"""The child process, with the real 360M model."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import anyio
import httpx2
import psutil
import pytest

from kaji_nb.providers.local import cache
from kaji_nb.providers.local.server import Server
from kaji_nb.providers.local.source import parse
from kaji_nb.runtime.provider import ProviderError
from tests.support.llama import SMALL_MODEL

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("llama")]

PARENT = """
import anyio, functools, os, pathlib, signal, sys
from kaji_nb.providers.local.server import server_for

server = server_for(pathlib.Path(sys.argv[1]))
anyio.run(functools.partial(server.start, context=256))
signal.signal(signal.SIGINT, lambda *_: None)
if os.fork() == 0:
    sys.exit()  # Runs the exit handlers.
os.wait()
if os.fork() == 0:
    os.read(0, 1)  # A worker that outlives a killed parent, and holds its pipes.
    os._exit(0)
print(server.url, flush=True)
os.read(0, 1)
"""


@pytest.fixture
def model(llama_server):
    return cache.find(parse(SMALL_MODEL.removeprefix("local:")))


def servers_of(pid):
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):
            if any(part.endswith("serve.py") for part in child.cmdline()):
                found.append(child)
    return found


@contextmanager
def kernel_with_server(model, folder):
    (folder / "json.py").write_text("raise SystemExit('a file of the user was imported')")
    command = [sys.executable, "-P", "-c", PARENT, model]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes) as parent:
        url = parent.stdout.readline().strip()
        (server,) = servers_of(parent.pid)
        try:
            yield parent, server, url
        finally:
            with suppress(psutil.NoSuchProcess):
                server.kill()


async def gone(process):
    with anyio.fail_after(10), suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            await anyio.sleep(0.02)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and process groups")
@pytest.mark.parametrize("ending", ["exit", "kill"])
async def test_it_outlives_interrupts_and_forks_but_not_its_parent(model, tmp_path, ending):
    with kernel_with_server(model, tmp_path) as (parent, server, url):
        os.killpg(parent.pid, signal.SIGINT)
        assert httpx2.get(f"{url}/health", trust_env=False).is_success
        parent.kill() if ending == "kill" else parent.stdin.close()
        await gone(server)


def test_it_listens_on_loopback_behind_a_key_that_stays_secret(llama_server):
    def status(key):
        headers = {"Authorization": f"Bearer {key}"}
        return httpx2.get(f"{llama_server.url}/props", headers=headers, trust_env=False).status_code

    assert (status("wrong"), status(llama_server.key)) == (401, 200)
    assert llama_server.key not in llama_server.key_as_logged
    processes = servers_of(os.getpid())
    assert {socket.laddr.ip for process in processes for socket in process.net_connections()} == {"127.0.0.1"}
    assert llama_server.key not in str([(process.cmdline(), process.environ()) for process in processes])


async def test_a_cancelled_start_leaves_no_process(model):
    server, before = Server(model), psutil.Process().children()
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: server.start(context=256))
        await anyio.wait_all_tasks_blocked()
        assert server.is_running
        group.cancel_scope.cancel()
    assert psutil.Process().children() == before


async def test_a_failed_start_quotes_the_cause(tmp_path):
    (tmp_path / "notes.gguf").write_text("These are my notes.")
    with pytest.raises(ProviderError, match=r"notes\.gguf: .*invalid magic") as caught:
        await Server(tmp_path / "notes.gguf").start(context=256)
    assert "\n" not in str(caught.value)
