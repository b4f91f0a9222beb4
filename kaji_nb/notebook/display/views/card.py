"""The live card: a widget with buttons. If it never announces itself, this is an `UpdatingView`."""

import math
import os
import time
from collections import deque
from contextlib import ExitStack
from html import escape
from typing import Any, ClassVar

import anywidget
import traitlets

from kaji_nb.core.text import shared_start
from kaji_nb.notebook.display.views.base import Output, ViewContext
from kaji_nb.notebook.display.views.updating import UpdatingView
from kaji_nb.notebook.document.bridge import page_lacks_bridge
from kaji_nb.notebook.kernel.pump import Pump
from kaji_nb.notebook.kernel.question_queue import Approval, Consent, Inquiry, Progress, Question, Release
from kaji_nb.transcript.blocks import Call
from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.html import LiveParts, asset, prose_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.outputs import bundle_html, text_html
from kaji_nb.transcript.text import footer

FIRST_LOAD = 15.0
"""Seconds that a notebook gets to load the widget's code for the first time."""
NO_WIDGET_EXPECTED = 2.0
MAX_LOADING = 200
SCRIPTS = ("drawing", "copying", "outputs", "finished", "attention", "input", "widget")
"""The files of `widgets/card/`. anywidget cannot import one from another."""


class CardWidget(anywidget.AnyWidget):
    _esm = "\n".join(asset(f"card/{name}.js") for name in SCRIPTS)
    _css = asset("card.css") + asset("live.css")
    layout = None  # It would be a second widget to keep and to close.
    cell = traitlets.Dict().tag(sync=True)


