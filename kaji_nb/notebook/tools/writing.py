"""`write_file` and `edit_file`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from kaji_nb.core.files import write_whole
from kaji_nb.core.keys import MASK
from kaji_nb.core.secrets import Secrets
from kaji_nb.core.text import counted, cut_middle
from kaji_nb.events.extensions import FileChanged
from kaji_nb.notebook.config.prompts import Profile
from kaji_nb.notebook.document.file import notebook_path
from kaji_nb.notebook.tools.diff import unified_diff
from kaji_nb.notebook.tools.paths import check_is_file, check_no_key, explained, locate, relative
from kaji_nb.notebook.tools.text import NEWLINE, editable, lines_of, usual_newline
from kaji_nb.notebook.tools.toolbox import Toolbox
from kaji_nb.notebook.undo.files import FileChange, digest
from kaji_nb.runtime.gate import COPIED_MASK
from kaji_nb.runtime.results import Verbatim
from kaji_nb.runtime.tools import Preview, Tool, ToolContext, ToolError, ToolTraits, tool
from kaji_nb.transcript.outputs import DIFF

MAX_BYTES = 20_000_000
MAX_DIFF = 200_000


@dataclass(frozen=True)
class Original:
    """A file as it is now. One that does not exist has no `data`."""

    name: str
    path: Path
    data: bytes | None = None
    text: str | None = None
    encoding: str = "utf-8"
    mark: str = ""

    def preview(self, text: str) -> Preview:
        diff = unified_diff(self.name, self.text, text)
        return Preview(cut_middle(self._masked(diff), MAX_DIFF), is_whole=len(diff) <= MAX_DIFF)

    def gains_mask(self, text: str) -> bool:
        return text.count(MASK) > (self.text or "").count(MASK)

    def _masked(self, diff: str) -> str:
        """Only secrets that are there already: the user must see all that the model adds."""
        secrets = Secrets().refresh().about(self.name)
        runs = [(added, "".join(run)) for added, run in groupby(lines_of(diff), lambda line: line[0] == "+")]
        runs = [(added, run if added else secrets.mask(run)) for added, run in runs]
        return "".join(secrets.mask_known(run) if added else run for added, run in runs)

    def encode(self, text: str) -> bytes:
        if self.gains_mask(text) and Secrets().refresh().about(self.name).places(self.text or ""):
            raise ToolError(COPIED_MASK)
        try:
            return (self.mark + text).encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{self.name} is in {self.encoding}, which has no {error.object[error.start]!r}. "
                "Do without it, or convert the file with run_python."
            ) from None


def tools(toolbox: Toolbox, profile: Profile) -> list[Tool]:
    writer = Writer(toolbox)

    def declared(function: Callable[..., Verbatim], change: Callable[..., str], replay: Any) -> Tool:
        # An interrupt must not come between a write and its record.
        traits = ToolTraits("main", partial(writer.preview, change), replay=replay, undo="complete")
        return traits.declare(tool(risk="write")(function))

    return [
        declared(writer.write_file, _written, "file_write"),
        declared(writer.edit_file, _edited, "file_change"),
    ]


@dataclass
class Writer:
    """The file tools. They write only over the file that their approval's diff was made from."""

    _toolbox: Toolbox

    def write_file(self, context: ToolContext, path: str, content: str) -> Verbatim:
        """Create a text file in the working directory, or replace one. To change a part, use edit_file."""
        original = self._approved(path, content)
        return self._write(context, original, _written(original, content))

    def edit_file(
        self, context: ToolContext, path: str, old_text: str, new_text: str, replace_all: bool = False
    ) -> Verbatim:
        """Replace a piece of a text file in the working directory.

        Args:
            old_text: Exactly as it is in the file, with enough around it to occur only once.
            replace_all: Replace it wherever it occurs.
        """
        original = self._approved(path, new_text, old_text)
        return self._write(context, original, _edited(original, old_text, new_text, replace_all))

    def preview(self, change: Callable[..., str], arguments: dict[str, Any]) -> Preview:
        rest = dict(sorted(arguments.items()))
        original = self._open(rest.pop("path"))
        texts = tuple(value for value in rest.values() if isinstance(value, str))
        shown = self._toolbox.previewed.setdefault(original.path, {})
        shown.pop(texts, None)
        shown[texts] = digest(original.data)
        original.encode(text := change(original, **rest))
        return original.preview(text)

    def _open(self, path: str) -> Original:
        own = notebook_path(self._toolbox.shell) if path.strip().lower().endswith(".ipynb") else None
        with explained(path):
            if own and own.resolve() == locate(path):
                raise ToolError(
                    f"{path} is the open notebook, and its next save would undo the change. Change its cells "
                    "with insert_cell, edit_cell and delete_cell. A prompt with --write gives you those."
                )
        return _open(path)

    def _approved(self, path: str, *texts: str) -> Original:
        original = self._open(path)
        if shown := self._toolbox.previewed.get(original.path):
            # A call that the user edited has no diff of its own, so the last one counts.
            seen = shown.pop(texts) if texts in shown else shown.popitem()[1]
            if seen != digest(original.data):
                raise ToolError(
                    f"{path} has changed since the user saw the diff. Nothing was written. Read it again."
                )
        return original

    def _write(self, context: ToolContext, original: Original, text: str) -> Verbatim:
        if original.gains_mask(text) and context._output.gate.refuses_masks:
            raise ToolError(COPIED_MASK)
        name, path, data = original.name, original.path, original.encode(text)
        before, after = digest(original.data), digest(data)
        if before != after:
            diff = original.preview(text).diff
            with explained(name):
                new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, data)
            change = FileChange(name, path, original.data, after, new_folders)
            self._toolbox.undo_history.wrote(context, change)
            context.display({DIFF: diff})
            shown = self._toolbox.previewed.get(path, {})  # Calls approved along with this one still hold.
            shown.update({texts: after for texts, seen in shown.items() if seen == before})
        context._output.log(FileChanged, path=name, before=before, after=after)
        verb = "Created" if before is None else "Changed" if before != after else "No change to"
        return Verbatim(f"{verb} {name} ({counted(len(data), 'byte')}).")


