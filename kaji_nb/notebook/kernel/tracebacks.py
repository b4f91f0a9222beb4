"""An exception as a model needs it: the frames of the user's own code, and the last few of a library's."""

import linecache
import re
from contextlib import suppress
from pathlib import Path
from traceback import FrameSummary, TracebackException
from typing import Any

LIBRARY_FRAMES = 2
MODEL_CODE = "<run_python "
"""How the file name of a model's code begins."""

_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
_INSTALLED = re.compile(r".*[/\\](?:(?:site|dist)-packages|python3\.\d+)[/\\]")
_NOT_THE_USERS = (Path(__file__).parents[2], Path(re.__file__).parents[1])  # This package, and Python's own.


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
    text = "".join(report.format()).rstrip()
    return text if isinstance(error, SyntaxError) else _CARETS.sub("", text)


def _frames(shell: Any, stack: list[FrameSummary]) -> list[FrameSummary]:
    names = [_cell(shell, frame.filename) or _module(frame.filename) for frame in stack]
    return [
        FrameSummary(name or _INSTALLED.sub("", frame.filename), frame.lineno, frame.name, line=frame.line)
        for n, (name, frame) in enumerate(zip(names, stack, strict=True))
        if name or (n >= len(stack) - LIBRARY_FRAMES and any(names) and not any(names[n:]))
    ]


def _cell(shell: Any, filename: str) -> str:
    """`Cell In[3]`, if the file is a cell."""
    if filename.startswith(MODEL_CODE):
        return filename
    if hasattr(shell.compile, "format_code_name"):
        return " ".join(shell.compile.format_code_name(filename) or ())
    # IPython 7 keeps a cell's code, but not its count.
    if filename not in vars(linecache)["_ipython_cache"]:
        return ""
    code, history = "".join(linecache.getlines(filename)).strip(), shell.history_manager.input_hist_parsed
    counts = (count for count in reversed(range(len(history))) if history[count].strip() == code)
    return f"Cell In[{next(counts, ' ')}]"


def _module(filename: str) -> str:
    """Its path from the working directory or else its name, if the file is the user's own."""
    path = Path(filename)
    if not path.is_absolute() or _INSTALLED.match(filename) or any(map(path.is_relative_to, _NOT_THE_USERS)):
        return ""
    with suppress(ValueError, OSError):
        return path.relative_to(Path.cwd()).as_posix()
    return path.name