class CardView(UpdatingView):
    description = "a live card with buttons, if the page can show widgets"
    has_widgets: ClassVar[dict[str, bool]] = {}
    """What each client has shown so far."""
    _loading: ClassVar[deque[CardWidget]] = deque()
    """Widgets of finished turns that a page has yet to load."""

    def __init__(self, context: ViewContext) -> None:
        super().__init__(context)
        self._parts, self._patches = LiveParts(self.transcript), Patches()
        self._question: dict[tuple[str, str], str] = {}
        self._skipped: dict[str, Any] | None = None
        self._live = True
        self._reloaded = self._has_loaded = False
        expected = self.has_widgets.get(self.request.client, self.takes_updates or self.request.is_callback)
        self._give_up = time.monotonic() + (FIRST_LOAD if expected else NO_WIDGET_EXPECTED)
        if self.has_widgets.get(self.request.client):
            self._give_up = math.inf
        self._model_id = os.urandom(16).hex()
        self._exits = ExitStack()

    def open(self) -> None:
        if self._give_up < math.inf and page_lacks_bridge(self.request.client):  # Then likely anywidget too.
            self._give_up = time.monotonic() + NO_WIDGET_EXPECTED
        cell = {"id": self.request.cell_id, "widget": self._model_id}
        with self.lock:  # The page may say hello before the widget is ready to hear it.
            self._pump = self._exits.enter_context(Pump(self.context.shell.kernel, self._model_id, self.lock))
            self._widget = CardWidget(model_id=self._model_id, cell=cell)
            self._widget.comm.on_msg(self._on_message)
        self._exits.callback(self._close_widget)
        view = {"model_id": self._model_id, "version_major": 2, "version_minor": 1}
        self.display({"application/vnd.jupyter.widget-view+json": view, "text/plain": "…"})

    def draw(self) -> None:
        if not self._live:
            return super().draw()
        self.catch_up()
        if patch := self._patches.to(self._html_parts()):
            self._widget.send(patch)
        return None

    def on_idle(self) -> None:
        self._pump.poll()
        if self._live and time.monotonic() > self._give_up:
            with self.lock:
                self._live = self.has_widgets[self.request.client] = False
                self.transcript.changed.update(self.transcript.blocks)
                self.update({"text/plain": "…"})
        if not self._live:
            super().on_idle()

    def tell_skipped(self, reasons: list[str | None], remark: str) -> bool:
        self._skipped = {"reasons": reasons, "remark": remark} if self._live else None
        return self._live

    def finish(self, outputs: list[Output]) -> None:
        super().finish(outputs)
        ended: dict[str, Any] = {"ended": self.transcript.id, "replayed": self.was_replayed}
        ended["skipped"] = self._skipped
        if self._reloaded:  # That page hears nothing of the cell itself.
            shown = [{"output_type": "display_data", **output._asdict()} for output in outputs]
            ended["outputs"] = [*shown, *([_error_output(self.error)] if self.error else [])]
        self._widget.send(ended)

    def release(self) -> None:
        with self._exits:
            super().release()

    def _close_widget(self) -> None:
        """A quick turn ends before the page has loaded its widget, which is closed once it says hello."""
        widget, loading = self._widget, self._loading
        if self._has_loaded or not (self._live and self.request.cell_id):
            widget.close()
            return

        def close(_: object) -> None:
            loading.remove(widget)
            widget.close()

        widget.comm.on_msg(close)
        loading.append(widget)
        if len(loading) > MAX_LOADING:
            loading.popleft().close()

    def _html_parts(self) -> dict[str, str]:
        questions, now = self.context.questions, time.time()
        question = questions.question
        approval = question if isinstance(question, Approval) else None
        asked = approval and approval.call.id
        parts = {"status": self._status_html(question, now)}
        parts |= {"panel": self.context.panel.html()} if self.context.panel else {}
        for block in self.transcript.blocks:
            if approval and isinstance(block, Call) and block.id == asked and block.state == "asking":
                if approval.preview.is_whole and not block.is_previewed:
                    block.is_previewed = True
                    self.transcript.changed.add(block)
                parts |= self._parts.of(block, now) | {approval.id: self._question_html(approval)}
            else:
                parts |= self._parts.of(block, now)
        if question and not approval:
            parts[question.id] = self._question_html(question)
        if questions.underway:
            parts["progress"] = progress_html(questions.underway)
        return parts

    def _status_html(self, question: Question | None, now: float) -> str:
        facts = footer(self.transcript, now) if self.transcript.started and not self.context.panel else ""
        can_stop = self._pump.hears_while_code_runs or not self.context.main.busy
        status = "Waiting for you" if question else "Working"
        status = "Stopping" if self.context.cancellation.requested else status
        return status_html(facts, status, can_stop)

    def _question_html(self, question: Question) -> str:
        """Drawn once, since it may hold a long diff, and stay for hours."""
        state = question.id, question.problem if isinstance(question, Approval) else ""
        if state not in self._question:
            self._question = {state: question_html(question)}
        return self._question[state]

    def _on_message(self, message: dict[str, Any]) -> None:
        data = message["content"]["data"]
        match data.get("method"), data.get("content"):
            case "request_state", _:
                self._widget.send_state()
            case "custom", {"action": "hello", **rest}:
                self._on_hello(message["header"].get("session"), rest.get("page"))
            case "custom", {"action": "stop"}:
                self.context.main.stop()
            case "custom", {"action": str(action), "question": str(question), **rest}:
                self.context.questions.answer(question, action, str(rest.get("text") or ""))

    def _on_hello(self, client: str, page: object) -> None:
        self.takes_updates = self.has_widgets[client] = True
        self._give_up, self._has_loaded = math.inf, True
        self._patches.start_over()
        if client != self.request.client:
            self._reloaded = True
            self._widget.send({"reloaded": page, "source": self.request.source})


