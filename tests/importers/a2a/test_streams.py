import json

import pytest

from tests.importers.a2a.forms import artifact, chunk, task, update
from tests.importers.kit import loaded

WORDS = [chunk(artifact("a", word), append=at > 0) for at, word in enumerate(["one ", "two ", "two ", "end"])]


def text_of(tmp_path, *frames):
    lines = (json.dumps({"jsonrpc": "2.0", "id": id, "result": result}) for id, result in frames)
    [turn] = loaded(tmp_path, "\n".join(lines).encode()).turns
    return turn.text


@pytest.mark.parametrize("order", ["12121212", "11112222", "12211221", "1111", "121222"])
def test_each_chunk_counts_once_however_two_streams_mix(tmp_path, order):
    streams = {id: iter(WORDS) for id in "12"}
    frames = [(id, next(streams[id])) for id in order]
    assert text_of(tmp_path, *frames, ("1", update("completed"))) == "one two two end"


def test_a_stream_that_joins_late_and_lags(tmp_path):
    joined = (2, task("working", artifacts=[artifact("a", "one ")]))
    frames = [*((1, word) for word in WORDS[:3]), joined, (1, WORDS[3]), *((2, word) for word in WORDS[1:])]
    assert text_of(tmp_path, *frames, (1, update("completed"))) == "one two two end"


def test_a_stream_that_takes_over_goes_on_where_the_other_ended(tmp_path):
    frames = zip([1, 1, 2, 2], WORDS, strict=True)
    assert text_of(tmp_path, *frames, (2, update("completed"))) == "one two two end"
