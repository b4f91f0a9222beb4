"""What counts as a call's output, and how much of a frame the model reads."""

import json
import sys

import pytest

from tests.notebook.tools.kit import run, tell, turn
from tests.support.book import python
from tests.support.vendor import Call


@pytest.mark.parametrize("shown", ["df", "print(df)", "display(df)", "print(f'All:\\n{df}')", "df['n']"])
def test_a_frame_that_fits_is_read_whole(kernel, model, shown):
    told = tell(kernel, model, f"import pandas as pd\ndf = pd.DataFrame({{'n': range(1000, 1061)}})\n{shown}")
    assert all(str(n) in told for n in range(1000, 1061)) and "Left out" not in told


def test_display_options_neither_cut_it_nor_change(kernel, model):
    run(kernel, "import pandas as pd, polars as pl\npl.Config.set_tbl_rows(3)\nbefore = pl.Config.state()")
    wide = "{f'c{i}': ['x' * 60 + 'end'] * 5 for i in range(25)}"
    for library in ("pl", "pd"):
        assert tell(kernel, model, f"{library}.DataFrame({wide})").count("end") == 125
    tell(kernel, model, "text = str(pd.Series(range(99)))")
    assert kernel.value("pl.Config.state() == before, pd.options.display.max_rows, '..' in text") == (
        True,
        60,
        True,
    )
    run(kernel, "pl.Config.restore_defaults()")


def test_a_cut_says_what_is_missing_and_how_to_get_it(kernel, model):
    told = tell(kernel, model, "import pandas as pd\npd.DataFrame({'n': range(10**5)})")
    assert "Left out: 99,960 of 100,000 rows" in told and "print a slice" in told and len(told) < 2_000


def test_other_threads_output_is_no_part_of_a_result(kernel, model):
    run(
        kernel,
        """
import sys, threading
asked, done = threading.Event(), threading.Event()
def chatter():
    asked.wait()
    print("noise"), print("noise", file=sys.stderr), display("noise")
    (timer := threading.Timer(0, print, ["noise"])).start(), timer.join(), done.set()
threading.Thread(target=chatter).start()
""",
    )
    code = "asked.set(); done.wait()\n(own := threading.Thread(target=print, args=[42])).start(); own.join()"
    assert tell(kernel, model, code) == "42"


@pytest.mark.skipif(sys.platform != "linux", reason="Needs a safe fork")
def test_a_forked_childs_output_is_the_calls(kernel, model):
    code = """import multiprocessing, warnings
print("before")
with warnings.catch_warnings(action="ignore"):
    (p := multiprocessing.get_context("fork").Process(target=print, args=("h" + "i",))).start(); p.join()
print("after")"""
    cell = turn(kernel, model, code)
    assert model.requests[-1]["messages"][-1]["content"] == "before\nhi\nafter" and "hi\n" in cell.text


def test_cleared_output_leaves_the_card_and_the_record(book):
    code = """from IPython.display import clear_output
import matplotlib.pyplot as plt
for i in range({}):
    clear_output(wait=True); print("frame", i); plt.figure(figsize=(1, 1)); plt.plot([0, i, 1]); plt.show()
clear_output(wait=True)"""
    sizes = []
    for frames in (2, 6):
        page = book.add(f"%kaji --allow write Draw {frames}.", python(code.format(frames)), "Done.")
        sizes.append(len(json.dumps(page.outputs)))
        assert f"frame {frames - 1}" in book.last.text and "frame 0" not in book.last.text
        assert str(book.model.requests[-1]["messages"][-2:]).count("data:image") == 1
    assert sizes[1] < 1.2 * sizes[0]


def test_awaiting_what_belongs_to_the_kernels_loop_is_explained(kernel, model):
    run(
        kernel,
        """
import asyncio, kaji_nb
pending = asyncio.get_running_loop().create_future()
@kaji_nb.tool(risk="read")
async def fetch(): return await pending
""",
    )
    for call in (Call("fetch", {}), "await asyncio.wait_for(asyncio.shield(pending), 5)"):
        assert "belongs to the kernel's event loop" in turn(kernel, model, call).text
    run(kernel, "del fetch")