def question_html(question: Question) -> str:
    if isinstance(question, Consent):
        buttons = _row(_button("Yes, go ahead", "approve", primary=True), _button("No", "reject"))
        code = code_html(question.code, "python") if question.code else ""
        return _box(question, "", "Consent", f"{code}<p>{text_html(question.text)}</p>{buttons}")
    if isinstance(question, Release):
        buttons = _row(_button("Send", "approve", primary=True), _button("Withhold", "reject"))
        shown = code_html(question.content) if question.content else ""
        shown += "".join(bundle_html({image.media_type: image.data}) for image in question.message.images)
        return _box(question, "", "Release", f"<p>{text_html(question.text)}</p>{shown}{buttons}")
    if isinstance(question, Inquiry):
        field = '<input aria-label="Your answer" placeholder="Your answer">'
        row = _row(
            field,
            _button("Answer", "answer", primary=not question.choices),
            _button("Later" if question.can_wait else "Skip", "reject"),
        )
        choices = [_button(text_html(each), "answer", primary=True, value=each) for each in question.choices]
        asked = prose_html(markdown_html(question.text)) + (_row(*choices) if choices else "")
        return _box(question, "", "Question", f'{asked}<div data-for="answer">{row}</div>')
    assert isinstance(question, Approval)
    back = '<button data-show="choose">Back</button>'
    choose = _row(
        _button("Approve", "approve", primary=True),
        '<button data-show="edit">Edit</button><button data-show="reject">Reject</button>',
        _button("Always allow", "always"),
        '<small class="k-fine">Alt+K comes here</small>',
    )
    rows = min(question.editable.count("\n") + 2, 24)
    what = "Code" if question.code_name else "Arguments, as JSON"
    # HTML drops a line break that directly follows <textarea>.
    editor = f'<textarea rows="{rows}" spellcheck="false" aria-label="{what} to run">\n'
    editor += f"{escape(question.editable)}</textarea>"
    # Always there, since a screen reader announces only changes to an alert.
    problem = f'<p class="k-note k-error" role="alert">{text_html(question.problem)}</p>'
    keys = '<small class="k-fine">Shift+Enter runs it, Esc goes back</small>'
    edit = editor + problem + _row(_button("Run edited", "edit", primary=True), back, keys)
    reason = (
        '<input aria-label="Reason for rejecting" placeholder="Why not? The model reads this. Optional.">'
    )
    reject = _row(reason, _button("Reject call", "reject", primary=True), back)
    caution = f'<p class="k-note k-warning">{text_html(question.caution)}</p>' if question.caution else ""
    body = (
        f"{caution}{code_html(question.preview.diff, 'diff') if question.preview.diff else ''}"
        f'<div data-for="choose">{choose}<p class="k-fine">{text_html(question.always_means)}</p></div>'
        f'<div data-for="edit">{edit}</div><div data-for="reject">{reject}</div>'
    )
    return _box(question, "k-attached", f"Approval for {question.tool.name}", body)


def progress_html(progress: Progress) -> str:
    amount = f' max="{progress.total}" value="{progress.done}"' if progress.total else ""
    bar = f'<progress aria-label="{escape(progress.label)}"{amount}></progress>'
    return f'<p class="k-progress">{bar}{text_html(str(progress))}</p>'


def status_html(text: str, status: str, can_stop: bool) -> str:
    """It stands above the turn, where Stop holds still while the turn grows."""
    stop = _button("Stop", "stop") if can_stop else "<button disabled>To stop, interrupt the kernel</button>"
    said = f'<span class="k-pulse"></span><small role="status">{status}</small>'
    return f'<div class="k-status">{said}<small>{text_html(text)}</small>{stop}</div>'


def _box(question: Question, classes: str, label: str, body: str) -> str:
    about = f'role="group" aria-label="{escape(label)}" data-question="{question.id}"'
    return f'<div class="k-ask {classes}" {about}>{body}</div>'


def _row(*items: str) -> str:
    return f'<div class="k-row">{"".join(items)}</div>'


def _button(label: str, action: str, primary: bool = False, value: str = "") -> str:
    more = ' class="k-primary"' * primary + (value and f' value="{escape(value)}"')
    return f'<button{more} data-action="{action}">{label}</button>'


def _error_output(error: BaseException) -> dict[str, Any]:
    lines = getattr(error, "_render_traceback_", lambda: [f"{type(error).__name__}: {error}"])()
    return {"output_type": "error", "ename": type(error).__name__, "evalue": str(error), "traceback": lines}


class Patches:
    """Writes the `Patch` messages of `widgets/card/widget.js`."""

    def __init__(self) -> None:
        self._sent: dict[str, str] | None = None
        self._serial = 0

    def start_over(self) -> None:
        self._sent = None

    def to(self, parts: dict[str, str]) -> dict[str, Any] | None:
        whole, sent = self._sent is None, self._sent or {}
        changed = (key for key, html in parts.items() if sent.get(key) != html)
        patch: dict[str, Any] = {"parts": [[key, *_splice(sent.get(key, ""), parts[key])] for key in changed]}
        if (order := list(parts)) != list(sent):
            patch["order"] = (kept := shared_start(list(sent), order), order[kept:])
        if not (whole or patch["parts"] or "order" in patch):
            return None
        self._sent = parts
        self._serial += 1
        return {**patch, "serial": self._serial, "whole": whole}


def _splice(old: str, new: str) -> tuple[int, str]:
    """How much of `old` stays, in JavaScript's UTF-16 units, and what follows."""
    kept = shared_start(old, new)
    return len(new[:kept].encode("utf-16-le")) // 2, new[kept:]
