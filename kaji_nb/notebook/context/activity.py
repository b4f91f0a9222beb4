"""The cells that the user ran, kept as short text. This runs around every cell, so it does very little."""

import re
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakSet

from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.config.lines import prompt_cell

MAX_CELLS = 100
KEPT = 4_000
"""Characters kept of the start of a cell's output, and as many of its end."""

_OWN_LINE = re.compile(r"^[ \t]*%(kaji|config +Kaji\b|\w*load_ext +kaji_nb).*\n?", re.MULTILINE)
_SHOWS_A_TURN = re.compile(r"%kaji|\bask\(")
_watched: WeakSet[Any] = WeakSet()


class Failure(NamedTuple):
    """The last cell of the user's that raised."""

    source: str
    traceback: str


@dataclass
class Cell:
    """One run of a cell, with the start and the end of its output."""

    source: str
    count: int | None = None
    output: str = ""
    missing: int = 0
    """Characters lost from the middle of the output."""
    error: str = ""

    def write(self, text: str) -> None:
        output = self.output + text
        if len(output) > 3 * KEPT:
            self.missing += len(output) - 2 * KEPT
            output = output[:KEPT] + output[-KEPT:]
        self.output = output


class Activity:
    """Listens to the shell, and keeps the last cells that the user ran."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.total = 0
        """How many cells there have been, with those no longer kept."""
        self._cells: deque[Cell] = deque(maxlen=MAX_CELLS)
        self._running: Cell | None = None
        self._taps: list[tuple[Any, str, object, object]] = []
        self._muted = 0
        self._failure: Failure | None = None

    def install(self) -> None:
        self.shell.events.register("pre_run_cell", self._starting)
        self.shell.events.register("post_run_cell", self._finished)
        if self.shell not in _watched:
            _watched.add(self.shell)
            self._catch_up()

    def uninstall(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._starting)
        self.shell.events.unregister("post_run_cell", self._finished)
        self._untap()

    def since(self, total: int) -> list[Cell]:
        """The cells after the first `total`, as far as they are kept."""
        return list(self._cells)[total - self.total :] if total < self.total else []

    def last_failure(self) -> Failure | None:
        """With secrets masked, since it is meant for a model."""
        if self._failure is None:
            return None
        from kaji_nb.notebook.values.namespace import find_secrets

        secrets = find_secrets(self.shell)
        return Failure(secrets.mask(self._failure.source, code=True), secrets.mask(self._failure.traceback))

    def _catch_up(self) -> None:
        """Take the cells that ran before the extension was loaded from IPython's history."""
        if history := self.shell.history_manager:
            for count, source in list(enumerate(history.input_hist_raw))[1:-1][-MAX_CELLS:]:
                cell = Cell(source, count)
                cell.write(history.output_hist_reprs.get(count, ""))
                self._keep(cell)
        if (result := self.shell.last_execution_result) and not result.success:
            error = self._error(result)
            if self._cells and self._cells[-1].count == result.execution_count:
                self._cells[-1].error = error

    def _starting(self, info: Any) -> None:
        if self._running:  # A cell within a cell, as %%capture runs one.
            return
        cell = self._running = Cell(info.raw_cell)
        if "kaji" in cell.source and _SHOWS_A_TURN.search(cell.source):
            return  # A card may show what the model must not see.

        def shown(data: Any = None, *_: Any, update: bool = False, **__: Any) -> None:
            if not update and isinstance(data, dict) and isinstance(text := data.get("text/plain"), str):
                cell.write(text + "\n")

        def written(text: Any) -> None:
            if self._running is cell and not self._muted and isinstance(text, str):
                cell.write(text)

        self._tap(sys.stdout, "write", written, mutes=False)
        self._tap(sys.stderr, "write", written, mutes=False)
        self._tap(self.shell.display_pub, "publish", shown)
        self._tap(self.shell.displayhook, "write_format_data", shown)
        self._tap(self.shell.displayhook, "write_output_prompt")
        self._tap(self.shell, "_showtraceback")

    def _finished(self, result: Any) -> None:
        cell = self._running
        if cell and result and result.info.raw_cell != cell.source:
            return
        self._untap()
        if result:
            cell = cell or Cell(result.info.raw_cell)
            cell.count = result.execution_count
            cell.error = "" if result.success else self._error(result)
            self._keep(cell)

    def _keep(self, cell: Cell) -> None:
        cell.source = _users_part(cell.source)
        if cell.source:
            self._cells.append(cell)
            self.total += 1

    def _error(self, result: Any) -> str:
        error = result.error_in_exec if result.error_before_exec is None else result.error_before_exec
        if isinstance(error, KajiError) or not _users_part(result.info.raw_cell):
            return ""
        if not isinstance(error, Exception):
            return f"{type(error).__name__}: the cell was stopped."
        from kaji_nb.notebook.kernel.tracebacks import short_traceback
        from kaji_nb.notebook.values.namespace import find_secrets
        from kaji_nb.notebook.values.text import excerpt

        text = excerpt(short_traceback(self.shell, error), KEPT, find_secrets(self.shell))
        self._failure = Failure(result.info.raw_cell, text)
        return text

    def _tap(
        self, owner: Any, name: str, note: Callable[..., None] | None = None, mutes: bool = True
    ) -> None:
        """A terminal prints what is displayed, so a display `mutes` the streams, lest it count twice."""
        original: Any = getattr(owner, name, None)

        def tap(*args: Any, **kwargs: Any) -> Any:
            if note:
                note(*args, **kwargs)
            self._muted += mutes
            try:
                return original(*args, **kwargs)
            finally:
                self._muted -= mutes

        with suppress(TypeError):  # A stream without attributes of its own cannot be tapped.
            self._taps.append((owner, name, tap, vars(owner).get(name)))
            vars(owner)[name] = tap

    def _untap(self) -> None:
        self._running = None
        while self._taps:
            owner, name, tap, previous = self._taps.pop()
            if vars(owner).get(name) is not tap:
                continue  # The cell put its own in place, and that stays.
            if previous is None:
                del vars(owner)[name]
            else:
                vars(owner)[name] = previous


def _users_part(source: str) -> str:
    if "aji" not in source:
        return source.strip()
    return "" if prompt_cell(source) else _OWN_LINE.sub("", source).strip()
