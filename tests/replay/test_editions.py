"""A record does not turn stale because our own wording of a result has changed."""

import pytest

from kaji_nb.events.extensions import ResultWorded
from kaji_nb.events.models import CallCompleted
from kaji_nb.replay.calls import RecordedCall
from kaji_nb.replay.noise import same_result
from kaji_nb.runtime.tools import Tool


def worded(edition):
    return [ResultWorded.model_construct(edition=edition)] * (edition > 1)


@pytest.mark.parametrize(("then", "now", "is_alike"), [(1, 2, True), (1, 1, False), (2, 2, False)])
def test_only_like_editions_are_compared(then, now, is_alike):
    ending = CallCompleted.model_construct(result="As it was worded", metadata={})
    request = ending.model_copy(update={"arguments": {}})
    call = RecordedCall(request, [*worded(then), ending])
    tool = Tool("look", "", {"type": "object"}, print, risk="read")
    assert call.came_out_alike(worded(now), "In other words", tool, observed=2) == is_alike


def test_a_chart_counts_only_if_the_record_describes_one():
    chart = "[The chart: plotly, traces: bar [y: 1 to {}]]\n".format
    assert same_result("12\n", "12\n" + chart(2)) and not same_result("12\n", "13\n" + chart(2))
    assert not same_result(chart(1), chart(2))
