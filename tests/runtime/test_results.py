import dataclasses
import datetime
import decimal
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from kaji_nb import KajiError, ToolContext, tool
from kaji_nb.events.canonical import canonical
from kaji_nb.runtime.output import STREAMED, Clip, fitted
from kaji_nb.runtime.results import to_json
from tests.parity.clock import advance, idle, manual_time
from tests.runtime.kit import as_tool, calling, of_type, told


@dataclasses.dataclass
class Point:
    x: object


def result(value, limit=65_536):
    return fitted(to_json(value, pytest.fail), limit)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([math.nan, math.inf, 2**70, -0.0], '[null,"inf","1180591620717411303424",0]'),
        ({1: (np.int64(2), np.float32(0.5), np.bool_(True))}, '{"1":[2,0.5,true]}'),
        (np.array([[1, np.nan]]), "[[1,null]]"),
        (np.array(["2024-01-02"], "datetime64[D]"), '["2024-01-02"]'),
        ([datetime.date(2024, 1, 2), pd.Timestamp("2024-01-02"), pd.NaT, pd.NA], None),
        (Point(decimal.Decimal("1.10")), '{"x":"1.10"}'),
        ("a\ud800", '"a\ufffd"'),
        (iter(range(2)), "[0,1]"),
        (pd.DataFrame({"a": [1.5, None]}), '{"columns":["a"],"data":[[1.5],[null]],"index":[0,1]}'),
        (pd.Series([7], ["x"], name="n"), '{"columns":["n"],"data":[[7]],"index":["x"]}'),
        ([pd.Period("2024-01"), pd.Interval(0, 1), 1 + 2j], '["2024-01","(0, 1]","1+2j"]'),
    ],
)
def test_results_become_json(value, text):
    assert canonical(result(value)) == (text or '["2024-01-02","2024-01-02T00:00:00",null,null]')


def test_a_long_frame_says_what_was_left_out():
    table = result(pd.DataFrame({"a": range(1000)}))
    assert (len(table["data"]), table["rows_left_out"]) == (200, 800)


@pytest.mark.parametrize("middle", ["x", "🦉", "\x00"])
def test_a_long_result_is_cut_in_the_middle_to_fit(middle):
    cut = result(f"START{middle * 100_000}END", 1000)
    assert 800 < len(canonical(cut).encode()) <= 1000
    assert (cut[:5], cut[-3:], "characters left out" in cut) == ("START", "END", True)


def test_what_has_no_end_or_no_json_form_is_invalid():
    (cycle := []).append(cycle)
    for value in (cycle, itertools.count(), object(), b"\xff"):
        with pytest.raises(KajiError) as caught:
            result(value)
        assert caught.value.code == "INVALID_TOOL_RESULT"


def test_a_figure_reaches_the_model_as_an_image():
    agent, provider = calling(as_tool(lambda: {"plot": Figure(figsize=(1, 1))}))
    agent.run("go")
    (image,) = provider.requests[-1].messages[-1].images
    assert (told(provider), image.media_type) == ('{"plot":"[image]"}', "image/png")


def test_a_clip_keeps_both_ends_and_counts_the_rest():
    clip = Clip(10)
    for piece in ("START", *["x" * 1000] * 1000, "FINAL"):
        clip.add(piece)
    assert clip.text() == ("START\n[… 1,000,000 characters left out …]\nFINAL", "")


@manual_time
async def test_output_streams_in_order_while_the_tool_runs_and_stays_bounded():
    @tool(risk="read")
    async def chatty(context: ToolContext):
        context.write("one ")
        context.write("two")
        await idle()
        advance(0.1)
        await idle()
        seen = [event.delta for event in of_type(agent.session(), "tool.output.delta")]
        context.write("three")
        context.display({"image/png": b"\x89PNG"})
        context.display({"text/plain": object()})
        for _ in range(1000):
            context.write("x" * 10_000)
        context.write("END")
        return seen

    agent, provider = calling(chatty)
    _, three, picture, *rest = of_type(await agent.turn("go"), "tool.output.delta", "tool.output.displayed")
    assert (told(provider), three.delta, picture.data) == ('["one two"]', "three", {"image/png": "iVBORw=="})
    text = "".join(event.delta for event in rest)
    assert text.startswith("[An output was left out.")
    assert text.endswith("END")
    assert len(text) < STREAMED + 100