def _open(path: str) -> Original:
    with explained(path):
        if not (real := locate(path)).exists():
            return Original(relative(real), real)
        check_is_file(path, real)
        if real.stat().st_size > MAX_BYTES:
            raise ToolError(f"{path} is over {MAX_BYTES // 10**6} MB. Change it with run_python.")
        if not (os.access(real, os.W_OK) and real.stat().st_mode & 0o222):
            raise ToolError(f"{path} is read-only.")
        text, encoding, mark = editable(path, data := real.read_bytes())
        check_no_key(path, text)
        return Original(relative(real), real, data, text, encoding, mark)


def _written(original: Original, content: str) -> str:
    content = content.removeprefix("\ufeff") if original.encode("") else content
    newline = usual_newline(original.text or "")
    return NEWLINE.sub(newline, content) if newline else content


def _edited(original: Original, old_text: str, new_text: str, replace_all: bool = False) -> str:
    """Any line ending matches any other, and each stays as it was."""
    name, text = original.name, original.text
    if text is None:
        raise ToolError(f"There is no file {name}. Use write_file to create it.")
    if not old_text:
        raise ToolError("old_text is empty. Give the text to replace, or use write_file.")
    usual, new_lines = usual_newline(text) or "\n", NEWLINE.split(new_text)

    def replacement(match: re.Match[str]) -> str:
        endings = iter(NEWLINE.findall(match[0]))
        return "".join(line + next(endings, usual) for line in new_lines[:-1]) + new_lines[-1]

    pattern = re.compile(NEWLINE.pattern.join(map(re.escape, NEWLINE.split(old_text))))
    if not (count := len(pattern.findall(text))):
        if MASK in old_text:
            raise ToolError(COPIED_MASK)
        raise ToolError(f"old_text is not in {name}. Read the file, and copy the text with its exact spaces.")
    if count > 1 and not replace_all:
        raise ToolError(
            f"old_text occurs {count:,} times in {name}. Add lines around it, or set replace_all."
        )
    if count * (len(new_text) - len(old_text)) > MAX_BYTES:
        raise ToolError(f"{name} would grow by over {MAX_BYTES // 10**6} MB. Change it with run_python.")
    return pattern.sub(replacement, text)
