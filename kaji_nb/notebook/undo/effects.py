"""What a call changed, in words: names, shapes and column names, and never a value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kaji_nb.core.keys import redact
from kaji_nb.core.text import clip, counted, well_formed
from kaji_nb.notebook.values.snapshot import Outline

MAX_VARIABLES = 8
MAX_COLUMNS = 4
MAX_NAME = 40


@dataclass
class Effects:
    """The variables that one call changed, made and deleted."""

    changed: dict[str, str] = field(default_factory=dict)
    new: dict[str, Outline] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)

    def words(self) -> tuple[str, ...]:
        """Sorted, because the order of a namespace depends on what ran before."""
        words = [f"{quoted(name)} {how}" for name, how in sorted(self.changed.items())[:MAX_VARIABLES]]
        if (more := len(self.changed) - MAX_VARIABLES) > 0:
            words.append(f"{more:,} more changed")
        if self.new:
            words.append("new " + listed([quoted(name) + _size(self.new[name]) for name in sorted(self.new)]))
        if self.deleted:
            words.append("deleted " + listed([quoted(name) for name in sorted(self.deleted)]))
        return tuple(words)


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


def quoted(name: str) -> str:
    name = " ".join(redact(well_formed(name)).replace("`", "'").split()) or "''"
    return f"`{clip(name, MAX_NAME)}`"


def listed(words: Sequence[str], limit: int = MAX_VARIABLES) -> str:
    return ", ".join(words[:limit]) + (f" and {len(words) - limit:,} more" if len(words) > limit else "")


def _size(outline: Outline) -> str:
    if outline.unit == "row" and len(outline.shape) == 2:
        return f" ({counted(outline.shape[0], 'row')} × {counted(outline.shape[1], 'column')})"
    return ""
