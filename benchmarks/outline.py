"""What a notebook of 1,000 cells adds to a turn, in a real JupyterLab: the page, the wire and the kernel."""

import statistics
import sys
import tempfile

import nbformat

from tests.support.lab import PANEL, start_lab

CELLS = 1_000
TURNS = 15
TARGET = 100

_TIMED = f"""\
import time
import kaji_nb
from kaji_nb.testing import ScriptedProvider
times = []
for n in range({TURNS}):
    time.sleep(0.5)  # The page draws the last card meanwhile.
    began = time.perf_counter()
    kaji_nb.ask("Well?", model=ScriptedProvider("Fine."), session=f"first turn {{n}}")
    times.append((time.perf_counter() - began) * 1000)
print(*times)
"""


def turn_milliseconds(lab, count: int) -> float:
    code = "totals_{0} = sales.groupby('region')['revenue'].sum()\ntotals_{0}.plot.bar(title='Step {0}')\n"
    cells = [
        nbformat.v4.new_code_cell(code.format(n) * 3)
        if n % 4
        else nbformat.v4.new_markdown_cell(f"## Part {n}")
        for n in range(count)
    ]
    with lab.notebook(_TIMED, *cells) as notebook:
        notebook.run(0)
        notebook.wait_until_done(300)
        outputs = notebook.page.evaluate(f"{PANEL}.model.cells.get(0).outputs.toJSON()")
        return statistics.median(map(float, outputs[-1]["text"].split()))


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        start_lab(home, {"KAJI_DATA_DIR": home}) as lab,
        lab.windowing("full"),
    ):
        short, long = turn_milliseconds(lab, 1), turn_milliseconds(lab, CELLS)
    print(
        f"A first turn: {short:.0f} ms with 1 cell, {long:.0f} ms with {CELLS:,}. Target: {TARGET} ms more."
    )
    sys.exit(long - short >= TARGET)


if __name__ == "__main__":
    main()
