"""`kaji-nb write`."""

import ast
import getpass
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import nbformat

from kaji_nb.cli.check import Verdict, check
from kaji_nb.cli.driver import CellFailed, Driver
from kaji_nb.cli.export import keep_turns, refuse_unseen_code
from kaji_nb.cli.notebooks import Destination, Json, dump, keeping_work, read_notebook, warn
from kaji_nb.core.errors import KajiError, usage
from kaji_nb.core.keys import map_strings, protect_environment, redact
from kaji_nb.core.secrets import ANY_MASK, Secrets
from kaji_nb.core.text import clip, counted, plain
from kaji_nb.notebook.document.file import Command
from kaji_nb.notebook.document.kept_cells import code_cell, markdown_cell, quotation
from kaji_nb.providers.resolve import resolve
from kaji_nb.providers.settings import ModelSettings
from kaji_nb.transcript.document import harmless

REPAIRS = 2
"""How often a failed check goes back to the model."""

_SETTING = re.compile(
    r"^[ \t]*%(?:config\s+Kaji\.|env\s+KAJI_)(share|model)\b[ \t=]*(.*)", re.I | re.MULTILINE
)
_SHARES = ("none", "schema", "all")
_MAGICS = "get_ipython().magics_manager.registry['Kaji']"
_SECRETS = "__import__('sys').modules['kaji_nb.notebook.values.namespace'].find_secrets(get_ipython())"
_TABLES = (".csv", ".parquet", ".tsv", ".xlsx")
_LOAD = "Load the file {!r} with pandas, into a variable that is named after it."
_REPAIR = (
    "I ran the notebook from top to bottom in a fresh kernel, and cell {id} {problem}\n"
    "Mend the notebook, so that it runs there and shows the same each time. It starts with no variables."
)


def write_notebook(
    file: Path,
    task: str,
    model: str | None,
    files: Sequence[Path],
    allow: Sequence[str],
    max_steps: int | None,
    budget: float | None,
    output: Path | None,
    check_it: bool,
) -> None:
    _check_arguments(file, task, files, allow)
    destination = Destination(file, output or file)
    is_new = not file.exists() or not file.stat().st_size
    notebook, path = _new_notebook() if is_new else read_notebook(file), file.resolve()
    original, share = json.loads(json.dumps(notebook)), _privacy_of(notebook, model)
    kept = keep_turns(notebook, path)
    refuse_unseen_code(kept, f"Read it with `kaji-nb trust {file}`.")
    options = _options("-m", [model]) + _options("--allow", allow) + _options("--max-steps", [max_steps])
    attached = [os.path.relpath(each.resolve(), path.parent) for each in files]
    writer = _Writer(notebook, path, destination, options)
    with keeping_work(writer.save_so_far):
        with writer.driver:
            writer.prepare(share, budget)
            writer.begin(task, attached, writer.is_small(model))
            if is_new and not writer.has_written:
                raise KajiError("INVALID_ANSWER", "The model wrote no cell", hint="Say more in the task.")
            result = writer.checked() if check_it else notebook
        if kept.turns and destination.is_source:
            copy = destination.save_aside(original, "before")
            warn(f"Its turns are plain cells now. The original is in {copy}.")
        destination.save(result)
    outcome = "It runs from top to bottom in a fresh kernel." if check_it else "It is not checked."
    destination.report(f"Wrote {output or file}, with {counted(len(result['cells']), 'cell')}. {outcome}")


