"""A cell's exception as a model needs it: the cells' own frames, and the last few of a library's."""

import re
from traceback import FrameSummary, TracebackException
from typing import Any

from kaji_nb.notebook.context.namespace import find_secrets
from kaji_nb.notebook.context.text import excerpt

LIBRARY_FRAMES = 2
MAX_CHARACTERS = 4_000

_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
_INSTALLED = re.compile(r".*[/\\](?:site-packages|python3\.\d+)[/\\]")


def short_traceback(shell: Any, error: BaseException) -> str:
    report = TracebackException.from_exception(error, lookup_lines=False)
    parts = [report]
    for part in parts:
        part.stack[:] = _frames(shell, part.stack)
        if isinstance(name := getattr(part, "filename", None), str):  # That of a syntax error.
            part.filename = _cell(shell, name) or name
        for link in ("__cause__", "__context__"):
            cause = getattr(part, link)
            if cause and str(cause) == str(part) and not _frames(shell, cause.stack):
                setattr(part, link, None)  # A library's own rethrow adds nothing.
        parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    text = "".join(report.format())
    text = text if isinstance(error, SyntaxError) else _CARETS.sub("", text)
    return excerpt(text, MAX_CHARACTERS, find_secrets(shell))


def _frames(shell: Any, stack: list[FrameSummary]) -> list[FrameSummary]:
    own = [n for n, frame in enumerate(stack) if _cell(shell, frame.filename)]
    tail = range(max(own[-1] + 1, len(stack) - LIBRARY_FRAMES), len(stack)) if own else ()
    return [
        FrameSummary(
            _cell(shell, frame.filename) or _INSTALLED.sub("", frame.filename),
            frame.lineno,
            frame.name,
            line=frame.line,
        )
        for frame in (stack[n] for n in (*own, *tail))
    ]


def _cell(shell: Any, filename: str) -> str:
    """`Cell In[3]`, if the file is a cell."""
    return " ".join(shell.compile.format_code_name(filename) or ())
