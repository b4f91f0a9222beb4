import base64
import io
import re

import pytest
from PIL import Image

from tests.notebook.tools.kit import interrupt, result, run, start, tell, turn
from tests.support.kernel import WIDGET_VIEW, start_kernel
from tests.support.vendor import Call

PLOT = "import matplotlib.pyplot as plt\nfig, ax = plt.subplots(figsize=(1, 1))\nax.plot([1, 2])\n"


def images(model):
    parts = [
        p for m in model.requests[-1]["messages"] if isinstance(m["content"], list) for p in m["content"]
    ]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def outside_the_card(cell, kind):
    return [m["content"] for m in cell.messages if m["msg_type"] == kind]


def test_code_runs_in_the_users_namespace_on_the_main_thread(kernel, model):
    run(kernel, "import threading\nprices = [3, 4]")
    code = "total = sum(p * len(prices) for p in prices)\nthreading.current_thread().name"
    assert tell(kernel, model, code) == "'MainThread'"
    assert kernel.value("total") == 14


def test_the_model_is_told_names_types_and_shapes(kernel, model):
    run(kernel, "import numpy as np\ngrid = np.zeros((13, 17))\n%config Kaji.share = 'schema'")
    turn(kernel, model)
    line = next(x for x in model.requests[-1]["messages"][-1]["content"].splitlines() if "grid" in x)
    assert "13" in line and "17" in line and "float64" in line


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import sys\nprint('a')\nprint('b', file=sys.stderr)\n6 * 7", "a\nb\n42"),
        ("6 * 7;", "(no output)"),
        ("# nothing", "(no output)"),
        ("print('\\x1b[31m10%\\r100%\\x1b[0m')", "100%"),
        ("word = 'hi'\n!echo {word}", "hi"),
        ("lines = !echo one\nlines", "['one']"),
        ("%precision %r", "'%r'"),
        ("%%capture held\nprint('quiet')", "(no output)"),
        ("%%bash\necho from bash", "from bash"),
        ("    x = 1\n    x + 1", "2"),
        ("from __future__ import annotations\ndef f(x: Missing): ...\nf.__annotations__", "{'x': 'Missing'}"),
        ("import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, 'woke')", "'woke'"),
        ("import threading\nt = threading.Thread(target=print, args=['t'])\nt.start(); t.join()", "t"),
    ],
)
def test_what_the_model_reads(kernel, model, code, expected):
    cell = turn(kernel, model, code)
    assert result(model) == expected
    assert not outside_the_card(cell, "stream")


def test_help_and_timing_magics_are_captured(kernel, model):
    assert "Return the number of items" in tell(kernel, model, "len?")
    assert tell(kernel, model, "%%time\n6 * 7").endswith("42")


def test_a_task_survives_from_one_call_to_the_next(any_kernel, model):
    first = "import asyncio\nawait asyncio.sleep(0)\ngate = asyncio.Event()\nasync def go():\n"
    first += "    return asyncio.create_task(gate.wait())\ntask = await go()"
    assert tell(any_kernel, model, first, "gate.set()\nawait task") == "True"
    assert run(any_kernel, "await asyncio.sleep(0, 5)").text == "5"


def test_prints_stream_and_an_interrupt_keeps_them(any_kernel, model):
    cell = start(any_kernel, model, "import time\nprint('half' + 'way')\ntime.sleep(600)")
    interrupt(any_kernel, cell, after="halfway")
    assert "halfway" in cell.html
    model.reset()
    assert run(any_kernel, "print('mine')").text == "mine"
    assert tell(any_kernel, model, "1 + 1") == "2"


def test_an_interrupted_await_does_not_go_on_later(kernel, model):
    code = "import asyncio\ngate = asyncio.Event()\nprint('half' + 'way')\nawait gate.wait()\nlate = 1"
    interrupt(kernel, start(kernel, model, code), after="halfway")
    model.reset()
    assert tell(kernel, model, "gate.set()\nawait asyncio.sleep(0.01)\n'late' in globals()") == "False"


