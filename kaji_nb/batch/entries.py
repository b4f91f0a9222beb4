"""What is known of a task's items, in memory and as entries of a tape. See docs/how-to/map.md."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from kaji_nb.batch.task import Source, Task, digest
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
    settings: str
    """As in `Source`, of the call that got it. Empty if the record does not say."""

    def fit(self, task: Task) -> tuple[bool, ...]:
        """Of several answers to an item, a call takes the one that fits it best."""
        return self.named == task.source.named, task.names(self.model), bool(self.settings)


class Seal:
    """Digests for a notebook that may be shared. Only who has all of a call's items can compute any."""

    def __init__(self, keys: Collection[str]) -> None:
        self._salt = digest(" ".join(["salt", *sorted(keys)]))
        self.name = digest(self._salt)

    def __call__(self, key: str) -> str:
        return digest(self._salt + key)


@dataclass
class Settled:
    """The answers and errors of one task, by the digest of the item."""

    answers: dict[str, Answer] = field(default_factory=dict)
    errors: dict[str, KajiError] = field(default_factory=dict)
    budgets: dict[str, float] = field(default_factory=dict)
    """The budget that a call ran out of, by the digest of all its items."""

    def entry(self, id: str, source: Source, seal: Seal | None = None) -> Entry:
        """Items with the same outcome share a row, which is most of them when the answers are labels."""
        same_answer, same_error = defaultdict(list), defaultdict(list)
        for key, answer in self.answers.items():
            same_answer[answer.model, answer.text].append(seal(key) if seal else key)
        for key, error in self.errors.items():
            same_error[error.code, error.message, error.hint].append(seal(key) if seal else key)
        answers = defaultdict(list)
        for (model, text), keys in same_answer.items():
            answers[model].append([" ".join(keys), text])
        parts = {
            "named": source.named,
            "settings": source.settings,
            "seal": seal and seal.name,
            "answers": dict(answers),
            "errors": [[" ".join(keys), *error] for error, keys in same_error.items()],
            "budgets": self.budgets,
        }
        return {"format": MAP, "version": VERSIONS[MAP], "id": id, **{n: p for n, p in parts.items() if p}}


class EntryReader:
    """Takes from entries what one call may use: its own items, from the model that it wants."""

    def __init__(self, task: Task, keys: Collection[str], seen: Collection[Source]) -> None:
        """`seen` are the sources of the answers that this process has had to the task."""
        self._task, self._keys = task, keys
        self._is_comparing = any(source.named for source in seen)
        self._has_new_default = any(not source.named and source.spec != task.spec for source in seen)

    def accepts(self, answer: Answer) -> bool:
        """A default may stand for the recorded model, unless this process has told the two apart."""
        task = self._task
        if answer.settings not in ("", task.source.settings):
            return False
        if task.names(answer.model):
            return True
        if task.names_model:
            return answer.named == task.source.named
        return not (self._has_new_default or (answer.named and self._is_comparing))

    def read(self, entries: Iterable[Entry], warn: Callable[[str], None]) -> Settled:
        settled = Settled()
        for entry in entries:
            if task_of(entry) == self._task.id and ("seal" not in entry or entry["seal"] == self.seal.name):
                try:
                    self._take(entry, settled)
                except (AttributeError, TypeError, ValueError):
                    warn("A record of this map is damaged, and is left out.")
        return settled

    @cached_property
    def seal(self) -> Seal:
        return Seal(self._keys)

    @cached_property
    def _unsealed(self) -> dict[str, str]:
        return {self.seal(key): key for key in self._keys}

    def _take(self, entry: Entry, settled: Settled) -> None:
        def own(row: str) -> Iterator[str]:
            keys = (self._unsealed.get(key, "") for key in row.split()) if "seal" in entry else row.split()
            return filter(self._keys.__contains__, keys)

        task, answers = self._task, settled.answers
        named, settings = sys.intern(entry.get("named", "")), sys.intern(entry.get("settings", ""))
        for model, rows in entry.get("answers", {}).items():
            for keys, text in rows:
                answer = Answer(sys.intern(model), text + "", named, settings)
                for key in own(keys) if self.accepts(answer) else ():
                    if key not in answers or answer.fit(task) >= answers[key].fit(task):
                        answers[key] = answer
        # Another model may succeed, and has a budget of its own.
        if named == task.source.named and self.accepts(Answer("", "", named, settings)):
            for keys, code, message, hint in entry.get("errors", ()):
                error = KajiError(code + "", message + "", hint=hint + "")
                settled.errors |= dict.fromkeys(own(keys), error)
            settled.budgets |= dict(entry.get("budgets", {}))


def task_of(entry: Entry) -> str:
    return str(entry.get("id")).partition(".")[0]


@dataclass
class ProcessMemory:
    """What this process has seen of a task."""

    answers: dict[Source, dict[str, Answer]] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    """Items that were asked in vain."""
    calls: set[tuple[Source, str]] = field(default_factory=set)
    """Each one's source, and the digest of its items."""

    def copy(self) -> "ProcessMemory":
        return ProcessMemory({source: dict(each) for source, each in self.answers.items()}, set(self.failed))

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
