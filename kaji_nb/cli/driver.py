"""A kernel for a notebook that a command holds. To the kernel, the command is that notebook's page."""

import ast
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import zmq
from jupyter_client.kernelspec import NoSuchKernel
from jupyter_client.manager import KernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionComplete
from nbformat import from_dict

from kaji_nb.cli.notebooks import Json
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.text import plain
from kaji_nb.formats.cell_requests import TARGET, answer
from kaji_nb.notebook.document.file import Command

START = 120
"""Seconds that a kernel gets to start."""
GRACE = 10.0
"""Seconds that an interrupted cell gets to show what it has done."""
LAST_OUTPUT = 4.0
"""Seconds to wait for a cell's end on iopub, which drops messages in a flood."""

_VERSION = "__import__('kaji_nb').__version__"
_END_OF_INPUT = "\x04"
_node: Callable[[Json], Any] = from_dict


class CellFailed(KajiError):
    """`kind` is the name of the error, which unlike `cause` holds none of the user's data."""

    def __init__(self, what: str, cell: Json, kind: str, cause: str) -> None:
        super().__init__("REPLAY_DIFFERED", f"{what}. {plain(cause)}")
        self.cell, self.kind, self.cause = cell, kind, plain(cause)


class Driver:
    """Runs the cells of `notebook` in the folder of `path`, and fills in their outputs.

    Without a `command`, the kernel is told nothing, and needs no kaji-nb.
    """

    def __init__(self, notebook: Json, path: Path, command: Command | None) -> None:
        self.notebook, self._path, self._command = notebook, path, command
        self.running: Json | None = None
        self.ran: set[str] = set()
        """The cells that this kernel has run, for us or for a model."""
        self.on_text: Callable[[str, str], None] | None = None
        """Gets what the running cell prints, after the name of its stream."""
        self.ask: Callable[[str, bool], str] | None = None
        """Answers `input()`. It gets the prompt, and whether that is for a password."""
        self._walks = self._is_edited = False
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            self._start(exits)
            if self._command:
                self._introduce(self._command)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def evaluate(self, expression: str) -> Any:
        """Its value, which must be JSON."""
        wanted = {"it": f"__import__('json').dumps({expression})"}
        reply = self._wait(self._client.execute("", silent=True, user_expressions=wanted), None)
        found = reply.get("user_expressions", {}).get("it", reply)
        if "data" not in found:
            raise usage(f"The kernel says: {plain(str(found.get('evalue')))}", "")
        return json.loads(ast.literal_eval(found["data"]["text/plain"]))

    def run_all(self, after_each: Callable[[Json], None] = lambda cell: None) -> None:
        """From top to bottom, until a cell fails. A turn may change the cells on the way."""
        cells, position, self._walks = self.notebook["cells"], 0, True
        while position < len(cells):
            if self._is_waiting(cell := cells[position]):
                self.run(cell)
                after_each(cell)
            position, self._is_edited = 0 if self._is_edited else position + 1, False
        self.notebook["metadata"]["language_info"] = self._language
        self._outputs.set_widgets_metadata()
        if widgets := self._outputs.nb.metadata.get("widgets"):
            self.notebook["metadata"]["widgets"] = widgets

    def run(self, cell: Json) -> None:
        content = {"code": cell["source"], "silent": False, "store_history": True, "user_expressions": {}}
        content |= {"allow_stdin": self.ask is not None, "stop_on_error": False}
        request = self._client.session.msg("execute_request", content, metadata={"cellId": cell["id"]})
        self._outputs.nb.cells.append(shown := _node({"outputs": []}))
        self.running, cell["outputs"] = cell, shown.outputs
        self.ran.add(cell["id"])
        self._outputs.clear_before_next_output = False
        self._client.shell_channel.send(request)
        try:
            reply = self._wait(request["msg_id"], cell)
        except KeyboardInterrupt:
            self._interrupt(request["msg_id"], cell)
            raise
        cell["execution_count"] = reply.get("execution_count")
        if reply["status"] != "ok" and "raises-exception" not in _tags(cell):
            kind, said = reply.get("ename", "Error"), reply.get("evalue", "")
            cause = said if reply.get("traceback") == [f"KajiError: {said}"] else f"{kind}: {said}"
            raise CellFailed(f"{self.where(cell)} failed", cell, kind, cause)
        self.running = None

    def where(self, cell: Json) -> str:
        numbers = (n for n, each in enumerate(self.notebook["cells"], 1) if each["id"] == cell["id"])
        return f"Cell {next(numbers, cell['id'])} of {self._path.name}"

    def _start(self, exits: ExitStack) -> None:
        name = self.notebook["metadata"].get("kernelspec", {}).get("name")
        self._manager = manager = KernelManager(kernel_name=name) if name else KernelManager()
        # A server's terminal inherits the name of another notebook.
        environment = {key: value for key, value in os.environ.items() if key != "JPY_SESSION_NAME"}
        environment["KAJI_REPLAY"] = self._command.replay if self._command else "only"  # For an `Agent`.
        self._log = exits.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            history = ["--HistoryManager.hist_file=:memory:"] if manager.ipykernel else []
            exits.callback(self._stop)
            streams = {"stdout": subprocess.DEVNULL, "stderr": self._log}
            manager.start_kernel(extra_arguments=history, cwd=self._path.parent, env=environment, **streams)
            self._client = manager.blocking_client()
            exits.callback(self._client.stop_channels)
            self._client.start_channels(hb=False)
            self._client.wait_for_ready(START)
        except NoSuchKernel as error:
            hint = "Install ipykernel, or choose a kernel that `jupyter kernelspec list` shows, and save."
            raise usage(f"There is no kernel named {error.name!r}", hint) from None
        except (RuntimeError, OSError) as error:
            hint = self._last_words() or "Check that it starts in Jupyter."
            raise usage(f"The kernel {manager.kernel_name!r} did not start: {error}", hint) from None
        self._language = self._client.kernel_info(reply=True, timeout=START)["content"].get(
            "language_info", {}
        )
        # nbclient turns messages into outputs. It counts cells, so it gets a list that only grows.
        self._outputs = NotebookClient(_node({"cells": [], "metadata": {}}), record_timing=False)
        self._outputs.kc = self._client

    def _introduce(self, command: Command) -> None:
        try:
            theirs = self.evaluate(_VERSION)
        except KajiError:
            hint = "Install it in that kernel's environment."
            raise usage("The notebook's kernel cannot import kaji-nb", hint) from None
        if theirs != (ours := version("kaji-nb")):
            message = f"The notebook's kernel has kaji-nb {theirs}, and this command is {ours}"
            raise usage(message, "Install the same version in both.")
        try:
            module = f"__import__('importlib').import_module({Command.__module__!r})"
            self.evaluate(f"setattr({module}, 'command', {module}.{command!r})")
        except KajiError:  # Else it would run without its rules of replay.
            hint = "Install the same one in both."
            raise usage("The notebook's kernel has another build of kaji-nb", hint) from None

    def _last_words(self) -> str:
        """The last line of its stderr, unless that is one of its own warnings."""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 1000, 0))
        line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return "" if line.startswith("[IPKernelApp] WARNING") else plain(line)

    def _stop(self) -> None:
        if self._manager.has_kernel:
            try:
                self._manager.shutdown_kernel()
            except KeyboardInterrupt:  # The work is done, and must still be saved.
                self._manager.shutdown_kernel(now=True)

    def _interrupt(self, request_id: str, cell: Json) -> None:
        with suppress(KeyboardInterrupt, KajiError, RuntimeError):
            self._manager.interrupt_kernel()
            self.ask = None
            self._wait(request_id, cell, time.monotonic() + GRACE)

    def _is_waiting(self, cell: Json) -> bool:
        is_code = cell["cell_type"] == "code" and cell["source"].strip()
        return bool(is_code) and cell["id"] not in self.ran and "skip-execution" not in _tags(cell)

    def _wait(self, request_id: str, cell: Json | None, deadline: float = math.inf) -> Json:
        """Serve the kernel until it has done with this request, and give the reply's content."""
        client, poller = self._client, zmq.Poller()
        for channel in (client.iopub_channel, client.shell_channel, client.stdin_channel):
            poller.register(channel.socket, zmq.POLLIN)
        reply: Json = {}
        is_idle = False
        while not (reply and is_idle):
            ready = dict(poller.poll(200))
            if client.iopub_channel.socket in ready:
                message = self._receive(client.iopub_channel)
                if message["parent_header"].get("msg_id") == request_id:
                    is_idle = self._take(message, cell) or is_idle
            elif client.shell_channel.socket in ready:
                message = self._receive(client.shell_channel)
                if message["parent_header"].get("msg_id") == request_id:
                    reply, deadline = message["content"], time.monotonic() + LAST_OUTPUT
            elif client.stdin_channel.socket in ready:
                has_printed, *_ = zmq.select([client.iopub_channel.socket], [], [], 0.1)
                if not has_printed:  # What it printed before comes first.
                    self._answer_input(self._receive(client.stdin_channel)["content"])
            elif not self._manager.is_alive():
                if reply:
                    break
                where = self.where(cell) if cell else self._path.name
                raise CellFailed(
                    f"{where} failed",
                    cell or {},
                    "the kernel died",
                    f"The kernel died. {self._last_words()}".strip(),
                )
            if time.monotonic() > deadline and not (reply and ready):
                break
        return reply

    def _receive(self, channel: Any) -> Any:
        """In jupyter_client 7, even a blocking client has asynchronous channels and sockets."""
        return self._client.session.recv(zmq.Socket.shadow(channel.socket.underlying))[1]

    def _take(self, message: Json, cell: Json | None) -> bool:
        """Whether it was the request's last message."""
        kind, content = message["msg_type"], message["content"]
        if kind == "comm_open" and content["target_name"] == TARGET:
            self._answer_cells(content)
        elif cell is None:
            return bool(content.get("execution_state") == "idle")
        elif kind == "stream" and self.on_text:
            self.on_text(content["name"], content["text"])
        else:
            shown = self._outputs.nb.cells
            try:
                self._outputs.process_message(message, shown[-1], len(shown) - 1)
            except CellExecutionComplete:
                return True
            match shown[-1].outputs[-2:]:
                case [{"name": one}, {"name": other}] if one == other:  # As a page joins them.
                    shown[-1].outputs[-2]["text"] += shown[-1].outputs[-1]["text"]
                    shown[-1].outputs.pop()
        return False

    def _answer_cells(self, opened: Json) -> None:
        request, cells = opened["data"], self.notebook["cells"]
        queued = {cell["id"]: "later" for cell in cells if self._walks and self._is_waiting(cell)}
        reply = answer(cells, request, queued)
        self._is_edited |= request["op"] in ("insert", "replace")
        for cell in [*request.get("cells", ()), {"id": request.get("cell"), **request.get("changes", {})}]:
            if cell.get("execution_count"):
                self.ran.add(cell["id"])
        message = self._client.session.msg("comm_msg", {"comm_id": opened["comm_id"], "data": reply})
        self._client.shell_channel.send(message)

    def _answer_input(self, request: Json) -> None:
        try:
            line = self.ask(request["prompt"], bool(request.get("password"))) if self.ask else _END_OF_INPUT
        except EOFError:
            line = _END_OF_INPUT
        self._client.input(line)


def _tags(cell: Json) -> list[str]:
    return tags if isinstance(tags := cell["metadata"].get("tags"), list) else []
