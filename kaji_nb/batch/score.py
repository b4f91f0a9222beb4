"""How well a `map` agrees with the user's own labels."""

import json
import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

from kaji_nb.core.text import clip, counted, plain

Z = 1.959964
"""For an interval of 95%."""
SHOWN = 10


@dataclass(frozen=True, repr=False)
class Score:
    """Printed, it shows all of its fields."""

    count: int
    """The items that were compared."""
    accuracy: float
    interval: tuple[float, float]
    """Wilson's, which also holds for few items and near 100%."""
    confusion: dict[Hashable, dict[Hashable, int]]
    """Counts by label, and then by answer. A failed item's answer is None."""
    disagreements: dict[Hashable, tuple[Any, Any]]
    """The label and the answer, by the item's position, key or index label."""

    @classmethod
    def of(cls, pairs: dict[Hashable, tuple[Any, Any]]) -> Self:
        wrong = {at: pair for at, pair in pairs.items() if pair[0] != pair[1]}
        count, share = len(pairs), 1 - len(wrong) / len(pairs)
        middle = (count * share + Z**2 / 2) / (count + Z**2)
        reach = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
        cells = Counter((_hashable(label), _hashable(answer)) for label, answer in pairs.values())
        answers = sorted({answer for _, answer in cells}, key=str)
        labels = sorted({label for label, _ in cells}, key=str)
        if len(labels) * len(answers) > 10 * count + 10_000:  # Free text, of which most cells would be 0.
            confusion: dict[Hashable, dict[Hashable, int]] = {label: {} for label in labels}
        else:
            confusion = {label: dict.fromkeys(answers, 0) for label in labels}
        for (label, answer), number in cells.items():
            confusion[label][answer] = number
        interval = max(middle - reach, 0), min(middle + reach, 1)
        return cls(count, (count - len(wrong)) / count, interval, confusion, wrong)

    def __repr__(self) -> str:
        low, high = self.interval
        right = f"{self.count - len(self.disagreements):,} of {self.count:,}"
        lines = [f"Accuracy {self.accuracy:.1%} ({right}), 95% interval {low:.1%} to {high:.1%}"]
        answers = list(dict.fromkeys(answer for row in self.confusion.values() for answer in row))
        if max(len(self.confusion), len(answers)) <= 2 * SHOWN:
            rows = [[label, *row.values()] for label, row in self.confusion.items()]
            lines += ["", *_table([["label \\ answer", *answers], *rows])]
        if wrong := [[at, *pair] for at, pair in self.disagreements.items()]:
            lines += [
                "",
                counted(len(wrong), "disagreement"),
                *_table([["item", "label", "answer"], *wrong[:SHOWN]]),
            ]
            lines += ["The rest are in .disagreements."] * (len(wrong) > SHOWN)
        return "\n".join(lines)


def _hashable(value: Any) -> Any:
    return json.dumps(value, sort_keys=True, ensure_ascii=False) if isinstance(value, dict | list) else value


def _table(rows: list[list[Any]]) -> list[str]:
    cells = [[clip(" ".join(plain(str(cell)).split()), 40) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
