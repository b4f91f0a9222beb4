"""The cells that the user ran, kept as short text. This runs around every cell, so it does very little."""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

from kaji_nb.core import keys
from kaji_nb.core.errors import KajiError
from kaji_nb.notebook.config.lines import prompt_cell
from kaji_nb.notebook.context.code import Code, names_file
from kaji_nb.notebook.kernel.pump import cell_request

if TYPE_CHECKING:
    from kaji_nb.core.secrets import Secrets
    from kaji_nb.events.turn import Turn
    from kaji_nb.notebook.context.provenance import Provenance

MAX_CELLS = 100
KEPT = 4_000
"""Characters kept of the start of a cell's output, and as many of its end."""
LEAST_TYPED = 3

_OWN_LINE = re.compile(r"^[ \t]*%(kaji|config +Kaji\b|\w*load_ext +kaji_nb).*\n?", re.MULTILINE)
_SHOWS_A_TURN = re.compile(r"%kaji|\bask\(")
_TYPED_INTO = re.compile(r"""(\w+)(?:["']\])?(?: ?: ?str)? *:?= *[\w.]*getpass\(""")
_watched: WeakSet[Any] = WeakSet()


class Failure(NamedTuple):
    """The last cell of the user's that raised."""

    source: str
    traceback: str


@dataclass(eq=False)
class Cell:
    """One run of a cell, with the start and the end of its output."""

    source: str
    count: int | None = None
    output: str = ""
    missing: int = 0
    """Characters lost from the middle of the output."""
    error: str = ""
    id: str = ""
    number: int = 0
    """Among all that have been kept."""
    is_shared: bool = True
    """It ran under `share="all"`."""

    def write(self, text: str) -> None:
        output = self.output + text
        if len(output) > 3 * KEPT:
            self.missing += len(output) - 2 * KEPT
            output = output[:KEPT] + output[-KEPT:]
        self.output = output


