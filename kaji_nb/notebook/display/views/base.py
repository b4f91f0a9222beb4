"""What all views share, and the one for runs that nobody watches."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from kaji_nb.events.models import Event
from kaji_nb.events.session import Session
from kaji_nb.formats.records import PICTURE_PLACE
from kaji_nb.notebook.kernel.main_thread import MainThread
from kaji_nb.notebook.kernel.question_queue import Consent, Question, QuestionQueue
from kaji_nb.providers.console import ConsoleSetup
from kaji_nb.runtime.cancellation import Cancellation
from kaji_nb.transcript.blocks import Context, Note
from kaji_nb.transcript.fold import Transcript
from kaji_nb.transcript.html import cell_html, standalone
from kaji_nb.transcript.latex import card_latex
from kaji_nb.transcript.layout import plot_size, plots
from kaji_nb.transcript.outputs import bundle_text, picture_of, printed
from kaji_nb.transcript.text import card_text

Seal = Callable[[Transcript], dict[str, Any]]
"""Gets the finished transcript, which it may tidy, and gives the output's metadata."""


class Output(NamedTuple):
    """One `display_data` of the cell."""

    data: dict[str, Any]
    metadata: dict[str, Any]


class Panel(Protocol):
    """What a card shows in place of a turn. It is drawn from another thread, many times a second."""

    def html(self) -> str:
        """One element."""

    def text(self) -> str: ...


def panel_bundle(panel: Panel) -> dict[str, str]:
    return {"text/html": standalone(panel.html()), "text/plain": panel.text()}


@dataclass(frozen=True)
class ViewContext:
    """All that a view shows and steers."""

    shell: Any
    session: Session
    questions: QuestionQueue
    main: MainThread
    cancellation: Cancellation
    panel: Panel | None = None


class View:
    """Shows only the final output, once, since nbval and the like see no updates. It cannot ask."""

    description = "headless: the final output, and no approvals"

    def __init__(self, context: ViewContext) -> None:
        self.context = context
        self.transcript = Transcript()
        self.was_replayed = False
        self.error: BaseException | None = None
        """What the cell will raise, once the work is over."""
        self.lock = threading.RLock()
        # Taken now, because running code has them redirected into its own row.
        self.publish = context.shell.display_pub.publish
        self._position = context.session.last_sequence
        self._console: ConsoleSetup | None = None

    def open(self) -> None:
        pass

    def tell_skipped(self, reasons: list[str | None], remark: str) -> bool:
        """Say on the page why a replay did not run each call. False if only the saved card can say it."""
        return False

    def release(self) -> None:
        """Undo `open`, whatever has happened since."""

    def draw(self) -> None:
        """Called from a thread of its own, so that output streams while the cell's thread runs code."""

    def on_idle(self) -> None:
        """Called on the cell's thread whenever that is free."""
        question = self.context.questions.question
        self.show_progress()  # First, so that no bar stands in the way of a prompt.
        if question and not question.decision.done() and not self.context.cancellation.requested:
            self.ask(question)

    def ask(self, question: Question) -> None:
        if isinstance(question, Consent) and question.unattended:
            print(f"{question.text} Nobody can answer here, so going ahead.", file=sys.stderr)
        self.context.questions.answer(question.id, "nobody")

    def show_progress(self) -> None:
        if progress := self.context.questions.underway:
            self._console = self._console or ConsoleSetup()
            self._console.progress(progress.label, progress.done, progress.total)
        elif self._console:
            self._console.close()

    def close(self, seal: Seal) -> None:
        if self._console:
            self._console.close()
        self.catch_up()
        self.was_replayed = self.transcript.replayed
        metadata = seal(self.transcript)
        # The cell's own error says why it failed, right below.
        blocks = [b for b in self.transcript.blocks if not (isinstance(b, Note) and b.tone == "error")]
        # The context can be long, and hold values. The notebook keeps only a few words on it.
        self.transcript.blocks = [b for b in blocks if not isinstance(b, Context) or b.summaries]
        for block in blocks:
            if isinstance(block, Context):
                block.texts = []
        self.finish(self._saved_outputs(metadata) if self.transcript.started or self.context.panel else [])

    def finish(self, outputs: list[Output]) -> None:
        """The first is the card, if there is any."""
        for output in outputs:
            self.publish(*output)

    def card(self, draw: Callable[[Transcript], str]) -> dict[str, str]:
        if panel := self.context.panel:
            return panel_bundle(panel)
        return {"text/html": draw(self.transcript), "text/plain": card_text(self.transcript)}

    def _saved_outputs(self, metadata: dict[str, Any]) -> list[Output]:
        outputs = [Output(card := self.card(cell_html), metadata)]
        if self.transcript.calls:  # Without steps, the plain text is short enough for a PDF.
            card["text/latex"] = card_latex(self.transcript)
        for plot in () if self.context.panel else plots(self.transcript):
            picture = picture_of(plot.bundle).partition(",")[2]
            data = {plot.picture_type: picture, "text/plain": printed(bundle_text(plot.bundle))}
            sized = {plot.picture_type: size} if (size := plot_size(plot, self.transcript)) else {}
            outputs.append(Output(data, {PICTURE_PLACE: plot.picture, **sized}))
        return outputs

    def catch_up(self) -> None:
        while events := self.context.session.page(self._position):
            self._position += len(events)
            for event in events:
                if event.turn_id:
                    self.transcript.apply(event)
                self.on_event(event)

    def on_event(self, event: Event) -> None:
        pass
