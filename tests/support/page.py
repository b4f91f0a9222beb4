"""A stand-in for a page with the extension: it holds cells, and answers a real kernel's requests for them."""

import nbformat
import pytest

from kaji_nb.formats.cell_requests import answer
from tests.support.vendor import Call


def insert(source, **arguments):
    return Call("insert_cell", {"source": source, **arguments})


def edit(cell, source):
    return Call("edit_cell", {"cell": cell, "source": source})


class StandInPage:
    def __init__(self, kernel, model):
        self.kernel, self.model = kernel, model
        self.cells, self.queued = [], {}
        kernel.answer_for_cells = lambda request: answer(self.cells, request, self.queued)
        self.add("%load_ext kaji_nb", id="load")

    def __getitem__(self, id):
        return next(cell for cell in self.cells if cell["id"] == id)

    @property
    def sources(self):
        """Of the cells that are neither prompts nor commands."""
        return [cell["source"] for cell in self.cells if not cell["source"].startswith("%")]

    def add(self, source, kind="code", **fields):
        new = nbformat.v4.new_code_cell if kind == "code" else nbformat.v4.new_markdown_cell
        self.cells.append({**new(source), **fields})
        return self.cells[-1]["id"]

    def type(self, source, *answers, **fields):
        """Add a cell at the end, and run it."""
        return self.run(self.add(source, **fields), *answers)

    def begin(self, id, *answers):
        for each in answers:
            self.model.answer(each)
        self[id].update(outputs=[], execution_count=None)
        return self.kernel.begin(self[id]["source"], cell_id=id)

    def finish(self, id, run):
        self.kernel.finish(run)
        for cell in (cell for cell in self.cells if cell["id"] == id):
            kinds = ("stream", "display_data", "execute_result", "error")
            shown = [message["msg_type"] for message in run.messages if message["msg_type"] in kinds]
            outputs = zip(shown, run.outputs, strict=True)
            cell["outputs"] = [nbformat.v4.output_from_msg(_message(*output)) for output in outputs]
            cell["execution_count"] = run.reply.get("execution_count")
        return run

    def run(self, id, *answers):
        return self.finish(id, self.begin(id, *answers))

    def run_all(self, *answers):
        """As JupyterLab does, it sends every cell before the first has run."""
        for each in answers:
            self.model.answer(each)
        code = [cell for cell in self.cells if cell["cell_type"] == "code"]
        runs = {cell["id"]: self.kernel.start(cell["source"], cell_id=cell["id"]) for cell in code}
        self.queued.update({id: run.id for id, run in runs.items()})
        for id, run in runs.items():
            self.finish(id, run)
            del self.queued[id]
        self.kernel.run("pass")  # What follows the last request has ended too.
        assert [run.error for run in runs.values() if run.status != "ok"] == []

    def text(self, id):
        """Of a cell's outputs."""
        outputs = self[id]["outputs"]
        return "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs)

    @property
    def results(self):
        """Of the tools, in the last request."""
        return [each["content"] for each in self.model.requests[-1]["messages"] if each["role"] == "tool"]

    @property
    def sent(self):
        return "\n".join(str(message["content"]) for message in self.model.requests[-1]["messages"][1:])


def _message(kind, content):
    return {"header": {"msg_type": kind}, "content": content}


@pytest.fixture
def sheet(kernel, model):
    return StandInPage(kernel, model)
