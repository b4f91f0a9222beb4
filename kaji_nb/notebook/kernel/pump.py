"""Serve the card's messages while its cell blocks. All use of ipykernel's private parts is in this file.

A kernel reads no message until the running cell ends, so a cell that waits for a click would wait for ever.
The pump takes the card's own messages out of the queue, and those that a reloaded page needs to draw
widgets again. All others, queued cells included, stay where they are and keep their order.
"""

import inspect
import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

_HANDSHAKE = ("kernel_info_request", "comm_info_request")
_recent_cards = deque[str](maxlen=100)
_open: list["Pump"] = []


@dataclass(frozen=True)
class CellRequest:
    """What the front end said about the running cell."""

    id: str = ""
    client: str = ""
    cell_id: str = ""
    deleted_cells: Sequence[str] = ()
    """Since its last request."""
    source: str = ""
    allows_input: bool = False
    is_callback: bool = False
    """A widget's message set the code going, and no cell."""
    date: str = ""
    """When it was sent, by the client's clock."""
    is_from_colab: bool = False


def cell_request(kernel: Any) -> CellRequest:
    parent = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
    metadata = parent.get("metadata") or {}
    colab = metadata.get("colab") or {}
    return CellRequest(
        id=parent.get("header", {}).get("msg_id", ""),
        client=parent.get("header", {}).get("session", ""),
        cell_id=metadata.get("cellId") or colab.get("cell_id") or "",
        deleted_cells=metadata.get("deletedCells") or (),
        source=parent.get("content", {}).get("code", ""),
        allows_input=bool(getattr(kernel, "_allow_stdin", False)),
        is_callback=parent.get("header", {}).get("msg_type") == "comm_msg",
        date=str(parent.get("header", {}).get("date", "")).replace(" ", "T"),
        is_from_colab=bool(colab),
    )


def is_in_output_widget(request: CellRequest) -> bool:
    """Within `with output:`. ipywidgets has no public list of its widgets."""
    if not (module := sys.modules.get("ipywidgets.widgets.widget")):
        return False
    widgets = module._instances if hasattr(module, "_instances") else module.Widget.widgets  # In 8, or in 7.
    return any(getattr(widget, "msg_id", None) == request.id for widget in list(widgets.values()))


def can_pump(kernel: Any) -> bool:
    if not all(hasattr(kernel, name) for name in ("shell_stream", "shell_handlers", "_publish_status")):
        return False
    if getattr(kernel, "shell_channel_thread", None):
        return hasattr(kernel, "shell_channel_thread_main")
    return hasattr(getattr(kernel, "msg_queue", None), "_queue")


def _is_worth_telling(record: logging.LogRecord) -> bool:
    """A click may cross its card's closing, and the kernel would then warn of "No such comm" in the cell."""
    return record.msg != "No such comm: %s" or record.getMessage().split()[-1] not in _recent_cards


class Pump:
    """ipykernel 7 has a thread that receives, and is tapped there. On 6, the main thread must `poll`.

    Pumps may nest. With `listener`, that gets the comm's messages and its closing, and no `Comm` is needed.
    """

    def __init__(
        self,
        kernel: Any,
        comm_id: str,
        lock: AbstractContextManager[object],
        listener: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._kernel = kernel
        self._listener = listener
        self._outer = _open[-1] if _open else None
        self._lock = lock
        self._comm_ids = {comm_id}
        self._thread = getattr(kernel, "shell_channel_thread", None)
        self._cell = kernel.get_parent()
        _recent_cards.append(comm_id)
        logging.getLogger("Comm").addFilter(_is_worth_telling)

    @property
    def hears_while_code_runs(self) -> bool:
        return self._thread is not None

    def __enter__(self) -> Self:
        _open.append(self)
        if self._thread:
            self._receive_with(self._tap)
        return self

    def __exit__(self, *exception: object) -> None:
        _open.remove(self)
        if self._thread:
            self._receive_with(self._next)

    @property
    def _next(self) -> Callable[[Any], Any]:
        return self._outer._tap if self._outer else self._kernel.shell_channel_thread_main

    def poll(self) -> None:
        if self._thread:
            return
        import zmq

        if self._outer:
            self._outer.poll()
        self._kernel.shell_stream.flush(zmq.POLLIN)
        queue = self._kernel.msg_queue._queue
        for item in list(queue):
            _, dispatch, arguments = item
            if dispatch == self._kernel.dispatch_shell and self._is_ours(arguments[0]):
                queue.remove(item)
                self._dispatch(arguments[0])
                self._kernel.shell_stream.flush(zmq.POLLOUT)

    async def _tap(self, frames: Any) -> None:
        if self._is_ours(frames):
            self._dispatch(frames)
        else:
            await self._next(frames)

    def _receive_with(self, callback: Callable[[Any], object]) -> None:
        switched = threading.Event()

        def switch() -> None:
            self._kernel.shell_stream.on_recv(callback, copy=False)
            switched.set()

        self._kernel.shell_channel_thread.io_loop.add_callback(switch)
        switched.wait(5)

    def _is_ours(self, frames: Any) -> bool:
        session = self._kernel.session
        try:
            # Without its content, a message's signature is checked but not used up.
            message = session.deserialize(
                session.feed_identities(frames, copy=False)[1], content=False, copy=False
            )
            kind = message["header"]["msg_type"]
            if kind not in ("comm_close" if self._listener else "comm_open", "comm_msg"):
                return kind in _HANDSHAKE
            content = session.unpack(message["content"])
            if content.get("target_name") == "jupyter.widget.control":
                self._comm_ids.add(content["comm_id"])
            return content["comm_id"] in self._comm_ids
        except (ValueError, TypeError, LookupError):
            return False  # The kernel reports it, in its own time.

    def _dispatch(self, frames: Any) -> None:
        kernel = self._kernel
        identities, frames = kernel.session.feed_identities(frames, copy=False)
        message = kernel.session.deserialize(frames, content=True, copy=False)
        kind = message["header"]["msg_type"]
        kernel._publish_status("busy", "shell", parent=message)
        try:
            if self._listener and kind not in _HANDSHAKE:
                self._listener(message)
            elif kind == "comm_msg":
                # Not through `handle_msg`: that fires `post_execute`, which closes open figures.
                with self._lock:
                    comm = kernel.comm_manager.get_comm(message["content"]["comm_id"])
                    if comm and comm._msg_callback:
                        comm._msg_callback(message)
            elif inspect.iscoroutine(
                work := kernel.shell_handlers[kind](kernel.shell_stream, identities, message)
            ):
                next(work.__await__(), None)  # The handshake's handlers never really wait.
        except Exception:
            kernel.log.exception("kaji-nb could not handle a %s", kind)
        finally:
            kernel._publish_status("idle", "shell", parent=message)
            kernel._publish_status("busy", "shell", parent=self._cell)
