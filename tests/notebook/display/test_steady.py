"""A replay saves the card that was recorded, unless that would hide a difference."""

import json

from tests.support.book import python
from tests.support.vendor import Call, Gate

PLOT = "import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1))\nplt.plot([0, height, 1]);"
NOISY = """import time, warnings
print(object(), f"took {time.time() % 1:.6f} s")
display({"text/html": "<b>between</b>", "text/plain": "between"}, raw=True)
warnings.warn("once")
total = 40 + 2
print(total)"""


def saved(page):
    return json.dumps([(output["data"], output["metadata"]) for output in page.outputs])


def test_a_matching_replay_saves_the_same_bytes_in_a_new_kernel_or_the_same(book):
    book.add("height = 2\nlimit = 731")
    titled = Call("run_python", {"code": NOISY, "title": "Add"})
    steps = titled, python("1 / 0"), python("print('line\\n' * 5000)"), python(PLOT), python("no")
    clicks = ["approve", "edit 2 / 0", "approve", "approve", "reject Enough"]
    page = book.add("%kaji -v limit Go", *steps, "It is 42 of 731, not 57.", clicks=clicks)
    first = saved(page)
    assert "prompt or context: 57" in book.last.text

    book.reopen()
    for _ in range(2):
        book.run_all()
        assert saved(page) == first
    assert book.kernel.value("__import__('kaji_nb').session().turns[-1].unchecked") == ["57"]
    assert not book.model.requests


def test_a_plot_that_has_changed_is_shown_as_it_is_now(book):
    data = book.add("height = 2")
    page = book.add("%kaji --allow write Go", python(PLOT), "Plotted.")
    first = page.outputs[-1]["data"]["image/png"]

    data.source = "height = -5"
    book.reopen()
    book.run_all()
    assert page.outputs[-1]["data"]["image/png"] != first


def test_a_replayed_session_keeps_its_first_timing_and_cost(book):
    book.model.answer("Slow", gate := Gate(), ".")
    page = book.add("pass")
    page.source = "%kaji Go"
    cell = book.kernel.start(page.source, cell_id=page.id)
    book.kernel.wait(lambda: "· 1 s" in cell.card)
    gate.open()
    page.outputs = book.kernel.finish(cell).outputs

    book.reopen()
    book.run_all()
    book.kernel.run(
        "import kaji_nb\nfrom kaji_nb.transcript.export import export\n"
        "from kaji_nb.notebook.display.player.timeline import Timeline\nlog = kaji_nb.session()"
    )
    assert book.kernel.value("Timeline(log.events).total('model')") > 0.9
    assert book.kernel.value("log.cost") == 0
    for format in ("text", "markdown", "html"):
        assert "first run: 100 in, 20 out" in book.kernel.value(f"export(log, {format!r})")
    assert json.loads(book.kernel.value("export(log, 'json')"))["turns"][0]["first_run"]["cost"] > 0
