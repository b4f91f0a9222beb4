"""What a call changed, in words: names, shapes and column names, and never a value."""

from collections.abc import Iterable, Sequence

from kaji_nb.core.keys import redact
from kaji_nb.core.text import clip, counted, well_formed
from kaji_nb.notebook.values.copier import Outline

MAX_VARIABLES = 8
MAX_COLUMNS = 4
MAX_NAME = 40


def variable_words(changed: dict[str, str], made: dict[str, Outline], deleted: list[str]) -> tuple[str, ...]:
    words = [f"{quoted(name)} {how}" for name, how in list(changed.items())[:MAX_VARIABLES]]
    if (more := len(changed) - MAX_VARIABLES) > 0:
        words.append(f"{more:,} more changed")
    if made:
        words.append("new " + listed([quoted(name) + _size(outline) for name, outline in made.items()]))
    if deleted:
        words.append("deleted " + listed([quoted(name) for name in deleted]))
    return tuple(words)


def file_words(files: Sequence[tuple[str, bool]]) -> tuple[str, ...]:
    """From each file's label, and whether it is gone."""
    written, removed = [label for label, gone in files if not gone], [label for label, gone in files if gone]
    return tuple(
        f"{verb} {listed(each)}" for verb, each in (("wrote", written), ("removed", removed)) if each
    )


def cannot_restore(lost: list[tuple[str, str]], uncopied: list[tuple[str, str]]) -> tuple[str, ...]:
    """From labels and reasons: of what has changed for good, and of what may."""
    uncopied = [pair for pair in uncopied if pair[0] not in dict(lost)]
    return (
        *(f"Undo cannot restore {words}." for words in by_reason(lost)),
        *(f"Undo cannot take back changes inside {words}." for words in by_reason(uncopied)),
    )


def by_reason(items: Iterable[tuple[str, str]], limit: int = MAX_VARIABLES) -> list[str]:
    """`a, b (their reason)`, from labels and reasons."""
    labels: dict[str, list[str]] = {}
    for label, reason in items:
        labels.setdefault(reason, []).append(label)
    return [f"{listed(names, limit)} ({reason})" for reason, names in labels.items()]


def difference(old: Outline, new: Outline, changed_columns: Sequence[str]) -> str:
    """Empty, if the outlines show none."""
    if old.unit != new.unit or not (old.shape and new.shape):
        return ""
    if not new.unit or len(old.shape) != len(new.shape):
        before, after = (" × ".join(f"{length:,}" for length in each.shape) for each in (old, new))
        return f"shape {before} → {after}" if before != after else ""
    words = [f"{old.shape[0]:,} → {counted(new.shape[0], new.unit)}"] if old.shape[0] != new.shape[0] else []
    retyped = [name for name, kind in new.columns.items() if old.columns.get(name, kind) != kind]
    for sign, names in (
        ("+", new.columns.keys() - old.columns.keys()),
        ("−", old.columns.keys() - new.columns.keys()),
        ("changed", {*changed_columns, *retyped}),
    ):
        if names:
            shown = listed([quoted(name) for name in sorted(names)], MAX_COLUMNS)
            words.append(f"{sign} column{'s' * (len(names) > 1)} {shown}")
    return ", ".join(words)


def quoted(name: str, limit: int = MAX_NAME) -> str:
    name = " ".join(redact(well_formed(name)).replace("`", "'").split()) or "''"
    return f"`{clip(name, limit)}`"


def listed(words: Sequence[str], limit: int = MAX_VARIABLES) -> str:
    return ", ".join(words[:limit]) + (f" and {len(words) - limit:,} more" if len(words) > limit else "")


def _size(outline: Outline) -> str:
    if outline.unit == "row" and len(outline.shape) == 2:
        return f" ({counted(outline.shape[0], 'row')} × {counted(outline.shape[1], 'column')})"
    return ""
