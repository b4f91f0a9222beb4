"""The Markdown cells above the running one, from the notebook's file."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from kaji_nb.core.errors import KajiError
from kaji_nb.core.files import read_text
from kaji_nb.formats import ipynb
from kaji_nb.notebook.document.path import notebook_path


def saved_markdown(shell: Any, cell_id: str, prompt: str) -> list[str]:
    """A cell that is not saved yet is taken to be the last."""
    above: list[str] = []
    with suppress(OSError, KajiError):
        path = notebook_path(shell)
        for id, kind, source in _sources(path, path.stat().st_mtime_ns) if path else ():
            if id == cell_id if cell_id else kind == "code" and prompt in source:
                break
            if kind == "markdown":
                above.append(source)
    return above


@lru_cache(maxsize=1)
def _sources(path: Path, written: int) -> list[tuple[str, str, str]]:
    return [(cell.id, cell.kind, cell.source) for cell in ipynb.cells(ipynb.parse(read_text(path)))]
