"""The result depends neither on how events are framed nor on where the bytes are split."""

import json
import os
from itertools import pairwise
from pathlib import Path

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kaji_nb.core.http import MAX_MESSAGE_BYTES
from kaji_nb.providers.failures import Failure
from kaji_nb.providers.wire.framing import Framing
from kaji_nb.providers.wire.reading import ThinkTags
from kaji_nb.runtime.limits import Limits
from kaji_nb.runtime.provider import ProviderError
from tests.support.vendor_agents import CHAT, MESSAGES, RESPONSES, Adder, each_format, events, thinking
from tests.support.vendor_formats import Chat, Responses
from tests.support.vendor_messages import Messages
from tests.support.vendor_script import USAGE, Answer, Call, Thinking

STREAMS = Path(__file__).parents[3] / "shared" / "data" / "streams"
ANSWER = Answer((Thinking("hm…"), "é🦉\u2028", "data: x\r\n\n", Call("add", {"a": 12}, "c1")), usage=USAGE)
FRAMES = {
    "plain": lambda data: f"data: {data}\n\n",
    "crlf": lambda data: f"id: 1\r\ndata:{data}\r\n\r\n",
    "cr": lambda data: f"data: {data}\r\r",
    "no blank lines": lambda data: f"data: {data}\n",
    "keep-alives": lambda data: f": ping\n\nretry: 5\ndata:\n\ndata: ping\n\ndata: {data}\n\n",
    "several lines": lambda data: "data: {\r\ndata: " + data[1:] + "\r\n\r\n",
    "json lines": lambda data: data + "\n",
}
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def framed(spec, frame):
    wire = {CHAT: Chat, RESPONSES: Responses, MESSAGES: Messages}[spec]
    stream = wire({"model": "m", "messages": [], "stream_options": {"include_usage": True}}).stream(ANSWER)
    return "".join(frame(json.dumps(e, ensure_ascii=False)) for e in stream if isinstance(e, dict)).encode()


def split(data, cuts):
    bounds = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(bounds)]


def agent_fed(spec, pieces):
    """The real SDK over a transport that, unlike a socket, keeps every split."""
    import anthropic
    import openai

    async def body():
        for piece in pieces:
            yield piece

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=body())))
    sdk = anthropic.AsyncAnthropic if spec == MESSAGES else openai.AsyncOpenAI
    client = sdk(api_key="none", base_url="http://127.0.0.1", http_client=http)
    return Adder(spec, client=client, retries=0, limits=Limits(max_steps=1))


@each_format
@seeded
@given(
    frame=st.sampled_from(list(FRAMES)),
    cuts=st.lists(st.integers(0, 5000), max_size=60) | st.just(range(5000)),
    bom=st.booleans(),
    trimmed=st.booleans(),
)
def test_any_framing_split_anywhere_gives_the_same_turn(spec, frame, cuts, bom, trimmed):
    data = b"\xef\xbb\xbf" * bom + framed(spec, FRAMES[frame])
    agent = agent_fed(spec, split(data.rstrip() if trimmed else data, cuts))
    turn = agent.run("go")
    assert (turn.text, thinking(turn)) == ("é🦉\u2028data: x\r\n\n", "hm…")
    assert (agent.ran, turn.usage.output) == ([(12, 0)], 20)


@each_format
@seeded
@given(cut=st.integers(0, 5000))
def test_a_stream_cut_at_any_byte_before_its_stop_reason_runs_nothing(spec, cut):
    data = framed(spec, FRAMES["plain"])
    marks = {CHAT: b'"tool_calls"}', RESPONSES: b'"completed"', MESSAGES: b'"stop_reason"'}
    agent = agent_fed(spec, [data[: cut % data.index(marks[spec])]])
    with pytest.raises(ProviderError, match="ended before"):
        agent.run("go")
    assert agent.ran == []


@pytest.mark.parametrize(
    ("spec", "name"), [(CHAT, "chat"), (RESPONSES, "responses"), (MESSAGES, "anthropic")]
)
def test_streams_recorded_from_llama_cpp(spec, name):
    if not STREAMS.is_dir():
        (pytest.fail if os.environ.get("KAJI_REQUIRE_SHARED") else pytest.skip)(f"{STREAMS} is missing")
    text, tool = (
        agent_fed(spec, split((STREAMS / f"{name}_{kind}.sse").read_bytes(), range(0, 9000, 7))).run("go")
        for kind in ("text", "tool")
    )
    assert text.status == "completed" and "Hello" in text.text
    assert [event.tool_args for event in events(tool, "tool.call.requested")] == [{"code": "df.mean()"}]
    assert (tool.usage.input, tool.usage.cache_read, tool.usage.output) == (200, 199, 34)


def test_an_endless_line_is_refused():
    framing = Framing(pytest.fail)
    with pytest.raises(Failure, match="limit of 32 MB"):
        for _ in range(MAX_MESSAGE_BYTES // 2**20 + 1):
            framing.feed(b"x" * 2**20)


class Sorted:
    said = thought = ""

    def text(self, piece):
        self.said += piece

    def thinking(self, piece):
        self.thought += piece


@pytest.mark.parametrize(
    ("written", "thought", "said"),
    [
        ("\n<think>a <b </thin c</think>\n\nok </think>", "a <b </thin c", "ok </think>"),
        ("<thought>a</thought>ok", "a", "ok"),
        ("<think>never closed </th", "never closed </th", ""),
        ("Write <think>a</think>", "", "Write <think>a</think>"),
        (" <thin", "", " <thin"),
        ("<table>", "", "<table>"),
    ],
)
@seeded
@given(cuts=st.lists(st.integers(0, 60)))
def test_think_tags_split_anywhere(written, thought, said, cuts):
    tags = ThinkTags(reply := Sorted())
    for piece in split(written, cuts):
        tags.add(piece)
    tags.close()
    assert (reply.thought, reply.said) == (thought, said)
