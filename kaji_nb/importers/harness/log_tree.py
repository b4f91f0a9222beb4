"""The logs of a folder or ZIP: a session's own, those of its subagents, and the pictures that they name."""

import base64
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from kaji_nb.core.errors import KajiError
from kaji_nb.events.extensions import IMAGE_TYPES
from kaji_nb.events.models import Event
from kaji_nb.formats import limits
from kaji_nb.formats.source import Source, ignore
from kaji_nb.importers.harness import rows, shapes
from kaji_nb.importers.harness.event_buffer import EventBuffer
from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_count, as_text

MAX_PICTURE = 10 * 2**20
_OWN_NAME = re.compile(r"(.*/|)session(?:\.v(\d{1,9}))?\.jsonl(?:\.zstd?)?")

Reading = Callable[["LogNode", EventBuffer], Iterator[Event]]


@dataclass(eq=False)
class Log:
    """One session's file."""

    source: Source
    header: Row
    """Empty in a desktop trace."""

    @property
    def id(self) -> str:
        return as_text(self.header.get("id")) or "trace"

    @property
    def is_subagent(self) -> bool:
        delegated = self.header.get("origin") == "subagent" or self.header.get("delegationDepth")
        return bool(delegated) or "subagents/" in self.source.name

    @property
    def parent(self) -> str:
        """A fork that the user made has a parent too, but is a session of its own."""
        return as_text(self.header.get("parentSession")) if self.is_subagent else ""

    @property
    def created(self) -> float:
        return shapes.moment(self.header.get("createdAt"))

    @cached_property
    def inherited(self) -> int:
        """How many of its events repeat the history of the session that it was forked from."""
        count = position = 0
        for row in self._events() if self.header.get("isSeeded") else ():
            if row["type"] == "session/end-seed" and (
                row.get("inherited") or shapes.data_of(row).get("inherited")
            ):
                count = position
            position += shapes.width(row)
        return count or as_count(self.header.get("seedLength"))

    @cached_property
    def assignment(self) -> tuple[str, str]:
        """A subagent's own first prompt, and its label."""
        position, label = 0, ""
        for row in self._events():
            if position >= self.inherited:
                if row["type"] == "subagent/descriptor":
                    label = as_text(shapes.data_of(row).get("label"))
                elif shapes.is_human(row):
                    return shapes.words(shapes.message_of(row).get("content")), label
            position += shapes.width(row)
        return "", label

    def _events(self) -> Iterable[Row]:
        with suppress(KajiError):  # Reading it in earnest reports the damage.
            yield from (
                row for _, row in rows.read_rows(self.source.lines(), ignore) if row["type"] != "session"
            )


class LogTree:
    """Which log started which, and what they all share."""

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


class LogNode:
    """One log's place in the tree: it shows each subagent inside the call that started it."""

    def __init__(self, log: Log, tree: LogTree, read: Reading) -> None:
        self.log = log
        self._tree = tree
        self._read = read
        self._children = tree.children[log]
        self._unshown = set(self._children)
        self._by_words: dict[str, deque[Log]] = defaultdict(deque)
        for child in self._children:
            for words in filter(None, (*child.assignment, child.id)):
                self._by_words[words].append(child)

    def unique(self, call_id: str) -> str:
        """Some models number their calls anew in each turn, which others refuse in a history."""
        used, name = self._tree.call_ids, call_id
        while name in used:
            used[call_id] += 1
            name = f"{call_id}_{used[call_id]}"
        used[name] = 1
        return name

    def show_children(
        self, out: EventBuffer, call_id: str, arguments: Row, span: tuple[float, float] | None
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

    def show_rest(self, out: EventBuffer) -> None:
        for child in filter(self._unshown.__contains__, self._children):
            self._show(out, child, out.parent or f"subagent {child.assignment[1] or child.id}")

    def picture(self, attachment: Row) -> Row | None:
        """An exported ZIP names each file in `media/` after its digest."""
        tree, kind = self._tree, attachment.get("mediaType")
        digest = as_text(attachment.get("attachmentId"))[-64:]
        if digest not in tree.media or kind not in IMAGE_TYPES or tree.picture_bytes > limits.MAX_BYTES:
            return None
        if digest not in tree.pictures:
            with tree.media[digest].open() as file:
                data = file.read(MAX_PICTURE + 1)
            tree.pictures[digest] = base64.b64encode(data).decode() if len(data) <= MAX_PICTURE else ""
        tree.picture_bytes += len(tree.pictures[digest]) or MAX_PICTURE
        return {str(kind): tree.pictures[digest]} if tree.pictures[digest] else None

    def _show(self, out: EventBuffer, child: Log, call_id: str) -> None:
        self._unshown.remove(child)
        inner = EventBuffer(out.session_id, out.turn_id, parent=call_id)
        out.include(self._read(LogNode(child, self._tree, self._read), inner))


def find_logs(sources: Iterable[Source], strict: bool = True) -> list[Log]:
    """Upgrading leaves the older versions of a log beside it, so only the highest counts."""
    found: dict[tuple[str, str], Log] = {}
    highest: dict[str, int] = {}
    for source in sorted(sources, key=lambda source: -_place(source)[1]):
        folder, version = _place(source)
        if version < highest.get(folder, 0):
            continue
        head = ""
        with suppress(*() if strict else (KajiError, OSError)):
            head = source.head()
        if rows.looks_like(head):
            log, highest[folder] = Log(source, _header(head)), version
            key = re.sub(r"(\.v\d+)?\.jsonl(\.zstd?)?$", "", source.name), log.id
            found[key] = max(found.get(key, log), log, key=lambda log: as_count(log.header.get("version")))
    return list(found.values())


def _place(source: Source) -> tuple[str, int]:
    """The session's folder and the log's version, if the Harness named the file."""
    match = _OWN_NAME.fullmatch(source.name)
    return (match[1], int(match[2] or 0)) if match else (source.name, 0)


def _header(head: str) -> Row:
    with suppress(KajiError):
        for _, row in rows.read_rows(head.split("\n"), ignore):
            return row if row["type"] == "session" else {}
    return {}
