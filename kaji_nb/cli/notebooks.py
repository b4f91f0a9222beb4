"""A notebook that a command holds, and the file that its result goes to."""

import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import nbformat

from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.files import check_writable, data_folder, read_text, save, write_whole
from kaji_nb.core.text import plain
from kaji_nb.formats import ipynb

Json = dict[str, Any]
FIRST_WITH_IDS = 5
"""The minor version of nbformat 4."""


def read_notebook(path: Path) -> Json:
    """With each text as one string, and an id of its own for each cell."""
    stored: Json = {"metadata": {}, "nbformat": 4, "nbformat_minor": 0, **ipynb.parse(read_text(path))}
    try:
        stored["cells"] = [{"metadata": {}, "source": ""} | cell for cell in stored["cells"]]
        notebook: Json = nbformat.v4.to_notebook(stored)  # type: ignore[no-untyped-call]
        taken = set()
        for number, cell in enumerate(notebook["cells"], 1):
            if not isinstance(cell.get("id"), str) or cell["id"] in taken:
                cell["id"] = f"c{number:05}"
            taken.add(cell["id"])
            cell["source"] = cell["source"].replace("\r\n", "\n")
            if cell["cell_type"] == "code":
                cell.update({"outputs": [], "execution_count": None} | cell)
        dump(notebook)  # What cannot be written again must be refused before anything is paid for.
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        message = f"{path.name} cannot be read: it is not of nbformat 4"
        raise KajiError("INVALID_LOG", message, hint="Save it again from Jupyter.") from None
    return notebook


def dump(notebook: Json) -> str:
    cells = notebook["cells"]
    if notebook["nbformat_minor"] < FIRST_WITH_IDS:
        cells = [{name: value for name, value in cell.items() if name != "id"} for cell in cells]
    return ipynb.dump({**notebook, "cells": cells})


def warn(text: str) -> None:
    print(f"kaji-nb: warning: {plain(text)}", file=sys.stderr)


class KeptAside(KajiError):
    """The result could not go where it should, and the hint says where it is."""


@contextmanager
def keeping_work(save_so_far: Callable[[], str], where: Callable[[], str] = str) -> Iterator[None]:
    """However the work ends early, it is saved. `save_so_far` gives a sentence on that."""
    try:
        yield
    except KeptAside:
        raise
    except KajiError as error:
        error.hint = f"{error.hint} {save_so_far()}".strip()
        raise
    except BaseException:
        outcome, cell = save_so_far(), where()
        place = cell and f" in {cell[0].lower()}{cell[1:]}"
        print(f"kaji-nb: Stopped{place}. {outcome}".strip(), file=sys.stderr)
        raise


class Destination:
    """Checked before any work is done. Whatever happens then, the work is kept, and no edit is overwritten.

    Make it before `source` is read.
    """

    def __init__(self, source: Path, path: Path | None) -> None:
        if path:
            check_writable(path)
        self.path, self._source = path, source
        self._before = _digest(path) if path else None

    @property
    def is_source(self) -> bool:
        with suppress(OSError):
            return bool(self.path and self.path.samefile(self._source))
        return False

    def save(self, notebook: Json) -> None:
        """If it cannot go where it should, the error says where it is."""
        assert self.path
        try:
            if _digest(self.path) != self._before:
                raise usage(f"{self.path} has changed meanwhile, and is left as it is", "")
            save(self.path, dump(notebook))
        except KajiError as error:
            hint = f"The result is in {self.save_aside(notebook, 'new')}."
            raise KeptAside(error.code, error.message, hint=hint) from None
        self._before = _digest(self.path)

    def save_unfinished(self, notebook: Json, may_replace: bool) -> str:
        """Gives a sentence on where it is."""
        try:
            if self.path and not self.is_source and (may_replace or self._before is None):
                self.save(notebook)
                return f"The run so far is in {self.path}."
            return f"The run so far is in {self.save_aside(notebook, 'failed')}."
        except KajiError as error:
            return str(error)

    def save_aside(self, notebook: Json, label: str) -> Path:
        """Under a name that is free, and no more readable than the files that the user named."""
        named = [path for path in (self.path, self._source) if path and path.is_file()]
        like, mode, text = (*named, self._source)[0], 0o666, dump(notebook)
        for path in named:
            mode &= path.stat().st_mode
        shared = dict.fromkeys([like.parent, self._source.parent], mode | 0o600)
        private = dict.fromkeys([data_folder() / "unsaved", Path(tempfile.gettempdir())], 0o600)
        for folder, allowed in (*shared.items(), *private.items()):
            with suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                names = (f"{like.stem}.{label}{f'-{n}' * (n > 1)}.ipynb" for n in count(1))
                free = next(p for name in names if not ((p := folder / name).exists() or p.is_symlink()))
                write_whole(free, text, allowed)
                return free
        hint = "Make room on a disk, and run this again."
        raise usage(f"The result is lost: neither {like.parent} nor the data folder can be written", hint)

    def report(self, text: str, end: str = "\n") -> None:
        """A notebook on the standard output must stay JSON."""
        is_piped = self.path and self.path.exists() and not self.path.is_file()
        with suppress(OSError):
            is_piped = is_piped or (self.path and self.path.samefile("/dev/stdout"))
        with suppress(OSError, UnicodeError):  # As with `| head`, which must not cost the work.
            print(plain(text), end=end, file=sys.stderr if is_piped else sys.stdout, flush=True)


def _digest(path: Path) -> str | None:
    """None for a pipe or a device too: they have nothing to lose."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
