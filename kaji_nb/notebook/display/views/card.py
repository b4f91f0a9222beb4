"""The live card: a widget with buttons. If it never announces itself, this is an `UpdatingView`."""

import math
import os
import time
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, ClassVar

import anywidget
import traitlets

from kaji_nb.notebook.display.views.base import ViewContext
from kaji_nb.notebook.display.views.controls import footer_html, progress_html, question_html
from kaji_nb.notebook.display.views.patches import Parts, Patches
from kaji_nb.notebook.display.views.updating import UpdatingView
from kaji_nb.notebook.kernel.pump import Pump
from kaji_nb.notebook.kernel.questions import Approval, Question
from kaji_nb.transcript.blocks import Call
from kaji_nb.transcript.styles import asset
from kaji_nb.transcript.summary import footer

FIRST_LOAD = 15.0
"""Seconds that a notebook gets to load the widget's code for the first time."""
NO_WIDGET_EXPECTED = 2.0


class CardWidget(anywidget.AnyWidget):
    _esm = asset("card.js")
    _css = asset("card.css") + asset("live.css")
    layout = None  # It would be a second widget to keep and to close.
    cell = traitlets.Dict().tag(sync=True)


class CardView(UpdatingView):
    description = "a live card with buttons, if the page can show widgets"
    has_widgets: ClassVar[dict[str, bool]] = {}
    """What each client has shown so far."""

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._parts, self._patches = Parts(self.transcript), Patches()
        self._question: dict[tuple[str, str], str] = {}
        self._live, self._reloaded = True, False
        expected = self.has_widgets.get(self.request.client, self.takes_updates or self.request.is_callback)
        self._give_up = time.monotonic() + (FIRST_LOAD if expected else NO_WIDGET_EXPECTED)
        if self.has_widgets.get(self.request.client):
            self._give_up = math.inf
        self._model_id = os.urandom(16).hex()
        self._exits = ExitStack()
        self.markdown = Future() if expected and self.request.cell_id else None

    def open(self) -> None:
        cell = {"id": self.request.cell_id, "widget": self._model_id}
        with self.lock:  # The page may say hello before the widget is ready to hear it.
            self._pump = self._exits.enter_context(Pump(self.context.shell.kernel, self._model_id, self.lock))
            self._widget = CardWidget(model_id=self._model_id, cell=cell)
            self._widget.comm.on_msg(self._on_message)
        self._exits.callback(self._widget.close)
        view = {"model_id": self._model_id, "version_major": 2, "version_minor": 1}
        self.display({"application/vnd.jupyter.widget-view+json": view, "text/plain": "…"})

    def paint(self) -> None:
        if not self._live:
            return super().paint()
        self.catch_up()
        if patch := self._patches.to(self._draw()):
            self._widget.send(patch)
        return None

    def attend(self) -> None:
        self._pump.poll()
        if self._live and time.monotonic() > self._give_up:
            with self.lock:
                self._live = self.has_widgets[self.request.client] = False
                self.transcript.changed.update(self.transcript.blocks)
                self.update({"text/plain": "…"})
        if not self._live:
            super().attend()

    def finish(self, output: dict[str, str], metadata: dict[str, Any]) -> None:
        super().finish(output, metadata)
        if self._reloaded:
            self._widget.send({"output": {"data": output or {"text/plain": ""}, "metadata": metadata}})

    def release(self) -> None:
        with self._exits:
            super().release()

    def _draw(self) -> dict[str, str]:
        questions, now = self.context.questions, time.time()
        question = questions.question
        approval = question if isinstance(question, Approval) else None
        parts = {"panel": self.context.panel.html()} if self.context.panel else {}
        for block in self.transcript.blocks:
            if (
                approval
                and isinstance(block, Call)
                and (block.id, block.state) == (approval.call.id, "asking")
            ):
                if approval.diff_is_whole and not block.is_previewed:
                    block.is_previewed = True
                    self.transcript.changed.add(block)
                parts |= self._parts.of(block, now) | {approval.id: self._question_html(approval)}
            else:
                parts |= self._parts.of(block, now)
        if question and not approval:
            parts[question.id] = self._question_html(question)
        if questions.underway:
            parts["progress"] = progress_html(questions.underway)
        facts = footer(self.transcript, now) if self.transcript.started and not self.context.panel else ""
        can_stop = self._pump.hears_while_code_runs or not self.context.main.busy
        parts["footer"] = footer_html(facts, self._status(question), can_stop)
        return parts

    def _question_html(self, question: Question) -> str:
        """Drawn once, since it may hold a long diff, and stay for hours."""
        state = question.id, question.problem if isinstance(question, Approval) else ""
        if state not in self._question:
            self._question = {state: question_html(question)}
        return self._question[state]

    def _status(self, question: Question | None) -> str:
        return (
            "Stopping"
            if self.context.cancellation.requested
            else "Waiting for you"
            if question
            else "Working"
        )

    def _on_message(self, message: dict[str, Any]) -> None:
        data = message["content"]["data"]
        match data.get("method"), data.get("content"):
            case "request_state", _:
                self._widget.send_state()
            case "custom", {"action": "hello", **rest}:
                self._on_hello(message["header"].get("session"), rest.get("page"))
                if self.markdown and not self.markdown.done():
                    cells = rest.get("markdown")
                    self.markdown.set_result(list(map(str, cells)) if isinstance(cells, list) else None)
            case "custom", {"action": "stop"}:
                self.context.main.stop()
            case "custom", {"action": "fold", "key": str(key), "open": bool(opened)}:
                self.opened[key] = opened
            case "custom", {"action": str(action), "question": str(question), **rest}:
                self.context.questions.answer(question, action, str(rest.get("text") or ""))

    def _on_hello(self, client: str, page: object) -> None:
        self.takes_updates = self.has_widgets[client] = True
        self._give_up = math.inf
        self._patches.start_over()
        if client != self.request.client:
            self._reloaded = True
            self._widget.send({"reloaded": page, "source": self.request.source})
