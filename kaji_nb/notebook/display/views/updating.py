"""A front end without the widget: one output that is redrawn, and questions through `input()`."""

import os
import time
from typing import Any

from kaji_nb.core.keys import redact
from kaji_nb.core.text import plain
from kaji_nb.notebook.display.views.base import Output, View, ViewContext
from kaji_nb.notebook.display.views.prompting import ask_by_input
from kaji_nb.notebook.kernel.pump import cell_request, is_in_output_widget
from kaji_nb.notebook.kernel.question_queue import Approval, Progress, Question
from kaji_nb.transcript.html import card_html
from kaji_nb.transcript.text import call_text

INTERVAL = 0.25
# Each update carries the whole card, and a Jupyter server drops output past 1 MB a second.
BYTES_PER_SECOND = 300_000


class UpdatingView(View):
    description = "display updates, with approvals by input()"

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self.request = cell_request(context.shell.kernel)
        # Consoles ignore updates. A front end with cell ids is a notebook, and does not.
        self.takes_updates = bool(self.request.cell_id)
        self._display = {"display_id": os.urandom(8).hex()}
        self._due = 0.0
        self._progress: Progress | None = None
        self._is_finished = False

    def open(self) -> None:
        self.display({"text/plain": "…"})

    def release(self) -> None:
        if not self._is_finished:  # A closed widget would stay as an error.
            self.update({"text/plain": ""})

    def display(self, output: dict[str, Any]) -> None:
        self.publish(output, {}, transient=self._display)

    def update(self, output: dict[str, str], metadata: dict[str, Any] | None = None) -> None:
        self.publish(output, metadata or {}, transient=self._display, update=True)

    def draw(self) -> None:
        if time.monotonic() >= self._due:
            self._redraw()

    def ask(self, question: Question) -> None:
        with self.lock:
            self._redraw()
        call = question.call if isinstance(question, Approval) else None
        shown = call_text(call.name, redact(call.arguments)) + "\n" if call else ""
        ask_by_input(self.context, question, shown)

    def show_progress(self) -> None:
        pass  # It is drawn in the output, where a bar on stderr would stay in the notebook.

    def finish(self, outputs: list[Output]) -> None:
        if self.takes_updates and outputs and not is_in_output_widget(self.request):  # That drops updates.
            self.update(*outputs[0])
            super().finish(outputs[1:])
        else:
            self.update({"text/plain": ""})
            super().finish(outputs)
        self._is_finished = True

    def _redraw(self) -> None:
        self.catch_up()
        progress = self.context.questions.underway
        if self.transcript.changed or self.context.panel or progress != self._progress:
            self.transcript.changed.clear()
            self._progress = progress
            self.update(output := {"text/plain": plain(str(progress))} if progress else self.card(card_html))
            self._due = time.monotonic() + max(INTERVAL, sum(map(len, output.values())) / BYTES_PER_SECOND)
