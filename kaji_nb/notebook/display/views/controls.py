"""The live card's controls, as HTML. `widgets/card.js` acts on their `data-` attributes."""

from html import escape

from kaji_nb.notebook.kernel.question_queue import Approval, Consent, Inquiry, Progress, Question, Release
from kaji_nb.transcript.block_html import prose_html
from kaji_nb.transcript.code import code_html
from kaji_nb.transcript.markdown import markdown_html
from kaji_nb.transcript.outputs import bundle_html, text_html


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