class Activity:
    """Listens to the shell, and keeps the last cells that the user ran."""

    def __init__(self, shell: Any, share: Callable[[], str] = lambda: "all") -> None:
        self.shell = shell
        self._share = share
        self._code: list[Code] = []
        self._running_code = Code("")
        self.total = 0
        """How many cells there have been, with those no longer kept."""
        self._cells: deque[Cell] = deque(maxlen=MAX_CELLS)
        self._running: Cell | None = None
        self._taps: list[tuple[Any, str, object, object]] = []
        self._muted = 0
        self._failure: Failure | None = None
        self._failed: Cell | None = None
        self._private: set[str] = set()

    def install(self) -> None:
        self.shell.events.register("pre_run_cell", self._starting)
        self.shell.events.register("post_run_cell", self._finished)
        keys.searches.append(self._search)
        if ask := getattr(kernel := getattr(self.shell, "kernel", None), "_input_request", None):
            vars(kernel)["_input_request"] = partial(_asked, ask)
        if self.shell not in _watched:
            _watched.add(self.shell)
            self._catch_up()

    def uninstall(self) -> None:
        self.shell.events.unregister("pre_run_cell", self._starting)
        self.shell.events.unregister("post_run_cell", self._finished)
        self._untap()
        keys.searches[:] = [search for search in keys.searches if search != self._search]
        vars(getattr(self.shell, "kernel", self)).pop("_input_request", None)

    @cached_property
    def provenance(self) -> "Provenance":
        from kaji_nb.notebook.context.provenance import Provenance

        return Provenance(self.shell, self._code)

    def turn_ended(self, turn: "Turn") -> None:
        """Its calls may have made names of values."""
        calls = [str(value) for call in turn.tool_calls for value in call.arguments.values()]
        self._code += [Code(code, by_model=True) for code in calls]
        if turn.tool_calls and not self._shares():
            self.provenance.after_turn("\n".join(calls))

    def forget(self, cell_ids: Collection[str]) -> None:
        """The user has deleted these cells."""
        self._cells = deque((cell for cell in self._cells if cell.id not in cell_ids), MAX_CELLS)

    def withheld(self, with_failure: bool = False) -> set[str]:
        """The ids of the cells that last ran under a stricter `share` than the one that now sends unasked."""
        failed = {self._failed.id} if with_failure and self._failed else set()
        return failed | (self._private if self._shares() else set())

    def sources(self, failed_first: bool) -> list[str]:
        """The newest first, with nothing masked."""
        failed = [self._failure.source] if failed_first and self._failure else []
        return [*failed, *(cell.source for cell in reversed(self._cells))] or [""]

    def has_named(self, file: str) -> bool:
        """Whether the user's own code has, in a cell that worked."""
        return any(code.has_succeeded and names_file(code.source, file) for code in self._code)

    def since(self, total: int, without_failure: bool = False) -> list[Cell]:
        """The cells after the first `total` that may be sent. The last failure may be sent apart."""
        cells = [cell for cell in self._cells if cell.number > total and cell.is_shared]
        if without_failure and (failed := self._failed):
            rest = (
                [replace(failed, source="# The cell that failed", error="")] if failed.output.strip() else []
            )
            cells = [
                each
                for cell in cells
                if cell is failed or cell.source != failed.source
                for each in (rest if cell is failed else [cell])
            ]
        return cells

    def lost_since(self, total: int) -> int:
        """How many of the cells after the first `total` are too old to be kept."""
        return max(self._cells[0].number - 1 - total, 0) if len(self._cells) == MAX_CELLS else 0

    def last_failure(self) -> Failure | None:
        """With secrets masked, since it is meant for a model."""
        if self._failure is None:
            return None
        from kaji_nb.notebook.values.namespace import find_secrets

        secrets = find_secrets(self.shell).about(self._failure.source)
        return Failure(secrets.mask(self._failure.source, code=True), secrets.mask(self._failure.traceback))

    def _search(self, secrets: "Secrets") -> None:
        from kaji_nb.notebook.values.namespace import learn_variables

        learn_variables(self.shell, secrets)

    def _shares(self) -> bool:
        try:
            return self._share() == "all"
        except KajiError:  # A mistyped setting.
            return False

    def _catch_up(self) -> None:
        """Take the cells that ran before the extension was loaded from IPython's history."""
        if history := self.shell.history_manager:
            for count, source in list(enumerate(history.input_hist_raw))[1:-1]:
                self._code.append(Code(_users_part(source), has_succeeded=True))
                cell = Cell(source, count)
                cell.write(history.output_hist_reprs.get(count, ""))
                self._keep(cell)
        if (result := self.shell.last_execution_result) and not result.success:
            error = self._error(result)
            if self._cells and self._cells[-1].count == result.execution_count:
                self._cells[-1].error, self._failed = error, self._cells[-1]

    def _starting(self, info: Any) -> None:
        if self._running:  # A cell within a cell, as %%capture runs one.
            return
        cell = self._running = Cell(info.raw_cell, is_shared=self._shares())
        self._running_code = Code(_users_part(cell.source))
        self._code.append(self._running_code)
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
            if not cell:  # The one that loaded the extension.
                self._running_code = Code(_users_part(result.info.raw_cell))
                self._code.append(self._running_code)
            self._running_code.has_succeeded = result.success
            cell = cell or Cell(result.info.raw_cell)
            cell.count = result.execution_count
            cell.id = result.info.cell_id or cell_request(getattr(self.shell, "kernel", None)).cell_id
            failure = self._failure
            cell.error = "" if result.success else self._error(result)
            self._failed = self._failed if self._failure is failure else cell
            self._keep(cell)

    def _keep(self, cell: Cell) -> None:
        cell.source = _users_part(cell.source)
        if "getpass" in cell.source:  # It may have run before the extension was loaded, or in a terminal.
            found = (self.shell.user_ns.get(n, os.environ.get(n)) for n in _TYPED_INTO.findall(cell.source))
            keys.typed.update(text for text in found if type(text) is str and len(text) >= LEAST_TYPED)
        for old in [
            old for old in self._cells if cell.id and old.id == cell.id and old.source != cell.source
        ]:
            self._cells.remove(old)
        if cell.source:
            self.total = cell.number = self.total + 1
            cell.is_shared &= self._shares()
            (self._private.discard if cell.is_shared else self._private.add)(cell.id)
            self._cells.append(cell)

    def _error(self, result: Any) -> str:
        error = result.error_in_exec if result.error_before_exec is None else result.error_before_exec
        if isinstance(error, KajiError) or not _users_part(result.info.raw_cell):
            return ""
        if not isinstance(error, Exception):
            return f"{type(error).__name__}: the cell was stopped."
        from kaji_nb.notebook.kernel.tracebacks import short_traceback
        from kaji_nb.notebook.values.namespace import find_secrets
        from kaji_nb.notebook.values.text import excerpt

        text = excerpt(
            short_traceback(self.shell, error), KEPT, find_secrets(self.shell).about(result.info.raw_cell)
        )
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


def _asked(ask: Callable[..., str], *arguments: Any, **keywords: Any) -> str:
    """What is typed at a hidden prompt is a secret, under any name."""
    answer = ask(*arguments, **keywords)
    if keywords.get("password") and len(answer.strip()) >= LEAST_TYPED:
        keys.typed.add(answer.strip())
    return answer


def _users_part(source: str) -> str:
    if "aji" not in source:
        return source.strip()
    return "" if prompt_cell(source) else _OWN_LINE.sub("", source).strip()
