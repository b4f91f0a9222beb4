"""`%kaji_mcp` in a real kernel, with real servers."""

import json
import os
import sys

import psutil
import pytest

from tests.integrations.mcp_kit import COMMAND, TOKEN, HttpServer, is_gone
from tests.support.kernel import start_kernel
from tests.support.manual import each_edition
from tests.support.vendor import Call
from tests.support.waiting import until

ADD = f"%kaji_mcp add demo {COMMAND}"


def children(kernel):
    return {child.pid for child in psutil.Process(kernel.manager.provisioner.pid).children(recursive=True)}


def told(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"][-1]


def test_a_stdio_server_is_added_twice_approved_shown_and_ended_by_unloading(kernel, model):
    before = children(kernel)
    first, started = kernel.run(ADD), children(kernel) - before
    assert "external_effect (needs approval): demo__add" in first.text
    assert (kernel.run(ADD).text, children(kernel) - before) == (first.text, started)

    model.answer(Call("demo__mixed"))
    model.answer("Here it is.")
    cell = kernel.start("%%kaji\nShow the chart")
    kernel.click(cell, "approve")
    assert kernel.finish(cell).status == "ok"
    assert "A chart" in told(model) and "data:image/png" in json.dumps(model.requests[-1])
    assert "data:image/png" in cell.html

    kernel.run("%unload_ext kaji_nb")
    assert started and all(map(is_gone, started))


def test_an_http_server_gets_a_token_that_shows_nowhere(kernel, model, tmp_path):
    with HttpServer(tmp_path) as http:
        kernel.run(f"import os; os.environ['DEMO_PASS'] = {TOKEN!r}")
        added = kernel.run(f'%kaji_mcp add web {http.url}/mcp -H "Authorization: Bearer ${{DEMO_PASS}}"')
        model.answer(Call("web__about"))
        model.answer("Done.")
        cell = kernel.run("%%kaji --allow web.about\nWho are you?")
        assert json.loads(told(model))["env"]["TOKEN"] == "[redacted]"
        assert TOKEN not in str([added.messages, cell.outputs, model.requests])
        assert kernel.run("%kaji_mcp remove web").text == "Removed web."
        assert "web__" not in kernel.run("%kaji_tools").text


def test_an_interrupt_ends_a_server_that_is_slow_to_start(kernel):
    before = children(kernel)
    cell = kernel.start(f'%kaji_mcp add mute "{sys.executable}" -c "import sys; sys.stdin.read()"')
    kernel.wait(lambda: children(kernel) - before)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(cell).status == "error"
    assert "Traceback" not in cell.error
    assert children(kernel) <= before
    assert "No MCP server is added" in kernel.run("%kaji_mcp").text


@pytest.mark.skipif(os.name != "posix", reason="Elsewhere the SDK's job object ends the server.")
def test_a_busy_server_and_its_child_do_not_outlive_a_killed_kernel(model, tmp_path):
    log = tmp_path / "pids"
    with start_kernel({**model.env, "KAJI_MODEL": "openai-chat:gpt-5.4-mini"}, tmp_path) as kernel:
        kernel.run(f"%load_ext kaji_nb\n{ADD}")
        model.answer(Call("demo__block", {"log": str(log)}))
        kernel.start("%%kaji --allow demo__block\nGo")
        busy = set(map(int, kernel.wait(lambda: log.exists() and log.read_text()).split()))
        started = children(kernel)
        assert busy <= started
        psutil.Process(kernel.manager.provisioner.pid).kill()
        until(lambda: all(map(is_gone, started)))


@each_edition("mcp", "how-to/mcp.md")
def test_the_examples_of_the_manual_run(kernel, model, examples):
    model.answer(Call("stock__in_stock", {"sku": "A-1"}))
    model.answer("Done.")
    for example in examples:
        cell = kernel.run(example)
        assert cell.status == "ok", cell.error
    assert told(model) == "42"
    assert "needs approval): stock__in_stock" in cell.text


def test_a_pack_is_turned_on_by_name(kernel, model):
    kernel.run('%config Kaji.integrations = "github"')
    model.answer(Call("github_create_issue", {"repository": "acme/unlisted", "title": "T"}))
    model.answer("Done.")
    assert kernel.run("%%kaji\nOpen an issue").status == "ok"
    assert "KAJI_GITHUB_REPOSITORIES" in told(model)
