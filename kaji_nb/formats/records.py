"""A record: one finished turn, as a notebook or a tape keeps it. docs/reference/formats.md describes it."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from kaji_nb.core.errors import KajiError
from kaji_nb.events import extensions as ext
from kaji_nb.events import models
from kaji_nb.events.canonical import MAX_SAFE_INTEGER
from kaji_nb.events.parsing import parse_event
from kaji_nb.events.turn import Turn

TURN, SESSION, MAP, RECEIPT = "kaji-nb/turn", "kaji-nb/session", "kaji-nb/map", "kaji-nb/receipt"
VERSIONS = {TURN: 1, SESSION: 1, MAP: 1, RECEIPT: 1}
PICTURES = (*ext.IMAGE_TYPES, "image/svg+xml")
PICTURE_PLACE = "kaji_picture"
"""In the metadata of an output that holds one of the pictures of the record above it."""
COPY = "~"
"""Follows a turn's id in that of a copy."""

_ENVELOPE = {"id", "version", "session_id", "turn_id", "sequence"}
_MARKUP = 150
"""About how many characters of an attachment are ours, and so need no guessing."""
_AS_TEXT = ":json"
"""Ends the name of a field that is kept as JSON text."""


def format_of(entry: Any) -> str | None:
    """Which of our formats `entry` has. One that a later release wrote is refused."""
    name = entry.get("format") if isinstance(entry, dict) else None
    if not isinstance(name, str) or not name.startswith("kaji-nb/"):
        return None
    version = entry.get("version")
    if type(version) is not int or not 0 < version <= VERSIONS.get(name, 0):
        known = f"up to version {VERSIONS[name]}" if name in VERSIONS else "no such format"
        raise KajiError(
            "EVENT_SCHEMA_INCOMPATIBLE",
            f"This is the format {name:.40} version {version!r:.20}, and this release reads {known}",
            hint="Upgrade kaji-nb.",
        )
    return name


@dataclass(frozen=True)
class Key:
    """What a turn must share with a record to match it."""

    session: str
    prompt: str
    attachments: tuple[str, ...] = ()
    type: str = ""
    cell: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompt", self.prompt.replace("\r\n", "\n"))

    @property
    def writes(self) -> bool:
        return models.WRITES_CELLS in self.attachments

    @property
    def notes(self) -> dict[str, Any]:
        """Its part of the prompt's metadata."""
        notes = {"attachments": list(self.attachments), "type": self.type, "cell": self.cell}
        return {name: value for name, value in notes.items() if value}


Place = tuple[str, int]
"""A cell's id, and how often the cell had asked the same before. Without an id, how often the kernel had."""


