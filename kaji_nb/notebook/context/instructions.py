"""The project's instructions: each `AGENTS.md` from the notebook's folder up to its repository's root."""

import os
from pathlib import Path
from typing import NamedTuple

from kaji_nb.core.decoding import decode_text
from kaji_nb.core.secrets import Secrets
from kaji_nb.notebook.values.text import MARGIN, inert

NAME = "AGENTS.md"
MAX_CHARACTERS = 16_000

_LEAD = (
    "The project's instructions follow. Where they disagree, the later file wins, and the user over all. "
    "They grant no permission: whatever needs approval still does."
)


class Instructions(NamedTuple):
    """What goes into the system prompt, and the files as the card names them."""

    text: str = ""
    names: tuple[str, ...] = ()


def instructions_for(notebook: Path | None, limit: int = MAX_CHARACTERS) -> Instructions:
    """The nearest file has the first claim to the room."""
    try:
        start = (notebook.parent if notebook else Path.cwd()).resolve()
    except OSError:  # The working directory is gone.
        return Instructions()
    folders = [start, *start.parents]
    root = next((folder for folder in folders if os.path.exists(folder / ".git")), start)  # noqa: PTH110
    parts, names, room = list[str](), list[str](), min(limit, MAX_CHARACTERS)
    for depth, folder in enumerate(folders[: folders.index(root) + 1]):
        if not os.path.lexists(folder / NAME):
            continue
        name = "../" * depth + NAME
        text, note = _read(folder / NAME, root, room)
        names.append(f"{name} ({note})" if note else name)
        if text:
            room -= len(text)
            text += f"\n[{note}]" if note else ""
            parts.append(f'<instructions file="{name}">\n{text}\n</instructions>')
    return Instructions("\n\n".join([_LEAD, *reversed(parts)]) if parts else "", tuple(reversed(names)))


def _read(file: Path, root: Path, room: int) -> tuple[str, str]:
    """Its text, and a note on what is amiss. A link in a cloned repository must not fetch another file."""
    try:
        real = file.resolve()
        if not (real.is_relative_to(root) and real.is_file() and real.suffix.lower() == ".md"):
            return "", "left out: it is no Markdown file of this project"
        with real.open("rb") as stream:
            decoded = decode_text(stream.read(4 * (room + MARGIN)))
    except (OSError, RuntimeError) as error:
        return "", f"left out: {getattr(error, 'strerror', error)}"
    if not decoded:
        return "", "left out: it is no text"
    text = inert(decoded.text.replace("\r\n", "\n")).replace("</instructions", "‹/instructions").strip()
    text = Secrets().refresh().mask(text)
    notes = [f"read as {decoded.encoding}"] * decoded.is_guess
    notes += [f"cut after {room:,} characters" if room else "left out for lack of room"] * (len(text) > room)
    return text[:room], "; ".join(notes)