class _Writer:
    """One conversation, in one kernel. Each check has a kernel of its own."""

    def __init__(self, notebook: Json, path: Path, destination: Destination, options: str) -> None:
        self._notebook, self._path, self._destination, self._options = notebook, path, destination, options
        self._sources, self._shares_values = _sources(notebook), False
        protect_environment()
        self.driver = Driver(notebook, path, Command(str(path), "auto", False, in_terminal=True))
        self.driver.on_text = self._show
        self.driver.ask = _ask if sys.stdin.isatty() else None

    @property
    def has_written(self) -> bool:
        return _sources(self._notebook) != self._sources

    def prepare(self, share: str, budget: float | None) -> None:
        evaluate = self.driver.evaluate
        evaluate("get_ipython().extension_manager.load_extension('kaji_nb')")
        share = min(share, evaluate(f"{_MAGICS}.value('share')"), key=_SHARES.index)
        settings = {"share": share} | ({} if budget is None else {"session_budget": budget})
        for name, value in settings.items():
            evaluate(f"setattr({_MAGICS}, {name!r}, {value!r})")
        self._shares_values = share == "all"

    def is_small(self, model: str | None) -> bool:
        with suppress(KajiError):  # The turn will say what is wrong.
            spec = model or self.driver.evaluate(f"str({_MAGICS}.value('model') or '')")
            return resolve(spec, ModelSettings(), needs_key=False).info.small
        return False

    def begin(self, task: str, files: list[str], is_small: bool) -> None:
        """Cells that were added at the end stand between the task and its answer."""
        cells = self._notebook["cells"]
        # Shown a table's text, a small model copies its numbers into the code.
        tables = [name for name in files if is_small and Path(name).suffix.lower() in _TABLES]
        starts = [self._turn(_LOAD.format(name)) for name in tables]
        starts.append(self._turn(task, _options("-f", [name for name in files if name not in tables])))
        if (start := starts[0]) < len(cells):
            cells.insert(start, {**quotation(redact(task)), "id": _new_id()})
            answer = self.driver.evaluate("__import__('kaji_nb').session().turns[-1].value")
            if answer and cells[-1]["cell_type"] != "markdown":
                cells.append({**markdown_cell(harmless(redact(str(answer)))), "id": _new_id()})

    def checked(self) -> Json:
        for repairs_left in reversed(range(REPAIRS + 1)):
            self._destination.report("Checking it in a fresh kernel…")
            verdict = self._check()
            if not (failure := verdict.failure):
                break
            for cell in self._notebook["cells"]:
                if cell["id"] == failure.cell.get("id") and _has_error(failure.cell):
                    cell["outputs"] = map_strings(self._secrets().mask_known, failure.cell["outputs"])
            if not (repairs_left and failure.cell):
                raise failure
            self._destination.report(f"{self._masked(failure.message)} This goes back to the model.")
            self._turn(self._repair(failure))
        return self._with_fresh_outputs(verdict.fresh)

    def save_so_far(self) -> str:
        if not self.has_written:
            return "Nothing was written."
        return self._destination.save_unfinished(self._notebook, may_replace=False)

    def _show(self, stream: str, text: str) -> None:
        """A progress bar redraws its line, which only a terminal can show."""
        if stream == "stdout":
            self._destination.report(text, end="")
        elif sys.stderr.isatty() or "\r" not in text:
            print(*map(plain, text.split("\r")), sep="\r", end="", file=sys.stderr, flush=True)

    def _secrets(self) -> Secrets:
        """Those that the cells spell out. The model's kernel may not have run them."""
        secrets = Secrets()
        secrets.learn_environment()
        for source in _sources(self._notebook):
            secrets.mask(source, code=True)
        return secrets

    def _masked(self, text: str) -> str:
        return str(self.driver.evaluate(f"{_SECRETS}.mask({clip(self._secrets().mask(text), 100_000)!r})"))

    def _turn(self, prompt: str, attached: str = "") -> int:
        """Gives the place where its cell stood."""
        cells, source = (
            self._notebook["cells"],
            f"%%kaji --write --live{self._options}{attached} --\n{prompt}",
        )
        cells.append(cell := {**code_cell(source), "id": _new_id()})
        try:
            self.driver.run(cell)
        except CellFailed as failure:
            raise KajiError("INVALID_ANSWER", failure.cause) from None
        finally:
            place = next((n for n, each in enumerate(cells) if each["id"] == cell["id"]), len(cells))
            del cells[place : place + 1]
        return place

    def _check(self) -> Verdict:
        """Outputs from before this command may be of other data, so they are not compared."""
        with tempfile.TemporaryDirectory() as folder:
            (records := Path(folder, self._path.name)).write_text(dump(self._notebook), "utf-8", "replace")
            cells = self._notebook["cells"]
            compared = {cell["id"] for cell in cells if cell.get("execution_count")} & self.driver.ran
            return check(self._notebook, self._path, compared, records)

    def _repair(self, failure: CellFailed) -> str:
        said = clip(self._masked(failure.cause), 2_000) if self._shares_values else failure.kind
        problem = f"failed with {said}" if _has_error(failure.cell) else f"did not come out the same: {said}"
        return _REPAIR.format(id=failure.cell["id"], problem=problem)

    def _with_fresh_outputs(self, fresh: Json) -> Json:
        """Only the first kernel knew which of its values were secrets."""
        for old, new in zip(self._notebook["cells"], fresh["cells"], strict=True):
            if new["cell_type"] == "code":
                is_masked = ANY_MASK.search(json.dumps(old["outputs"]))
                new["outputs"] = redact(old["outputs"] if is_masked else new["outputs"])
        return fresh


