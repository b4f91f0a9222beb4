"""The logs of a folder or ZIP, and how they are related."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from kaji_nb.core.errors import KajiError
from kaji_nb.formats.source import Source, ignore
from kaji_nb.importers.harness import rows, shapes
from kaji_nb.importers.harness.rows import Row
from kaji_nb.importers.harness.shapes import as_count, as_text

_OWN_NAME = re.compile(r"(.*/|)session(?:\.v(\d{1,9}))?\.jsonl(?:\.zstd?)?")


@dataclass(eq=False)
class Log:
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
        return shapes.seconds(self.header.get("createdAt"))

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
