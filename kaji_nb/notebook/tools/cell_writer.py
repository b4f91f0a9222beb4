"""The tools of a `--write` turn. A code cell that one of them writes is run, unless Run All will run it."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, Literal

from kaji_nb.core.text import cut_middle
from kaji_nb.notebook.config.prompts import SMALL, Profile
from kaji_nb.notebook.document.base import Cell, Document, Json, new_cell, typed_since
from kaji_nb.notebook.tools.capture import replaced
from kaji_nb.notebook.tools.cell_runner import CellRunner
from kaji_nb.notebook.tools.cells import HOLDS_A_TURN, told_to_model
from kaji_nb.notebook.tools.diff import unified_diff
from kaji_nb.notebook.tools.hints import hint_for, with_values
from kaji_nb.notebook.tools.python import Code
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.undo.cells import CellChange
from kaji_nb.notebook.undo.effects import quoted
from kaji_nb.notebook.undo.mentions import named_in_code
from kaji_nb.notebook.undo.watch import TurnChanges
from kaji_nb.notebook.values.snapshot import next_moment
from kaji_nb.runtime.guidance import guided
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Preview, Tool, ToolContext, ToolError, ToolTraits, tool
from kaji_nb.transcript.outputs import DIFF

MAX_DIFF = 200_000
_DRAFTED = "It has not run. When you are done, the user gets all of your cells as one, below the prompt."


class CellWriter:
    """One turn's writing. `failed` is the cell that the turn is to mend."""

    def __init__(self, toolbox: Toolbox, document: Document, profile: Profile, failed: Cell | None) -> None:
        self._toolbox, self.document, self._profile = toolbox, document, profile
        self.failed, self._changes = failed, TurnChanges()
        self.runner = CellRunner(toolbox, document, profile.result_characters, self._change)
        self.scratch: Callable[[], AbstractContextManager[None]] = self.runner.scratch
        self.seen: dict[str, str] = {}
        """The source that the model's next change of each cell is made for."""
        self.seen_in_part: set[str] = set()
        self._previewed: dict[str, str] = {}
        self._last_run: tuple[str, BaseException | None] = "", None
        self._written: dict[str, CellChange] = {}

    def tools(self) -> dict[str, Tool]:
        if self._profile is SMALL:  # It has learnt one tool from its examples, and would not learn another.
            return {"run_python": self._tool(self.run_python, self._show_code, self._profile.run_python)}
        return {
            "insert_cell": self._tool(self.insert_cell, self._show_insert),
            "edit_cell": self._tool(self.edit_cell, self._show_edit),
            "delete_cell": self._tool(self.delete_cell, self._show_delete),
            "run_cell": self._tool(self.run_cell, self._show_run),
        }

    @contextmanager
    def writing(self, changes: TurnChanges, warn: Callable[[str], None]) -> Iterator[None]:
        """Around the turn. Its cells join `changes`."""
        cells = self.document.refresh() if self.document.is_live else self.document.cells
        self.seen, self._changes = {cell.id: cell.source for cell in cells}, changes
        try:
            with replaced(self._toolbox, "writer", self):
                yield
        finally:
            if not self.document.is_live and (draft := self._draft()):
                self._toolbox.shell.set_next_input(draft)
            for line in self.runner.finish():
                warn(line)

    def insert_cell(
        self,
        context: ToolContext,
        source: str,
        kind: Literal["code", "markdown"] = "code",
        after: str | None = None,
    ) -> Verbatim:
        """Add a cell to the notebook. A code cell is run, and you get its id and its outputs.

        Args:
            after: The id of the cell above it. By default, your last new cell, or else the prompt.
        """
        context.display({DIFF: self._show_insert(source, kind, after)})
        ids = [cell.id for cell in self.document.cells]
        new = [id for id, change in self._written.items() if change.created and id in ids]
        anchor = self.document.find(after).id if after else (new or [self.document.running or "end"])[-1]
        whole = new_cell(kind, source)
        self._note(CellChange(_label(source), self._toolbox.shell, whole["id"], None, source))
        self.document.insert(anchor, [whole])
        self.seen[whole["id"]] = source
        return self._run(context, whole["id"], [f"Inserted cell {whole['id']}."])

    def edit_cell(self, context: ToolContext, cell: str, source: str) -> Verbatim:
        """Replace the whole source of a cell. A code cell is run, after your last run of it is taken back."""
        found, whole = self._unchanged(cell)
        context.display({DIFF: self._show_edit(cell, source)})
        change = self._change(found.id)
        self.document.update(found.id, whole["source"], source=source)
        change.after = self.seen[found.id] = source
        self._previewed.pop(found.id, None)
        notes = [f"Edited cell {found.id[:8]}.", *self.runner.take_back(found)]
        return self._run(context, found.id, notes + self._users_of(found, whole["source"], source))

    def delete_cell(self, context: ToolContext, cell: str) -> Verbatim:
        """Remove a cell from the notebook. If you ran it, that run is taken back."""
        found, whole = self._unchanged(cell)
        context.display({DIFF: self._show_delete(cell)})
        change, users = self._change(found.id), self._users_of(found, whole["source"])
        self.document.replace(found.id, whole["source"], [])
        change.above = [each.id for each in self.document.cells[: self.document.cells.index(found)]][::-1]
        change.after, change.moment = None, next_moment()
        return Verbatim(" ".join([f"Deleted cell {found.id[:8]}.", *self.runner.take_back(found), *users]))

    def run_cell(self, context: ToolContext, cell: str) -> Verbatim:
        """Run a code cell as it is, after your last run of it is taken back."""
        found, _ = self._unchanged(cell)
        self._show_run(cell)
        return self._run(context, found.id, [f"Cell {found.id[:8]}.", *self.runner.take_back(found)])

    def run_python(self, context: ToolContext, code: Code) -> Verbatim:
        shell = self._toolbox.shell
        self.edit_cell(context, self.failed.id, code) if self.failed else self.insert_cell(context, code)
        text, error = self._last_run
        if error is None:
            return Verbatim(with_values(shell, code, text) or "(no output)")
        result = Verbatim(guided(text, "", hint_for(shell, code, error)), is_error=True)
        if not self.failed:
            self.delete_cell(context, next(reversed(self._written)))
        return result

    def _tool(
        self, function: Callable[..., Verbatim], show: Callable[..., str], description: str | None = None
    ) -> Tool:
        def preview(arguments: dict[str, Any]) -> Preview:
            self.document.refresh()
            diff = show(**arguments)
            if "cell" in arguments or self.failed:
                cell = self.document.find(arguments.get("cell") or (self.failed.id if self.failed else ""))
                self._previewed[cell.id] = self.document.get(cell.id)["source"]
            named = named_in_code(self._toolbox.shell, arguments.get("source", arguments.get("code", "")))
            return Preview(diff, len(diff) < MAX_DIFF // 2, self._toolbox.undo_history.warning(named))

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Verbatim:
            with told_to_model():
                self.document.refresh()
                return function(*arguments, **keywords)

        # An interrupt stops only the cell's code, so that none comes between a write and its record.
        return ToolTraits("main", preview).declare(tool(risk="write", description=description)(call))

    def _show_insert(self, source: str, kind: str = "code", after: str | None = None) -> str:
        _check_source(source, kind)
        place = f" after {self._place(self.document.find(after))}" if after else ""
        return _diff(f"new {kind} cell{place}", None, source)

    def _show_edit(self, cell: str, source: str) -> str:
        found, whole = self._open(cell, "editable")
        old = whole["source"]
        _check_source(source, found.cell_type)
        if found.id in self.seen_in_part:
            raise ToolError(
                "You read this cell with a part left out, which an edit would destroy. Read it alone."
            )
        return _diff(self._place(found), old, source) if old != source else self._show_run(cell)

    def _show_delete(self, cell: str) -> str:
        found, whole = self._open(cell, "deletable", "editable")
        if not self.document.is_live and found.id not in self._written:
            raise ToolError("This front end lets nobody but the user delete a cell. Tell them to.")
        return _diff(f"{self._place(found)}, deleted", whole["source"], "")

    def _show_run(self, cell: str) -> str:
        found, whole = self._open(cell)
        if found.cell_type != "code":
            raise ToolError(f"Cell {found.id[:8]} is not code, and nothing in it would change.")
        if not self.document.is_live:
            raise ToolError("This front end lets nobody but the user run a cell. Try code with run_python.")
        lines = "".join(f" {line}\n" for line in whole["source"].split("\n"))
        return cut_middle(f"@@ {self._place(found)}, run as it is @@\n{lines}", MAX_DIFF)

    def _show_code(self, code: str) -> str:
        return self._show_edit(self.failed.id, code) if self.failed else self._show_insert(code)

    def _place(self, cell: Cell) -> str:
        """A user sees no ids."""
        return f"cell {self.document.cells.index(cell) + 1} of {len(self.document.cells)}"

    def _open(self, name: str, *permissions: str) -> tuple[Cell, Json]:
        whole = self.document.get((cell := self.document.find(name)).id)
        if cell.id == self.document.running or (
            cell.cell_type == "code" and HOLDS_A_TURN.search(cell.source)
        ):
            raise ToolError(f"Cell {cell.id[:8]} is a prompt or a command of kaji. It is the user's alone.")
        if any(whole.get("metadata", {}).get(permission) is False for permission in permissions):
            raise ToolError(f"Cell {cell.id[:8]} is locked by its metadata.")
        return cell, whole

    def _unchanged(self, name: str) -> tuple[Cell, Json]:
        """The cell, if it is still what the model read and the user approved."""
        cell, whole = self._open(name)
        expected = {self.seen.get(cell.id), self._previewed.pop(cell.id, whole["source"])}
        if expected != {whole["source"]}:
            raise typed_since(cell.id)
        return cell, whole

    def _change(self, id: str) -> CellChange:
        """Call it before the cell is first touched."""
        if id not in self._written:
            before = self.document.get(id)
            self._note(
                CellChange(_label(before["source"]), self._toolbox.shell, id, before, before["source"])
            )
        return self._written[id]

    def _note(self, change: CellChange) -> None:
        self._written[change.id] = change
        if self.document.is_live:
            self._changes.changes["cell", change.id] = change

    def _run(self, context: ToolContext, id: str, notes: list[str]) -> Verbatim:
        self.document.refresh()
        cell = self.document.find(id)
        if not self.document.is_live:
            return Verbatim(f"{notes[0]} {_DRAFTED}")
        if cell.cell_type != "code":
            return Verbatim(" ".join(notes))
        self._last_run = text, error = self.runner.run(context, cell._replace(source=self.seen[id]))
        return Verbatim(f"{' '.join(notes)}\n{text or '(no output)'}", is_error=error is not None)

    def _users_of(self, cell: Cell, *sources: str) -> list[str]:
        """Which later cells name what this one defines."""
        shell, cells = self._toolbox.shell, self.document.cells
        names = set().union(*(named_in_code(shell, source).bound for source in sources))
        later = cells[[each.id for each in cells].index(cell.id) + 1 :] if cell.cell_type == "code" else []
        code = (each for each in later if each.cell_type == "code" and not HOLDS_A_TURN.search(each.source))
        found = ((each, names.intersection(re.findall(r"(?<![.\w])\w+", each.source))) for each in code)
        users = [f"{each.id[:8]} ({', '.join(sorted(used)[:5])})" for each, used in found if used]
        return (
            [f"Later cells use its names, and have not run again: {', '.join(users[:20])}."] if users else []
        )

    def _draft(self) -> str:
        parts = []
        for cell in self.document.refresh() if self._written else ():
            if change := self._written.get(cell.id):
                text = cell.source if cell.cell_type == "code" else re.sub("(?m)^", "# ", cell.source)
                first = change.before and change.before["source"].strip().partition("\n")[0][:60]
                parts.append(f"# In place of the cell that begins: {first}\n{text}" if first else text)
        return "\n\n".join(parts)


def _label(source: str) -> str:
    return f"the cell {quoted(source[:200])}"


def _check_source(source: str, kind: str) -> None:
    if not source.strip():
        raise ToolError("The source is empty. To remove a cell, use delete_cell.")
    if kind == "code" and HOLDS_A_TURN.search(source):
        raise ToolError("A cell that you write cannot ask kaji or give it commands. Write plain code.")


def _diff(name: str, old: str | None, new: str) -> str:
    """A cell has no path, and no last line break to speak of."""
    hunks = unified_diff("", old and f"{old}\n", new and f"{new}\n").split("\n", 3)[3:]
    return cut_middle(f"@@ {name} @@\n{''.join(hunks)}", MAX_DIFF)
