"""A check: the notebook runs from top to bottom in a fresh kernel, and must show what it showed."""

import copy
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kaji_nb.cli.driver import CellFailed, Driver
from kaji_nb.cli.notebooks import Json
from kaji_nb.core.text import as_printed, clip
from kaji_nb.formats.records import PICTURES
from kaji_nb.notebook.document.file import Command
from kaji_nb.notebook.tools.bundles import readable
from kaji_nb.replay.noise import reads_a_clock, same_result, steady
from kaji_nb.replay.pictures import PLAINLY, ink_moved

# A saved text may lack its middle, and its secrets.
_GAP = re.compile(r"\s*\[… [^\]\n]* …\]\s*|\[redacted[^\]\n]*\]")


@dataclass
class Verdict:
    fresh: Json
    """The notebook with the outputs of this run."""
    failure: CellFailed | None = None


def check(notebook: Json, path: Path, compared: Collection[str], records: Path) -> Verdict:
    """It runs in the folder of `path`, and `map` answers from `records`. `compared` has ids of cells."""
    fresh = copy.deepcopy(notebook)
    saved = {cell["id"]: cell["outputs"] for cell in notebook["cells"] if cell["id"] in compared}
    uses_kaji = any("kaji_nb" in cell["source"] for cell in fresh["cells"] if cell["cell_type"] == "code")

    def compare(cell: Json) -> None:
        if cell["id"] in saved and (difference := _difference(saved[cell["id"]], cell)):
            raise CellFailed(f"{driver.where(cell)} differs", cell, "other outputs", difference)

    try:
        with Driver(fresh, path, Command(str(records), "only", False) if uses_kaji else None) as driver:
            driver.run_all(compare)
    except CellFailed as failure:
        return Verdict(fresh, failure)
    return Verdict(fresh)


def _difference(saved: list[Json], cell: Json) -> str:
    fresh, timings = cell["outputs"], reads_a_clock(cell["source"])
    if any(output.get("output_type") == "error" for output in saved):
        return ""
    then, now = _pictures(saved), _pictures(fresh)
    if len(then) != len(now):
        return f"The number of its pictures was {len(then)}, and is now {len(now)}."
    if any(ink_moved(one, other) > PLAINLY for one, other in zip(then, now, strict=True) if one != other):
        return "A picture is plainly another."
    # A turn shows neither what a plot's last call returns, nor which stream a line went to.
    views = [fresh, [output for output in fresh if not now or output["output_type"] != "execute_result"]]
    views += [[output for output in view if output.get("name") != "stderr"] for view in views]
    texts = {_text(saved), _text([output for output in saved if output.get("name") != "stderr"])}
    if any(_is_same(text, _text(view), timings) for text in texts for view in views):
        return ""
    return _first_difference(_text(saved), _text(fresh))


def _is_same(saved: str, fresh: str, timings: bool) -> bool:
    if not _GAP.search(saved):
        return same_result(saved, fresh, timings)
    first, *middle, last = (" ".join(piece.split()) for piece in _GAP.split(steady(saved, timings)))
    text, position = " ".join(steady(fresh, timings).split()), len(first)
    for piece in middle:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.startswith(first) and text[position:].endswith(last)


def _first_difference(saved: str, fresh: str) -> str:
    then, now = ([*filter(str.strip, steady(text, False).split("\n")), ""] for text in (saved, fresh))
    pairs = ((one, other) for one, other in zip(then, now, strict=False) if one != other)
    was, is_now = (repr(clip(line, 200)) if line else "nothing" for line in next(pairs, ("", "")))
    return f"It showed {was}, and now shows {is_now}."


def _text(outputs: list[Json]) -> str:
    shown = (
        output for output in outputs if not _picture(output) and "kaji" not in output.get("metadata", ())
    )
    return "\n".join(as_printed(output.get("text") or readable(output.get("data", {}))) for output in shown)


def _pictures(outputs: list[Json]) -> list[str]:
    """A figure that is also the cell's value is shown twice."""
    return list(dict.fromkeys(filter(None, map(_picture, outputs))))


def _picture(output: Json) -> str:
    data = output.get("data", {})
    return next((str(data[kind]).strip() for kind in PICTURES if kind in data), "")