def _check_arguments(file: Path, task: str, files: Sequence[Path], allow: Sequence[str]) -> None:
    if file.suffix.lower() != ".ipynb":
        raise usage(f"{clip(str(file), 60)} is no notebook's name", 'Write: kaji-nb write NAME.ipynb "TASK"')
    if not task.strip():
        raise usage("There is no task", "Say what the notebook is to do, in quotes after its name.")
    if missing := next((each for each in files if not each.is_file()), None):
        raise usage(f"There is no file {missing}", "Check the path.")
    if not file.parent.is_dir():
        raise usage(f"There is no folder {file.parent}", "Make it first.")
    allowed = set(re.findall(r"[^\s,]+", " ".join(allow) or os.environ.get("KAJI_ALLOW", "")))
    if allowed <= {"read"} and not sys.stdin.isatty():
        hint = "To let the model write and run cells unasked, add --allow write."
        raise KajiError(
            "APPROVAL_UNAVAILABLE", "Nothing was sent, as nobody can approve cells here", hint=hint
        )


def _privacy_of(notebook: Json, model: str | None) -> str:
    """The least that the notebook shares. Its cells have not run, yet its outputs can be read."""
    code = "\n".join(cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "code")
    shares = ["all"]
    for name, value in _SETTING.findall(code):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
        if name.lower() == "share":
            shares.append(value if value in _SHARES else "none")
        elif not (model or os.environ.get("KAJI_MODEL")):
            message = f"Nothing was sent: the notebook is meant for the model {plain(str(value))}"
            raise usage(message, "Name the model to use with -m.")
    return min(shares, key=_SHARES.index)


def _options(flag: str, values: Sequence[object]) -> str:
    """As they stand on a magic's line."""
    line = ""
    for text in (str(value) for value in values if value is not None):
        quote = next((mark for mark in "\"'" if mark not in text), None)
        if not quote or text != " ".join(text.splitlines()):
            raise usage(f"{flag} cannot be {text!r}", "Use one without quotes and line breaks.")
        line += f" {flag} {quote}{text}{quote}"
    return line


def _ask(prompt: str, is_password: bool) -> str:
    return getpass.getpass(plain(prompt)) if is_password else input(plain(prompt))


def _new_notebook() -> Json:
    kernel = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}
    return nbformat.v4.new_notebook(metadata={"kernelspec": kernel})  # type: ignore[no-any-return,no-untyped-call]


def _new_id() -> str:
    return os.urandom(4).hex()


def _sources(notebook: Json) -> list[str]:
    return [cell["source"] for cell in notebook["cells"]]


def _has_error(cell: Json) -> bool:
    return any(output["output_type"] == "error" for output in cell.get("outputs", ()))
