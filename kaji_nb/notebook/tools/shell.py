"""`shell`: a command in a process group of its own, streamed as it runs."""

import codecs
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from kaji_nb.core.text import as_printed
from kaji_nb.notebook.config.prompts import FULL, Profile
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.runtime.output import Clip
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Tool, ToolContext, ToolError, ToolTraits, tool

GRACE = 0.5
"""Seconds that a stopped command has to tidy up."""
LINGER = 2
"""Seconds to wait for the rest of the output, which a job in the background may hold open."""


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    return [shell]


def _description(platform: str) -> str:
    name = "cmd.exe (Windows)" if platform == "win32" else "bash" if shutil.which("bash") else "sh"
    return (
        f"Run a {name} command in the working directory. Returns its output and exit code.\n\n"
        "It gets no input, so pass flags such as --yes. Each call starts a new shell."
    )


def _invocation(command: str, platform: str) -> dict[str, Any]:
    """On Windows, programs write to a pipe in a local code page unless they are told otherwise."""
    env = {"PYTHONUNBUFFERED": "1", **os.environ}
    if platform != "win32":
        return {"args": command, "executable": shutil.which("bash"), "env": env}
    no_window = 0x08000000  # It gets a console of its own, so that the kernel's keeps its code page.
    return {
        "args": f"chcp 65001 >nul & {command}",
        "env": {"PYTHONUTF8": "1", **env},
        "creationflags": no_window,
    }


@ToolTraits(thread="loop", undo="none").declare
@tool(risk="external_effect", description=_description(sys.platform))
async def shell(context: ToolContext, command: str) -> Verbatim:
    try:
        process = subprocess.Popen(
            **_invocation(command, sys.platform),
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # It then has no terminal to ask for a password on, either.
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command did not start: {error}") from None
    output = _Output(process, context)
    try:
        await _until(lambda: process.poll() is not None)
        with anyio.move_on_after(LINGER):
            await _until(lambda: not output.reader.is_alive())
    except BaseException:
        with anyio.CancelScope(shield=True):
            await _end(process)
        raise
    finally:
        text = output.close()
    code = process.returncode
    ending = f"[exit code {code}]" if code >= 0 else f"[exit code {128 - code}: ended by signal {-code}]"
    context.write(f"\n{ending}" if text and not text.endswith("\n") else ending)
    return Verbatim(f"{as_printed(text)}\n{ending}".lstrip("\n"), is_error=code != 0)


class _Output:
    """Reads to the very end, so that a job in the background never blocks on a full pipe."""

    def __init__(self, process: subprocess.Popen[bytes], context: ToolContext) -> None:
        self._pipe = process.stdout
        self._context = context
        self._clip = Clip(FULL.result_characters, context._output.secrets)
        self._lock = threading.Lock()
        self._open = True
        self.reader = threading.Thread(target=self._read, name="kaji-shell", daemon=True)
        self.reader.start()

    def _read(self) -> None:
        assert self._pipe
        with self._pipe:
            chunks = iter(partial(os.read, self._pipe.fileno(), 2**20), b"")
            for text in codecs.iterdecode(chunks, "utf-8", "replace"):
                with self._lock:
                    if self._open:
                        self._clip.add(text)
                        self._context.write(text)

    def close(self) -> str:
        with self._lock:
            self._open = False
            return self._clip.text()[0]


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await anyio.sleep(0.01)


async def _end(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        await anyio.run_process(["taskkill", "/T", "/F", "/PID", str(process.pid)], check=False)
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with anyio.move_on_after(GRACE):
            await _until(lambda: process.poll() is not None)
