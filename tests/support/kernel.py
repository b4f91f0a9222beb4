"""A real kernel, driven by a raw jupyter_client that plays the card's part of the page."""

import ast
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from queue import Empty

import pytest
import zmq
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.waiting import until

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_IMPATIENT = """\
from unittest.mock import patch
patch.multiple("kaji_nb.notebook.display.views.card", FIRST_LOAD=0.1, NO_WIDGET_EXPECTED=0.1).start();
"""


@dataclass
class Cell:
    """One execute request, and all that has come back for it."""

    id: str
    messages: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    reply: dict | None = None
    idle: bool = False
    comm_id: str | None = None
    parts: dict = field(default_factory=dict)
    order: list = field(default_factory=list)
    replayed: bool = False
    """The page was told to mark the card as a replay. The saved output does not say so."""
    skipped: list = field(default_factory=list)
    """What the page alone says of the calls that did not run again."""

    @property
    def status(self):
        return self.reply["status"]

    @property
    def card(self):
        """The live card's HTML."""
        return "".join(self.parts[key] for key in self.order)

    @property
    def text(self):
        """As the page shows it."""
        texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in self.outputs]
        return "\n".join([*texts, *self.skipped, "Replayed" * self.replayed]).strip()

    @property
    def html(self):
        """As the page shows it."""
        return "".join(
            f'<img src="data:image/png;base64,{data["image/png"]}">'
            if "image/png" in data
            else data.get("text/html", "")
            for data in (output.get("data", {}) for output in self.outputs)
        )

    @property
    def error(self):
        return "\n".join(line for output in self.outputs for line in output.get("traceback", []))

    def apply(self, patch):
        for key, keep, rest in patch["parts"]:
            self.parts[key] = (
                self.parts.get(key, "").encode("utf-16-le")[: 2 * keep].decode("utf-16-le") + rest
            )
        if "order" in patch:
            self.order[patch["order"][0] :] = patch["order"][1]

    def question(self, after=None):
        return next((q for q in re.findall(r'data-question="(\w+)"', self.card) if q != after), None)

    def sent(self, kind):
        return [message for message in self.messages if message["msg_type"] == kind]


def _has_no_cells(request):
    return {"error": "this client holds no notebook"}


class Kernel:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(90)
        self.cells = {}
        self.prompts = []
        self.shows_widgets = True
        self.answer_for_cells = _has_no_cells
        self.is_colab = False

    def start(self, code, cell_id=None, allow_stdin=True, silent=False, deleted=()):
        content = {"code": code, "silent": silent, "allow_stdin": allow_stdin, "stop_on_error": True}
        metadata = {"cellId": cell_id, "deletedCells": list(deleted)}
        metadata = {"colab": {"cell_id": cell_id}} if self.is_colab else metadata
        message = self.client.session.msg("execute_request", content, metadata=metadata if cell_id else {})
        self.client.shell_channel.send(message)
        return self.cells.setdefault(message["msg_id"], Cell(message["msg_id"]))

    def begin(self, code, **options):
        """Like `start`, for a cell that may follow a failure: it is sent until the kernel takes it."""

        def taken():
            cell = self.start(code, **options)
            self.wait(lambda: cell.reply or cell.sent("execute_input"))
            return cell if cell.sent("execute_input") or cell.status != "aborted" else None

        return until(taken)

    def finish(self, cell, seconds=90):
        self.wait(lambda: cell.reply and cell.idle, seconds)
        return cell

    def run(self, code, **options):
        # For a moment after a failure, a kernel aborts whatever arrives.
        return until(lambda: (cell := self.finish(self.start(code, **options))).status != "aborted" and cell)

    def value(self, expression):
        cell = self.run(f"print(repr(({expression})))")
        assert cell.status == "ok", cell.error
        return ast.literal_eval(cell.text)

    def wait(self, condition, seconds=90):
        return until(lambda: self._receive() or condition(), seconds)

    def question(self, cell, after=None):
        """The id of the question that the card shows, once it shows one other than `after`."""
        return self.wait(lambda: cell.question(after))

    def send(self, cell, **content):
        message = {"comm_id": cell.comm_id, "data": {"method": "custom", "content": content}}
        self.client.shell_channel.send(self.client.session.msg("comm_msg", message))

    def click(self, cell, action, text=None, after=None):
        question = self.question(cell, after)
        self.send(cell, action=action, question=question, text=text)
        return question

    def hide_widgets(self):
        """From now on the page loads no widget, and the kernel hardly waits for it to."""
        self.shows_widgets = False
        self.run(_IMPATIENT)

    def type(self, answer):
        """Answer the next input(), and return its prompt."""
        prompt = self.wait(lambda: self.prompts).pop(0)
        self.client.input(answer)
        return prompt

    def listen(self, seconds):
        """Take in what has come, or else what comes first within `seconds`."""
        sockets = [self.client.iopub_channel.socket, self.client.shell_channel.socket]
        zmq.select(sockets, [], [], seconds)
        self._receive()

    def _receive(self):
        for channel in (self.client.iopub_channel, self.client.shell_channel, self.client.stdin_channel):
            while True:
                try:
                    message = channel.get_msg(timeout=0)
                except Empty:
                    break
                if cell := self.cells.get(message["parent_header"].get("msg_id")):
                    cell.messages.append(message)
                    self._handle(cell, message["msg_type"], message["content"])

    def _answer_for_cells(self, comm_id, request):
        """None is the answer of a page without the extension, and `...` that of one that is closed."""
        if (reply := self.answer_for_cells(request)) is not ...:
            kind, content = "comm_msg" if reply else "comm_close", {"comm_id": comm_id, "data": reply or {}}
            self.client.shell_channel.send(self.client.session.msg(kind, content))

    def _handle(self, cell, kind, content):
        if kind == "execute_reply":
            cell.reply = content
        elif kind == "status":
            cell.idle = cell.idle or content["execution_state"] == "idle"
        elif kind == "input_request":
            self.prompts.append(content["prompt"])
        elif kind in ("stream", "display_data", "execute_result", "error"):
            cell.outputs.append(dict(content))
        elif kind == "update_display_data":
            for output in cell.outputs:
                if output.get("transient") == content["transient"]:
                    output.update(content)
        elif kind == "comm_open" and content["target_name"] == "kaji.cells":
            self._answer_for_cells(content["comm_id"], content["data"])
        elif kind == "comm_open" and "cell" in content["data"].get("state", {}):
            cell.comm_id = content["comm_id"]
            if self.shows_widgets:
                self.send(cell, action="hello")
        elif kind == "comm_msg" and "parts" in (patch := content["data"].get("content", {})):
            cell.apply(patch)
        elif kind == "comm_msg" and "ended" in patch:
            cell.replayed = patch["replayed"]
            if skipped := patch["skipped"]:
                cell.skipped = list(filter(None, [*skipped["reasons"], skipped["remark"]]))


