"""What is known of a task's items, in memory and as entries of a tape. See docs/how-to/map.md."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from kaji_nb.batch.task import Task
from kaji_nb.core.errors import KajiError
from kaji_nb.formats.records import MAP, VERSIONS

Entry = dict[str, Any]

MAX_REMEMBERED = 2_000_000
"""Answers in this process. Past that, the tasks that were used longest ago are forgotten."""


class Answer(NamedTuple):
    """An item's answer, with where it came from."""

    model: str
    text: str
    """As the model wrote it, so that it passes the type's validators again, and only once."""
    named: str
    """The `model=` of the call that got it."""

    def fit(self, task: Task) -> tuple[bool, bool]:
        """Of several answers to an item, a call takes the one that fits it best."""
        return self.named == task.named, task.names(self.model)


@dataclass
class Settled:
    """The answers and errors of one task, by the digest of the item."""

    answers: dict[str, Answer] = field(default_factory=dict)
    errors: dict[str, KajiError] = field(default_factory=dict)
    budgets: dict[str, float] = field(default_factory=dict)
    """The budget that a call ran out of, by the digest of all its items."""

    @classmethod
    def read(cls, entries: Iterable[Entry], task: Task, warn: Callable[[str], None]) -> Self:
        settled, damaged = cls(), False
        for entry in entries:
            if str(entry.get("id")).partition(".")[0] == task.id:
                try:
                    settled._take(entry, task)
                except (AttributeError, TypeError, ValueError):
                    damaged = True
        if damaged:
            warn("A record of this map is damaged, and is left out.")
        return settled

    def entry(self, id: str, named: str) -> Entry:
        """Items with the same outcome share a row, which is most of them when the answers are labels."""
        same_answer, same_error = defaultdict(list), defaultdict(list)
        for key, answer in self.answers.items():
            same_answer[answer.model, answer.text].append(key)
        for key, error in self.errors.items():
            same_error[error.code, error.message, error.hint].append(key)
        answers = defaultdict(list)
        for (model, text), keys in same_answer.items():
            answers[model].append([" ".join(keys), text])
        errors = [[" ".join(keys), *error] for error, keys in same_error.items()]
        parts = {"named": named, "answers": dict(answers), "errors": errors, "budgets": self.budgets}
        return {"format": MAP, "version": VERSIONS[MAP], "id": id, **{n: p for n, p in parts.items() if p}}

    def _take(self, entry: Entry, task: Task) -> None:
        for model, rows in entry.get("answers", {}).items():
            for keys, text in rows:
                answer = Answer(sys.intern(model), text + "", sys.intern(entry.get("named", "")))
                for key in keys.split():
                    if key not in self.answers or answer.fit(task) >= self.answers[key].fit(task):
                        self.answers[key] = answer
        if entry.get("named", "") != task.named:  # Another model may succeed, and has a budget of its own.
            return
        for keys, code, message, hint in entry.get("errors", ()):
            self.errors |= dict.fromkeys(keys.split(), KajiError(code + "", message + "", hint=hint + ""))
        self.budgets |= dict(entry.get("budgets", {}))


@dataclass
class ProcessMemory:
    """What this process has seen of a task."""

    answers: dict[str, dict[str, Answer]] = field(default_factory=dict)
    """By the model that a call named, and then by item."""
    failed: set[str] = field(default_factory=set)
    """Items that were asked in vain."""
    calls: set[tuple[str, str]] = field(default_factory=set)
    """Each one's named model, and the digest of its items."""

    @property
    def size(self) -> int:
        return sum(map(len, list(self.answers.values())))


_memories: dict[str, ProcessMemory] = {}
_lock = threading.Lock()


def memory_of(task: Task) -> ProcessMemory:
    with _lock:
        memory = _memories.pop(task.id, None) or ProcessMemory()
        size = sum(other.size for other in _memories.values())
        while size > MAX_REMEMBERED:
            size -= _memories.pop(next(iter(_memories))).size
        _memories[task.id] = memory
        return memory
