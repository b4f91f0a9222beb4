"""Unified diffs, in time that grows no faster than the file."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from kaji_nb.core.text import shared_start
from kaji_nb.notebook.tools.text import lines_of

MAX_COMPARED = 1_000
"""The most lines, from the first change to the last, that go to difflib. It is quadratic or worse."""


def unified_diff(path: str, before: str | None, after: str) -> str:
    old, new = lines_of(before or ""), lines_of(after)
    lines = ["--- /dev/null\n" if before is None else f"--- a/{path}\n", f"+++ b/{path}\n"]
    matcher: Any = SequenceMatcher()
    matcher.opcodes = [code for code in _opcodes(old, new) if code[1] != code[2] or code[3] != code[4]]
    for hunk in matcher.get_grouped_opcodes():
        lines.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n")
        for tag, old_start, old_end, new_start, new_end in hunk:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += ["+" + line for line in new[new_start:new_end] if tag != "equal"]
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _opcodes(old: list[str], new: list[str]) -> Iterator[Any]:
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    old_end, new_end = len(old) - end, len(new) - end
    yield "equal", 0, start, 0, start
    for tag, *places in _compared(old[start:old_end], new[start:new_end]):
        yield tag, *(start + place for place in places)
    yield "equal", old_end, len(old), new_end, len(new)


def _compared(old: list[str], new: list[str]) -> Iterator[Any]:
    if max(len(old), len(new)) <= MAX_COMPARED:
        yield from SequenceMatcher(None, old, new).get_opcodes()
    elif len(old) != len(new):
        yield "replace", 0, len(old), 0, len(new)
    else:
        for equal, run in groupby(range(len(old)), lambda number: old[number] == new[number]):
            numbers = list(run)
            yield "equal" if equal else "replace", *(numbers[0], numbers[-1] + 1) * 2


def _span(start: int, end: int) -> str:
    return f"{start + 1}" if end - start == 1 else f"{start + (end > start)},{end - start}"
