"""The live notebook, by way of its page or of a command that holds it."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.notebook.document.base import Cell, Document, Json
from kaji_nb.notebook.kernel.main_thread import on_main_thread
from kaji_nb.notebook.kernel.pump import Pump, can_pump, cell_request

TARGET = "kaji.cells"
TO_READ, TO_WRITE, ONCE_KNOWN = 1.5, 5.0, 20.0
"""Seconds that a client gets for its first answer, and for later ones."""
REST = 60.0
"""Seconds before a silent client is asked again to read. It may only have been busy."""

_REFUSED: Json = {"error": "the page lacks the kaji-nb extension"}
_pages: dict[str, str] = {}
"""For each client that has answered, the one that answers for it now."""
_left_alone_until: dict[str, float] = {}


def open_document(shell: Any, to_write: bool = False) -> Document:
    if bridge := Bridge.connect(shell, to_write):
        return bridge
    from kaji_nb.notebook.document.snapshot import Snapshot

    return Snapshot(shell)


def page_lacks_bridge(client: str) -> bool:
    """It has said so, as JupyterLab does."""
    return _left_alone_until.get(client) == math.inf


class Bridge(Document):
    is_live = True

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._request = kernel, cell_request(kernel)
        self._patience = ONCE_KNOWN
        self._writes: list[Json] = []
        self.running = self._request.cell_id

    @classmethod
    def connect(cls, shell: Any, to_write: bool = True) -> "Bridge | None":
        kernel = getattr(shell, "kernel", None)
        request = cell_request(kernel)
        client, now = request.client, time.monotonic()
        if not (request.cell_id and on_main_thread() and can_pump(kernel)) or page_lacks_bridge(client):
            return None
        has_no_extensions = request.is_from_colab or "__vsc_ipynb_file__" in shell.user_ns
        if has_no_extensions or (not to_write and now < _left_alone_until.get(client, 0)):
            return None
        bridge, is_known = cls(kernel), client in _pages
        bridge._patience = (TO_READ, TO_WRITE, ONCE_KNOWN)[to_write + is_known]
        reply: Json = {}
        with suppress(KajiError):
            reply = bridge.ask("list")
        if "result" not in reply:
            _left_alone_until[client] = math.inf if reply is _REFUSED else now + REST
            return None
        _pages.setdefault(client, client)
        _left_alone_until.pop(client, None)
        bridge._patience, bridge.cells = ONCE_KNOWN, [Cell(**cell) for cell in reply["result"]]
        return bridge

    def ask(self, op: str, **arguments: Any) -> Json:
        reply = self._reply_to(request := {"op": op, **arguments})
        if op not in ("list", "get") and "error" not in reply:
            self._writes.append(request)
            self._mend_queue(request)
        return reply

    @property
    def _client(self) -> str:
        return _pages.get(self._request.client, self._request.client)

    def _reply_to(self, request: Json) -> Json:
        deadline = time.monotonic() + self._patience
        with self._sent(request) as wait:
            while not (reply := wait(min(self._patience, 1.5))) and not self._find_reloaded_page(deadline):
                pass
        if reply:
            return reply
        for earlier in self._writes:  # The page has read the saved file, which may lack them.
            self._reply_to(earlier)
        return self._reply_to(request)

    def _find_reloaded_page(self, deadline: float) -> bool:
        if time.monotonic() >= deadline:
            self._patience = min(self._patience, TO_READ)
            hint = (
                "It may be closed. Cells that it had not saved are in this turn's calls: see %kaji_history."
            )
            raise usage("The notebook's page does not answer", hint)
        with self._sent({"op": "hello", "since": self._request.date}) as wait:
            client = (wait(0.5) or {}).get("result") or self._client
        if is_new := client != self._client:
            _pages[self._request.client] = client
        return is_new

    @contextmanager
    def _sent(self, request: Json) -> Iterator[Callable[[float], Json | None]]:
        """Gives a function that waits some seconds for the reply."""
        kernel, client, comm_id = self._kernel, self._client, os.urandom(16).hex()
        replies = SimpleQueue[Json]()

        def send(kind: str, **content: Any) -> None:
            kernel.session.send(
                kernel.iopub_socket, kind, {"comm_id": comm_id, **content}, kernel.get_parent()
            )

        def hear(message: Json) -> None:
            if message["header"]["msg_type"] == "comm_msg":
                replies.put(message["content"]["data"])
            elif message["header"]["session"] == client:
                replies.put(_REFUSED)

        def wait(seconds: float) -> Json | None:
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                pump.poll()
                with suppress(Empty):
                    return replies.get(timeout=0.002)
            return None

        with Pump(kernel, comm_id, nullcontext(), hear) as pump:
            send("comm_open", target_name=TARGET, data={**request, "client": client})
            try:
                yield wait
            finally:
                send("comm_close", data={})

    def _mend_queue(self, request: Json) -> None:
        """Run All has sent the old code already."""
        from kaji_nb.notebook.kernel.queued import queued_requests

        source = request.get("changes", {}).get("source", "" if request["op"] == "replace" else None)
        for cell in self.cells:
            if cell.queued and cell.id == request.get("cell") != self.running and source is not None:
                queued_requests(self._kernel).code[cell.queued] = source
