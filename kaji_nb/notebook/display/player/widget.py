"""The player's widget. The page keeps the time, and asks the kernel for one frame after another."""

import os
from collections.abc import Callable
from typing import Any

import anywidget

from kaji_nb.notebook.display.player.frame_renderer import FrameRenderer
from kaji_nb.transcript.html import asset


class Player(anywidget.AnyWidget):
    _esm = asset("player.js")
    _css = asset("card.css") + asset("live.css") + asset("player.css")
    layout = None  # It would be a second widget to keep and to close.

    def __init__(self, renderer: FrameRenderer, poster: dict[str, str], publish: Callable[..., None]) -> None:
        """`poster` is what the notebook saves."""
        super().__init__()
        self._renderer, self._poster, self._publish = renderer, poster, publish
        self._display = {"display_id": os.urandom(8).hex()}
        self._sent: dict[str, str] = {}
        self.on_msg(self._on_message)
        view = {"model_id": self.model_id, "version_major": 2, "version_minor": 1}
        publish({"application/vnd.jupyter.widget-view+json": view, **poster}, {}, transient=self._display)

    def retire(self) -> None:
        self._show_poster()
        self.close()

    def _show_poster(self) -> None:
        self._publish(self._poster, {}, transient=self._display, update=True)

    def _on_message(self, _: object, message: Any, buffers: object) -> None:
        match message:
            case {"action": "hello"}:
                timeline, self._sent = self._renderer.timeline, {}
                self.send(
                    {"times": [round(time * 1000) for time in timeline.times], "lanes": timeline.html()}
                )
            case {"action": "dock"}:
                self._show_poster()
            case {"action": "seek", "index": int(index), **rest} if 0 <= index < len(self._renderer.events):
                self.send(self._frame(index, rest.get("inspect")))

    def _frame(self, index: int, inspect: object) -> dict[str, Any]:
        sent, self._sent = self._sent, self._renderer.card(index)
        inspectors = {"event": self._renderer.raw, "seen": self._renderer.seen}
        return {
            "index": index,
            "type": self._renderer.events[index].type,
            "parts": [[key, None if sent.get(key) == html else html] for key, html in self._sent.items()],
            "inspector": inspectors[str(inspect)](index) if str(inspect) in inspectors else "",
        }
