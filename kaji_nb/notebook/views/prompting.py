"""Questions through `input()`, where there are no buttons."""

from kaji_nb.notebook.desk import Approval, Consent, Inquiry, Question, Release
from kaji_nb.notebook.views.base import Scene
from kaji_nb.transcript.plain import plain, revealed

_ACTIONS = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject", "e": "edit", "edit": "edit"}
_ACTIONS |= {"a": "always", "always": "always", "s": "stop", "stop": "stop"}


def ask_by_input(scene: Scene, question: Question, shown: str = "") -> None:
    """Ask once. An answer that settles nothing leaves the question open, and it is asked again."""
    try:
        with scene.main.interruptible():
            line = input(shown + _prompt(question)).strip()
            word, _, text = line.partition(" ")
            action = _ACTIONS.get(word.lower().rstrip(",:"), "")
            if text and action in ("approve", "always"):  # As in "a bit risky", or "yes, but".
                action = ""
            if isinstance(question, Inquiry):
                action, text = "answer" if line else "reject", line
            if action == "edit" and isinstance(question, Approval):
                text = text or _read_lines("code" if question.code_name else "arguments as JSON")
    except KeyboardInterrupt:
        action = "stop"
    except (EOFError, OSError, NotImplementedError):
        action, text = "nobody", ""
    if action == "stop":
        scene.main.stop()
    else:
        scene.desk.answer(question.id, action, text)


def _prompt(question: Question) -> str:
    if isinstance(question, Consent):
        return f"{plain(question.text)} [y]es, [n]o: "
    if isinstance(question, Release):
        return f"{plain(question.content)}\n{question.text} [y]es, [n]o: "
    if isinstance(question, Inquiry):
        return f"{plain(question.text)}\nYour answer, or nothing to leave it for later: "
    assert isinstance(question, Approval)
    lines = [revealed(question.diff), question.caution, plain(question.problem), question.always_means]
    lines.append(f"Approve {question.tool.name}? [y]es, [n]o REASON, [e]dit, [a]lways, [s]top: ")
    return "\n".join(filter(None, lines))


def _read_lines(what: str) -> str:
    lines = [input(f"Type the new {what}, then a line with a single dot:\n")]
    while lines[-1].strip() != ".":
        lines.append(input())
    return "\n".join(lines[:-1])
