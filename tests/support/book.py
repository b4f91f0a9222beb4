"""A notebook without a browser: cells with ids, run on a real kernel and saved as JupyterLab would."""

import os
from dataclasses import dataclass, field

import nbformat
import pytest

from tests.support.vendor import Call

SETUP = "%load_ext kaji_nb"


def python(code):
    return Call("run_python", {"code": code})


@dataclass
class Page:
    source: str
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    outputs: list = field(default_factory=list)

    @property
    def text(self):
        return "\n".join(output["data"].get("text/plain", "") for output in self.outputs)

    @property
    def record(self):
        return next(
            output["metadata"]["kaji"] for output in self.outputs if "kaji" in output.get("metadata", ())
        )


class Book:
    def __init__(self, kernel, model, folder):
        self.kernel, self.model, self.folder = kernel, model, folder
        self.path = folder / "book.ipynb"
        self.cells, self._deleted = [Page(SETUP)], []
        self.restart()
        self.run(self.cells[0])

    def restart(self, user="me"):
        """As good as a new kernel, and quicker. Each user has a data folder, and so a key, of their own."""
        environment = {"JPY_SESSION_NAME": str(self.path), "KAJI_DATA_DIR": str(self.folder / user)}
        code = f"import gc, os\ngc.freeze()\nos.environ.update({environment})\nos.chdir({str(self.folder)!r})"
        assert self.kernel.run(f"%unload_ext kaji_nb\n{code}\n%reset -f").status == "ok"

    def add(self, source, *answers, **options):
        """Append a cell and run it. The model gives `answers`, and the user `clicks`."""
        self.cells.append(page := Page(source))
        self.last = self.run(page, *answers, **options)
        return page

    def run(self, page, *answers, clicks=(), typed=None, **options):
        for answer in answers:
            self.model.answer(answer)
        deleted, self._deleted = self._deleted, []
        cell, question = self.kernel.begin(page.source, cell_id=page.id, deleted=deleted, **options), None
        if typed:
            self.kernel.type(typed)
        for click in clicks:
            question = self.kernel.click(cell, *click.split(" ", 1), after=question)
        self.kernel.finish(cell)
        page.outputs = [output for output in cell.outputs if "data" in output]
        return cell

    def delete(self, page):
        """The kernel hears of it with the next request."""
        self.cells.remove(page)
        self._deleted.append(page.id)

    def run_all(self):
        """Outputs are cleared first, and a failure ends it. Gives the cells that ran, after the first."""
        for page in self.cells:
            page.outputs = []
        ran = []
        for page in self.cells:
            ran.append(self.run(page))
            if ran[-1].status != "ok":
                break
        return ran[1:]

    def save(self):
        cells = [
            nbformat.v4.new_code_cell(
                page.source,
                id=page.id,
                outputs=[
                    nbformat.v4.new_output("display_data", output["data"], metadata=output["metadata"])
                    for output in page.outputs
                ],
            )
            for page in self.cells
        ]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), self.path)

    def reopen(self, user="me"):
        self.save()
        self.restart(user)
        self.model.requests.clear()

    @property
    def sent(self):
        """The last request's messages, as one text."""
        return "\n".join(str(message) for message in self.model.requests[-1]["messages"][1:])


@pytest.fixture
def book(kernel, model, tmp_path):
    yield Book(kernel, model, tmp_path)
    kernel.run(f"import os\nos.chdir({str(kernel.folder)!r})\nos.environ.pop('JPY_SESSION_NAME', None)")
