import gc
import subprocess
import sys
import weakref

import pytest

from kaji_nb.notebook.context.activity import KEPT, MAX_CELLS, Activity


def test_a_cell_is_kept_with_all_that_it_showed_once(bench):
    bench.run("import sys\nprint('out')\nprint('err', file=sys.stderr)\ndisplay([1, 2])\n6 * 7")
    (cell,) = bench.activity.since(0)
    assert cell.output.split() == ["out", "err", "[1,", "2]", "42"]
    assert bench.activity.since(1) == []


def test_what_the_user_silenced_stays_silent(bench):
    bench.run("6 * 7;", "%%capture\nprint(6 * 7)\ndisplay(6 * 7)")
    assert [cell.output for cell in bench.activity.since(0)] == ["", ""]


def test_a_failure_has_the_cells_frames_and_few_of_a_librarys(bench):
    bench.run("import pandas as pd\ndef pick(df):\n    return df['nope']", "pick(pd.DataFrame())", "1 + 1")
    failure = bench.activity.last_failure()
    assert failure.source == "pick(pd.DataFrame())"
    assert "File \"Cell In[1]\", line 3, in pick\n    return df['nope']" in failure.traceback
    assert failure.traceback.endswith("KeyError: 'nope'")
    assert failure.traceback.count("File ") == 4
    assert "site-packages" not in failure.traceback and "\x1b" not in failure.traceback
    assert bench.activity.since(0)[1].output == ""


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("1 +* 2", "SyntaxError"),
        ("if 1:\n    a\n  b", "IndentationError"),
        ("%no_such_magic", "UsageError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('\\x1b[31m' + 'x' * 10**6)", "ValueError"),
        ("raise ExceptionGroup('both', [KeyError(1), OSError(2)])", "OSError: 2"),
    ],
)
def test_errors_of_every_kind_are_short_and_plain(bench, source, error):
    bench.run(source)
    traceback = bench.activity.last_failure().traceback
    assert error in traceback and len(traceback) <= 4_000 and "\x1b" not in traceback


@pytest.mark.parametrize(
    "source",
    [
        "raise KeyboardInterrupt",
        "from kaji_nb import KajiError\nraise KajiError('INVALID_USAGE', 'no')",
        "%kaji_undo",
    ],
)
def test_interrupts_and_our_own_errors_are_no_failures(bench, source):
    assert not bench.run(source).success
    assert bench.activity.last_failure() is None


def test_our_own_cells_and_lines_are_no_news(bench):
    bench.run("%%kaji\nhi", "%kaji -s a\nhi", "%kaji hi", "%kaji_status", "%config Kaji.share = 'all'", " ")
    bench.run("x = 1\nprint('what a card shows')\n%kaji_history")
    (cell,) = bench.activity.since(0)
    assert (cell.source, cell.output) == ("x = 1\nprint('what a card shows')", "")


def test_memory_is_bounded(bench):
    bench.run(*["pass"] * MAX_CELLS, "for n in range(20_000): print(n)")
    cells = bench.activity.since(0)
    assert len(cells) == MAX_CELLS and len(cells[-1].output) <= 3 * KEPT
    assert cells[-1].output.startswith("0\n1\n") and cells[-1].output.endswith("19999\n")
    assert len(cells[-1].output) + cells[-1].missing == sum(len(f"{n}\n") for n in range(20_000))


def test_no_object_is_kept_alive(bench):
    bench.run("import numpy as np\nbig = np.zeros(10)\nbig")
    reference = weakref.ref(bench.shell.user_ns["big"])
    bench.tell("`big`")
    bench.shell.reset()
    gc.collect()
    assert reference() is None


def test_nothing_stays_patched(bench):
    def patches():
        owners = (sys.stdout, sys.stderr, bench.shell, bench.shell.display_pub, bench.shell.displayhook)
        return [
            f
            for owner in owners
            for f in vars(owner).values()
            if "Activity." in getattr(f, "__qualname__", "")
        ]

    bench.put(patches=patches, activity=bench.activity)
    assert bench.run("len(patches())").result == 6
    assert bench.run("activity.uninstall(); activity.install(); len(patches())").result == 0
    bench.run("1 / 0")
    assert not patches()


def test_it_is_light_to_import():
    code = f"import sys, {Activity.__module__}, kaji_nb.notebook.commands.completion; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "kaji_nb.notebook.context.activity" in modules and "pydantic" not in modules


def test_a_prompt_below_a_comment_is_no_cell_of_the_users(bench):
    bench.run("#| echo: false\n%%kaji\nWhat is this?")
    assert bench.tell() == ""