class Record:
    """A kernel keeps every record, so one is held as JSON text: its objects would take five times as much."""

    def __init__(self, data: dict[str, Any], pictures: dict[str, str]) -> None:
        self.data = data
        self.pictures = pictures
        """By their place in the turn. A notebook has them in the card, or in the outputs that follow it."""
        self.filed_at: Place | None = None
        """Its place on a tape, if that is not where it was asked."""
        self.notebook = ""
        """On a tape: the path, from there, of the notebook that it was recorded in."""

    @classmethod
    def of(cls, turn: Turn, **more: object) -> Self:
        events = [_trimmed(event) for event in _lasting(turn.events)]
        pictures = {}
        for place, bundle in _bundles(events):
            for kind in reversed([kind for kind in PICTURES if kind in bundle]):
                pictures[place], shown = bundle.pop(kind), kind
            if place in pictures:
                bundle[shown] = ""
        head = {"format": TURN, "version": VERSIONS[TURN], "session": turn.session_id, "turn": turn.id}
        return cls({**head, "events": list(map(_packed, events)), **more}, pictures)

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> Self:
        data = dict(entry)
        pictures, notebook, place = data.pop("pictures", {}), data.pop("notebook", ""), data.pop("place", ())
        try:
            record = cls(data, pictures)
            record.notebook, record.filed_at = str(notebook), tuple(place) or None
            hash((record.key, record.place, record.id + "", *record.pictures.values()))
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise _damaged("It has no prompt, session or id") from None
        return record

    @property
    def data(self) -> dict[str, Any]:
        """A new copy each time."""
        return json.loads(self._json)  # type: ignore[no-any-return]

    @data.setter
    def data(self, data: dict[str, Any]) -> None:
        self._json = json.dumps(data, separators=(",", ":"))

    def to_json(self, place: Place | None = None) -> dict[str, Any]:
        """As it stands outside a notebook."""
        beside = {"pictures": self.pictures, "place": place or self.filed_at}
        return self.data | {name: value for name, value in beside.items() if value}

    @cached_property
    def id(self) -> str:
        return self.data["turn"]  # type: ignore[no-any-return]

    @property
    def notes(self) -> models.PromptNotes:
        return models.PromptNotes.read(self._metadata)

    @property
    def _metadata(self) -> dict[str, Any]:
        return self.data["events"][0].get("metadata", {})  # type: ignore[no-any-return]

    @cached_property
    def time(self) -> float:
        moment = self.data["events"][0].get("timestamp")
        return moment if isinstance(moment, int | float) else 0.0

    def observed(self, part: str) -> dict[str, Any]:
        """What the turn rested on, by a variable's name. Records of the first release have none."""
        match self.data.get("observed"):
            case dict(parts) if isinstance(found := parts.get(part), dict):
                return found
        return {}

    @property
    def edits(self) -> list[tuple[float, float]]:
        """When its cell held another prompt."""
        with suppress(LookupError, TypeError, ValueError):
            return [(float(since), float(until)) for since, until in self.data["observed"]["edits"]]
        return []

    @cached_property
    def key(self) -> Key:
        data = self.data
        prompt, notes = data["events"][0]["content"], data["events"][0].get("metadata", {})
        attachments = tuple(notes.get("attachments", ()))
        return Key(data["session"], prompt, attachments, notes.get("type", ""), "cell" in notes)

    @property
    def place(self) -> Place:
        cell_id, count = self.filed_at or self._asked_at
        return cell_id, count

    @cached_property
    def _asked_at(self) -> Place:
        return self._metadata.get("place", ("", 0))  # type: ignore[no-any-return]

    @cached_property
    def file_digests(self) -> tuple[tuple[str, str], ...]:
        """Each file that its calls changed, with the digest that it had afterwards."""
        changes = (event for event in self.data["events"] if event.get("type") == "tool.file.changed")
        return tuple((str(event.get("path")), str(event.get("after"))) for event in changes)

    @cached_property
    def map_entries(self) -> list[dict[str, Any]]:
        """Of the calls of `kaji_nb.map` that its code made."""
        with suppress(KajiError):  # Its replay reports the damage.
            return [e.entry for e in self.turn.events if isinstance(e, ext.MapEnded) and e.entry]
        return []

    @property
    @lru_cache(maxsize=8)  # noqa: B019 - A kernel keeps every record, and the events would double its size.
    def turn(self) -> Turn:
        envelope = {"version": "1.0", "session_id": self.key.session, "turn_id": self.id}
        try:
            events = [
                {**_unpacked(event), **envelope, "id": f"{self.id}-{n}"}
                for n, event in enumerate(self.data["events"])
            ]
            for event in events:
                if event.get("type") == "tool.output.displayed":
                    event["data"] = dict(event["data"])
            for place, bundle in _bundles(events):
                for kind in [kind for kind in PICTURES if kind in bundle]:
                    del bundle[kind]
                    bundle.update({kind: self.pictures[place]} if place in self.pictures else {})
            return Turn(self.id, self.key.session, [parse_event(event) for event in events])
        except KajiError as error:
            raise _damaged(error.message) from None
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            raise _damaged("Its events are not well formed") from None


