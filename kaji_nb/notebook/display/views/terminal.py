"""Terminal IPython: the turn as streamed text."""

import sys
from textwrap import shorten

from kaji_nb.core.text import plain
from kaji_nb.events import extensions as ext
from kaji_nb.events import models, remote
from kaji_nb.notebook.display.views.base import Output, Seal, View, ViewContext
from kaji_nb.notebook.display.views.prompting import ask_by_input
from kaji_nb.notebook.kernel.question_queue import Question
from kaji_nb.transcript.artifacts import ArtifactBlock, RemoteBlock, parts_text
from kaji_nb.transcript.blocks import Call, Prose, Thinking, look_of
from kaji_nb.transcript.outputs import DIFF, bundle_text
from kaji_nb.transcript.text import block_text, call_ending, call_text, doubts, footer


class TerminalView(View):
    description = "streamed text, with approvals by input()"

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._write, self._flush = sys.stdout.write, sys.stdout.flush
        self._at_line_start = True
        self._last: object = None
        self._ending = ""
        self._begun: set[object] = set()

    def draw(self) -> None:
        self.catch_up()

    def ask(self, question: Question) -> None:
        with self.lock:
            self.catch_up()
            self._print("", line=True)
            ask_by_input(self.context, question)

    def close(self, seal: Seal) -> None:
        self.catch_up()
        # Before the seal, since nothing is saved here that would have to stay as it was recorded.
        self._ending = "\n".join([*doubts(self.transcript), footer(self.transcript)])
        super().close(seal)

    def finish(self, outputs: list[Output]) -> None:
        if outputs:
            self._print(self.context.panel.text() if self.context.panel else self._ending, line=True)

    def on_event(self, event: models.Event) -> None:
        changed, self.transcript.changed = self.transcript.changed, set()
        block = next(iter(changed), None)
        is_whole = (
            self.transcript.replayed or self.transcript.is_typed
        )  # Its text is shown once it has ended.
        match event, block:
            case models.MessageDelta(delta=text), _ if not is_whole:
                self._switch_to("text")
                self._print(text)
            case models.MessageCompleted() | ext.ResponseEnded(), _ if is_whole:
                for prose in (each for each in changed if isinstance(each, Prose) and each.done):
                    self._switch_to(prose, block_text(prose, event.timestamp))
            case ext.ThinkingDelta(), Thinking():
                self._switch_to(block, "Thinking…")
            case remote.ArtifactEvent(), ArtifactBlock() as made:
                if not (isinstance(event, remote.ArtifactUpdated) and made in self._begun):
                    self._begun.add(made)
                    self._switch_to(made, f"▸ {made.title}")
                    self._print(parts_text(event.parts))
            case remote.TaskUpdated() | remote.TaskProgressed(), RemoteBlock() as status:
                self._switch_to(status.plain(), status.plain())
            case models.ToolEvent(), Call() as call:
                self._on_call(event, call)
            case ext.Notice() | ext.RequestRetrying() | models.TurnExhausted(), _ if block:
                self._switch_to(block, block_text(block, event.timestamp))

    def _on_call(self, event: models.Event, call: Call) -> None:
        if isinstance(event, models.CallRequested | ext.CallFinished | models.ApprovalApproved):
            return
        if isinstance(event, ext.OutputDisplayed) and DIFF in event.data and look_of(call.name).source:
            return  # Its source is printed whole, and a question has the diff.
        whole = call_text(call.name, call.arguments)
        subject = (call, whole)
        # The calls of one step take turns. Each is spelt out once, and once more if it was edited.
        brief = shorten(" ".join(whole.split("\n")[:2]), 60, placeholder=" …")
        self._switch_to(subject, brief if subject in self._begun else whole)
        self._begun.add(subject)
        match event:
            case ext.OutputDelta():
                self._print(event.delta)
            case ext.OutputDisplayed():
                self._print(bundle_text(event.data), line=True)
            case models.CallCompleted() | models.CallFailed():
                self._print(call_ending(call), line=True)

    def _switch_to(self, subject: object, heading: str = "") -> None:
        if subject != self._last:
            self._last = subject
            self._print(heading, line=True)

    def _print(self, text: str, line: bool = False) -> None:
        text = plain(text.replace("\r\n", "\n").replace("\r", "\n"))
        if line:
            text = ("" if self._at_line_start else "\n") + (text.rstrip("\n") + "\n" if text else "")
        if text:
            self._write(text)
            self._flush()
            self._at_line_start = text.endswith("\n")
