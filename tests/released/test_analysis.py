"""A day's work as the first release recorded it, with scripted answers. It must never turn stale."""

import shutil
from pathlib import Path

import nbformat
import pytest

import kaji_nb
from tests.support.book import Page

FILES = Path(__file__).with_name("analysis")
FAILING = 'share = most / targets["east"]'
"""The cell that `%kaji_fix` is about."""


def test_it_opens_whole():
    with pytest.warns(UserWarning, match="other"):
        session = kaji_nb.load(FILES / "analysis.ipynb")
    assert (len(session.turns), len(session.to_frame("tool_calls"))) == (12, 16)
    assert {turn.status for turn in session.turns} == {"completed"}


@pytest.mark.slow
def test_it_replays_unasked_with_no_request_and_nothing_stale(book):
    shutil.copy(FILES / "analysis.ipynb", book.path)
    shutil.copy(FILES / "targets.csv", book.folder)
    (book.folder / "me").mkdir(exist_ok=True)
    shutil.copy(FILES / "signing-key", book.folder / "me")
    book.restart()
    book.kernel.run("%env KAJI_REPLAY=only")

    # Under "only", a miss or a difference fails its cell.
    for saved in nbformat.read(book.path, 4).cells[1:]:
        cell = book.run(Page(saved.source, saved.id), allow_stdin=False)
        assert cell.status == ("error" if saved.source == FAILING else "ok"), cell.text + cell.error
        if saved.source.startswith(("%%kaji", "%kaji_fix")):
            assert cell.outputs[0]["metadata"]["kaji"]["turn"] == saved.outputs[0].metadata.kaji.turn
            assert "stale" not in cell.text and "have changed" not in cell.text, cell.text

    assert book.model.requests == []
    assert book.kernel.value("sales.shape, float(sales.revenue.sum()), len(fig.axes)") == ((81, 4), 29467, 1)
    assert book.kernel.value("most, mean_price, rows, targets['west']") == (89, 8.09, 81, 1600)
    assert book.kernel.value("tones") == ["good", None, "bad"]
    assert book.kernel.value("len(kaji_nb.session('other').turns)") == 3
    assert (book.folder / "report.md").read_text() == "# Sales\n\nThe regions are close.\n"
