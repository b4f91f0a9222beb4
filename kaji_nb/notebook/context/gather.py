"""What is new in the notebook since a session's last turn, as one block of bounded length."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.text import clip, counted
from kaji_nb.events.extensions import ContextAttached
from kaji_nb.notebook.context import cells, conversation, variables
from kaji_nb.notebook.context.activity import Activity, Cell
from kaji_nb.notebook.context.brief import table_in_brief
from kaji_nb.notebook.context.outline import Outline
from kaji_nb.notebook.values.kinds import attempt, kind_of
from kaji_nb.notebook.values.namespace import find_secrets, is_secret, user_variables
from kaji_nb.notebook.values.summaries import in_a_line, in_full
from kaji_nb.notebook.values.text import MARGIN, fitting, inert, listed
from kaji_nb.runtime.provider import Message

if TYPE_CHECKING:
    from kaji_nb.notebook.context.provenance import Provenance

MAX_NAMED = 8
MAX_DETAIL = 4_000
MAX_LINE = 1_500
RECENT_CELLS = 5

_SECTIONS = ("setting", "outline", "markdown", "cells", "imports", "list", "rest", "gone", "named")
_BLOCK = "<notebook>\n{}\n</notebook>"
_DATA_FILE = re.compile(r"(?i)(?<![\w.-])[\w.-]+\.(?:csv|tsv|xlsx?|parquet|json)\b")
_NAME = re.compile(r"[^\W\d]\w*")
_BACKTICKED = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


@dataclass(frozen=True)
class Told:
    """What a model knows of the kernel, so that the next turn need only tell what is new."""

    cells: int = 0
    markdown: frozenset[int] = frozenset()
    marks: dict[str, variables.Mark] = field(default_factory=dict)
    left_out: frozenset[str] = frozenset()
    values: bool = True
    outline: dict[str, int] = field(default_factory=dict)
    setting: str = ""


def gather(
    shell: Any,
    activity: Activity,
    told: Told,
    prompt: str,
    *,
    share: Literal["all", "schema"],
    limit: int,
    markdown: Sequence[str] = (),
    outline: Outline | None = None,
    brief: bool = False,
    messages: Sequence[Message] = (),
    without_failure: bool = False,
) -> tuple[ContextAttached | None, Told]:
    """The news since `told`, and what the model knows once it has read them."""
    if provenance := None if share == "all" else activity.provenance:
        provenance.review(conversation.said(messages))
    report = _Report(shell, prompt, limit, values=share == "all", provenance=provenance)
    if brief:
        report.list_briefly([file for file in _DATA_FILE.findall(prompt) if not activity.has_named(file)])
        told = replace(told, marks={})
    else:
        # With no marks, the earlier turns were loaded or undone, and only their text says what they knew.
        report.tell_gone(told.marks or (conversation.variables_in(messages) if messages else ()))
        new_cells = activity.since(told.cells, without_failure) if report.values else []
        told = report.tell_news(told, new_cells, activity.lost_since(told.cells), markdown, outline)
    return report.event(), replace(told, cells=activity.total)


class _Report:
    """Each section takes at most a share of the room that is left, and the variables take the rest."""

    def __init__(
        self, shell: Any, prompt: str, limit: int, *, values: bool, provenance: "Provenance | None"
    ) -> None:
        self.namespace = shell.user_ns
        self.prompt = prompt
        self.room = limit - len(_BLOCK)
        self.values = values
        self.provenance = provenance
        self.secrets = find_secrets(shell)
        everything = {n: v for n, v in user_variables(shell).items() if self._may_name(n)}
        self.variables = {n: v for n, v in everything.items() if not is_secret(n, v, self.secrets)}
        self.wanted = set(_NAME.findall(prompt))
        self.sections = dict.fromkeys(_SECTIONS, "")
        self.counts: list[str] = []
        self.gone = ""
        self.names: list[str] = []
        self.tables = 0
        """How many are to be described in brief."""

    def list_briefly(self, unread: Sequence[str]) -> None:
        """A small model needs all variables beside each prompt, and nothing else."""
        data = {n: v for n, v in self.variables.items() if kind_of(v) not in ("module", "function", "class")}
        self.tables = sum(kind_of(value) == "table" for value in data.values())
        if rest := self._list("Variables:", variables.ranked(data, self.wanted), reserve=40):
            self._add("rest", f"({len(rest):,} older variables left out)")
        if unread and self.tables:  # It would take any table for the file that is asked about.
            self._add(
                "gone", f"Not loaded yet: {clip(', '.join(unread), 200)}. Read a file before you use it."
            )

    def tell_gone(self, known: Iterable[str]) -> None:
        if gone := [name for name in known if name not in self.namespace and self._may_name(name)]:
            self._add("gone", "Deleted: " + listed(gone, len(gone), min(self.room // 8, 500)))
            self.gone = f"{len(gone):,} deleted"

    def tell_news(
        self, told: Told, new_cells: list[Cell], lost: int, markdown: Sequence[str], outline: Outline | None
    ) -> Told:
        for cell in new_cells:  # A password that one spelled out may be printed after its variable is gone.
            self.secrets.mask(cell.source[:MARGIN], code=True)
        if (setting := self._setting()) != told.setting:
            self._add("setting", setting)
        named = self._named()
        if outline and self.values:
            self._add("outline", outline.news(told.outline, self.room // 3, self.secrets))
            self.counts += ["the outline"] * bool(self.sections["outline"])
            told = replace(told, outline=outline.marks() if told.outline or self.sections["outline"] else {})
        sent = self._cells(new_cells, len(new_cells) + lost, markdown, told) if self.values else []

        marks = variables.marks(self.variables)
        before = told.marks if told.values == self.values else {}
        asked = told.left_out & self.wanted
        news = {
            name: value
            for name, value in self.variables.items()
            if name not in named
            and (name not in before or name in asked or variables.differs(marks[name], before[name]))
        }
        if imported := {name: value for name, value in news.items() if variables.is_import(value)}:
            self._add("imports", variables.imports(imported, min(self.room // 6, 600)))
        used = set(_NAME.findall(" ".join(cell.source[:MAX_DETAIL] for cell in new_cells[-RECENT_CELLS:])))
        names = [name for name in variables.ranked(news, self.wanted, used) if name not in imported]
        title = "Variables that are new or have changed:" if before else "Variables:"
        if rest := self._list(title, names, reserve=min(self.room // 5, 800)):
            start = f"{counted(len(rest), 'variable')} left out: "
            self._add("rest", start + listed(rest, len(rest), self.room - 1 - len(start)))
        self.names = self.names or list(imported)
        left_out = (told.left_out - news.keys()).union(rest).intersection(marks)
        return Told(
            0, told.markdown.union(map(hash, sent)), marks, left_out, self.values, told.outline, setting
        )

    def event(self) -> ContextAttached | None:
        body = "\n".join(filter(None, self.sections.values()))
        if not body:
            return None
        names = [clip(name, 30) for name in self.names[:3]]
        more = f" and {len(self.names) - 3:,} more" if len(self.names) > 3 else ""
        counts = ", ".join(filter(None, [*self.counts, self.gone]))
        summary = "; ".join(filter(None, (counts, ", ".join(names) + more)))
        summary = summary or ("the date and the folder" if self.values else "the date")
        return ContextAttached(text=_BLOCK.format(inert(body)), summary=inert(summary))

    def _may_name(self, name: str) -> bool:
        return self.provenance is None or self.provenance.may_name(name)

    def _describe(self, name: str, room: int, fully: bool = False) -> str:
        if self.provenance:
            return self.provenance.describe(
                name, self.namespace[name], room, self.secrets, fully=fully, prompt=self.prompt
            )
        describe = in_full if fully else in_a_line
        return describe(
            name, self.namespace[name], room, self.secrets, values=self.values, prompt=self.prompt
        )

    def _add(self, section: str, text: str) -> None:
        if text and len(text) < self.room:
            self.sections[section] = text
            self.room -= len(text) + 1

    def _setting(self) -> str:
        """It is news like any other. In the system prompt, each change would empty the prompt cache."""
        folder = attempt(os.getcwd, default="") if self.values else ""
        where = f" The working folder is {self.secrets.mask_known(clip(folder, 300))}" * bool(folder)
        return f"Today is {date.today():%Y-%m-%d}.{where}"

    def _named(self) -> list[str]:
        """A fuller summary of each variable in backticks, such as `df` or `df["price"]`."""
        found = (_NAME.match(code.strip()) for code in _BACKTICKED.findall(self.prompt))
        names = [name for name in dict.fromkeys(m[0] for m in found if m) if name in self.namespace]
        names, texts, room = names[:MAX_NAMED], [], self.room // 2
        for n, name in enumerate(names):
            value, share = self.namespace[name], min(room // (len(names) - n), MAX_DETAIL) - len(name) - 5
            if is_secret(name, value, self.secrets):
                texts.append(f"`{name}`: looks like a secret, so it is not shown. Code can use it.")
            else:
                texts.append(f"`{name}`: {self._describe(name, max(share, 0), fully=True)}")
            room -= len(texts[-1]) + 1
        self._add("named", "\n".join(texts))
        self.names += names if self.sections["named"] else []
        return self.names[:]

    def _cells(self, new: list[Cell], total: int, markdown: Sequence[str], told: Told) -> Sequence[str]:
        """Returns the Markdown that it sent."""
        text, shown = cells.code_cells(new, total, self.room // 2, self.secrets)
        self._add("cells", text)
        unsent = [s for s in dict.fromkeys(markdown) if s.strip() and hash(s) not in told.markdown]
        text, sent = cells.markdown_cells(unsent, self.room // 3, self.secrets)
        self._add("markdown", text)
        self.counts += [counted(n, noun) for n, noun in ((shown, "cell"), (len(sent), "Markdown cell")) if n]
        return sent

    def _in_brief(self, name: str, room: int) -> str:
        """A pivot's column names are values, and a table of a secret's name may hold secrets."""
        value = self.variables[name]
        if not self.tables or (self.provenance and not self.provenance.is_cleared(value)):
            return ""
        room, values = room * 5 // 6 // min(self.tables, 4), self.values and not secret_name(name)
        return attempt(
            partial(table_in_brief, values=values), value, self.prompt, room, self.secrets, default=""
        )

    def _original(self, name: str, candidates: list[str]) -> str:
        """The oldest table with the same columns. A filtered copy needs no description of its own."""
        for other in takewhile(name.__ne__, self.variables):
            is_table = other in candidates and kind_of(self.variables[other]) == "table"
            if is_table and list(self.variables[other].columns) == list(self.variables[name].columns):
                return other
        return ""

    def _list(self, title: str, names: list[str], reserve: int) -> list[str]:
        """A line for as many of the first `names` as fit, oldest first. Returns the others."""
        room = self.room - len(title) - reserve - 2
        most = min(MAX_LINE, room if len(names) == 1 else room // 2)

        def line(name: str) -> str:
            start = f"- {clip(name, 80)}: "
            brief = self._in_brief(name, room - len(start))
            if brief and (original := attempt(self._original, name, names[:4], default="")):
                brief = f"{brief.splitlines()[0]}, with the columns of {clip(original, 80)}"
            return start + (brief or self._describe(name, most - len(start)))

        if lines := dict(zip(names, fitting(map(line, names), room), strict=False)):
            self._add("list", "\n".join([title, *(lines[name] for name in self.variables if name in lines)]))
        self.names += names
        return [name for name in names if name not in lines]