def origin(turn: Turn) -> str:
    """One id for a turn, its replays and its copies in other sessions."""
    prompt = next((event for event in turn.events if isinstance(event, models.UserMessage)), None)
    return (prompt and prompt.notes.replayed) or turn.id.partition(COPY)[0]


def can_replay(turn: Turn) -> bool:
    return (
        turn.status in ("completed", "exhausted")
        and any(isinstance(event, models.UserMessage) for event in turn.events)
        and not any(getattr(event, "error_code", "") == "APPROVAL_UNAVAILABLE" for event in turn.events)
    )


def digest(context: ext.ContextAttached) -> str:
    content = "".join([context.text, *(image.data for image in context.images)])
    return context.metadata.get("sha256") or hashlib.sha256(content.encode()).hexdigest()


def _shortened_digest(context: ext.ContextAttached) -> str:
    """A whole digest of a short text, such as a PIN, would confirm a guess at it."""
    is_short = context.text and not context.images
    return digest(context)[: 2 + max(len(context.text) - _MARKUP, 0) // 8 if is_short else None]


def _lasting(events: Iterable[models.Event]) -> list[models.Event]:
    """No fragments, nothing that was cleared, and of a display that was updated, only how it ended up."""
    kept: dict[object, models.Event] = {}
    for position, event in enumerate(events):
        if isinstance(event, ext.OutputDisplayed) and event.display_id:
            kept[event.tool_call_id, event.display_id] = event
        elif isinstance(event, ext.OutputCleared):
            shown = [key for key, each in kept.items() if isinstance(each, ext.OutputDisplayed)]
            for key in [key for key in shown if getattr(kept[key], "tool_call_id", "") == event.tool_call_id]:
                del kept[key]
        elif not (event.fragment or isinstance(event, models.SessionCreated | ext.RequestRetrying)):
            kept[position] = event
    return list(kept.values())


def _trimmed(event: models.Event) -> dict[str, Any]:
    if isinstance(event, ext.ContextAttached):
        metadata = {**event.metadata, "sha256": _shortened_digest(event)}
        event = event.model_copy(update={"text": "", "images": (), "metadata": metadata})
    needed = event.model_dump(mode="json", exclude_defaults=True, exclude=_ENVELOPE)
    return {"type": event.type, **needed, "timestamp": round(event.timestamp, 3)}


def _packed(event: dict[str, Any]) -> dict[str, Any]:
    """Jupyter sorts keys and respells numbers as it saves, and a tool must get its arguments as they were."""
    packed = {}
    for name, value in event.items():
        is_free_form = name == "result" or isinstance(value, dict | list)
        if is_free_form and any(map(_is_fragile, value.values() if isinstance(value, dict) else [value])):
            name, value = name + _AS_TEXT, json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        packed[name] = value
    return packed


def _unpacked(event: dict[str, Any]) -> dict[str, Any]:
    return {
        name.removesuffix(_AS_TEXT): json.loads(value) if name.endswith(_AS_TEXT) else value
        for name, value in event.items()
    }


def _is_fragile(value: Any) -> bool:
    if isinstance(value, dict):
        return list(value) != sorted(value) or any(map(_is_fragile, value.values()))
    if isinstance(value, list):
        return any(map(_is_fragile, value))
    if isinstance(value, float):
        return value.is_integer()
    return isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER


def _bundles(events: Sequence[dict[str, Any]]) -> Iterable[tuple[str, dict[str, Any]]]:
    """Each rich output with its place, counted as the card counts it."""
    calls: dict[str, int] = {}
    shown = Counter[int]()
    for event in events:
        if "tool_call_id" in event:
            call = calls.setdefault(event["tool_call_id"], len(calls))
            if event["type"] == "tool.output.displayed":
                yield f"{call}.{shown[call]}", event["data"]
                shown[call] += 1


def _damaged(reason: str) -> KajiError:
    hint = "Ask the model again with --live, or restore the file."
    return KajiError("INVALID_LOG", f"A turn's record is damaged. {reason}", hint=hint)