@contextmanager
def start_kernel(env, cwd, python=sys.executable, **streams):
    manager = KernelManager(ip="127.0.0.1")
    manager._kernel_spec = KernelSpec(
        argv=[str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    )
    manager.start_kernel(env={**os.environ, **env}, cwd=str(cwd), **streams)
    try:
        kernel = Kernel(manager)
        yield kernel
        kernel.client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)


@pytest.fixture(scope="session")
def ipykernel_6(tmp_path_factory):
    """The environment of a kernel on ipykernel 6. Older ones need an older IPython: see test_versions.py."""
    folder = tmp_path_factory.mktemp("ipykernel6")
    oldest = "6.29.5" if sys.version_info < (3, 15) else "6.31.0"  # 6.29 does not start on Python 3.15.
    packages = [f"ipykernel=={oldest}", "nest-asyncio"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, *packages], check=True
    )
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="session")
def running_kernels(request, running_vendor, tmp_path_factory):
    """Starts one kernel for each major version of ipykernel, on demand."""
    kernels = {}

    def get(major):
        if major not in kernels:
            env = {**running_vendor.env, "KAJI_MODEL": "openai-chat:gpt-5.4-mini"}
            env |= request.getfixturevalue("ipykernel_6") if major == 6 else {}
            folder = tmp_path_factory.mktemp("kernel")
            kernels[major] = stack.enter_context(start_kernel(env, folder))
            kernels[major].major, kernels[major].folder = major, folder
            assert kernels[major].value("__import__('ipykernel').version_info[0]") == major
        return kernels[major]

    with ExitStack() as stack:
        yield get


_FRESH = """\
import gc, os, unittest.mock
unittest.mock.patch.stopall()
first = vars(get_ipython()).setdefault("first_environment", dict(os.environ))
os.environ.clear()
os.environ.update(first)
for section in [name for name in get_ipython().config if name.lower() == "kaji"]:
    del get_ipython().config[section]
history = get_ipython().history_manager.input_hist_raw
history[:] = [""] * len(history)
__import__("kaji_nb.core.keys").core.keys.typed.clear()
gc.freeze()  # Else the collections of %reset take a second, once pandas and plotly are loaded.
%reset -f
%reload_ext kaji_nb
import kaji_nb
"""


@contextmanager
def fresh(kernel):
    kernel.cells.clear()
    kernel.prompts.clear()
    kernel.shows_widgets, kernel.is_colab = True, False
    kernel.answer_for_cells = _has_no_cells
    # A new client, as far as the kernel can tell.
    kernel.client.session.session = os.urandom(8).hex()
    assert kernel.run(_FRESH).status == "ok"
    yield kernel
    if not all(cell.reply for cell in kernel.cells.values()):  # The test failed halfway.
        kernel.manager.interrupt_kernel()


@pytest.fixture
def kernel(running_kernels, model):
    with fresh(running_kernels(7)) as kernel:
        yield kernel


@pytest.fixture(params=[6, 7], ids=["ipykernel6", "ipykernel7"])
def any_kernel(request, running_kernels, model):
    with fresh(running_kernels(request.param)) as kernel:
        yield kernel
