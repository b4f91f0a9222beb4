"""A session's log with those of its subagents, and the pictures that they refer to."""

import base64
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from kaji_nb.events.extensions import IMAGE_TYPES
from kaji_nb.events.models import Event
from kaji_nb.formats import limits
from kaji_nb.formats.source import Source
from kaji_nb.importers.harness.catalog import Log
from kaji_nb.importers.harness.outbox import Outbox
from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_text

MAX_PICTURE = 10 * 2**20

Reading = Callable[["Family", Outbox], Iterator[Event]]


class Shared:
    """What all logs of one family have in common."""

    def __init__(self, root: Log, logs: Iterable[Log], media: Iterable[Source]) -> None:
        self.children: dict[Log, list[Log]] = {}
        self.media = {PurePosixPath(source.name).stem[-64:]: source for source in media}
        self.pictures: dict[str, str] = {}
        self.picture_bytes = 0
        self.call_ids: Counter[str] = Counter()
        by_parent = defaultdict(list)
        for log in sorted(logs, key=lambda log: log.created):
            if log is not root and log.parent:
                by_parent[log.parent].append(log)
        generation = [root]
        for _ in range(limits.MAX_DELEGATION):
            self.children |= {log: by_parent.pop(log.id, []) for log in generation}
            generation = [child for log in generation for child in self.children[log]]
        if generation:
            raise limits.over_limit(f"{limits.MAX_DELEGATION} levels of subagents")


class Family:
    """One log's place in it."""

    def __init__(self, log: Log, shared: Shared, read: Reading) -> None:
        self.log = log
        self._shared = shared
        self._read = read
        self._children = shared.children[log]
        self._unshown = set(self._children)
        self._by_words: dict[str, deque[Log]] = defaultdict(deque)
        for child in self._children:
            for words in filter(None, (*child.assignment, child.id)):
                self._by_words[words].append(child)

    def unique(self, call_id: str) -> str:
        """Some models number their calls anew in each turn, which others refuse in a history."""
        used, name = self._shared.call_ids, call_id
        while name in used:
            used[call_id] += 1
            name = f"{call_id}_{used[call_id]}"
        used[name] = 1
        return name

    def show_children(
        self, out: Outbox, call_id: str, arguments: Row, span: tuple[float, float] | None
    ) -> None:
        """Nothing links a call to its subagents but their prompt, their label, and when they were made."""
        if not self._unshown:
            return
        label = (arguments.get("description"), arguments.get("label")) if "prompt" in arguments else ()
        for words in map(as_text, (arguments.get("prompt"), *label, *arguments.values())):
            waiting = self._by_words.get(words, deque())
            while waiting and waiting[0] not in self._unshown:
                waiting.popleft()
            if waiting and (label or words != waiting[0].assignment[1]):
                self._show(out, waiting[0], call_id)
                return
        if span and span[0]:
            first = bisect_left(self._children, span[0], key=lambda log: log.created)
            last = bisect_right(self._children, span[1], key=lambda log: log.created)
            for child in filter(self._unshown.__contains__, self._children[first:last]):
                self._show(out, child, call_id)

    def show_rest(self, out: Outbox) -> None:
        for child in filter(self._unshown.__contains__, self._children):
            self._show(out, child, out.parent or f"subagent {child.assignment[1] or child.id}")

    def picture(self, attachment: Row) -> Row | None:
        """An exported ZIP names each file in `media/` after its digest."""
        shared, kind = self._shared, attachment.get("mediaType")
        digest = as_text(attachment.get("attachmentId"))[-64:]
        if digest not in shared.media or kind not in IMAGE_TYPES or shared.picture_bytes > limits.MAX_BYTES:
            return None
        if digest not in shared.pictures:
            with shared.media[digest].open() as file:
                data = file.read(MAX_PICTURE + 1)
            shared.pictures[digest] = base64.b64encode(data).decode() if len(data) <= MAX_PICTURE else ""
        shared.picture_bytes += len(shared.pictures[digest]) or MAX_PICTURE
        return {str(kind): shared.pictures[digest]} if shared.pictures[digest] else None

    def _show(self, out: Outbox, child: Log, call_id: str) -> None:
        self._unshown.remove(child)
        inner = Outbox(out.session_id, out.turn_id, parent=call_id)
        out.include(self._read(Family(child, self._shared, self._read), inner))
