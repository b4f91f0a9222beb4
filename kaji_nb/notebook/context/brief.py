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

_PLAIN_NUMBER = re.compile(r"-?[\d.]+")
_CONVERSIONS = (
    (re.compile(r"\d+:\d\d:\d\d"), "as seconds: pd.to_timedelta(x).dt.total_seconds()"),
    (
        re.compile(r"[$€£]?-?\d+(,\d{3})*(\.\d+)?( ?[%(\[].*)?"),
        r"as numbers: x.str.replace(',', '').str.extract(r'(-?[\d.]+)')[0].astype(float)",
    ),
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[^\W\d_a-z]+|\d+")


def table_in_brief(value: Any, prompt: str, room: int, secrets: Secrets, *, values: bool) -> str:
    """Nothing, if `value` is no table."""
    table = adapter_of(value)
    if not isinstance(table, Table) or table.kind != "table":
        return ""
    types, asked = table.column_types(value, MAX_COLUMNS), _stems(prompt)
    scores = [_relevance(str(name), prompt.lower(), asked) for name, _ in types]
    # "High price" names one column, and is no reason to describe "Low price".
    asked -= {
        stem
        for (name, _), score in zip(types, scores, strict=True)
        if score > 1
        for stem in _stems(str(name))
    }
    scores = [
        score if score > 1 or _relevance(str(name), "", asked) else 0
        for (name, _), score in zip(types, scores, strict=True)
    ]
    ranked = sorted(range(len(types)), key=lambda number: -scores[number])
    # A row's label may say that the row holds a secret.
    values = values and (not hasattr(value, "iloc") or value.index.dtype.kind in "iuM")
    lines: dict[int, str] = {}
    for number in ranked[:MAX_SEARCHED]:
        name, dtype = types[number]
        is_shown = values and not secret_name(str(name))
        column = table.column(value, number)
        held, is_category = (
            attempt(_held, name, column, secrets, scores[number] > 0, default=("", False))
            if is_shown
            else ("", False)
        )
        if is_shown and scores[number] >= 0.5 and hasattr(value, "iloc"):
            held += attempt(_conversion, column, default="")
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
    found = [
        stem
        for stem in stems
        if stem in asked
        or (len(stem) == 5 and stem[1:] in asked)
        or (len(stem) == 4 and any(word.startswith(stem) for word in asked))
    ]
    return len(found) / max(len(stems), 1)


def _stems(text: str) -> set[str]:
    return {word.lower().removesuffix("s")[:5] for word in _WORD.findall(text)} - {"", "of", "the"}


def _held(name: object, column: Any, secrets: Secrets, is_meant: bool) -> tuple[str, bool]:
    """How its values are spelt, and whether they are a few words that a prompt may refer to."""
    items = column[:: sampling_step(len(column), ROWS)].to_list()
    known = Counter(item for item in items if not _is_missing(item))
    is_text, is_few = any(isinstance(item, str) for item in known), len(known) <= CATEGORIES
    is_few = is_few and len(known) < known.total()
    some = [item for item, _ in known.most_common(CATEGORIES)] if is_few else list(known)[: 2 * is_text]
    words = [named_preview(name, item, 30, secrets, 1) for item in some] + ["…"] * bool(some and not is_few)
    words += ["some missing"] * (
        is_meant and known.total() < len(items)
    )  # Else it would drop those rows too.
    return f": {', '.join(words)}" if words else "", is_text and is_few and len(known) > 1


def _conversion(column: Any) -> str:
    """Left to itself, the model coerces such text, and so loses most values without a word."""
    texts = column.dropna().head(200).to_list()
    if not all(isinstance(text, str) for text in texts) or all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return ""
    return next((f"; {advice}" for form, advice in _CONVERSIONS if all(map(form.fullmatch, texts))), "")


def _is_missing(item: object) -> bool:
    return item is None or type(item).__name__ in ("NAType", "NaTType") or item != item


def _quoted(name: object, secrets: Secrets) -> str:
    return named_preview("", name, 100, secrets, 1)
