"""Questions through `input()`, where there are no buttons."""

from kaji_nb.core.text import plain, revealed
from kaji_nb.notebook.display.views.base import ViewContext
from kaji_nb.notebook.kernel.question_queue import Approval, Consent, Inquiry, Question, Release

TRIES = 3
"""After so many answers that are none of the choices, it is a no."""

_WORDS = {
    "approve": ("y", "yes", "approve"),
    "reject": ("n", "no", "reject"),
    "edit": ("e", "edit"),
    "always": ("a", "always"),
    "stop": ("s", "stop"),
}


def ask_by_input(context: ViewContext, question: Question, shown: str = "") -> None:
    """An edit that is not valid leaves the question open, and it is asked again."""
    try:
        with context.main.interruptible():
            action, text = _read_answer(question, shown)
    except KeyboardInterrupt:
        action = "stop"
    except (EOFError, OSError, NotImplementedError):
        action, text = "nobody", ""
    if action == "stop":
        context.main.stop()
    else:
        context.questions.answer(question.id, action, text)


def _read_answer(question: Question, shown: str) -> tuple[str, str]:
    choices = _WORDS if isinstance(question, Approval) else ("approve", "reject", "stop")
    for attempt in range(TRIES):
        again = "That is none of the choices.\n" if attempt else ""
        line = input(again + shown + _prompt(question)).strip()
        if isinstance(question, Inquiry):
            numbered = {str(number): choice for number, choice in enumerate(question.choices, 1)}
            return "answer" if line else "reject", line if line in question.choices else numbered.get(
                line, line
            )
        word, _, text = line.partition(" ")
        action = next((choice for choice in choices if word.lower().rstrip(",:") in _WORDS[choice]), "")
        if action == "edit" and isinstance(question, Approval):
            return action, text or _read_lines("code" if question.code_name else "arguments as JSON")
        if action and not (text and action in ("approve", "always")):  # As in "a bit risky", or "yes, but".
            return action, text
    return "reject", ""


def _prompt(question: Question) -> str:
    if isinstance(question, Consent):
        return f"{revealed(question.code)}\n{plain(question.text)} [y]es, [n]o: ".lstrip()
    if isinstance(question, Release):
        return f"{plain(question.content)}\n{question.text} [y]es, [n]o: "
    if isinstance(question, Inquiry):
        listed = "".join(f"  {number}. {choice}\n" for number, choice in enumerate(question.choices, 1))
        otherwise = "leave it for later" if question.can_wait else "skip it"
        return plain(f"{question.text}\n{listed}Your answer, or nothing to {otherwise}: ")
    assert isinstance(question, Approval)
    diff = revealed(question.preview.diff)
    lines = [diff, question.caution, plain(question.problem), question.always_means]
    lines.append(f"Approve {question.tool.name}? [y]es, [n]o REASON, [e]dit, [a]lways, [s]top: ")
    return "\n".join(filter(None, lines))


def _read_lines(what: str) -> str:
    lines = [input(f"Type the new {what}, then a line with a single dot:\n")]
    while lines[-1].strip() != ".":
        lines.append(input())
    return "\n".join(lines[:-1])
