"""The records in a notebook file."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.events.models import Event
from kaji_nb.formats import limits
from kaji_nb.formats.records import PICTURE_PLACE, PICTURES, TURN, Record, format_of

_PICTURE = re.compile(r'<img data-place="([\d.]+)" src="data:([\w/+]+);base64,([A-Za-z0-9+/=]*)"')


@dataclass(frozen=True)
class Cell:
    id: str
    kind: str
    source: str
    outputs: list[dict[str, Any]]

    def entries(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each of our entries, with the output that holds it."""
        for output in self.outputs:
            if format_of(entry := output.get("metadata", {}).get("kaji")):
                yield entry, output

    def records(self, warn: Callable[[str], None]) -> Iterator[Record]:
        for entry, output in self.entries():
            if entry["format"] == TURN:
                try:
                    yield Record.read({**entry, "pictures": self._pictures(output)})
                except KajiError as error:
                    warn(f"{error.message}. It is left out.")

    def _pictures(self, card: dict[str, Any]) -> dict[str, str]:
        """Those in the card, and in the outputs between it and the next one."""
        pictures = _inline_pictures(html_of(card))
        after = self.outputs[next(n for n, output in enumerate(self.outputs, 1) if output is card) :]
        for output in takewhile(lambda output: "kaji" not in output["metadata"], after):
            place, data = output["metadata"].get(PICTURE_PLACE), output["data"]
            if isinstance(place, str) and (kind := next((kind for kind in PICTURES if kind in data), None)):
                pictures[place] = _joined(data[kind]).strip()
        return pictures


def parse(text: str) -> dict[str, Any]:
    try:
        notebook: dict[str, Any] = json.loads(text.removeprefix("\ufeff"))
        cells(notebook)
    except json.JSONDecodeError as error:
        raise _unreadable(f"it is not JSON at line {error.lineno}") from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise _unreadable("it has no cells of nbformat 4") from None
    return notebook


def cells(notebook: dict[str, Any]) -> list[Cell]:
    return [
        Cell(
            str(cell.get("id", "")),
            cell["cell_type"],
            _joined(cell.get("source", "")).replace("\r\n", "\n"),
            [
                output
                for output in cell.get("outputs", ())
                if isinstance(output.get("metadata"), dict) and isinstance(output.get("data"), dict)
            ],
        )
        for cell in notebook["cells"]
    ]


def html_of(output: dict[str, Any]) -> str:
    return _joined(output["data"].get("text/html", ""))


def dump(notebook: dict[str, Any]) -> str:
    """As Jupyter writes it, so that a diff shows only what has changed."""
    import nbformat

    return f"{nbformat.v4.writes(nbformat.from_dict(notebook))}\n"  # type: ignore[no-untyped-call]


def looks_like(head: str) -> bool:
    return bool(re.match(r'\s*\{\s*"(cells|nbformat|nbformat_minor|metadata)"\s*:', head)) and bool(
        re.search(r'"(cells|nbformat)"\s*:', head)
    )


def read(lines: Iterable[str], warn: Callable[[str], None]) -> Iterator[Event]:
    limits.check_json(text := limits.joined(lines), bytes_per_character=6)  # Little of it becomes events.
    # A copied cell brings its record along.
    records = {record.id: record for cell in cells(parse(text)) for record in cell.records(warn)}
    if not records:
        hint = "Run a %%kaji cell in it, and save it with its outputs."
        raise KajiError("INVALID_LOG", "The notebook holds no recorded turn", hint=hint)
    for record in records.values():
        yield from record.turn.events


def _inline_pictures(html: str) -> dict[str, str]:
    return {
        place: base64.b64decode(data + "===").decode(errors="replace") if kind == "image/svg+xml" else data
        for place, kind, data in _PICTURE.findall(html)
    }


def _joined(text: Any) -> str:
    return "".join(map(str, text)) if isinstance(text, list) else str(text)


def _unreadable(reason: str) -> KajiError:
    return KajiError(
        "INVALID_LOG", f"The notebook cannot be read: {reason}", hint="Save it again from Jupyter."
    )