def test_a_traceback_is_an_ordinary_result(kernel, model):
    cell = turn(kernel, model, "print('before')\ndef ratio():\n    return 1 / 0\nratio()")
    told = result(model)
    assert told.startswith("before\nTraceback") and told.endswith("ZeroDivisionError: division by zero")
    assert "return 1 / 0" in told and "kaji_nb" not in told
    assert "ZeroDivisionError" in cell.html and "failed" in cell.text


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = (", "SyntaxError"),
        ("return 1", "SyntaxError"),
        ("%no_such_magic", "no_such_magic"),
        ("class Odd:\n    def __repr__(self): raise ValueError('no repr')\nOdd()", "no repr"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
def test_other_failures_reach_the_model(kernel, model, code, expected):
    assert expected in tell(kernel, model, code)


def test_the_same_failure_reads_the_same_every_time(kernel, model):
    assert tell(kernel, model, "1 / 0") == tell(kernel, model, "1 / 0")


def test_in_out_and_underscore_are_left_alone(kernel, model):
    run(kernel, "'mine'")
    inputs, outputs = kernel.value("len(In), len(Out)")
    code = "for _ in range(3): pass\nget_ipython().run_cell('7')\n'theirs'"
    assert tell(kernel, model, code) == "7\n'theirs'"
    assert kernel.value("_, len(In), len(Out)") == ("mine", inputs + 2, outputs)
    run(kernel, "'next'")
    assert kernel.value("_") == "next"


@pytest.mark.parametrize(
    "code",
    ["exit()", "quit(1)", "import sys; sys.exit(3)", "import asyncio\nawait asyncio.sleep(0)\nexit()"],
)
def test_exit_does_not_end_the_kernel(kernel, model, code):
    cell = turn(kernel, model, f"{code}\nafter = 1")
    assert "The kernel is still running" in result(model)
    assert not cell.reply["payload"]
    assert kernel.value("'after' in globals()") is False


def test_long_output_is_cut_in_the_middle(kernel, model):
    told = tell(kernel, model, "for n in range(50_000): print(n)")
    assert told.startswith("0\n1\n") and told.endswith("49999") and "left out" in told and len(told) < 21_000


def test_rich_displays_are_shown_in_the_card_without_scripts(kernel, model):
    code = "from IPython.display import HTML, Markdown\ndisplay(Markdown('**bo' + 'ld**'))\n"
    code += (
        "display('old' * 2, display_id=True).update('new' * 2)\nHTML('<i>it</i><scr' + 'ipt>x()</script>')"
    )
    cell = turn(kernel, model, code)
    assert "<strong>bold</strong>" in cell.html and "<i>it</i>" in cell.html and "<script" not in cell.html
    assert "newnew" in cell.html and "oldold" not in cell.html


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_is_a_table_for_the_user_and_text_for_the_model(kernel, model, library):
    cell = turn(kernel, model, f"import {library}\n{library}.DataFrame({{'price': [40 + 2]}})")
    assert "<table" in cell.html and "<td>42</td>" in cell.html
    assert "42" in result(model) and "<td>" not in result(model)


def test_the_model_reads_the_cells_of_a_styled_frame(kernel, model):
    cell = turn(kernel, model, "import pandas\npandas.DataFrame({'a': [40 + 2, '<scr' + 'ipt>']}).style")
    assert "0 | 42" in result(model) and "0x" not in result(model)
    assert "<table" in cell.html and "<script" not in cell.html


@pytest.mark.parametrize("ending", ["", "plt.show()", "fig", "1 / 0"])
def test_the_model_sees_a_plot_once(kernel, model, ending):
    cell = turn(kernel, model, PLOT + ending)
    [image] = images(model)
    assert image.startswith("data:image/png;base64,iVBOR")
    assert cell.html.count("<img") == 1


def test_the_model_sees_a_plot_where_the_user_prefers_svg(kernel, model):
    run(kernel, f"{PLOT}from matplotlib_inline.backend_inline import set_matplotlib_formats as formats")
    run(kernel, "formats('svg')")
    try:
        turn(kernel, model, PLOT)
        assert len(images(model)) == 1
        assert "image/png" not in run(kernel, PLOT).outputs[-1]["data"]
    finally:
        run(kernel, "formats('png')")


def test_a_plot_after_the_turn_goes_to_its_own_cell(kernel, model):
    turn(kernel, model, PLOT)
    assert "image/png" in run(kernel, PLOT).outputs[-1]["data"]


@pytest.mark.parametrize("ending", ["chart", "chart.show()"])
def test_plotly_is_an_output_of_the_cell(kernel, model, ending):
    cell = turn(
        kernel, model, f"import plotly.graph_objects as go\nchart = go.Figure(go.Bar(y=[7]))\n{ending}"
    )
    [chart] = [c for o in cell.outputs if (c := o["data"].get("application/vnd.plotly.v1+json"))]
    assert chart["data"][0]["y"] == [7]
    assert "interactive output" in result(model)


def test_a_widget_outlives_the_turn_and_its_callback_works(kernel, model):
    code = "import ipywidgets\nseen = []\ns = ipywidgets.IntSlider()\n"
    cell = turn(kernel, model, code + "s.observe(lambda change: seen.append(change.new), 'value')\ns")
    [view] = [output["data"][WIDGET_VIEW] for output in cell.outputs if WIDGET_VIEW in output["data"]]
    moved = {"comm_id": view["model_id"], "data": {"method": "update", "state": {"value": 9}}}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", moved))
    assert kernel.value("seen") == [9]


def test_an_output_widget_gets_what_is_shown_inside_it(kernel, model):
    code = "import ipywidgets\nout = ipywidgets.Output()\nwith out:\n    print('inside')\n    display(12)\n"
    cell = turn(kernel, model, code + "print('outside')\nout")
    assert "".join(message["text"] for message in outside_the_card(cell, "stream")) == "inside\n"
    assert any(shown["data"].get("text/plain") == "12" for shown in outside_the_card(cell, "display_data"))
    assert result(model).startswith("inside\n12\noutside")


@pytest.mark.parametrize("small", [True, False])
def test_a_small_model_reads_no_warnings(kernel, small):
    code = "import warnings\\nwarnings.simplefilter('always', FutureWarning)\\n"
    code += "warnings.warn('going ' + 'away', FutureWarning)\\n6 * 7"
    cell = run(
        kernel,
        f"""\
import dataclasses, kaji_nb.testing as testing
scripted = testing.ScriptedProvider(testing.call("run_python", code="{code}"), "Done.")
scripted.info = dataclasses.replace(scripted.info, small={small})
kaji_nb.ask("go", model=scripted, allow="write");""",
    )
    told = kernel.value("scripted.requests[-1].messages[-1].content")
    assert "going away" in cell.text and told.endswith("42") and (told == "42") == small


@pytest.mark.parametrize(
    "ending",
    ["ax", "ax.plot([2])", "ax.hist([1])", "ax.set_title('t')", "ax.boxplot([1])", "plt.subplots(2)[1]"],
)
def test_what_a_drawing_call_returns_is_not_shown(kernel, model, ending):
    cell = turn(kernel, model, PLOT + ending)
    assert all(line.startswith("<Figure size") for line in result(model).splitlines())
    assert "<img" in cell.html and "k-out" not in cell.html.rpartition("</style>")[2]


def test_a_finding_beside_the_axes_or_axes_without_a_plot_are_shown(kernel, model):
    assert "(42, <Axes" in tell(kernel, model, PLOT + "6 * 7, ax")
    assert "<Axes" in tell(kernel, model, "ax")


def test_the_model_reads_an_estimator_and_the_text_of_an_interactive_output(kernel, model):
    code = "class Grid:\n    __repr__ = lambda self: 'six by seven'\n"
    run(kernel, code + "    _repr_html_ = lambda self: '<script></script>'")
    assert tell(kernel, model, "Grid()").endswith("you cannot.]\nsix by seven")
    cell = turn(kernel, model, "class Ridge(Grid):\n    fit = get_params = None\nRidge()")
    assert result(model) == "six by seven" and "<script" not in cell.html


def test_a_traceback_has_the_frames_of_the_users_cells_and_modules(kernel, model):
    (kernel.folder / "loaders.py").write_text("import json\ndef parse(text):\n    return json.loads(text)\n")
    run(kernel, "import loaders\ndef load():\n    return loaders.parse('{')")
    told = tell(kernel, model, "load()")
    assert "return loaders.parse('{')" in told and 'File "loaders.py", line 3' in told
    assert told.count('File "json/') == 2 and "^^" not in told


def test_secret_variables_are_masked_in_what_tools_show_and_return(kernel, model):
    run(kernel, "db_password = 'tiger<' + '77'\nconfig = {'url': 'mysql://bob:lion' + '88@db'}")
    run(kernel, "_ = open('notes.txt', 'w').write(db_password)")
    code = "import pandas\nprint(db_password, config)\ndisplay(pandas.DataFrame([db_password]))"
    code += "\nint(db_password)"
    calls = code, Call("shell", {"command": "cat notes.txt"}), Call("read_file", {"path": "notes.txt"})
    cell = turn(kernel, model, *calls)
    told = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"]
    assert [text.count("[redacted]") for text in told] == [4, 1, 1]
    assert not re.search("tiger|lion", str(told) + str(cell.outputs))
    assert tell(kernel, model, "api_key = 'bear' + '99'\napi_key") == "'[redacted]'"


def test_data_that_only_resembles_secrets_reaches_the_model(kernel, model):
    run(kernel, "import pandas\nsales = pandas.DataFrame({'cookie': ['Thin Mints'], 'token': ['2020']})")
    assert "[redacted]" not in tell(kernel, model, "print(sales, 'password: required')")


def test_code_that_begins_with_agg_still_shows_its_plot_and_so_do_later_cells(model, tmp_path):
    with start_kernel({**model.env, "KAJI_MODEL": "openai-chat:m"}, tmp_path) as kernel:
        run(kernel, "%load_ext kaji_nb")
        turn(kernel, model, f"import matplotlib\nmatplotlib.use('Agg')\n{PLOT}plt.show()")
        assert len(images(model)) == 1
        assert sum("image/png" in output["data"] for output in run(kernel, PLOT).outputs) == 1


def test_an_error_that_ipython_catches_is_short_too(kernel, model):
    told = tell(kernel, model, PLOT + "ax.set_title('$x^$');")
    assert "ValueError" in told and len(told) < 500
    (kernel.folder / "job.py").write_text("1 / 0")
    assert 'File "job.py", line 1' in tell(kernel, model, "%run job.py")


def test_the_model_sees_its_plots_on_another_backend_and_is_told_of_those_it_does_not(kernel, model):
    run(kernel, f"import matplotlib\nmatplotlib.use('svg')\n{PLOT}")
    try:
        code = "for n in range(9): plt.figure(figsize=(1, 1)).text(0, 0, n)"
        assert turn(kernel, model, code).html.count("<img") == 9
        assert len(images(model)) == 8 and result(model).endswith("only the last 8 images.]")
    finally:
        run(kernel, "plt.close('all')\n%matplotlib inline")


def test_no_picture_that_a_vendor_would_refuse_is_sent(kernel, model):
    code = "import PIL.Image\ndisplay({'image/png': 'AAAA'}, raw=True)\nPIL.Image.new('L', (9000, 9))"
    assert "cannot be read" in tell(kernel, model, code)
    [image] = images(model)
    assert Image.open(io.BytesIO(base64.b64decode(image.partition(",")[2]))).size == (2000, 2)
