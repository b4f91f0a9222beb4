"""MCP servers as they are found in the wild."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kaji_nb import Cancellation
from kaji_nb.core.http import MAX_MESSAGE_BYTES
from kaji_nb.integrations.mcp import connection
from kaji_nb.notebook.tools.mcp import McpServers
from tests.integrations import unruly_server
from tests.integrations.test_mcp_servers import use
from tests.integrations.web import Web
from tests.runtime.kit import endings, of_type
from tests.support.waiting import until

ADD = f'add wild "{sys.executable}" -S "{unruly_server.__file__}"'
UNKNOWN = [("INTEGRATION_API_ERROR", "unknown")]


@pytest.fixture(scope="module")
def wild():
    servers = McpServers()
    servers.command(ADD)
    yield servers
    servers.close()


def test_parameters_get_names_that_claude_takes_and_the_server_gets_its_own(wild):
    schema = wild.tools()[0].parameters
    assert list(schema["properties"]) == schema["required"]
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in schema["required"])
    _, message = use(wild, "wild__odd", **{name: n for n, name in enumerate(schema["required"])})
    assert list(json.loads(message.content).items())[1:] == [
        (name, n) for n, name in enumerate(unruly_server.ODD_NAMES)
    ]


def test_each_array_has_items(wild):
    (rows,) = wild.tools()[1].parameters["properties"]["rows"]["anyOf"]
    assert rows["items"] == {"type": ["array", "null"], "items": {}}


def test_a_tool_is_destructive_unless_it_says_otherwise(wild):
    assert [tool.risk for tool in wild.tools()[:3]] == ["external_effect", "destructive", "destructive"]


def test_the_model_reads_the_servers_instructions_once_and_capped(wild):
    (description,) = [tool.description for tool in wild.tools() if "Call login first." in tool.description]
    assert "The MCP server wild says" in description and len(description) < 2_200


@pytest.mark.parametrize(
    ("texts", "structured", "is_added"),
    [
        (["Found 2 rows"], {"rows": [1, 2]}, True),
        (['{\n"rows": [1, 2]}'], {"rows": [1, 2]}, False),
        (["42"], {"result": 42}, False),
        (["a", "b"], {"result": ["a", "b"]}, False),
    ],
)
def test_structured_content_is_added_unless_the_text_says_the_same(wild, texts, structured, is_added):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured}
    assert use(wild, "wild__give", result=result)[1].content == "\n".join(
        texts + [json.dumps(structured)] * is_added
    )


@pytest.mark.parametrize(("name", "shown"), [("chatter", "working..."), ("give", '"result": "text"')])
def test_an_answer_that_cannot_be_read_fails_its_call(wild, name, shown):
    turn, _ = use(wild, f"wild__{name}", result="text")
    assert endings(turn) == UNKNOWN
    assert shown in of_type(turn, "tool.output.delta")[0].delta
    assert endings(use(wild, "wild__lists")[0]) == [None]


def test_an_endless_line_is_refused_while_it_is_read(wild):
    turn, message = use(wild, "wild__flood")
    assert endings(turn) == UNKNOWN and "over the limit of 32 MB" in message.content
    assert endings(use(wild, "wild__lists")[0]) == [None]


def test_a_huge_reply_over_http_is_refused():
    servers = McpServers()

    class Replies:
        def popleft(self):
            request = json.loads(web.seen[-1].body or "{}")
            if "id" not in request:
                return b"", 202, {}
            if request["method"] == "tools/call":
                return b" " * (MAX_MESSAGE_BYTES + 1), 200, {}
            reply = unruly_server.answer(request["method"], request.get("params", {}))
            return {"jsonrpc": "2.0", "id": request["id"], **reply}, 200, {}

    with Web() as web:
        web.replies = Replies()
        servers.command(f"add web {web.url}")
        turn, message = use(servers, "web__lists")
        servers.close()
    assert endings(turn) == UNKNOWN and "over the limit of 32 MB" in message.content


def test_only_the_tail_of_stderr_is_kept(wild):
    use(wild, "wild__log")
    opened = wild._added["wild"].connection._opened
    assert os.fstat(opened._stderr.fileno()).st_size < 2**21


@pytest.mark.slow
@pytest.mark.parametrize("then", ["call", "list"])
def test_a_server_that_hangs_in_a_stopped_call_is_started_again(wild, tmp_path, monkeypatch, capsys, then):
    monkeypatch.setattr(connection, "PROBE_TIMEOUT", 0.2)
    log, stop = tmp_path / "log", Cancellation()
    with ThreadPoolExecutor() as pool:
        pool.submit(use, wild, "wild__hang", stop, log=str(log))
        until(log.exists)
        stop.cancel()
    if then == "list":
        wild.command("list")
    turn, _ = use(wild, "wild__lists")
    said = capsys.readouterr().out + "".join(event.delta for event in of_type(turn, "tool.output.delta"))
    assert endings(turn) == [None] and "wild has not answered since a call was stopped" in said
