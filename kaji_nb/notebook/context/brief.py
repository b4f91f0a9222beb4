"""A table for a small model, which reads slowly: a line for each column that matters, and the others' names.

It gives no figures, since the model would copy them and compute nothing.
"""

import re
from collections import Counter
from typing import Any

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import clip, counted
from kaji_nb.notebook.values.adapters.tables import Table, dtype_name, sampling_step
from kaji_nb.notebook.values.kinds import adapter_of, attempt
from kaji_nb.notebook.values.summaries import named_preview
from kaji_nb.notebook.values.text import fitting, listed

MAX_COLUMNS = 2_000
MAX_DESCRIBED = 8
MAX_SEARCHED = 40
"""Columns, for categories."""
MAX_OTHERS = 300
"""Characters."""
CATEGORIES = 6
ROWS = 20_000

_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_a-z]+|\d+")


def table_in_brief(value: Any, prompt: str, room: int, secrets: Secrets, *, values: bool) -> str:
    """Nothing, if `value` is no table."""
    table = adapter_of(value)
    if not isinstance(table, Table) or table.kind != "table":
        return ""
    types, asked = table.column_types(value, MAX_COLUMNS), _stems(prompt)
    scores = [_relevance(str(name), prompt.lower(), asked) for name, _ in types]
    ranked = sorted(range(len(types)), key=lambda number: -scores[number])
    # A row's label may say that the row holds a secret.
    values = values and (not hasattr(value, "iloc") or value.index.dtype.kind in "iuM")
    lines: dict[int, str] = {}
    for number in ranked[:MAX_SEARCHED]:
        name, dtype = types[number]
        is_shown = values and not secret_name(str(name))
        column = table.column(value, number)
        held, is_category = (
            attempt(_held, name, column, secrets, default=("", False)) if is_shown else ("", False)
        )
        if scores[number] >= 0.5 or is_category or len(types) <= MAX_DESCRIBED:
            lines[number] = f"  {_quoted(name, secrets)} ({dtype_name(dtype)}){held}"
        if len(lines) == MAX_DESCRIBED:
            break
    start = f"{table.prefix}{type(value).__name__}, {counted(len(value), 'row')}"
    start += "".join(table.schema(value, 200, 0).partition("; ")[1:])  # Its index.
    shown = dict(zip(lines, fitting(lines.values(), room * 3 // 4 - len(start)), strict=False))
    text = "\n".join([start, *(shown[number] for number in sorted(shown))])
    if rest := value.shape[1] - len(shown):
        names = (_quoted(types[number][0], secrets) for number in ranked if number not in shown)
        text += "\n  More columns: " + listed(names, rest, min(room - len(text) - 20, MAX_OTHERS))
    return clip(text, room)


def _relevance(name: str, prompt: str, asked: set[str]) -> float:
    """Above 1 if the prompt has the name itself, and else the share of its words that the prompt has."""
    bare, stems = name.strip().lower(), _stems(name)
    if bare and bare in prompt and re.search(rf"(?<!\w){re.escape(bare)}(?!\w)", prompt):
        return 1 + len(bare)
    found = [stem for stem in stems if stem in asked or (len(stem) == 5 and stem[1:] in asked)]
    return len(found) / max(len(stems), 1)


def _stems(text: str) -> set[str]:
    return {word.lower().removesuffix("s")[:5] for word in _WORD.findall(text)} - {"", "of", "the"}


def _held(name: object, column: Any, secrets: Secrets) -> tuple[str, bool]:
    """How its values are spelt, and whether they are a few words that a prompt may refer to."""
    items = column[:: sampling_step(len(column), ROWS)].to_list()
    known = Counter(item for item in items if not _is_missing(item))
    is_text, is_few = any(isinstance(item, str) for item in known), len(known) <= CATEGORIES
    is_few = is_few and len(known) < known.total()
    some = [item for item, _ in known.most_common(CATEGORIES)] if is_few else list(known)[: 2 * is_text]
    words = [named_preview(name, item, 30, secrets, 1) for item in some] + ["…"] * bool(some and not is_few)
    words += ["some missing"] * (known.total() < len(items))
    return f": {', '.join(words)}" if words else "", is_text and is_few


def _is_missing(item: object) -> bool:
    return item is None or type(item).__name__ in ("NAType", "NaTType") or item != item


def _quoted(name: object, secrets: Secrets) -> str:
    return named_preview("", name, 100, secrets, 1)
