"""The tools of real MCP servers, called by an agent."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kaji_nb import Agent, Cancellation, KajiError, Limits
from kaji_nb.integrations.mcp import connection
from kaji_nb.notebook.tools.mcp import McpServers
from kaji_nb.testing import RecordingApprover, ScriptedProvider, call
from tests.integrations.mcp_kit import COMMAND, HEADER, TOKEN, HttpServer, is_gone
from tests.integrations.mcp_server import LONG, PNG
from tests.runtime.kit import endings, of_type
from tests.support.waiting import until

ADD = f"add demo --env SERVICE_KEY=fake-mcp-key-77 --env REGION=Europe-West-4 {COMMAND} --flag 'two words'"


@pytest.fixture
def servers():
    servers = McpServers()
    yield servers
    servers.close()


@pytest.fixture(scope="module")
def shared():
    servers = McpServers()
    yield servers
    servers.close()


@pytest.fixture
def demo(shared):
    shared.command(ADD)
    return shared


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with HttpServer(tmp_path_factory.mktemp("http")) as server:
        yield server


def use(servers, name, /, cancellation=None, **arguments):
    """The turn, and the message that the model got."""
    provider = ScriptedProvider(call(name, **arguments), "done")
    agent = Agent(provider, tools=servers.tools(), approve=lambda _: True, limits=Limits(event_bytes=2**23))
    turn = agent.run("go", cancellation=cancellation)
    return turn, provider.requests[-1].messages[-1]


def about(servers):
    return json.loads(use(servers, "demo__about")[1].content)


def test_every_page_is_read_and_each_name_suits_vendors_and_reaches_its_own_tool(demo):
    tools = {tool.catalog_name: tool.name for tool in demo.tools()}
    assert len(set(tools.values())) == 17
    assert all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", name) for name in tools.values())
    assert tools["demo.a_b"] == "demo__a_b"
    for remote in ("a.b", "a_b", "a/b", LONG + "1", LONG + "2"):
        assert use(demo, tools[f"demo.{remote}"])[1].content == remote


@pytest.mark.parametrize(("option", "asked"), [("", ["add", "wipe"]), ("--trust-hints", ["wipe"])])
def test_a_read_only_hint_counts_only_when_it_is_trusted(demo, option, asked):
    demo.command(ADD.replace("add", f"add {option}", 1))
    approver = RecordingApprover(False)
    provider = ScriptedProvider([call("demo__add", a=1, b=2), call("demo__wipe")], "done")
    Agent(provider, tools=demo.tools(), approve=approver).run("go")
    assert [call.name for call in approver.calls] == [f"demo__{name}" for name in asked]
    assert {tool.name: tool.risk for tool in demo.tools()}["demo__wipe"] == "destructive"


def test_adding_again_keeps_the_process_and_applies_the_options(demo, capsys):
    pid = about(demo)["pid"]
    demo.command(ADD.replace("add", "add --tool ab* --tool nothing", 1))
    assert [tool.name for tool in demo.tools()] == ["demo__about"]
    assert about(demo)["pid"] == pid
    assert "No tool of demo matches nothing" in capsys.readouterr().out


def test_an_older_schema_is_converted_and_a_broken_one_is_named(demo, capsys):
    assert endings(use(demo, "demo__older", point=[1, "x"], n=1)[0]) == [None]
    for arguments in ({"point": ["x"]}, {"n": 0}):
        assert endings(use(demo, "demo__older", **arguments)[0])[0][0] == "INVALID_TOOL_ARGUMENTS"
    schema = next(tool.parameters for tool in demo.tools() if tool.name == "demo__older")
    assert schema.keys() == {"type", "properties"}
    demo.command("list")
    assert "left out: broken. Tool schema failed" in capsys.readouterr().out


def test_each_kind_of_content_reaches_the_model(demo):
    turn, message = use(demo, "demo__mixed")
    assert message.content.splitlines() == [
        *("A chart", "[image]", "[image/jpeg left out]", "[audio/wav left out]"),
        *("[note://1]", "A note", "[link to more: note://2]"),
    ]
    assert [(image.media_type, image.data) for image in message.images] == [("image/png", PNG)]
    assert endings(turn) == [None]
    assert use(demo, "demo__structured", context="x", name="y")[1].content == '{"rows": 3}'


def test_the_model_reads_both_kinds_of_error(demo):
    _, message = use(demo, "demo__fail")
    assert (message.content, message.is_error) == ("No such table", True)
    turn, message = use(demo, "demo__refuse")
    assert endings(turn) == [("INTEGRATION_API_ERROR", "failed")]
    assert "Bad table name" in message.content


def test_a_server_gets_only_its_own_variables_and_its_keys_are_masked(demo):
    seen = about(demo)
    assert (seen["env"]["SERVICE_KEY"], seen["env"]["REGION"]) == ("[redacted]", "Europe-West-4")
    assert "KAJI_DATA_DIR" in os.environ.keys() - seen["env"].keys()
    assert seen["argv"] == ["--flag", "two words"]


def test_progress_streams_and_stopping_cancels_the_call_on_the_server(demo, tmp_path):
    log, stop = tmp_path / "log", Cancellation()
    provider = ScriptedProvider(call("demo__wait", log=str(log)))
    agent = Agent(provider, tools=demo.tools(), approve=lambda _: True)
    session = agent.session()
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.run, "go", cancellation=stop)
        until(lambda: any("1/2 Halfway" in getattr(event, "delta", "") for event in session.events))
        stop.cancel()
    until(log.exists)
    assert use(demo, "demo__add", a=1, b=2)[1].content == "3"


def test_a_server_that_dies_is_started_again_but_its_call_is_not_repeated(demo, tmp_path, capsys):
    turn, message = use(demo, "demo__die", log=str(tmp_path / "log"))
    assert endings(turn) == [("INTEGRATION_API_ERROR", "unknown")]
    assert "it stopped" in message.content and "Out of memory" in message.content

    psutil.Process(about(demo)["pid"]).kill()  # This time while it is idle.
    until(lambda: demo.command("list") or "(stopped" in capsys.readouterr().out)
    turn, message = use(demo, "demo__add", a=2, b=2)
    assert message.content == "4"
    assert "Connecting to demo again" in of_type(turn, "tool.output.delta")[0].delta
    assert (tmp_path / "log").read_text() == "ran\n"


def test_a_changed_command_replaces_the_process_and_removing_ends_it(demo, capsys):
    first = about(demo)["pid"]
    demo.command(f"add demo {COMMAND}")
    second = about(demo)["pid"]
    assert is_gone(first)
    demo.command("remove demo")
    assert is_gone(second) and demo.tools() == []
    demo.command("remove demo")
    assert capsys.readouterr().out.endswith("Removed demo.\nNo MCP server is named demo.\n")


def test_each_failure_names_its_cause_and_the_other_servers_are_added(servers, http, capsys):
    entries = {
        "good": {"url": f"{http.url}/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}},
        "off": {"command": "no-such-program", "disabled": True},
        "missing": {"command": "no-such-program"},
        "nowhere": {"command": "python", "cwd": "no-such-folder"},
        "crash": {"command": sys.executable, "args": ["-c", "raise SystemExit('Set ' + 'DB_URL first')"]},
        "circle": {"command": f"{COMMAND} circle"},
        "locked": {"url": f"{http.url}/mcp"},
        "locked-sse": {"url": f"{http.url}/sse"},
        "lost": {"url": f"{http.url}/nothing", "headers": {"Authorization": f"Bearer {TOKEN}"}},
        "good!": {"command": "python"},
    }
    with pytest.raises(KajiError) as caught:
        servers.command("", json.dumps({"mcpServers": entries}))
    for cause in (
        "'missing'.*no-such-program is not on the kernel's PATH",
        "'nowhere'.*there is no folder",
        "'crash'.*it stopped.*\nSet DB_URL first",
        "'circle'.*round in a circle",
        "'locked'.*HTTP 401.*--header",
        "'locked-sse'.*HTTP 401.*--header",
        "'lost'.*HTTP 404",
        "'good' and 'good!' are too alike",
    ):
        assert re.search(cause, str(caught.value)), cause
    assert {tool.name.partition("__")[0] for tool in servers.tools()} == {"good"}
    assert "off: disabled" in capsys.readouterr().out


def test_a_server_that_never_answers_is_given_up_and_ended(servers, monkeypatch):
    monkeypatch.setattr(connection, "START_TIMEOUT", 0.2)
    before = set(psutil.Process().children())
    with pytest.raises(KajiError, match=r"no answer in 0\.2 s"):
        servers.command(f'add mute "{sys.executable}" -c "import sys; sys.stdin.read()"')
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("path", ["/mcp", "/old", "/sse"])
def test_http_servers_of_each_era_work_and_may_send_large_images(servers, http, path):
    servers.command(f"add demo {http.url}{path} {HEADER}")
    assert about(servers)["env"]["TOKEN"] == "[redacted]"
    assert len(use(servers, "demo__large")[1].images[0].data) > 2**21


def test_a_call_that_http_refuses_is_a_known_failure(servers, http):
    servers.command(f"add demo {http.url}/mcp {HEADER}")
    turn, message = use(servers, "demo__wipe")
    assert endings(turn) == [("INTEGRATION_API_ERROR", "failed")]
    assert "HTTP 403" in message.content


def test_a_server_on_this_machine_bypasses_the_proxy(servers, http, vendor, monkeypatch):
    for name, value in (("http_proxy", vendor.url), ("no_proxy", "")):
        monkeypatch.setenv(name, value)
    servers.command(f"add demo {http.url}/mcp {HEADER}")
    assert servers.tools() and not vendor.connection_count


def test_an_http_server_may_die_and_come_back(servers, tmp_path):
    with (http := HttpServer(tmp_path)):
        for name in ("mcp", "old", "sse"):
            servers.command(f"add {name} {http.url}/{name} {HEADER}")
        turn, _ = use(servers, "mcp__die", log=str(tmp_path / "log"))
        assert endings(turn) == [("INTEGRATION_API_ERROR", "unknown")]
    assert endings(use(servers, "mcp__add", a=1, b=1)[0]) == [("INTEGRATION_API_ERROR", "failed")]
    with http:
        for name in ("mcp", "old", "sse"):
            assert use(servers, f"{name}__add", a=1, b=1)[1].content == "2"
    assert (tmp_path / "log").read_text() == "ran\n"


def test_a_server_starts_though_stderr_has_no_descriptor_and_ends_with_python():
    script = f"""
import io, sys
sys.stderr = io.StringIO()
import psutil
from kaji_nb.notebook.tools.mcp import McpServers
McpServers().command({ADD!r})
print(repr(sys.stderr.getvalue()), *(child.pid for child in psutil.Process().children(recursive=True)))
sys.stderr = sys.__stderr__
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    noise, *pids = done.stdout.splitlines()[-1].split()
    assert "demo__add" in done.stdout
    assert (noise, done.stderr) == ("''", "")
    assert pids and all(is_gone(int(pid)) for pid in pids)


def test_without_the_sdk_the_error_names_the_extra(servers, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, connection.__name__)
    with pytest.raises(KajiError, match=r"kaji-nb\[mcp\]"):
        servers.command(ADD)
