"""Kept code as a file for plain Python."""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from textwrap import shorten

from kaji_nb.core.text import plain
from kaji_nb.events.models import Event
from kaji_nb.events.turn import Turn
from kaji_nb.transcript.kept_code import kept_code

_HEADER = '"""The code that worked in a kaji-nb session. It expects the variables that the notebook had."""'
_SHELL = """from IPython.core.interactiveshell import InteractiveShell

ipython = InteractiveShell.instance(user_ns=globals())  # For magics, shell escapes and top-level await."""
_DISPLAY_MAGIC = re.compile(r"^(?=%(?:matplotlib|config InlineBackend)\b)", re.MULTILINE)


def code_that_worked(events: Iterable[Event]) -> str:
    return "\n\n".join(snippets(Turn("", "", list(events))))


def snippets(turn: Turn) -> list[str]:
    return [kept.code for kept in kept_code(turn) if kept.code]


def script(sections: Sequence[tuple[str, Sequence[str]]]) -> str:
    """A file for plain Python from headings and their snippets. Editors take each `# %%` for a cell."""
    parts, needs = [], set()
    for heading, codes in sections:
        lines = []
        for code in codes:
            source, names = _as_python(code)
            lines.append(source)
            needs |= names
        if lines:
            parts.append(f"# %% {shorten(plain(heading), 100, placeholder='…')}\n" + "\n\n".join(lines))
    imports = [_SHELL] * ("get_ipython" in needs) or ["from IPython.display import display"] * (
        "display" in needs
    )
    return "\n\n".join([_HEADER, *imports, *(parts or ["# No Python code ran without an error."])]) + "\n"


def _as_python(code: str) -> tuple[str, set[str]]:
    """Source that Python takes, and the names in it. What only IPython understands is handed to IPython."""
    for source in (code, _DISPLAY_MAGIC.sub("# ", code)):
        try:
            with warnings.catch_warnings(action="ignore"):
                # After another statement, as it will stand: that rules out `from __future__`.
                compile(f"pass\n{source}", "", "exec", dont_inherit=True)
                return source, {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    is_simple = '"""' not in code and plain(code) == code
    literal = f'r"""\n{code}\n"""' if is_simple else repr(code)
    return f"ipython.run_cell({literal}).raise_error()", {"get_ipython"}
